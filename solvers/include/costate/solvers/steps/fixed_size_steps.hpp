#pragma once

// The stepper passes over a tile for each part of a step, which costs more than a few cheap
// equations do. When their number is known at compile time, these steps keep a few rows in
// registers, with the dynamics inlined. They stop short of every output and of the step limit, and
// leave those steps to the stepper.

#include <costate/solvers/control/error_control.hpp>
#include <costate/solvers/steps/stages_in_registers.hpp>

namespace costate::detail {

/// Where the rows of a solve stand, and how far they may be taken.
template <class T>
struct StepRange {
  const ErrorControl<T>& error_control;
  const Progress<T>& progress;
  Tile<double> due;  // The time of the next output.

  [[nodiscard]] COSTATE_HD bool suits_fixed_size() const {
    return error_control.method().has_few_stages() && error_control.method().estimates == 1;
  }
};

/// Time and V hold a double and a T for the same rows: packs on the CPU, and one row on a GPU.
template <class T, int Size, class Time, class V>
class FixedSizeSteps {
  static constexpr int most_stages = Scheme<T>::few_stages;

 public:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a V may be one T
  static constexpr int width = static_cast<int>(sizeof(V) / sizeof(T));

  /// All that some rows need from one step to the next.
  struct Rows {
    Time controls[ControllerValues<double>::count];
    Time due;
    Time start;
    Time end;
    V h;
    V active;
    V squares;
    V memory;
    V y[Size];
    V peaks[Size];
    V floors[Size];
    V end_state[Size];
    V end_slope[Size];
    V slopes[most_stages][Size];
    Status statuses[width];
    int first;
  };

  COSTATE_HD explicit FixedSizeSteps(const StepRange<T>& range)
      : controller_(range.error_control.controller()),
        progress_(range.progress),
        due_(range.due),
        last_(range.error_control.method().last),
        follows_sizes_(range.error_control.tolerances().follows_sizes()),
        depth_rtol_(range.error_control.tolerances().depth_rtol()),
        weights_(range.error_control.method().scheme->first_stages) {
    const Scheme<T>& scheme = *range.error_control.method().scheme;
    unrolled<most_stages>([&](int stage) { nodes_[stage] = scheme.node[stage]; });
    unrolled<Size>([&](int i) { tolerances_[i] = range.error_control.tolerances().given()[i]; });
  }

  [[nodiscard]] COSTATE_HD bool follows_sizes() const { return follows_sizes_; }

  COSTATE_HD void load(Rows& rows, int first) const {
    const TileIndex<Time> time{0, first};
    rows.first = first;
    for (Status& status : rows.statuses) status = Status::ok;
    rows.due = due_[time];
    unrolled<ControllerValues<double>::count>(
        [&](int i) { rows.controls[i] = progress_.controls.value(time, i); });
    unrolled<Size>([&](int i) {
      const TileIndex<V> at{i, first};
      rows.end_state[i] = rows.y[i] = progress_.y[at];
      rows.end_slope[i] = rows.slopes[0][i] = progress_.slope[at];
      unrolled<most_stages - 1>([&](int before) { rows.slopes[before + 1][i] = 0; });
      rows.peaks[i] = follows_sizes_ ? progress_.columns.peaks[at] : V(0);
      rows.floors[i] = follows_sizes_ ? progress_.columns.floors[at] : V(0);
    });
  }

  COSTATE_HD void store(const Rows& rows) const {
    for (int i = 0; i < width; ++i) {
      if (rows.statuses[i] != Status::ok)
        progress_.controls[rows.first + i].notes.status = rows.statuses[i];
    }
    unrolled<ControllerValues<double>::count>([&](int i) {
      progress_.controls.value(TileIndex<Time>{0, rows.first}, i) = rows.controls[i];
    });
    unrolled<Size>([&](int i) {
      const TileIndex<V> at{i, rows.first};
      progress_.y[at] = rows.y[i];
      progress_.slope[at] = rows.slopes[0][i];
      if (follows_sizes_) progress_.columns.peaks[at] = rows.peaks[i];
    });
  }

  /// False if no row has a step to take.
  template <bool FollowsSizes>
  [[nodiscard]] COSTATE_HD bool propose(Rows* group, int count) const {
    V moving = 0;
    for (Rows* rows = group; rows != group + count; ++rows) moving += propose<FollowsSizes>(*rows);
    return in_any_lane(moving != 0);
  }

  /// Follows `propose`. Each part of a step waits for the one before, so a group takes turns at it.
  /// `slope(first row, t, y, dy)` evaluates the dynamics.
  template <bool FollowsSizes>
  COSTATE_HD void attempt(Rows* group, int count, const auto& slope) const {
    unrolled<most_stages - 1>([&](int before) {
      if (before > 0 && before >= last_) return;
      for (Rows* rows = group; rows != group + count; ++rows) evaluate(*rows, before + 1, slope);
    });
    for (Rows* rows = group; rows != group + count; ++rows) {
      FollowsSizes ? measure_by_sizes(*rows) : measure_by_atol(*rows);
      accept(*rows);
    }
  }

  /// The loop's test comes last, so that what the dynamics load can be loaded once, before it.
  template <bool FollowsSizes>
  COSTATE_HD void take_all(Rows& rows, const auto& slope) const {
    if (!propose<FollowsSizes>(&rows, 1)) return;
    do {
      attempt<FollowsSizes>(&rows, 1, slope);
    } while (propose<FollowsSizes>(&rows, 1));
  }

