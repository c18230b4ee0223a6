#pragma once

// Finds jumps that nobody declared, and that no comparison shows to StepScan. The solution across
// one is right, but no derivative of the dynamics shows that the jump moves, so the gradient would
// be wrong.
//
// The watch samples the dynamics along the chord of each accepted step, and bisects toward the
// larger second difference. That falls to a quarter with each halving where they are smooth. Where
// it lasts, there is a jump, a kink, or a rise too steep for the step to have seen. Then the watch
// nudges the state, the context and the parameters both ways, by ever smaller amounts. If two sizes
// in a row carry the dynamics across and no further, there is a jump, and it moves. One at a fixed
// time is harmless.

#include <costate/tile/tile_rank.hpp>
#include <costate/dynamics/field.hpp>
#include <costate/dynamics/solve/outputs.hpp>

namespace costate::detail {

template <class T>
class JumpWatch {
 public:
  COSTATE_HD JumpWatch(Arena& arena, const FieldSizes& sizes, const ParameterView<T>& parameters,
                       bool enabled) {
    if (!enabled) return;
    enabled_ = true;
    brackets_ = arena.per_row<Bracket>();
    times_ = arena.per_row<double>();
    values_ = arena.per_row<T>(1 + 6 * sizes.state + sizes.context);
    nudged_ = arena.array<T>(static_cast<std::size_t>(parameters.stored));
  }

