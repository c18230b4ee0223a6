#pragma once

#include <costate/nn/sequential.hpp>
#include <costate/sharding/calls/differences.hpp>

namespace costate {

/// Checks the gradient that `loss_gradient` gives for the same arguments, by each trained block and
/// by `x`, against differences of the loss in double.
template <class T, detail::DeviceSet Devices, detail::Model Model, class Loss>
GradientCheck check_gradient(const Devices& devices, const Model& model,
                             const Parameters<T>& parameters, const ModelInputs& x,
                             const Loss& loss, const Targets& targets,
                             const Options& options = {}) {
  constexpr const char* operation = "check_gradient";
  detail::require(engine_of(devices).processes().size() == 1, operation,
                  ": it moves every row of x, so it runs on the devices of one process.");
  const ModelGradient<T> gradient =
      loss_gradient(devices, model, parameters, x, loss, targets, options);
  detail::Snapshot<T> given;
  given.take(parameters, operation);
  detail::Snapshot<double> values = given.template cast<double>();
  detail::KeptInputs moved(detail::Access::inner(x));
  const Rows rows(moved.x);
  const Rows context(moved.context);
  const Options tight = detail::for_differences<double>(options);

  // A length cannot be moved.
  std::vector<int> smooth;
  for (int i = 0; i < moved.context.cols(); ++i) {
    if (std::ranges::count(detail::Access::inner(model).summary.length_columns, i) == 0)
      smooth.push_back(i);
  }
  Matrix<double> smooth_context = moved.context(Eigen::indexing::all, smooth);

  const auto objective = [&] {
    moved.context(Eigen::indexing::all, smooth) = smooth_context;
    return detail::run_model<double>(devices, model,
                                     {operation,
                                      &values,
                                      nullptr,
                                      {&rows, &context},
                                      tight,
                                      {loss, detail::Access::inner(targets)}})
        .loss;
  };
  // A step that is short, because a penalty jumps wherever a ReLU switches.
  const detail::Differences usual = detail::differences_for<double>;
  detail::GradientChecker checker(objective, gradient.loss, {usual.step / 100, usual.noise / 100});
  for (const ParameterBlock& block : parameters.blocks()) {
    if (block.role == Role::trained)
      checker.check(block.name, gradient[block.handle], &values.values[block.handle.offset]);
  }
  checker.check("x", gradient.input, moved.x.data());
  checker.check("context", Matrix<T>(gradient.context(Eigen::indexing::all, smooth)),
                smooth_context.data());
  return checker.result();
}

/// The same, for a loss that takes no targets.
template <class T, detail::DeviceSet Devices, detail::Model Model, class Loss>
GradientCheck check_gradient(const Devices& devices, const Model& model,
                             const Parameters<T>& parameters, const ModelInputs& x,
                             const Loss& loss, const Options& options = {}) {
  return check_gradient(devices, model, parameters, x, loss,
                        Matrix<double>(detail::Access::inner(x).first->rows(), 0), options);
}

}  // namespace costate
