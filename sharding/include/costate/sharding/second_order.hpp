#pragma once

// Jacobian-vector and Hessian-vector products through a solve. The first solves the state together
// with its tangent. The second is the gradient of the tangent of the loss, so the same adjoints
// give it (Pearlmutter, "Fast exact multiplication by the Hessian", 1994).

#include <costate/sharding/solve.hpp>

#include <array>
#include <cmath>

namespace costate {

/// A direction in which to move the inputs of a solve. It starts as zero.
template <class T>
class Perturbation {
 public:
  explicit Perturbation(const Parameters<T>& parameters) {
    detail::Snapshot<T> now;
    now.take(parameters, "Perturbation");
    layout_ = now.layout;
    values_.setZero(parameters.size());
  }

  /// Shaped like y0 and like the context, or empty for zero.
  Matrix<T> y0;
  Matrix<T> context;

  /// The direction of a block, in row-major order.
  Eigen::Map<Vector<T>> operator[](Param handle) {
    return {values_.data() + layout_->at(handle, "Perturbation").handle.offset, handle.size};
  }
  /// All blocks end to end, as in `ParameterGradient::flat`.
  Eigen::Map<Vector<T>> flat() { return {values_.data(), values_.size()}; }
  [[nodiscard]] const Vector<T>& flat() const { return values_; }

  /// For the library's own use.
  [[nodiscard]] const detail::Layout& layout() const { return *layout_; }

 private:
  std::shared_ptr<const detail::Layout> layout_;
  Vector<T> values_;
};

/// The states of a solve, and their derivatives along a perturbation.
template <class T>
struct Tangents {
  States<T> states;
  States<T> derivatives;
  std::vector<RowReport> reports;
};

namespace detail {

/// Follows each column of `values` by that of `direction` over `unit`.
template <class T>
Matrix<T> interleave(const Matrix<T>& values, const Matrix<T>& direction, T unit, const char* name,
                     const char* operation) {
  const bool given = direction.size() > 0;
  require(!given || (direction.rows() == values.rows() && direction.cols() == values.cols()),
          operation, ": ", name, " is ", values.rows(), " x ", values.cols(),
          ", but its perturbation is ", direction.rows(), " x ", direction.cols(), ".");
  Matrix<T> both(values.rows(), 2 * values.cols());
  for (Index i = 0; i < values.size(); ++i) {
    both.data()[2 * i] = values.data()[i];
    both.data()[2 * i + 1] = given ? direction.data()[i] / unit : 0;
  }
  return both;
}

/// Every second column, from `first` on, times `factor`.
template <class T>
Matrix<T> alternate(const Matrix<T>& both, Index first, T factor) {
  Matrix<T> half(both.rows(), both.cols() / 2);
  for (Index i = 0; i < half.size(); ++i) half.data()[i] = factor * both.data()[2 * i + first];
  return half;
}

/// A power of two near the largest element of a perturbation, on any process. Tangents are solved
/// in this unit, so atol means the same however the perturbation is scaled.
template <class T>
T unit_of(const Perturbation<T>& direction, const Processes& processes, const char* operation) {
  double largest = 0;
  const auto cover = [&](const auto& values) {
    for (Index i = 0; i < values.size(); ++i) {
      const double size = fabs(values.data()[i]);
      if (!is_finite(size) || (is_finite(largest) && size > largest)) largest = size;
    }
  };
  cover(direction.flat());
  cover(direction.y0);
  cover(direction.context);
  std::array<std::int32_t, 1> rank{rank_of(largest)};
  if (ProcessGroup* const group = group_of(processes)) group->all_reduce_max(rank);
  largest = value_of_rank(rank[0]);
  require(is_finite(largest), operation, ": the perturbation holds NaN or infinity.");
  return largest > 0 ? static_cast<T>(std::ldexp(1.0, std::ilogb(largest))) : 1;
}

template <class T, class F>
Problem<T, F, true> tangent_problem(const Problem<T, F>& problem, const Perturbation<T>& direction,
                                    T unit) {
  const char* const operation = problem.operation;
  const Layout& layout = *problem.parameters.layout;
  require(direction.layout().registry == layout.registry && direction.layout().size == layout.size,
          operation,
          ": the perturbation was made for other Parameters, or before a block was added.");
  if constexpr (nature_of<F>().legged) {
    for (const Param block : problem.dynamics.declared().jump_blocks) {
      const ParameterBlock& times = layout.at(block, operation);
      require(direction.flat().segment(block.offset, block.size).isZero(0), operation, ": '",
              times.name, "' holds the times of jumps, which cannot be perturbed.");
    }
  }
  Snapshot<T> both = problem.parameters;
  both.values.conservativeResize(2 * layout.size);
  both.values.tail(layout.size) = direction.flat() / unit;
  const InitialValues<T> initial(
      interleave(problem.initial.y0, direction.y0, unit, "y0", operation),
      interleave(problem.initial.context, direction.context, unit, "the context", operation));
  return {problem.dynamics, both, initial, problem.times, problem.options, operation};
}

}  // namespace detail

/// Solves as `solve` does, and gives the derivative of every state along `direction`.
template <class T, class F, detail::DeviceSet Devices>
Tangents<T> jvp(const Devices& devices, const F& dynamics, const Parameters<T>& parameters,
                std::type_identity_t<InitialValues<T>> initial, Times times,
                const Perturbation<T>& direction, const Options& options = {}) {
  const T unit = detail::unit_of(direction, engine_of(devices).processes(), "jvp");
  const auto problem =
      detail::tangent_problem(detail::make_problem("jvp", dynamics, parameters, std::move(initial),
                                                   std::move(times), options),
                              direction, unit);
  auto solution = detail::run_job<detail::SolveJob<detail::Problem<T, F, true>>>(devices, problem);
  const Index columns = problem.state_size() / 2;
  return {States<T>(detail::alternate(solution.states, 0, T(1)), problem.times, columns),
          States<T>(detail::alternate(solution.states, 1, unit), problem.times, columns),
          std::move(solution.reports)};
}

/// The derivative along `direction` of the gradient that `loss_gradient` gives: the Hessian times
/// the direction.
template <class T, class F, class Loss, detail::DeviceSet Devices>
Gradient<T> hvp(const Devices& devices, const F& dynamics, const Parameters<T>& parameters,
                std::type_identity_t<InitialValues<T>> initial, Times times, const Loss& loss,
                const Perturbation<T>& direction, const Options& options = {}) {
  detail::require(
      !detail::parts_of(dynamics).kinked || options.steps > 0 || options.allow_discontinuous,
      "hvp: the derivative of relu jumps, and the Hessian would miss how that jump moves. "
      "Use a smooth activation or fixed steps, or set allow_discontinuous.");
  const T unit = detail::unit_of(direction, engine_of(devices).processes(), "hvp");
  const auto problem =
      detail::tangent_problem(detail::make_problem("hvp", dynamics, parameters, std::move(initial),
                                                   std::move(times), options),
                              direction, unit);
  Gradient<T> product = detail::differentiate(devices, problem, loss);
  product.flat() *= unit;
  product.y0 = detail::alternate(product.y0, 0, unit);
  product.context = detail::alternate(product.context, 0, unit);
  for (Matrix<T>& sample : product.signal) sample = detail::alternate(sample, 0, unit);
  product.times *= unit;
  product.row_times *= unit;
  product.jumps *= unit;
  return product;
}

}  // namespace costate