  /// Fails the rows whose accepted step crossed a jump that moves.
  template <class Forward>
  COSTATE_OUTLINED COSTATE_HD void inspect(Team auto team, const Forward& forward,
                                           const Step<T>& step) const {
    if (!enabled_) return;
    const Clocks& clocks = forward.progress().clocks;
    if (!team.any_row(MayHaveJumped{}, clocks, step, forward.sizes().opaque)) return;
    const Tile<double> t{times_, 0};
    const Tile<T> values{values_, team.lanes()};
    const Probe probe{step,
                      forward.outputs(),
                      forward.setting().legs,
                      forward.stepper().tolerances(),
                      brackets_,
                      t,
                      values};
    team.for_each_row(Open{}, probe, clocks, forward.sizes().opaque);
    sample(team, forward, forward.setting(), probe, 2, 0);
    int level = 0;
    COSTATE_ROLLED
    for (bool going = true; going && level < most_halvings; ++level) {
      sample(team, forward, forward.setting(), probe, 1, 0);
      sample(team, forward, forward.setting(), probe, 3, 0);
      team.for_each_row(Measure{}, probe);
      if constexpr (Forward::traits.lock_step) share_largest(team, 3, probe);
      team.for_each_row(Narrow{}, probe, level);
      going = team.any_row(IsSet{}, probe.suspects());
    }
    if (level <= least_halvings) return;
    team.for_each_row(Widen{}, probe);
    if (team.any_row(IsSet{}, probe.suspects())) try_to_move(team, forward, probe);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Bracket {
    double low;  // In fractions of the step.
    double width;
    double bends[3];  // The second differences of its halves, and of the whole.
    bool lasted;
    int crossings;  // By the latest nudges.
  };

  struct Probe {
    Step<T> step;
    Outputs<T> outputs;
    const Leg* legs;
    ErrorScale<T> tolerances;
    Bracket* brackets;
    Tile<double> t;
    Tile<T> values;

    [[nodiscard]] COSTATE_HD Tile<T> suspects() const { return values.only(0); }
    [[nodiscard]] COSTATE_HD Tile<T> y() const { return values.from(1); }
    /// At so many quarters of the bracket.
    [[nodiscard]] COSTATE_HD Tile<T> slope(int quarter) const {
      return values.from(1 + (1 + quarter) * step.size);
    }
    [[nodiscard]] COSTATE_HD Tile<T> context() const { return values.from(1 + 6 * step.size); }

    /// How many tolerances a change of slope would move the solution by, over its whole span.
    [[nodiscard]] COSTATE_HD double weigh(int row, int i, double change) const {
      const double noise = 100 * epsilon<T> * (fabs(slope(0)(i, row)) + fabs(slope(4)(i, row)));
      const double allowed = tolerances(i, row)(step.states(i, row), step.state(step.last)(i, row));
      return fabs(change) > noise
                 ? fabs(change) * span_of(outputs, legs, row, step.end(row)) / allowed
                 : 0;
    }

    [[nodiscard]] COSTATE_HD double bend(int row, int middle, int reach) const {
      double worst = 0;
      COSTATE_ROLLED
      for (int i = 0; i < step.size; ++i) {
        const double centre = slope(middle)(i, row);
        const double change =
            (slope(middle + reach)(i, row) - centre) + (slope(middle - reach)(i, row) - centre);
        worst = larger(worst, weigh(row, i, change));
      }
      return worst;
    }

    // In lock-step, the dynamics are those of all rows together, so all keep one bracket.

    [[nodiscard]] COSTATE_HD double read(int row, int i) const {
      return suspects()(0, row) != 0 ? brackets[row].bends[i] : 0;
    }
    COSTATE_HD void write(int row, const double* largest) const {
      for (int i = 0; i < 3; ++i) brackets[row].bends[i] = largest[i];
    }
  };

  struct MayHaveJumped {
    COSTATE_HD bool operator()(int row, const Clocks& clocks, const Step<T>& step,
                               bool opaque) const {
      return step.accepted(0, row) != 0 && (opaque || clocks[row].notes.saw(Found::may_jump));
    }
  };

  struct Open {
    COSTATE_HD void operator()(int row, const Probe& probe, const Clocks& clocks,
                               bool opaque) const {
      const Step<T>& step = probe.step;
      // A step that an event cuts short may cross the jump which that event declares.
      const double start = probe.outputs.start(row);
      const bool whole = fabs(step.end(row) - start) <= fabs(probe.outputs.end(row) - start);
      probe.suspects()(0, row) = MayHaveJumped{}(row, clocks, step, opaque) && whole ? 1 : 0;
      probe.brackets[row] = Bracket();
      probe.brackets[row].width = 1;
      copy_row(probe.slope(0), step.slopes, step.size, row);
      copy_row(probe.slope(4), step.slope(step.last), step.size, row);
    }
  };

  /// A nudge starts from the low end.
  struct Place {
    COSTATE_HD void operator()(int row, const Probe& probe, int quarter, double nudge) const {
      const Step<T>& step = probe.step;
      const Bracket& bracket = probe.brackets[row];
      const double fraction = bracket.low + (nudge == 0 ? bracket.width * quarter / 4 : 0);
      probe.t(0, row) = fraction >= 1
                            ? step.end(row)
                            : step.start(row) + fraction * (step.end(row) - step.start(row));
      COSTATE_ROLLED
      for (int i = 0; i < step.size; ++i) {
        const double start = step.states(i, row);
        const double chord = step.state(step.last)(i, row) - start;
        probe.y()(i, row) = nudged(start + fraction * chord, fabs(start) + fabs(chord), i, nudge);
      }
    }
  };

  struct Measure {
    COSTATE_HD void operator()(int row, const Probe& probe) const {
      if (probe.suspects()(0, row) == 0) return;
      double* const bends = probe.brackets[row].bends;
      bends[0] = probe.bend(row, 1, 1);
      bends[1] = probe.bend(row, 3, 1);
      bends[2] = probe.bend(row, 2, 2);
    }
  };

  struct Narrow {
    COSTATE_HD void operator()(int row, const Probe& probe, int level) const {
      if (probe.suspects()(0, row) == 0) return;
      Bracket& bracket = probe.brackets[row];
      const bool upper = bracket.bends[1] > bracket.bends[0];
      const double bend = bracket.bends[upper ? 1 : 0];
      bracket.lasted = level >= least_halvings;
      if (!is_finite(bend) || bend < larger(10.0, 0.4 * bracket.bends[2])) {
        probe.suspects()(0, row) = 0;
        return;
      }
      bracket.width /= 2;
      if (upper) bracket.low += bracket.width;
      copy_row(probe.slope(upper ? 0 : 4), probe.slope(2), probe.step.size, row);
      copy_row(probe.slope(2), probe.slope(upper ? 3 : 1), probe.step.size, row);
    }
  };

  /// Makes room for the flanks of a steep rise.
  struct Widen {
    COSTATE_HD void operator()(int row, const Probe& probe) const {
      Bracket& bracket = probe.brackets[row];
      probe.suspects()(0, row) = bracket.lasted ? 1 : 0;
      const double high = smaller(bracket.low + 3 * bracket.width, 1.0);
      bracket.low = larger(bracket.low - 2 * bracket.width, 0.0);
      bracket.width = high - bracket.low;
    }
  };

  struct NudgeValue {
    COSTATE_HD void operator()(int i, T* values, ParameterView<T> parameters, double nudge) const {
      const T value = parameters.values[i];
      values[i] = nudged(value, fabs(value), 1000 + i, parameters.moves(i) ? nudge : 0);
    }
  };

  struct NudgeContext {
    COSTATE_HD void operator()(int row, const Probe& probe, Tile<T> context, int size,
                               double nudge) const {
      for (int i = 0; i < size; ++i)
        probe.context()(i, row) = nudged(context(i, row), fabs(context(i, row)), -1 - i, nudge);
    }
  };

  /// Slopes 1 and 3 are now the nudged ones.
  struct Judge {
    COSTATE_HD void operator()(int row, const Probe& probe, const Clocks& clocks) const {
      if (probe.suspects()(0, row) == 0) return;
      bool crossed = false;
      for (int i = 0; i < probe.step.size && !crossed; ++i) {
        const double low = probe.slope(0)(i, row);
        const double jump = probe.slope(4)(i, row) - low;
        if (probe.weigh(row, i, jump) < 10) continue;
        const double one_way = (probe.slope(1)(i, row) - low) / jump;
        const double other_way = (probe.slope(3)(i, row) - low) / jump;
        crossed = is_finite(one_way + other_way) && fabs(smaller(one_way, other_way)) < 0.25 &&
                  fabs(larger(one_way, other_way) - 1) < 0.25;
      }
      int& crossings = probe.brackets[row].crossings;
      crossings = crossed ? crossings + 1 : 0;
      if (crossings < 2) return;
      clocks[row].fail(Status::discontinuous);
      clocks[row].t = probe.t(0, row);
    }
  };

 private:
  static constexpr int least_halvings = 5;
  static constexpr int most_halvings = 30;

  COSTATE_OUTLINED COSTATE_HD void try_to_move(Team auto team, const auto& forward,
                                               const Probe& probe) const {
    sample(team, forward, forward.setting(), probe, 0, 0);
    sample(team, forward, forward.setting(), probe, 4, 0);
    Setting<T> setting = forward.setting();
    setting.nudged = nudged_;
    setting.context = probe.context();
    double nudge = 1.0 / 16;
    COSTATE_ROLLED
    for (int i = 0; fabs(nudge) > 4 * epsilon<T>; ++i) {
      team.for_each_index(setting.parameters.stored, NudgeValue{}, nudged_, setting.parameters,
                          nudge);
      team.for_each_row(NudgeContext{}, probe, forward.setting().context, forward.sizes().context,
                        nudge);
      sample(team, forward, setting, probe, i % 2 == 0 ? 1 : 3, nudge);
      if (i % 2 == 1) team.for_each_row(Judge{}, probe, forward.progress().clocks);
      nudge /= i % 2 == 0 ? -1 : -3;
    }
  }

  COSTATE_OUTLINED COSTATE_HD static void sample(Team auto team, const auto& forward,
                                                 const Setting<T>& setting, const Probe& probe,
                                                 int quarter, double nudge) {
    team.for_each_row(Place{}, probe, quarter, nudge);
    const Point<T> point{probe.t, probe.y(), probe.suspects(), forward.shared_tape()};
    forward.field().evaluate(team, setting, point, probe.slope(quarter));
  }

  /// Each index moves by another share of its size, so that a difference of two values moves too.
  COSTATE_HD static T nudged(double value, double size, int index, double nudge) {
    if (nudge == 0) return static_cast<T>(value);
    const double turn = 0.6180339887498949 * index;
    const double share = 0.5 + turn - floor(turn);
    return static_cast<T>(value + nudge * hashed_sign(index) * share * (size > 0 ? size : 1));
  }

  bool enabled_ = false;
  Bracket* brackets_ = nullptr;
  double* times_ = nullptr;
  T* values_ = nullptr;
  T* nudged_ = nullptr;
};

}  // namespace costate::detail
