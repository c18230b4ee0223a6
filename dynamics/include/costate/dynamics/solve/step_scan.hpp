#pragma once

// Keeps adaptive steps from passing over what a functor does between their stages, by running it on
// enclosures. A scan at the start tells what its code can do, so plain arithmetic costs nothing.
//
// Before a step, with the state held still, the scan ends the step at the first time at which a
// comparison of t changes. The next step crosses that time, and is a few roundings long.
//
// After a step, along its dense output, the scan finds the comparisons that depend on the state.
// The step is retried to end where one changes, or between two that change close together, where
// error control sees the difference. For a gradient, JumpTest examines each of these flips.
//
// Both halve a step that hides a peak or a steep rise of a function. A step that has passed a place
// which PoleTest or DepletionTest forbids is retried to end short of it, until error control sees
// what lies before.

#include <costate/dynamics/solve/depletion_test.hpp>
#include <costate/dynamics/solve/jump_test.hpp>
#include <costate/dynamics/solve/pole_test.hpp>
#include <costate/dynamics/solve/scan_view.hpp>
#include <costate/solvers/steps/stepper.hpp>

namespace costate::detail {

template <class T>
class StepScan {
 public:
  using View = ScanView<T>;

  /// `jump_stride` is for gradients. `resolves_state` also looks into functions of the state. Fixed
  /// steps are not scanned, but dynamics that round the time are still asked whether they read it.
  COSTATE_HD StepScan(Arena& arena, const FieldSizes& sizes, bool scans, bool adaptive,
                      int jump_stride, bool resolves_state)
      : jump_stride_(jump_stride), resolves_state_(resolves_state) {
    enabled_ = scans && adaptive;
    classifies_ = enabled_ || (scans && sizes.time_epsilon > epsilon<double>);
    if (!classifies_) return;
    searches_ = arena.per_row<FlipSearch>();
    times_ = arena.per_row<double>(2);
    values_ = arena.per_row<T>(2 + 2 * Found::count + 6 * sizes.state);
  }

  /// Notes in the controller states what the code does at the start. `opening` holds that stage.
  COSTATE_OUTLINED COSTATE_HD void classify(Team auto team, const auto& forward,
                                            const Step<T>& opening) const {
    if (!classifies_) return;
    const View view = make_view(team, forward, opening, /*after=*/false);
    team.for_each_row(OpenAtStart{}, view);
    scan(team, forward, view);
    team.for_each_row(Remember{}, view, +Found::on_edge,
                      enabled_ ? +Found::count : Found::reads_time + 1);
  }

  [[nodiscard]] COSTATE_HD bool is_enabled() const { return enabled_; }
  [[nodiscard]] COSTATE_HD bool classifies() const { return classifies_; }

  /// Inside a team's operation: whether the row's steps are scanned along their dense output.
  [[nodiscard]] COSTATE_HD bool follows_state(const ControllerStates& controls, int row) const {
    return Needs{}(row, controls, true, resolves_state_);
  }

  /// Whether any row's steps must be scanned.
  [[nodiscard]] COSTATE_HD bool is_needed(Team auto team, const ControllerStates& controls) const {
    return enabled_ && (team.any_row(Needs{}, controls, false, resolves_state_) ||
                        team.any_row(Needs{}, controls, true, resolves_state_));
  }

  /// Runs before the stages of a step, or `after` them.
  COSTATE_OUTLINED COSTATE_HD void inspect(Team auto team, const auto& forward, const Step<T>& step,
                                           bool after) const {
    if (enabled_ && after) team.for_each_row(ClearKink{}, step);
    if (!enabled_ || !team.any_row(Needs{}, forward.progress().controls, after, resolves_state_))
      return;
    const View view = make_view(team, forward, step, after);
    team.for_each_row(Open{}, view, resolves_state_);
    COSTATE_ROLLED
    while (team.any_row(IsSet{}, view.searching())) {
      scan(team, forward, view);
      if (after && team.any_row(typename PoleTest<T>::IsLocated{}, view))
        PoleTest<T>::run(team, forward, view);
      team.for_each_row(Advance{}, view);
      if (after && jump_stride_ > 0 && team.any_row(IsSet{}, view.flipped()))
        JumpTest<T>::run(team, forward, view);
    }
    if (after && team.any_row(typename DepletionTest<T>::IsDue{}, view))
      DepletionTest<T>::run(team, forward, view);
  }

  /// Follows the search for events, since an event declares the jump at its time.
  COSTATE_HD void refuse_jumps(Team auto team, const auto& forward, const Step<T>& step) const {
    if (!enabled_ || jump_stride_ == 0 ||
        !team.any_row(Needs{}, forward.progress().controls, true, resolves_state_))
      return;
    JumpTest<T>::refuse(team, make_view(team, forward, step, /*after=*/true));
  }

  // The operations of a team, which nvcc needs to be public.

  struct Needs {
    COSTATE_HD bool operator()(int row, const ControllerStates& controls, bool after,
                               bool resolves_state) const {
      const ControllerState control = controls[row];
      const unsigned of_state = 1U << Found::compares_moving | 1U << Found::divides_by_state |
                                (resolves_state ? 1U << Found::shapes_state : 0);
      return (control.notes.seen & (after ? of_state : 1U << Found::shapes_time)) != 0 &&
             control.moving();
    }
  };