 private:
  template <class To, class From>
  COSTATE_HD static To converted(const From& from) {
    if constexpr (std::is_same_v<To, From> || Arithmetic<To>) {
      return static_cast<To>(from);
    } else {
      T lanes[width];
      from.write(lanes);
      return To::read(lanes);
    }
  }

  COSTATE_HD static ControllerValues<Time> control_of(Rows& rows) {
    return ControllerValues<Time>::in(rows.controls, width);
  }

  template <bool FollowsSizes>
  COSTATE_HD V propose(Rows& rows) const {
    const ControllerValues<Time> control = control_of(rows);
    const Time start = control.t;
    const Time end = controller_.propose(control);
    const auto stays = reaches(start, end, rows.due) || controller_.nearly_out_of_steps(control, 1);
    Time active = where(stays, 0, control.running);
    if constexpr (FollowsSizes) {
      // The stepper has the rules for steps that are in trouble.
      const auto troubled = control.rejections >= ErrorScale<T>::rejections_for_noise - 1 ||
                            ErrorScale<T>::is_shortest(control, end);
      active = where(troubled, 0, active);
      rows.memory = converted<V>(ErrorScale<T>::memory(controller_, control, Time(depth_rtol_)));
    }
    rows.active = converted<V>(active);
    rows.start = start;
    rows.end = end;
    rows.h = converted<V>(end - start);
    return rows.active;
  }

  COSTATE_HD void evaluate(Rows& rows, int stage, const auto& slope) const {
    V state[Size];
    V dy[Size];
    unrolled<Size>([&](int i) {
      state[i] = stage_state(rows.y[i], rows.h, rows.active,
                             sum(weights_.couplings[stage], stage, rows, i));
    });
    V t = converted<V>(time_at(nodes_[stage], rows.start, rows.end));
    slope(rows.first, t, state, dy);
    unrolled<Size>([&](int i) { rows.slopes[stage][i] = dy[i]; });
    // A GPU is better off with moves than with a branch.
    if (!Arithmetic<V> && stage != last_) return;
    unrolled<Size>([&](int i) {
      rows.end_state[i] = state[i];
      rows.end_slope[i] = dy[i];
    });
  }

  COSTATE_HD void measure_by_atol(Rows& rows) const {
    measure_error(rows, [&](int i) { return tolerances_[i](rows.y[i], rows.end_state[i]); });
  }

  COSTATE_HD void measure_by_sizes(Rows& rows) const {
    const auto magnitude = [&](int i) { return larger(fabs(rows.y[i]), fabs(rows.end_state[i])); };
    RowScale<V> scale{0, rows.memory, 0};
    unrolled<Size>([&](int i) { scale.size += magnitude(i) * (T(1) / Size); });
    measure_error(rows, [&](int i) {
      rows.peaks[i] = larger(rows.peaks[i], fabs(rows.y[i]));
      return ErrorScale<T>::allowed(V(tolerances_[i].rtol), scale, rows.peaks[i], rows.floors[i],
                                    magnitude(i), V(0));
    });
  }

  COSTATE_HD void measure_error(Rows& rows, const auto& allowed) const {
    V squares = 0;
    const V h = controller_.adaptive() ? rows.h : V(0);
    unrolled<Size>([&](int i) {
      const V ratio = h * sum(weights_.estimate, most_stages, rows, i) / allowed(i);
      squares += square_if_finite<T>(ratio, rows.end_state[i], rows.end_slope[i]);
    });
    rows.squares = squares;
  }

  COSTATE_HD void accept(Rows& rows) const {
    const auto active = converted<Time>(rows.active) != 0;
    const Time mean = converted<Time>(rows.squares) * (1.0 / Size);
    const auto accepted = controller_.accept(control_of(rows), active, rows.end, mean);
    const V taken = converted<V>(Time(where(accepted, 1, 0)));
    if constexpr (Arithmetic<V>) {
      if (taken != rows.active) examine(rows, 0);
    } else if ((taken != rows.active).any()) {
      examine_rejected(rows, taken);
    }
    unrolled<Size>([&](int i) {
      rows.y[i] = where(taken != 0, rows.end_state[i], rows.y[i]);
      rows.slopes[0][i] = where(taken != 0, rows.end_slope[i], rows.slopes[0][i]);
    });
  }

  COSTATE_RARE COSTATE_HD void examine_rejected(Rows& rows, V taken) const {
    for (int i = 0; i < width; ++i) {
      if (reinterpret_cast<T*>(&taken)[i] != reinterpret_cast<T*>(&rows.active)[i])
        examine(rows, i);
    }
  }

  COSTATE_HD void examine(Rows& rows, int i) const {
    ControllerNotes notes;  // The row's own matter only near the step limit.
    const auto values =
        ControllerValues<double>::in(reinterpret_cast<double*>(rows.controls) + i, width);
    controller_.examine({values, notes}, /*accepted=*/false,
                        reinterpret_cast<double*>(&rows.end)[i],
                        reinterpret_cast<T*>(&rows.squares)[i]);
    rows.statuses[i] = notes.status;
  }

  COSTATE_HD static V sum(const T* weights, int count, const Rows& rows, int i) {
    V total = weights[0] * rows.slopes[0][i];
    unrolled<most_stages>([&](int stage) {
      if (stage > 0 && stage < count)
        total = multiply_add(V(weights[stage]), rows.slopes[stage][i], total);
    });
    return total;
  }

  Controller controller_;
  const Progress<T>& progress_;
  Tile<double> due_;
  int last_;
  bool follows_sizes_;
  T depth_rtol_;
  typename Scheme<T>::FirstStages weights_;
  double nodes_[most_stages];
  Tolerance<T> tolerances_[Size];
};

}  // namespace costate::detail
