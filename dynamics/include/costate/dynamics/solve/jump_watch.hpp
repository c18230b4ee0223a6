#pragma once

// Finds jumps that nobody declared, and that no comparison shows to StepScan. The solution across
// one is right, but no derivative of the dynamics shows that the jump moves, so the gradient would
// be wrong.
//
// The watch samples the dynamics along the chord of each accepted step, and bisects toward the
// larger second difference. That falls to a quarter with each halving where they are smooth. Where
// it lasts, there is a jump, a kink, or a rise too steep for the step to have seen. Then the watch
// nudges the state, the context and the parameters both ways, by ever smaller amounts. If two sizes
// in a row carry one column across and no further, there is a jump, and it moves. One at a fixed
// time is harmless.

#include <costate/dynamics/field.hpp>
#include <costate/dynamics/solve/outputs.hpp>
#include <costate/tile/tile_rank.hpp>

namespace costate::detail {

template <class T>
class JumpWatch {
 public:
  COSTATE_HD JumpWatch(Arena& arena, const FieldSizes& sizes, const ParameterView<T>& parameters,
                       int stride)
      : stride_(stride) {
    if (stride == 0) return;
    brackets_ = arena.per_row<Bracket>();
    times_ = arena.per_row<double>();
    values_ = arena.per_row<T>(1 + 6 * sizes.state + sizes.context);
    nudged_ = arena.array<T>(static_cast<std::size_t>(parameters.stored));
  }

