#pragma once

// Keeps adaptive steps from passing over what a functor does between their stages, by running it on
// enclosures. A survey at the start tells what its code can do, so plain arithmetic costs nothing.
//
// Before a step, with the state held still, the scan ends the step at the first time at which a
// comparison of t changes. The next step crosses that time, and is a few roundings long.
//
// After a step, along its dense output, the scan finds the comparisons that depend on the state.
// The step is retried to end where one changes, or between two that change close together, where
// error control sees the difference. If one makes the dynamics jump, a gradient would miss how that
// jump moves, so the row fails.
//
// Both halve a step that hides a peak or a steep rise of a function.

#include <costate/solvers/roots/flip_search.hpp>
#include <costate/dynamics/solve/outputs.hpp>
#include <costate/solvers/steps/stepper.hpp>

namespace costate::detail {

template <class T>
class StepScan {
 public:
  /// `refuses_jumps` is for gradients. `resolves_state` also looks into functions of the state.
  COSTATE_HD StepScan(Arena& arena, const FieldSizes& sizes, bool enabled, bool refuses_jumps,
                      bool resolves_state)
      : refuses_jumps_(refuses_jumps), resolves_state_(resolves_state) {
    if (!enabled) return;
    enabled_ = true;
    searches_ = arena.per_row<FlipSearch>();
    times_ = arena.per_row<double>(2);
    values_ = arena.per_row<T>(2 + Found::count + 6 * sizes.state);
  }

  /// Notes in the clocks what the code does at the start. `opening` holds that point.
  COSTATE_OUTLINED COSTATE_HD void survey(Team auto team, const auto& forward,
                                          const Step<T>& opening) const {
    if (!enabled_) return;
    const Probe probe = make_probe(team, forward, opening, /*after=*/false);
    team.for_each_row(OpenSurvey{}, probe);
    scan(team, forward, probe);
    team.for_each_row(Remember{}, probe, +Found::on_edge);
  }

  [[nodiscard]] COSTATE_HD bool is_enabled() const { return enabled_; }

  /// Inside a team's operation: whether the row's steps are scanned along their dense output.
  [[nodiscard]] COSTATE_HD bool follows_state(const Clocks& clocks, int row) const {
    return Needs{}(row, clocks, true, resolves_state_);
  }

  /// Whether any row's steps must be scanned.
  [[nodiscard]] COSTATE_HD bool is_needed(Team auto team, const Clocks& clocks) const {
    return enabled_ && (team.any_row(Needs{}, clocks, false, resolves_state_) ||
                        team.any_row(Needs{}, clocks, true, resolves_state_));
  }

  /// Runs before the stages of a step, or `after` them.
  COSTATE_OUTLINED COSTATE_HD void inspect(Team auto team, const auto& forward, const Step<T>& step,
                                           bool after) const {
    if (!enabled_ || !team.any_row(Needs{}, forward.progress().clocks, after, resolves_state_))
      return;
    const Probe probe = make_probe(team, forward, step, after);
    team.for_each_row(Open{}, probe, resolves_state_);
    COSTATE_ROLLED
    while (team.any_row(IsSet{}, probe.searching())) {
      scan(team, forward, probe);
      team.for_each_row(Advance{}, probe);
      if (after && refuses_jumps_ && team.any_row(IsSet{}, probe.flipped()))
        test_for_jumps(team, forward, probe);
    }
  }

  /// Follows the search for events, since an event declares the jump at its time.
  COSTATE_HD void refuse_jumps(Team auto team, const auto& forward, const Step<T>& step) const {
    if (!enabled_ || !refuses_jumps_ ||
        !team.any_row(Needs{}, forward.progress().clocks, true, resolves_state_))
      return;
    team.for_each_row(Refuse{}, make_probe(team, forward, step, /*after=*/true));
  }

  // The operations of a team, which nvcc needs to be public.

  struct Probe {
    Stepper<T> stepper;
    Step<T> step;
    Clocks clocks;
    Tile<T> start;  // The state that the step starts from.
    Outputs<T> outputs;
    const Leg* legs;
    FlipSearch* searches;
    Tile<double> t;
    Tile<T> values;
    bool after;
    bool refuses_jumps;
    bool is_shared;  // In lock-step, where the changes of all rows fall in the same steps.

