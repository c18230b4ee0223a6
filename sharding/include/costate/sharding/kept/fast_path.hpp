#pragma once

// Runs OneRowSteps for a Solver. A row functor with a small state gets loops for that very size.

#include <costate/adjoint/one_row_steps.hpp>
#include <costate/sharding/calls/problem.hpp>
#include <costate/sharding/kept/kept_task.hpp>
#include <costate/sharding/kept/small_field.hpp>

namespace costate::detail {

template <class T, class F>
class FastPath {
  using Dynamics = FieldOf<Problem<T, F>>;

 public:
  /// The one test of whether the options allow it.
  static bool suits(const Options& options, const Method<T>& method, const FieldSizes& sizes) {
    if (options.steps == 0 || !options.grid.empty() || options.method.stiff != nullptr ||
        !method.has_few_stages())
      return false;
    const double points = static_cast<double>(options.steps) * method.last + 1;
    const double bytes = points * (sizeof(double) + sizeof(T) * (2.0 * sizes.state + sizes.tape));
    return points < 1 << 30 && bytes <= static_cast<double>(options.memory_per_row);
  }

  /// `task` was bound for `problem`, which must outlive this.
  FastPath(const Problem<T, F>& problem, const ProblemTask<T>& task, const Dynamics& field)
      : problem_(&problem),
        task_(task),
        field_(field),
        sizes_(field.sizes()),
        grid_(task.solver.method, task.solver.controller, problem.time_count()),
        work_(lay_out_work()) {}

  /// Follows a change of the times.
  void place() {
    const double* const times = problem_->times.values().data();
    const double span = fabs(times[problem_->time_count() - 1] - times[0]);
    // The general solve judges whether the time is too coarse, well after this begins to doubt it.
    is_placed_ = span > 1e4 * sizes_.time_epsilon * fabs(times[0]);
    if (is_placed_) grid_.place(times);
  }

  /// False if the general solve must take over.
  bool forward(FeatureTeam<T> team, T* states) {
    const T* const context = problem_->initial.context.data();
    bool is_ready = is_placed_;
    for (int i = 0; i < sizes_.context; ++i) {
      work_.setting.context(i, 0) = context[i];
      is_ready = is_ready && is_finite(context[i]);
    }
    if (!is_ready) return false;
    return run(team, /*is_small=*/true, 0,
               [y0 = problem_->initial.y0.data(), states](const auto& steps) {
                 return steps.forward(y0, states);
               });
  }

  /// Follows a `forward` that succeeded.
  bool backward(FeatureTeam<T> team, const T* states_bar, T* y0_bar, T* context_bar, T* gradient) {
    const int by_parameters = gradient != nullptr ? task_.parameters.size : 0;
    const bool is_small = sizes_.state + sizes_.context + by_parameters <= most_inputs_for_duals;
    team.products().start_holding(task_.parameters.values, gradient);
    const bool is_sound = run(team, is_small, by_parameters, [=](const auto& steps) {
      return steps.backward(states_bar, y0_bar, context_bar, gradient);
    });
    team.products().release();
    return is_sound;
  }

  [[nodiscard]] Tile<T> reads() const { return work_.setting.reads; }

  [[nodiscard]] RowReport report() const {
    return {.steps = grid_.steps(),
            .evaluations = grid_.evaluations() + (Dynamics::traits.user_code ? 1 : 0)};
  }

 private:
  static constexpr bool is_functor = std::is_same_v<Dynamics, RowField<T, F>>;
  static constexpr int most_sized = 4;

  struct Work {
    TileRows rows;
    Setting<T> setting;
    OneRowRecord<T> record;

    Work(Arena& arena, const ProblemTask<T>& task, const FieldSizes& sizes)
        : rows(arena, false, task.refinement),
          setting(task.make_setting(arena, rows)),
          record(arena, sizes, task.solver.method, task.solver.controller.fixed_steps) {
      setting.scratch = arena.tile<T>(sizes.scratch);
    }
  };

  Work lay_out_work() {
    Arena counting = Arena::measuring(1);
    static_cast<void>(Work(counting, task_, sizes_));
    Arena arena(workspace_.reserve(counting.used().main), 1);
    const Work work(arena, task_, sizes_);
    work.rows.start(SerialTeam(), {0, 1});
    task_.start(SerialTeam(), {0, 1}, work.setting);
    return work;
  }

  /// `pass(steps)` goes forward or backward.
  template <int Size = most_sized>
  bool run(FeatureTeam<T> team, bool is_small, int by_parameters, const auto& pass) {
    if constexpr (Size > 0 && is_functor) {
      if (is_small && sizes_.state == Size) return run_small<Size>(team, by_parameters, pass);
      return run<Size - 1>(team, is_small, by_parameters, pass);
    } else {
      return run_with<0>(team, field_, pass);
    }
  }

  template <int Size>
  __attribute__((flatten, noinline)) bool run_small(FeatureTeam<T> team, int by_parameters,
                                                    auto pass) {
    const SmallField<T, F, Size> field(problem_->dynamics, task_.parameters, sizes_.context,
                                       by_parameters);
    return run_with<Size>(team, field, pass);
  }

  template <int Size, class SomeField>
  bool run_with(FeatureTeam<T> team, const SomeField& field, const auto& pass) {
    work_.setting.outcomes->live = true;
    fill(team, reads(), task_.parameters.blocks, 0);
    return pass(OneRowSteps<T, SomeField, FeatureTeam<T>, Size>(team, field, work_.setting, grid_,
                                                                work_.record));
  }

  const Problem<T, F>* problem_;
  ProblemTask<T> task_;
  Dynamics field_;
  FieldSizes sizes_;
  FixedGrid<T> grid_;
  bool is_placed_ = false;
  MappedWorkspace workspace_;
  Work work_;
};

}  // namespace costate::detail