  /// Fails the rows whose accepted step crossed a jump that moves.
  template <class Forward>
  COSTATE_RARE COSTATE_HD void inspect(Team auto team, const Forward& forward,
                                       const Step<T>& step) const {
    if (stride_ == 0) return;
    const ControllerStates& controls = forward.progress().controls;
    if (!team.any_row(MayHaveJumped{}, controls, step, forward.actual().opaque)) return;
    const Tile<double> t{times_, 0};
    const Tile<T> values{values_, team.lanes()};
    const View view{step,
                    forward.outputs(),
                    forward.setting().segments,
                    forward.error_control().tolerances(),
                    brackets_,
                    t,
                    values,
                    stride_};
    team.for_each_row(Open{}, view, controls, forward.actual().opaque);
    // The slopes of a stiff method's step are those of its dense output.
    if constexpr (Forward::traits.stiff) {
      for (int end = 0; end <= 4; end += 4) sample(team, forward, forward.setting(), view, end, 0);
    }
    sample(team, forward, forward.setting(), view, 2, 0);
    int level = 0;
    COSTATE_ROLLED
    for (bool going = true; going && level < most_halvings; ++level) {
      sample(team, forward, forward.setting(), view, 1, 0);
      sample(team, forward, forward.setting(), view, 3, 0);
      team.for_each_row(Measure{}, view);
      if constexpr (Forward::traits.lock_step) share_largest(team, 3, view);
      team.for_each_row(Narrow{}, view, level);
      going = team.any_row(IsSet{}, view.suspects());
    }
    if (level <= least_halvings) return;
    team.for_each_row(Widen{}, view);
    if (team.any_row(IsSet{}, view.suspects())) try_to_move(team, forward, view);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Bracket {
    double low;  // In fractions of the step.
    double width;
    double bends[3];  // The second differences of its halves, and of the whole.
    bool lasted;
    unsigned crossed;  // A bit for each column, modulo 32, that the last nudges carried across.
  };

  struct View {
    Step<T> step;
    Outputs<T> outputs;
    const Segment* segments;
    ErrorScale<T> tolerances;
    Bracket* brackets;
    Tile<double> t;
    Tile<T> values;
    int stride;

    [[nodiscard]] COSTATE_HD Tile<T> suspects() const { return values.only(0); }
    [[nodiscard]] COSTATE_HD Tile<T> y() const { return values.from(1); }
    /// At so many quarters of the bracket.
    [[nodiscard]] COSTATE_HD Tile<T> slope(int quarter) const {
      return values.from(1 + (1 + quarter) * step.size);
    }
    [[nodiscard]] COSTATE_HD Tile<T> context() const { return values.from(1 + 6 * step.size); }

    /// How many tolerances a change of slope would move the solution by, over its whole span.
    [[nodiscard]] COSTATE_ONE_COPY COSTATE_HD double weigh(int row, int i, double change) const {
      const double noise = 100 * epsilon<T> * (fabs(slope(0)(i, row)) + fabs(slope(4)(i, row)));
      const double allowed = tolerances(i, row)(step.states(i, row), step.state(step.last)(i, row));
      return fabs(change) > noise
                 ? fabs(change) * span_of(outputs, segments, row, step.end(row)) / allowed
                 : 0;
    }

    [[nodiscard]] COSTATE_ONE_COPY COSTATE_HD double bend(int row, int middle, int reach) const {
      double worst = 0;
      COSTATE_ROLLED
      for (int i = 0; i < step.size; i += stride) {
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
    COSTATE_HD bool operator()(int row, const ControllerStates& controls, const Step<T>& step,
                               bool opaque) const {
      return step.accepted(0, row) != 0 && (opaque || controls[row].notes.saw(Found::may_jump));
    }
  };

  struct Open {
    COSTATE_HD void operator()(int row, const View& view, const ControllerStates& controls,
                               bool opaque) const {
      const Step<T>& step = view.step;
      // A step that an event cuts short may cross the jump which that event declares.
      const double start = view.outputs.start(row);
      const bool whole = fabs(step.end(row) - start) <= fabs(view.outputs.end(row) - start);
      view.suspects()(0, row) = MayHaveJumped{}(row, controls, step, opaque) && whole ? 1 : 0;
      view.brackets[row] = Bracket();
      view.brackets[row].width = 1;
      copy_row(view.slope(0), step.slopes, step.size, row);
      copy_row(view.slope(4), step.slope(step.last), step.size, row);
    }
  };

  /// A nudge starts from the low end.
  struct Place {
    COSTATE_HD void operator()(int row, const View& view, int quarter, double nudge) const {
      const Step<T>& step = view.step;
      const Bracket& bracket = view.brackets[row];
      const double fraction = bracket.low + (nudge == 0 ? bracket.width * quarter / 4 : 0);
      view.t(0, row) = fraction >= 1
                           ? step.end(row)
                           : step.start(row) + fraction * (step.end(row) - step.start(row));
      COSTATE_ROLLED
      for (int i = 0; i < step.size; ++i) {
        const double start = step.states(i, row);
        const double chord = step.state(step.last)(i, row) - start;
        view.y()(i, row) = nudged(start + fraction * chord, fabs(start) + fabs(chord), i, nudge);
      }
    }
  };

  struct Measure {
    COSTATE_HD void operator()(int row, const View& view) const {
      if (view.suspects()(0, row) == 0) return;
      double* const bends = view.brackets[row].bends;
      bends[0] = view.bend(row, 1, 1);
      bends[1] = view.bend(row, 3, 1);
      bends[2] = view.bend(row, 2, 2);
    }
  };

  struct Narrow {
    COSTATE_HD void operator()(int row, const View& view, int level) const {
      if (view.suspects()(0, row) == 0) return;
      Bracket& bracket = view.brackets[row];
      const bool upper = bracket.bends[1] > bracket.bends[0];
      const double bend = bracket.bends[upper ? 1 : 0];
      bracket.lasted = level >= least_halvings;
      if (!is_finite(bend) || bend < larger(10.0, 0.4 * bracket.bends[2])) {
        view.suspects()(0, row) = 0;
        return;
      }
      bracket.width /= 2;
      if (upper) bracket.low += bracket.width;
      copy_row(view.slope(upper ? 0 : 4), view.slope(2), view.step.size, row);
      copy_row(view.slope(2), view.slope(upper ? 3 : 1), view.step.size, row);
    }
  };

  /// Makes room for the flanks of a steep rise.
  struct Widen {
    COSTATE_HD void operator()(int row, const View& view) const {
      Bracket& bracket = view.brackets[row];
      view.suspects()(0, row) = bracket.lasted ? 1 : 0;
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
    COSTATE_HD void operator()(int row, const View& view, Tile<T> context, int size,
                               double nudge) const {
      for (int i = 0; i < size; ++i)
        view.context()(i, row) = nudged(context(i, row), fabs(context(i, row)), -1 - i, nudge);
    }
  };

  /// Slopes 1 and 3 are now the nudged ones.
  struct Decide {
    COSTATE_HD void operator()(int row, const View& view, const ControllerStates& controls) const {
      if (view.suspects()(0, row) == 0) return;
      unsigned crossed = 0;
      for (int i = 0; i < view.step.size; i += view.stride) {
        const double low = view.slope(0)(i, row);
        const double jump = view.slope(4)(i, row) - low;
        if (view.weigh(row, i, jump) < 10) continue;
        const double one_way = (view.slope(1)(i, row) - low) / jump;
        const double other_way = (view.slope(3)(i, row) - low) / jump;
        if (is_finite(one_way + other_way) && fabs(smaller(one_way, other_way)) < 0.25 &&
            fabs(larger(one_way, other_way) - 1) < 0.25)
          crossed |= 1U << i % 32;
      }
      const unsigned twice = crossed & view.brackets[row].crossed;
      view.brackets[row].crossed = crossed;
      if (twice == 0) return;
      controls[row].fail(Status::discontinuous);
      controls[row].t = view.t(0, row);
    }
  };

 private:
  static constexpr int least_halvings = 5;
  static constexpr int most_halvings = 30;

  COSTATE_RARE COSTATE_HD void try_to_move(Team auto team, const auto& forward,
                                           const View& view) const {
    sample(team, forward, forward.setting(), view, 0, 0);
    sample(team, forward, forward.setting(), view, 4, 0);
    Setting<T> setting = forward.setting();
    setting.nudged = nudged_;
    setting.context = view.context();
    double nudge = 1.0 / 16;
    COSTATE_ROLLED
    for (int i = 0; fabs(nudge) > 4 * epsilon<T>; ++i) {
      team.for_each_index(setting.parameters.stored, NudgeValue{}, nudged_, setting.parameters,
                          nudge);
      team.for_each_row(NudgeContext{}, view, forward.setting().context, forward.sizes().context,
                        nudge);
      sample(team, forward, setting, view, i % 2 == 0 ? 1 : 3, nudge);
      if (i % 2 == 1) team.for_each_row(Decide{}, view, forward.progress().controls);
      nudge /= i % 2 == 0 ? -1 : -3;
    }
  }

  COSTATE_RARE COSTATE_HD static void sample(Team auto team, const auto& forward,
                                             const Setting<T>& setting, const View& view,
                                             int quarter, double nudge) {
    team.for_each_row(Place{}, view, quarter, nudge);
    const Stage<T> stage{view.t, view.y(), view.suspects(), forward.shared_tape()};
    forward.field().evaluate(team, setting, stage, view.slope(quarter));
  }

  /// Each index moves by another share of its size, so that a difference of two values moves too.
  COSTATE_HD static T nudged(double value, double size, int index, double nudge) {
    if (nudge == 0) return static_cast<T>(value);
    const double turn = 0.6180339887498949 * index;
    const double share = 0.5 + turn - floor(turn);
    return static_cast<T>(value + nudge * hashed_sign(index) * share * (size > 0 ? size : 1));
  }

  int stride_;  // Between the features that are watched; 0 for none.
  Bracket* brackets_ = nullptr;
  double* times_ = nullptr;
  T* values_ = nullptr;
  T* nudged_ = nullptr;
};

}  // namespace costate::detail