    [[nodiscard]] COSTATE_HD Tile<T> searching() const { return values.only(0); }
    [[nodiscard]] COSTATE_HD Tile<T> flipped() const { return values.only(1); }
    [[nodiscard]] COSTATE_HD Tile<T> findings() const { return values.from(2); }
    /// The states at both ends, then their bounds or slopes, and then the slopes at a flip.
    [[nodiscard]] COSTATE_HD Tile<T> part(int k) const {
      return values.from(2 + Found::count + k * step.size);
    }
    [[nodiscard]] COSTATE_HD Point<T> point(int end, Tile<T> rows, Tile<T> tape) const {
      return {t.only(end), after ? part(end) : start, rows, tape};
    }
    [[nodiscard]] COSTATE_HD double span(int row) const {
      return span_of(outputs, legs, row, step.end(row));
    }
    /// A jump this near a declared break, or near a start on its edge, belongs to that. One that
    /// depends on the state is blurred by the state's rounding.
    [[nodiscard]] COSTATE_HD double slack(int row) const {
      const double of_time =
          64 * searches[row].finest + (legs != nullptr ? 4 * legs[row].margin : 0);
      if (findings()(Found::moves, row) != 1) return of_time;
      return of_time + larger(1000.0 * epsilon<T>, legs != nullptr ? 1e-7 : 0) * span(row);
    }
    [[nodiscard]] COSTATE_HD bool is_declared(int row, double time) const {
      const bool follows_break = legs != nullptr && legs[row].follows_break;
      const bool began_on_edge =
          clocks[row].notes.saw(Found::on_edge) && findings()(Found::moves, row) == 1;
      return (follows_break || began_on_edge) && fabs(time - outputs.start(row)) <= slack(row);
    }
  };

  /// In lock-step, rows that share their findings search alike.
  struct SharedFindings {
    Tile<T> searching;
    Tile<T> findings;
    int count;

    [[nodiscard]] COSTATE_HD double read(int row, int i) const {
      return searching(0, row) != 0 ? findings(i, row) : T(0);
    }
    COSTATE_HD void write(int row, const double* largest) const {
      for (int i = 0; i < count; ++i) findings(i, row) = static_cast<T>(largest[i]);
    }
  };

  struct Needs {
    COSTATE_HD bool operator()(int row, const Clocks& clocks, bool after,
                               bool resolves_state) const {
      const Clock clock = clocks[row];
      const unsigned of_state =
          1U << Found::compares_moving | (resolves_state ? 1U << Found::shapes_state : 0);
      return (clock.notes.seen & (after ? of_state : 1U << Found::shapes_time)) != 0 &&
             clock.moving();
    }
  };

  struct OpenSurvey {
    COSTATE_HD void operator()(int row, const Probe& probe) const {
      const Clock clock = probe.clocks[row];
      FlipSearch& search = probe.searches[row];
      search.from = search.to = clock.t;
      search.has_jump = false;
      probe.searching()(0, row) = clock.moving() ? 1 : 0;
    }
  };

  struct Remember {
    COSTATE_HD void operator()(int row, const Probe& probe, int first) const {
      if (probe.searching()(0, row) == 0) return;
      unsigned seen = 0;
      for (int i = first; i < Found::count; ++i)
        seen |= probe.findings()(i, row) != 0 ? 1U << i : 0;
      probe.clocks[row].notes.seen |= seen;
    }
  };

  struct Open {
    COSTATE_HD void operator()(int row, const Probe& probe, bool resolves_state) const {
      const Step<T>& step = probe.step;
      probe.searches[row] = FlipSearch(step.start(row), step.end(row));
      bool searches = Needs{}(row, probe.clocks, probe.after, resolves_state) &&
                      step.start(row) != step.end(row);
      if (probe.after) {
        const double error = probe.stepper.squared_error(Site<double>{0, row});
        searches = searches && is_finite(error) && error <= 1;
        int& spent = probe.clocks[row].notes.scans_spent;
        if (searches) spent = larger(spent - allowance, 0);
      }
      probe.searching()(0, row) = searches ? 1 : 0;
    }
  };

  /// The cubic through both ends lies within its Bezier points.
  struct Place {
    COSTATE_HD void operator()(int row, const Probe& probe) const {
      const FlipSearch& search = probe.searches[row];
      probe.t(0, row) = search.from;
      probe.t(1, row) = search.to;
      probe.flipped()(0, row) = 0;
      if (!probe.after || probe.searching()(0, row) == 0) return;
      interpolate(row, probe, 0);
      interpolate(row, probe, 1);
      const auto third = static_cast<T>((search.to - search.from) / 3);
      COSTATE_ROLLED
      for (int i = 0; i < probe.step.size; ++i) {
        const T early = probe.part(0)(i, row) + third * probe.part(2)(i, row);
        const T late = probe.part(1)(i, row) - third * probe.part(3)(i, row);
        probe.part(2)(i, row) = smaller(early, late);
        probe.part(3)(i, row) = larger(early, late);
      }
    }

