#pragma once

// Jacobian-vector and Hessian-vector products through a solve. The first solves the state together
// with its tangent. The second is the gradient of the tangent of the loss, so the same adjoints
// give it (Pearlmutter, "Fast exact multiplication by the Hessian", 1994).

#include <costate/sharding/solve.hpp>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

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

 private:
  friend detail::Access;

  [[nodiscard]] const detail::Layout& layout() const { return *layout_; }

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

/// A power of two near the largest of some values; 0 if all are.
template <class T>
T unit_of(const T* values, Index count) {
  T largest = 0;
  for (Index i = 0; i < count; ++i) {
    if (is_finite(values[i])) largest = std::max(largest, std::abs(values[i]));
  }
  return largest > 0 ? std::ldexp(T(1), std::ilogb(largest)) : 0;
}

template <class T, class F>
void check_perturbation(const Problem<T, F>& given, const Perturbation<T>& direction) {
  const char* const operation = given.operation;
  const Layout& layout = *given.parameters.layout;
  require(Access::layout(direction).registry == layout.registry &&
              Access::layout(direction).size == layout.size,
          operation,
          ": the perturbation was made for other Parameters, or before a block was added.");
  require(std::all_of(direction.flat().begin(), direction.flat().end(), is_finite<T>), operation,
          ": the perturbation holds NaN or infinity.");
  const auto require_shape = [&](const char* name, const Matrix<T>& values,
                                 const Matrix<T>& moved) {
    require(values.rows() == given.rows(), operation, ": y0 has ", given.rows(), " rows, but ",
            name, " has ", values.rows(), ".");
    require(moved.size() == 0 || (moved.rows() == values.rows() && moved.cols() == values.cols()),
            operation, ": ", name, " is ", values.rows(), " x ", values.cols(),
            ", but its perturbation is ", moved.rows(), " x ", moved.cols(), ".");
  };
  require_shape("y0", given.initial.y0, direction.y0);
  require_shape("the context", given.initial.context, direction.context);
}

/// Each row's tangent is solved in units of its own, so atol means the same however the
/// perturbation is scaled: those of the parameters' direction, or without one, of the row's.
template <class T>
Matrix<T> tangent_units(const Perturbation<T>& direction, Index rows, bool lock_step) {
  const T shared = unit_of(direction.flat().data(), direction.flat().size());
  Matrix<T> units(rows, 1);
  for (Index row = 0; row < rows; ++row) {
    T own = 0;
    for (const Matrix<T>* part : {&direction.y0, &direction.context}) {
      if (part->size() > 0) own = std::max(own, unit_of(&(*part)(row, 0), part->cols()));
    }
    // The tangents of coupled rows mix, so they cannot have units of their own.
    if (own == 0 || lock_step) own = 1;
    units(row, 0) = shared > 0 ? shared : own;
  }
  return units;
}

/// Follows each column of `values` by that of `direction`, in the rows' `units`.
template <class T>
Matrix<T> interleave(const Matrix<T>& values, const Matrix<T>& direction, const Matrix<T>& units) {
  Matrix<T> both(values.rows(), 2 * values.cols());
  for (Index i = 0; i < values.size(); ++i) {
    both.data()[2 * i] = values.data()[i];
    both.data()[2 * i + 1] =
        direction.size() > 0 ? direction.data()[i] / units(i / values.cols(), 0) : 0;
  }
  return both;
}

/// The problem with these tangents, of which those of the rows are still to be divided by `units`.
template <class T, class F>
Problem<T, F, true> with_tangents(Problem<T, F> given, const Matrix<T>& y0,
                                  const Matrix<T>& context, const Vector<T>& parameters,
                                  const Matrix<T>& units) {
  given.parameters.values.conservativeResize(2 * parameters.size());
  given.parameters.values.tail(parameters.size()) = parameters;
  return {
      given.dynamics,
      std::move(given.parameters),
      {interleave(given.initial.y0, y0, units), interleave(given.initial.context, context, units)},
      given.times,
      given.options,
      given.operation,
      given.loss_reads_context};
}

/// The problem with its tangent along `direction`, and the units of each row's tangent.
template <class T, class F>
std::pair<Problem<T, F, true>, Matrix<T>> tangent_problem(const Processes& processes,
                                                          Problem<T, F> given,
                                                          const Perturbation<T>& direction) {
  together(processes, [&] { check_perturbation(given, direction); });
  const Matrix<T> units = tangent_units(direction, given.rows(), traits_of<F>().lock_step);
  const T unit = unit_of(direction.flat().data(), direction.flat().size());
  const Vector<T> along = direction.flat() / (unit > 0 ? unit : 1);
  return {with_tangents(std::move(given), direction.y0, direction.context, along, units), units};
}

/// Every second column, from `first` on.
template <class T>
Matrix<T> alternate(const Matrix<T>& both, Index first) {
  Matrix<T> half(both.rows(), both.cols() / 2);
  for (Index i = 0; i < half.size(); ++i) half.data()[i] = both.data()[2 * i + first];
  return half;
}

}  // namespace detail

/// Solves as `solve` does, and gives the derivative of every state along `direction`.
template <class T, class F, detail::DeviceSet Devices>
Tangents<T> jvp(const Devices& devices, const F& dynamics, const Parameters<T>& parameters,
                std::type_identity_t<InitialValues<T>> initial, Times times,
                const Perturbation<T>& direction, const Options& options = {}) {
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  const auto [problem, units] =
      detail::tangent_problem(engine_of(devices).processes(),
                              detail::make_problem("jvp", dynamics, parameters, std::move(initial),
                                                   std::move(times), options),
                              direction);
  auto solution = detail::run_job<detail::SolveJob<detail::Problem<T, F, true>>>(devices, problem);
  Matrix<T> derivatives = detail::alternate(solution.states, 1);
  for (Index row = 0; row < derivatives.rows(); ++row) derivatives.row(row) *= units(row, 0);
  const Index columns = problem.state_size() / 2;
  return {detail::Access::make<States<T>>(detail::alternate(solution.states, 0), problem.times,
                                          columns),
          detail::Access::make<States<T>>(std::move(derivatives), problem.times, columns),
          std::move(solution.reports)};
}

/// The derivative along `direction` of the gradient that `loss_gradient` gives: the Hessian times
/// the direction.
template <class T, class F, class Loss, detail::DeviceSet Devices>
Gradient<T> hvp(const Devices& devices, const F& dynamics, const Parameters<T>& parameters,
                std::type_identity_t<InitialValues<T>> initial, Times times, const Loss& loss,
                const Perturbation<T>& direction, const Options& options = {}) {
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  detail::require_loss<Loss>();
  detail::require(
      !detail::parts_of(dynamics).kinked || !detail::is_adaptive(options) ||
          options.allow_discontinuous,
      "hvp: the derivative of relu jumps, and the Hessian would miss how that jump moves. "
      "Use a smooth activation or fixed steps, or set allow_discontinuous.");
  const auto [problem, units] = detail::tangent_problem(
      engine_of(devices).processes(),
      detail::make_problem("hvp", dynamics, parameters, std::move(initial), std::move(times),
                           options, detail::LossTakesContext<Loss>),
      direction);
  Gradient<T> product = detail::differentiate(devices, problem, loss, &units);
  product.y0 = detail::alternate(product.y0, 0);
  product.context = detail::alternate(product.context, 0);
  for (Matrix<T>& sample : product.signal) sample = detail::alternate(sample, 0);
  product.change_inputs = detail::alternate(product.change_inputs, 0);
  return product;
}

}  // namespace costate