  struct ClearKink {
    COSTATE_HD void operator()(int row, const Step<T>& step) const {
      step.kink(row) = step.start(row);
    }
  };

  struct OpenAtStart {
    COSTATE_HD void operator()(int row, const View& view) const {
      const ControllerState control = view.controls[row];
      FlipSearch& search = view.searches[row];
      search.from = search.to = control.t;
      search.has_jump = false;
      view.searching()(0, row) = control.moving() ? 1 : 0;
    }
  };

  struct Remember {
    COSTATE_HD void operator()(int row, const View& view, int first, int end) const {
      if (view.searching()(0, row) == 0) return;
      unsigned seen = 0;
      for (int i = first; i < end; ++i) seen |= view.findings()(i, row) != 0 ? 1U << i : 0;
      view.controls[row].notes.seen |= seen;
    }
  };

  struct Open {
    COSTATE_HD void operator()(int row, const View& view, bool resolves_state) const {
      const Step<T>& step = view.step;
      view.searches[row] = FlipSearch(step.start(row), step.end(row));
      bool searches = Needs{}(row, view.controls, view.after, resolves_state) &&
                      step.start(row) != step.end(row);
      if (view.after) {
        const double error = view.error_control.squared_error(TileIndex<double>{0, row});
        searches = searches && is_finite(error) && error <= 1;
        int& spent = view.controls[row].notes.scans_spent;
        if (searches) spent = larger(spent - allowance, 0);
      }
      view.searching()(0, row) = searches ? 1 : 0;
    }
  };

  /// The cubic through both ends lies within its Bezier points.
  struct Place {
    COSTATE_HD void operator()(int row, const View& view) const {
      const FlipSearch& search = view.searches[row];
      view.t(0, row) = search.from;
      view.t(1, row) = search.to;
      view.flipped()(0, row) = 0;
      if (!view.after || view.searching()(0, row) == 0) return;
      interpolate(row, view, 0);
      interpolate(row, view, 1);
      const auto third = static_cast<T>((search.to - search.from) / 3);
      COSTATE_ROLLED
      for (int i = 0; i < view.step.size; ++i) {
        const T early = view.part(0)(i, row) + third * view.part(2)(i, row);
        const T late = view.part(1)(i, row) - third * view.part(3)(i, row);
        view.part(2)(i, row) = smaller(early, late);
        view.part(3)(i, row) = larger(early, late);
      }
    }

    COSTATE_HD static void interpolate(int row, const View& view, int end) {
      const Step<T>& step = view.step;
      if (view.t(end, row) != step.start(row))
        return step.interpolate(*view.error_control.method().scheme, row, view.t(end, row),
                                view.part(end), view.part(2 + end));
      copy_row(view.part(end), step.states, step.size, row);
      copy_row(view.part(2 + end), step.slopes, step.size, row);
    }
  };

  struct Advance {
    COSTATE_HD void operator()(int row, const View& view) const {
      if (view.searching()(0, row) == 0) return;
      const bool knew = view.controls[row].notes.saw(Found::shapes_time);
      Remember{}(row, view, Found::reads_time, Found::count);
      bool goes_on = false;
      if (knew != view.controls[row].notes.saw(Found::shapes_time)) {
        view.cut(row, view.step.end(row));  // Its next attempt is scanned beforehand.
      } else if (typename PoleTest<T>::IsLocated()(row, view) &&
                 view.retraced()(Found::pole, row) != 0) {
        view.hold_back(row, view.searches[row].from);
      } else {
        goes_on = halves(row, view) || seeks_flip(row, view);
      }
      view.searching()(0, row) = goes_on ? 1 : 0;
    }

    COSTATE_HD static bool halves(int row, const View& view) {
      FlipSearch& search = view.searches[row];
      if (!search.is_whole()) return false;
      const double span = view.span(row);
      const bool rises = view.findings()(Found::rise, row) != 0;
      const bool peaks = view.findings()(Found::peak, row) != 0 && search.width() > span / 100;
      if (search.width() > larger(64 * search.finest, 100 * epsilon<T> * span) &&
          (rises || peaks)) {
        search.halve_limit();
        return true;
      }
      // A rise too steep to resolve is a jump.
      if (rises && view.jump_stride > 0 && view.findings()(Found::moves, row) != 0)
        search.note_jump(view.slack(row));
      return false;
    }