    COSTATE_HD static void interpolate(int row, const Probe& probe, int end) {
      const Step<T>& step = probe.step;
      if (probe.t(end, row) != step.start(row))
        return step.interpolate(*probe.stepper.method().scheme, row, probe.t(end, row),
                                probe.part(end), probe.part(2 + end));
      copy_row(probe.part(end), step.states, step.size, row);
      copy_row(probe.part(2 + end), step.slopes, step.size, row);
    }
  };

  struct Advance {
    COSTATE_HD void operator()(int row, const Probe& probe) const {
      if (probe.searching()(0, row) == 0) return;
      const bool knew = probe.clocks[row].notes.saw(Found::shapes_time);
      Remember{}(row, probe, Found::reads_time);
      bool goes_on = false;
      if (knew != probe.clocks[row].notes.saw(Found::shapes_time)) {
        cut(row, probe, probe.step.end(row));  // Its next attempt is scanned beforehand.
      } else {
        goes_on = halves(row, probe) || seeks_flip(row, probe);
      }
      probe.searching()(0, row) = goes_on ? 1 : 0;
    }

    COSTATE_HD static bool halves(int row, const Probe& probe) {
      FlipSearch& search = probe.searches[row];
      if (!search.is_whole()) return false;
      const double span = probe.span(row);
      const bool rises = probe.findings()(Found::rise, row) != 0;
      const bool peaks = probe.findings()(Found::peak, row) != 0 && search.width() > span / 100;
      if (search.width() > larger(64 * search.finest, 100 * epsilon<T> * span) &&
          (rises || peaks)) {
        search.halve_limit();
        return true;
      }
      // A rise too steep to resolve is a jump.
      if (rises && probe.refuses_jumps && probe.findings()(Found::moves, row) != 0)
        search.note_jump(probe.slack(row));
      return false;
    }

    COSTATE_HD static bool seeks_flip(int row, const Probe& probe) {
      FlipSearch& search = probe.searches[row];
      const Step<T>& step = probe.step;
      if (probe.after && search.limit != step.end(row)) return cut(row, probe, search.limit);
      if (search.has_jump && !probe.after) {
        probe.clocks[row].fail(Status::discontinuous);
        step.active(0, row) = 0;
        return false;
      }
      const T flip = probe.findings()(Found::flip, row);
      const Clock clock = probe.clocks[row];
      if (flip != 0 && probe.after) clock.notes.last_flip = static_cast<int>(clock.accepted) + 1;
      if (search.is_whole()) search.may_hide = probe.findings()(Found::open, row) != 0;
      if (flip != 0 && probe.after && lands(row, probe)) return cut(row, probe, search.to);
      const bool found = search.narrow(flip, probe.findings()(Found::open, row) != 0);
      if (found && !probe.after) {
        const bool is_there = fabs(search.from - step.start(row)) <= 4 * search.finest;
        return cut(row, probe, is_there ? search.to : search.from);
      }
      if (found) return passes_flip(row, probe);
      if (search.is_over()) return !probe.after && cut(row, probe, search.limit);
      return can_afford(row, probe, flip != 0 && !probe.is_shared ? 0 : 1) || give_up(row, probe);
    }

    /// The error estimate is unreliable across a kink, so a step should end at the first one.
    COSTATE_HD static bool lands(int row, const Probe& probe) {
      const FlipSearch& search = probe.searches[row];
      const double size = fabs(probe.step.h(0, row));
      const double fraction = probe.step.fraction(row, search.from);
      return !probe.is_shared && search.flips == 0 && search.width() < 1e-4 * size &&
             fraction > 0.003 && fraction < 0.997 && size > 1000 * epsilon<T> * probe.span(row) &&
             2 * probe.clocks[row].notes.scans_spent < most_scans &&
             can_afford(row, probe, cost_of_cut);
    }

