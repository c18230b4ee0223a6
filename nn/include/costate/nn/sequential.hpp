#pragma once

// A model made of layers, and the calls on it. docs/layers.md introduces them.

#include <costate/nn/stack/layer_list.hpp>
#include <costate/nn/stack/model_job.hpp>
#include <costate/sharding/cpu.hpp>

#include <functional>
#include <utility>

namespace costate {

/// Layers one after another. It holds handles and no values, so copies share their weights.
template <class... Layers>
class Sequential {
 public:
  /// `input` is the shape of one row.
  explicit Sequential(Shape input, const Layers&... layers)
      : input_(std::move(input)), layers_(layers...) {
    detail::require_shape("Sequential", input_);
    output_ = layers_.output_shape(input_);
  }

  [[nodiscard]] const Shape& input_shape() const { return input_; }
  [[nodiscard]] const Shape& output_shape() const { return output_; }

 private:
  friend detail::Access;

  using List = detail::LayerList<Layers...>;

  static constexpr bool couples_rows = (detail::couples_rows<Layers> || ...);

  /// The result refers to this model.
  template <class T, class SomeTeam>
  [[nodiscard]] detail::AnyModel<T, SomeTeam> as_any() const {
    const auto make_stack = [](const void* layers, const detail::PassSetting& first, int parts) {
      return static_cast<const List*>(layers)->template stack<T, SomeTeam>(first, parts);
    };
    return {input_, size_of(output_), layers_.summary(), &layers_, make_stack};
  }

  Shape input_;
  Shape output_;
  List layers_;
};

namespace detail {

/// Only in training do the rows of a model depend on each other.
template <class T, bool Training = true, DeviceSet Devices, class Model>
ModelGradient<T> run_model(const Devices& devices, const Model& model,
                           const ModelCall<T, HostTeamOf<Devices>>& call) {
  using SomeTeam = HostTeamOf<Devices>;
  using Job = ModelJob<T, SomeTeam, Training && Access::couples_rows<Model>()>;
  return run_job<Job>(devices, call, Access::as_any<T, SomeTeam>(model), Training);
}

}  // namespace detail

/// The output for each row of `x`, from the state that training left: a row does not depend on its
/// batch-mates. It takes no memory for gradients.
template <class T, detail::DeviceSet Devices, class... Layers>
Matrix<T> infer(const Devices& devices, const Sequential<Layers...>& model,
                const Parameters<T>& parameters, const Rows& x, const Options& options = {}) {
  return detail::run_model<T, /*Training=*/false>(devices, model,
                                                  {"infer", nullptr, &parameters, x, options})
      .input;
}

/// The mean of `loss` over the rows of `x`, and its gradient. A loss is one of those in losses.hpp,
/// or a functor `(y, target)` of one row, templated as dynamics are.
template <class T, detail::DeviceSet Devices, class... Layers, class Loss>
ModelGradient<T> loss_gradient(const Devices& devices, const Sequential<Layers...>& model,
                               const Parameters<T>& parameters, const Rows& x, const Loss& loss,
                               const Rows& targets, const Options& options = {}) {
  return detail::run_model<T>(devices, model,
                              {"loss_gradient", nullptr, &parameters, x, options, {loss, targets}});
}

/// The same, for a loss that takes no targets.
template <class T, detail::DeviceSet Devices, class... Layers, class Loss>
ModelGradient<T> loss_gradient(const Devices& devices, const Sequential<Layers...>& model,
                               const Parameters<T>& parameters, const Rows& x, const Loss& loss,
                               const Options& options = {}) {
  return loss_gradient(devices, model, parameters, x, loss, Matrix<double>(x.rows(), 0), options);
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

template <class T, detail::DeviceSet Devices, class... Layers>
ForwardPass<T> forward_pass(const Devices& devices, const Sequential<Layers...>& model,
                            const Parameters<T>& parameters, const Rows& x,
                            const Options& options = {}) {
  const Matrix<T> output =
      detail::run_model<T>(devices, model, {"forward_pass", nullptr, &parameters, x, options})
          .input;
  detail::Snapshot<T> values;
  values.take(parameters, "forward_pass");
  auto backward = [=, rows = detail::to_host<double>(x)](const Rows& output_bar) {
    const detail::GivenCotangent loss;
    return detail::run_model<T>(
        devices, model, {"backward", &values, nullptr, rows, options, {loss, output_bar}, &output});
  };
  return detail::Access::make<ForwardPass<T>>(output, std::move(backward));
}

/// This process's share of a batch of `rows` rows for training. When every process passes its
/// share, the results are the same bits as on one process.
template <class T, detail::DeviceSet Devices, class... Layers>
RowShare local_rows(const Devices& devices, const Sequential<Layers...>& /*model*/,
                    const Parameters<T>& /*parameters*/, Index rows, const Options& options = {}) {
  constexpr bool lock_step = detail::Access::couples_rows<Sequential<Layers...>>();
  return detail::proposed_tiling(devices, detail::model_workload<T>(lock_step), options, rows)
      .share();
}

}  // namespace costate
