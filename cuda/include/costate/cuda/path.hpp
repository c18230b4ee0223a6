#pragma once

// A solve whose rows never leave the GPU. docs/gpus.md introduces it.

#include <costate/cuda/gpus.hpp>
#include <costate/cuda/rows.hpp>
#include <costate/sharding/calls/pull_back.hpp>

#include <functional>
#include <utility>

namespace costate {
namespace detail {

/// Some of a caller's rows on a GPU, and what messages call them.
struct NamedRows {
  const char* name;
  const RowStorage& rows;

  template <class T>
  void require_fit(const char* operation, Index count, Index columns, Index other_columns) const {
    if (rows.columns == 0) return;  // They were left out.
    require(columns > 0, operation, ": ", name, " must be left out, because the solve had none.");
    require(rows.copy_to_host != nullptr, operation, ": ", name,
            " is on the host, but the results go to a GPU. Pass it as cuda::rows.");
    require(rows.value_bytes() == sizeof(T), operation, ": ", name,
            " must have the scalar type of the Parameters, which is ",
            sizeof(T) == 4 ? "float." : "double.");
    require(rows.rows == count && (rows.columns == columns || rows.columns == other_columns),
            operation, ": ", name, " is ", rows.rows, " x ", rows.columns, ", but it needs ", count,
            " rows of ", columns, other_columns != columns ? message(" or ", other_columns) : "",
            " columns.");
  }

  /// A tile may be solved again after its results have been written.
  void require_apart(const char* operation, const char* other_name, const RowStorage& other) const {
    const std::less<> before;
    require(
        !before(rows.row(0), other.row(other.rows)) || !before(other.row(0), rows.row(rows.rows)),
        operation, ": ", name, " overlaps ", other_name, ". Give it memory of its own.");
  }
};

}  // namespace detail

namespace cuda {

/// The rows of a solve on a GPU. Pass `y0`, or `{y0, context}`, each as `cuda::rows`.
class InitialRows {
 public:
  InitialRows(const Rows& y0)  // NOLINT(*-explicit-*)
      : costate_inner_{detail::Access::inner(y0), {}} {}
  InitialRows(const Rows& y0, const Rows& context)
      : costate_inner_{detail::Access::inner(y0), detail::Access::inner(context)} {}

 private:
  friend detail::Access;

  detail::GpuRows costate_inner_;
};

/// A solved batch whose inputs and states lie in the caller's memory on a GPU. They must stay
/// there, unchanged, until the last call of `backward`.
template <class T, class F>
class Path {
 public:
  /// The gradient of a loss whose derivative by the states is `dloss_dy`, which has their shape or
  /// that of the last ones. The gradients by y0 and by the context are written only where there is
  /// an Output for them, and those members of the result are empty, as are its reports. The loss
  /// cannot depend on the times of events.
  [[nodiscard]] Gradient<T> backward(const Rows& dloss_dy, const Output& y0 = {},
                                     const Output& context = {}) const {
    using detail::Access, detail::NamedRows;
    const char* const operation = "backward";
    const NamedRows seeds{"dloss_dy", Access::inner(dloss_dy)};
    const NamedRows by_y0{"the output for y0", Access::inner(y0)};
    const NamedRows by_context{"the output for the context", Access::inner(context)};
    detail::together(engine_of(devices_).processes(), [&] {
      const Index rows = problem_.rows();
      detail::require(dloss_dy.cols() > 0, "backward: dloss_dy has no columns.");
      seeds.require_fit<T>(operation, rows, problem_.state_size(), states_.columns);
      by_y0.require_fit<T>(operation, rows, problem_.state_size(), problem_.state_size());
      by_context.require_fit<T>(operation, rows, problem_.context_size(), problem_.context_size());
      for (const NamedRows* output : {&by_y0, &by_context}) {
        output->require_apart(operation, seeds.name, seeds.rows);
        output->require_apart(operation, "the states", states_);
        output->require_apart(operation, "y0", problem_.on_gpu.y0);
        output->require_apart(operation, "the context", problem_.on_gpu.context);
      }
      by_y0.require_apart(operation, by_context.name, by_context.rows);
      problem_.parameters.require_unchanged(operation);
    });
    return detail::pull_back(devices_, problem_, states_, seeds.rows,
                             Matrix<double>(problem_.rows(), 0),
                             detail::GpuRows{by_y0.rows, by_context.rows});
  }

 private:
  friend detail::Access;

  Path(Gpus devices, detail::Problem<T, F> problem, const detail::RowStorage& states)
      : devices_(std::move(devices)), problem_(std::move(problem)), states_(states) {
    // The solve has waited for these streams, and the caller may destroy them now.
    states_.stream = problem_.on_gpu.y0.stream = problem_.on_gpu.context.stream = nullptr;
  }

  Gpus devices_;
  detail::Problem<T, F> problem_;
  detail::RowStorage states_;
};

}  // namespace cuda

/// Solves rows that are on a GPU, and writes to `states` either their last state or their states at
/// all times, side by side. Its width says which.
template <class T, class F>
cuda::Path<T, F> solve(const cuda::Gpus& gpus, const F& dynamics, const Parameters<T>& parameters,
                       const cuda::InitialRows& initial, Times times, const cuda::Output& states,
                       const Options& options = {}) {
  using detail::Access, detail::NamedRows;
  detail::require_dynamics<T, F>();
  const char* const operation = "solve";
  const detail::GpuRows& rows = Access::inner(initial);
  const InitialValues<T> widths(Matrix<T>(0, rows.y0.columns), Matrix<T>(0, rows.context.columns));
  auto problem =
      detail::make_problem(operation, dynamics, parameters, widths, std::move(times), options);
  problem.on_gpu = rows;
  const NamedRows output{"the output", Access::inner(states)};
  detail::together(engine_of(gpus).processes(), [&] {
    const NamedRows y0{"y0", rows.y0};
    const NamedRows context{"the context", rows.context};
    y0.require_fit<T>(operation, problem.rows(), problem.state_size(), problem.state_size());
    context.require_fit<T>(operation, problem.rows(), problem.context_size(),
                           problem.context_size());
    detail::require(output.rows.columns > 0,
                    "solve: the output is empty. Make it with cuda::output.");
    output.require_fit<T>(operation, problem.rows(), problem.state_size(),
                          Index{problem.state_size()} * problem.time_count());
    output.require_apart(operation, y0.name, y0.rows);
    output.require_apart(operation, context.name, context.rows);
  });
  detail::run_job<detail::SolveJob<decltype(problem)>>(gpus, problem,
                                                       detail::GivenStates{output.rows});
  return Access::make<cuda::Path<T, F>>(gpus, std::move(problem), output.rows);
}

}  // namespace costate