    COSTATE_HD static bool passes_flip(int row, const Probe& probe) {
      FlipSearch& search = probe.searches[row];
      const double near =
          larger(64 * search.finest, 16.0 * epsilon<T> * fabs(probe.step.h(0, row)));
      if (search.flips > 0 && !search.has_jump) {
        if (!can_afford(row, probe, cost_of_cut)) return give_up(row, probe);
        if (fabs(search.from - search.first_flip) > near)
          return cut(row, probe, (search.first_flip + search.from) / 2);
      }
      if (search.has_jump) return false;
      if (probe.findings()(Found::moves, row) != 0 && !probe.is_declared(row, search.from))
        probe.flipped()(0, row) = 1;
      search.pass_flip();
      return !search.is_over();
    }

    /// Bounds can be loose, and noise can flip a comparison at any scale, so scans are rationed.
    COSTATE_HD static bool can_afford(int row, const Probe& probe, int scans) {
      int& spent = probe.after ? probe.clocks[row].notes.scans_spent : probe.searches[row].scans;
      if (spent >= most_scans) return false;
      spent += scans;
      return true;
    }

    /// Where they run out, JumpWatch takes over, and a step that may hide a change stays within a
    /// hundredth of the span.
    COSTATE_HD static bool give_up(int row, const Probe& probe) {
      probe.clocks[row].notes.seen |= 1U << Found::may_jump;
      const FlipSearch& search = probe.searches[row];
      const double size = search.limit - search.start;
      const double longest = probe.span(row) / 100;
      if (search.may_hide && fabs(size) > longest) {
        if (probe.after) probe.clocks[row].rejections = 1;  // The step after it does not grow.
        return cut(row, probe, search.start + copysign(0.9 * longest, size));
      }
      return !probe.after && cut(row, probe, search.limit);
    }

    /// Makes the step end at `end`, and ends the search.
    COSTATE_HD static bool cut(int row, const Probe& probe, double end) {
      const Clock clock = probe.clocks[row];
      if (!probe.after) {
        probe.stepper.template aim<double>({0, row}, probe.step, clock, end);
        return false;
      }
      const Controller& controller = probe.stepper.controller();
      const double size = fabs(probe.step.end(row) - clock.t);
      if (size <= 1.02 * controller.shortest_step) return false;
      probe.step.active(0, row) = 0;
      // The controller would stretch a step that is nearly as long back to its stop.
      controller.retry(clock, smaller(fabs(end - clock.t), 0.98 * size));
      return false;
    }
  };

  /// Keeps the slopes on both sides of the flip, and moves the two points far apart.
  struct Widen {
    COSTATE_HD void operator()(int row, const Probe& probe, double time_epsilon) const {
      if (probe.flipped()(0, row) == 0) return;
      const double factor = widening(row, probe);
      copy_row(probe.part(4), probe.part(2), 2 * probe.step.size, row);
      COSTATE_ROLLED
      for (int i = 0; i < probe.step.size; ++i) {
        const T change = static_cast<T>(factor) * (probe.part(1)(i, row) - probe.part(0)(i, row));
        probe.part(0)(i, row) -= change;
        probe.part(1)(i, row) += change;
      }
      const double earliest = smaller(probe.outputs.start(row), probe.outputs.end(row));
      const double latest = larger(probe.outputs.start(row), probe.outputs.end(row));
      const double width = probe.t(1, row) - probe.t(0, row);
      const double change =
          copysign(factor * larger(fabs(width), time_epsilon * fabs(probe.t(0, row))), width);
      for (int end = 0; end < 2; ++end)
        probe.t(end, row) =
            smaller(larger(probe.t(end, row) + (2 * end - 1) * change, earliest), latest);
    }
  };

  /// The change beside a kink grows with the distance, and that beside a jump does not. The line
  /// between them lies just short of a cube root, whose slope no step can integrate.
  struct JudgeJump {
    COSTATE_HD void operator()(int row, const Probe& probe) const {
      if (probe.flipped()(0, row) == 0) return;
      const double share = 0.4 / cbrt(widening(row, probe));
      const double rate = 1 / larger(double{fabs(probe.step.h(0, row))}, probe.span(row) / 100);
      T steepest = 0;
      for (int i = 0; i < probe.step.size; ++i)
        steepest = larger(steepest, fabs(probe.part(4)(i, row)));
      COSTATE_ROLLED
      for (int i = 0; i < probe.step.size; ++i) {
        const T before = probe.part(4)(i, row);
        const T after = probe.part(5)(i, row);
        const double across = fabs(after - before);
        const double beside =
            fabs(probe.part(2)(i, row) - before) + fabs(probe.part(3)(i, row) - after);
        // A slope changes at random by the rounding error of larger terms: of other slopes, and of
        // the state times a rate, which the length of the step bounds.
        const T y = probe.part(0)(i, row);
        const double negligible = 1e-4 * probe.stepper.tolerances()(i, row)(y, y) / probe.span(row);
        const double terms = larger(double{steepest}, rate * fabs(y));
        const double least =
            smaller(negligible, 16.0 * epsilon<T> * terms) + 4 * epsilon<T> * fabs(before);
        if (across > least && across > share * beside)
          return probe.searches[row].note_jump(probe.slack(row));
      }
    }
  };

