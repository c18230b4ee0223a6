#pragma once

// A model made of layers, and the calls on it. docs/layers.md introduces them.

#include <costate/nn/calls/model_job.hpp>
#include <costate/nn/stack/layer_list.hpp>
#include <costate/sharding/cpu.hpp>

#include <functional>
#include <utility>

namespace costate {

/// Layers one after another. It holds handles and no values, so copies share their weights.
template <class... Layers>
class Sequential : public detail::ModelBase<detail::LayerList<Layers...>> {
 public:
  /// `input` is the shape of one row.
  explicit Sequential(Shape input, const Layers&... layers)
      : Sequential::ModelBase(
            {"Sequential", std::move(input), detail::LayerList<Layers...>(layers...)}) {}
};

/// What a model is given: `x`, or `{x, context}` if its layers read a context.
class ModelInputs : public detail::RowsPair {
 public:
  using RowsPair::RowsPair;
};

namespace detail {

/// Only in training do the rows of a model depend on each other.
template <class T, bool Training = true, DeviceSet Devices, Model Layers>
ModelGradient<T> run_model(const Devices& devices, const Layers& model,
                           const ModelCall<T, HostTeamOf<Devices>>& call) {
  using SomeTeam = HostTeamOf<Devices>;
  const AnyModel<T, SomeTeam> any(Access::inner(model));
  if constexpr (Training && may_couple_rows<Layers>) {
    if (any.summary.couples_rows)
      return run_job<ModelJob<T, SomeTeam, true>>(devices, call, any, Training);
  }
  return run_job<ModelJob<T, SomeTeam, false>>(devices, call, any, Training);
}

/// Copies of a model's inputs.
struct KeptInputs {
  Matrix<double> x;
  Matrix<double> context;

  explicit KeptInputs(const PairStorage& given)
      : x(to_host<double>(*given.first)),
        context(given.second != nullptr ? to_host<double>(*given.second)
                                        : Matrix<double>(x.rows(), 0)) {}
};

}  // namespace detail

/// The output for each row of `x`, from the state that training left: a row does not depend on its
/// batch-mates. It takes no memory for gradients.
template <class T, detail::DeviceSet Devices, detail::Model Model>
Matrix<T> infer(const Devices& devices, const Model& model, const Parameters<T>& parameters,
                const ModelInputs& x, const Options& options = {}) {
  return detail::run_model<T, /*Training=*/false>(
             devices, model, {"infer", nullptr, &parameters, detail::Access::inner(x), options})
      .input;
}

/// The mean of `loss` over the rows of `x`, and its gradient. A loss is one of those in losses.hpp,
/// or a functor `(y, target)` or `(y, target, mask)` of one row, templated as dynamics are.
template <class T, detail::DeviceSet Devices, detail::Model Model, class Loss>
ModelGradient<T> loss_gradient(const Devices& devices, const Model& model,
                               const Parameters<T>& parameters, const ModelInputs& x,
                               const Loss& loss, const Targets& targets,
                               const Options& options = {}) {
  return detail::run_model<T>(devices, model,
                              {"loss_gradient",
                               nullptr,
                               &parameters,
                               detail::Access::inner(x),
                               options,
                               {loss, detail::Access::inner(targets)}});
}

/// The same, for a loss that takes no targets.
template <class T, detail::DeviceSet Devices, detail::Model Model, class Loss>
ModelGradient<T> loss_gradient(const Devices& devices, const Model& model,
                               const Parameters<T>& parameters, const ModelInputs& x,
                               const Loss& loss, const Options& options = {}) {
  return loss_gradient(devices, model, parameters, x, loss,
                       Matrix<double>(detail::Access::inner(x).first->rows(), 0), options);
}

/// A model's output in training, for a loss that is worked out elsewhere. It keeps copies of the
/// model and its input, and changes nothing, so any number of them may be open at once.
template <class T>
class ForwardPass {
 public:
  [[nodiscard]] const Matrix<T>& output() const& { return output_; }
  [[nodiscard]] Matrix<T> output() && { return std::move(output_); }

  /// The gradient of a loss whose derivative by `output()` is `output_bar`. The parameters must not
  /// have changed.
  [[nodiscard]] ModelGradient<T> backward(const Rows& output_bar) const {
    return backward_(output_bar);
  }

 private:
  friend detail::Access;

  ForwardPass(Matrix<T> output, std::function<ModelGradient<T>(const Rows&)> backward)
      : output_(std::move(output)), backward_(std::move(backward)) {}

  Matrix<T> output_;
  std::function<ModelGradient<T>(const Rows&)> backward_;
};

template <class T, detail::DeviceSet Devices, detail::Model Model>
ForwardPass<T> forward_pass(const Devices& devices, const Model& model,
                            const Parameters<T>& parameters, const ModelInputs& x,
                            const Options& options = {}) {
  const Matrix<T> output =
      detail::run_model<T>(
          devices, model, {"forward_pass", nullptr, &parameters, detail::Access::inner(x), options})
          .input;
  detail::Snapshot<T> values;
  values.take(parameters, "forward_pass");
  auto backward = [=, kept = detail::KeptInputs(detail::Access::inner(x))](const Rows& output_bar) {
    const detail::GivenCotangent loss;
    const Rows rows(kept.x);
    const Rows context(kept.context);
    return detail::run_model<T>(devices, model,
                                {"backward",
                                 &values,
                                 nullptr,
                                 {&rows, &context},
                                 options,
                                 {loss, {&output_bar, nullptr}},
                                 &output});
  };
  return detail::Access::make<ForwardPass<T>>(output, std::move(backward));
}

/// This process's share of a batch of `rows` rows for training. When every process passes its
/// share, the results are the same bits as on one process.
template <class T, detail::Model Model, detail::DeviceSet Devices>
RowShare local_rows(const Devices& devices, const Model& model, const Parameters<T>& /*parameters*/,
                    Index rows, const Options& options = {}) {
  const auto& layers = detail::Access::inner(model);
  return detail::proposed_tiling(
             devices, detail::model_workload<T>(layers.workload(), layers.summary.couples_rows),
             options, rows)
      .share();
}

}  // namespace costate