    COSTATE_HD static bool seeks_flip(int row, const View& view) {
      FlipSearch& search = view.searches[row];
      const Step<T>& step = view.step;
      if (view.after && search.limit != step.end(row)) return view.cut(row, search.limit);
      if (search.has_jump && !view.after) {
        view.controls[row].fail(Status::discontinuous);
        step.active(0, row) = 0;
        return false;
      }
      const T flip = view.findings()(Found::flip, row);
      const ControllerState control = view.controls[row];
      if (flip != 0 && view.after) control.notes.last_flip = static_cast<int>(control.accepted) + 1;
      if (search.is_whole()) {
        search.may_hide = view.findings()(Found::open, row) != 0;
        search.ends_agree = flip == 0;
        search.dips = view.findings()(Found::dip, row) != 0;
      }
      if (flip != 0 && view.after && was_hidden(row, view)) control.notes.scans_spent = 0;
      if (flip != 0 && view.after && ends_at_kink(row, view)) return view.cut(row, search.to);
      const bool found = search.narrow(flip != 0 ? flip : view.findings()(Found::pole, row),
                                       view.findings()(Found::open, row) != 0);
      if (found && !view.after) {
        const bool is_there = fabs(search.from - step.start(row)) <= 4 * search.finest;
        return view.cut(row, is_there ? search.to : search.from);
      }
      if (found && flip != 0) return passes_flip(row, view);
      if (found) search.pass();
      if (search.is_over()) return !view.after && view.cut(row, search.limit);
      return can_afford(row, view, flip != 0 && !view.is_shared ? 0 : 1) || give_up(row, view);
    }

    /// A search that finds what the step's ends did not show has earned its scans, however often
    /// that happens. Noise has not, and it flips a comparison within a few roundings of the start.
    COSTATE_HD static bool was_hidden(int row, const View& view) {
      const FlipSearch& search = view.searches[row];
      return search.ends_agree && search.flips == 0 &&
             fabs(search.from - search.start) > larger(1e-7, 500.0 * epsilon<T>) * view.span(row);
    }

    /// The error estimate is unreliable across a kink, so a step should end at the first one.
    COSTATE_HD static bool ends_at_kink(int row, const View& view) {
      const FlipSearch& search = view.searches[row];
      const double size = fabs(view.step.h(0, row));
      const double fraction = view.step.fraction(row, search.from);
      return !view.is_shared && search.flips == 0 && search.width() < 1e-4 * size &&
             fraction > 0.003 && fraction < 0.997 && size > 1000 * epsilon<T> * view.span(row) &&
             2 * view.controls[row].notes.scans_spent < most_scans &&
             can_afford(row, view, cost_of_cut);
    }

    COSTATE_HD static bool passes_flip(int row, const View& view) {
      FlipSearch& search = view.searches[row];
      const double near = larger(64 * search.finest, 16.0 * epsilon<T> * fabs(view.step.h(0, row)));
      if (search.flips > 0 && !search.has_jump) {
        if (!can_afford(row, view, cost_of_cut)) return give_up(row, view);
        if (fabs(search.from - search.first_flip) > near)
          return view.cut(row, (search.first_flip + search.from) / 2);
      }
      if (search.has_jump) return false;
      if (view.findings()(Found::moves, row) != 0 && !view.is_declared(row, search.from))
        view.flipped()(0, row) = 1;
      search.pass_flip();
      if (!view.is_shared) view.step.kink(row) = search.first_flip;
      return !search.is_over();
    }

    /// Bounds can be loose, and noise can flip a comparison at any scale, so scans are rationed.
    COSTATE_HD static bool can_afford(int row, const View& view, int scans) {
      int& spent = view.after ? view.controls[row].notes.scans_spent : view.searches[row].scans;
      if (spent >= most_scans) return false;
      spent += scans;
      return true;
    }

    /// Where they run out, JumpWatch takes over, and a step that may hide a change stays within a
    /// hundredth of the span.
    COSTATE_HD static bool give_up(int row, const View& view) {
      view.controls[row].notes.seen |= 1U << Found::may_jump;
      const FlipSearch& search = view.searches[row];
      const double size = search.limit - search.start;
      const double longest = view.span(row) / 100;
      if (search.may_hide && fabs(size) > longest) {
        if (view.after) view.controls[row].rejections = 1;  // The step after it does not grow.
        return view.cut(row, search.start + copysign(0.9 * longest, size));
      }
      return !view.after && view.cut(row, search.limit);
    }
  };

 private:
  static constexpr int most_scans = 768;
  static constexpr int allowance = 12;  // For each step.
  static constexpr int cost_of_cut = 32;

  template <class Forward>
  [[nodiscard]] COSTATE_ONE_COPY COSTATE_HD View make_view(Team auto team, const Forward& forward,
                                                           const Step<T>& step, bool after) const {
    bool is_shared = false;
    if constexpr (Forward::traits.lock_step) is_shared = team.reduce_buffer() != nullptr;
    return {forward.error_control(),
            step,
            forward.progress().controls,
            forward.progress().y,
            forward.outputs(),
            forward.setting().segments,
            searches_,
            {times_, team.lanes()},
            {values_, team.lanes()},
            after,
            jump_stride_,
            is_shared};
  }

  COSTATE_HD static void scan(Team auto team, const auto& forward, const View& view) {
    team.for_each_row(Place{}, view);
    view.scan(team, forward, view.stage(0, view.searching(), forward.shared_tape()),
              view.after ? view.part(1) : view.start, view.findings());
  }

  bool enabled_;
  bool classifies_;
  int jump_stride_;
  bool resolves_state_;
  FlipSearch* searches_ = nullptr;
  double* times_ = nullptr;
  T* values_ = nullptr;
};

}  // namespace costate::detail