  /// Rounding may put a jump just before the event that declares it, in an earlier step.
  struct Refuse {
    COSTATE_HD void operator()(int row, const Probe& probe) const {
      const FlipSearch& search = probe.searches[row];
      const Clock clock = probe.clocks[row];
      ClockNotes& notes = clock.notes;
      const double error = probe.stepper.squared_error(Site<double>{0, row});
      if (probe.step.active(0, row) == 0 || !is_finite(error) || error > 1) return;
      if (search.has_jump && notes.jump_slack == 0) {
        notes.jump = search.jump;
        notes.jump_slack = search.jump_slack;
      }
      if (notes.jump_slack == 0) return;
      if (probe.legs != nullptr) {
        const double start = probe.outputs.start(row);
        const double reached =
            smaller(fabs(probe.step.end(row) - start), fabs(probe.outputs.end(row) - start));
        if (reached <= fabs(notes.jump - start) + notes.jump_slack) return;
      }
      probe.step.active(0, row) = 0;
      clock.fail(Status::discontinuous);
      clock.t = notes.jump;
    }
  };

 private:
  static constexpr int most_scans = 768;
  static constexpr int allowance = 12;  // For each step.
  static constexpr int cost_of_cut = 32;

  /// Far enough for the rounding of a slope to be small beside its change, and still near the flip.
  COSTATE_HD static double widening(int row, const Probe& probe) {
    return sizeof(T) == 4
               ? 1000
               : larger(1000.0, smaller(1e6, 1e-4 * probe.span(row) / probe.searches[row].finest));
  }

  template <class Forward>
  [[nodiscard]] COSTATE_HD Probe make_probe(Team auto team, const Forward& forward,
                                            const Step<T>& step, bool after) const {
    bool is_shared = false;
    if constexpr (Forward::traits.lock_step) is_shared = team.mailbox() != nullptr;
    return {forward.stepper(),
            step,
            forward.progress().clocks,
            forward.progress().y,
            forward.outputs(),
            forward.setting().legs,
            searches_,
            {times_, team.lanes()},
            {values_, team.lanes()},
            after,
            refuses_jumps_,
            is_shared};
  }

  template <class Forward>
  COSTATE_OUTLINED COSTATE_HD static void scan(Team auto team, const Forward& forward,
                                               const Probe& probe) {
    fill(team, probe.findings(), Found::count, 0);
    team.for_each_row(Place{}, probe);
    const Interval<T> interval{probe.point(0, probe.searching(), forward.shared_tape()),
                               probe.point(1, probe.searching(), forward.shared_tape()),
                               probe.after ? probe.part(2) : probe.start,
                               probe.after ? probe.part(3) : probe.start,
                               forward.setting().context,
                               forward.sizes().context,
                               probe.after,
                               probe.findings()};
    forward.field().scan(team, forward.setting(), interval);
    if constexpr (Forward::traits.lock_step) {
      for (int first = 0; first < Found::count; first += Seat::most_largest) {
        const int count = smaller(+Seat::most_largest, Found::count - first);
        share_largest(team, count,
                      SharedFindings{probe.searching(), probe.findings().from(first), count});
      }
    }
  }

  COSTATE_OUTLINED COSTATE_HD static void test_for_jumps(Team auto team, const auto& forward,
                                                         const Probe& probe) {
    COSTATE_ROLLED
    for (int i = 0; i < 4; ++i) {
      if (i == 2) team.for_each_row(Widen{}, probe, forward.sizes().time_epsilon);
      forward.field().evaluate(team, forward.setting(),
                               probe.point(i % 2, probe.flipped(), forward.shared_tape()),
                               probe.part(2 + i % 2));
    }
    team.for_each_row(JudgeJump{}, probe);
  }

  bool enabled_ = false;
  bool refuses_jumps_;
  bool resolves_state_;
  FlipSearch* searches_ = nullptr;
  double* times_ = nullptr;
  T* values_ = nullptr;
};

}  // namespace costate::detail
