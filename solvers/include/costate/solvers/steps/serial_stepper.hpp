#pragma once

// The stepper on a single state that its caller owns, with a system `system(x, dxdt, t)`.

#include <costate/solvers/steps/stepper.hpp>
#include <costate/tile/serial_team.hpp>

#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace costate::detail {

template <class State>
class SerialStepper {
 public:
  using T = std::remove_cvref_t<decltype(std::declval<State&>()[0])>;
  static_assert(Real<T>, "The state must hold floats or doubles");

  SerialStepper(const Tableau& tableau, double rtol, double atol)
      : scheme_(std::make_shared<const Scheme<T>>(checked(tableau, "Odeint stepper"))),
        method_(tableau, scheme_.get()),
        tolerances_{Tolerance<T>::of(rtol, atol)} {
    require(is_finite(rtol + atol) && rtol >= 0.5 * epsilon<T> && atol > 0,
            "Odeint stepper: rtol is ", rtol, " and atol is ", atol,
            "; both must be positive, and rtol within the state's precision.");
    controller_.max_steps = INT_MAX;
    controller_.error_root = 1.0 / error_power(tableau);
  }

  /// One step of exactly `dt`. `error`, unless null, receives its estimate.
  template <class System>
  void take(System& system, const State& in, double t, State& out, double dt, State* error) {
    const Parts parts = lay_out(in);
    const Step<T>& step = parts.step;
    const Calls<System> calls{*this, system, false};
    known_ = false;
    read(step.states, in);
    step.span(*scheme_, TileIndex<double>{0, 0}, t, t + dt);
    step.h(0, 0) = static_cast<T>(dt);
    step.active(0, 0) = 1;
    for (int stage = 0; stage <= step.last; ++stage) {
      if (stage > 0) place_stage(SerialTeam(), method_, step, stage);
      if (stage < step.last || (error != nullptr && estimates_from_end()))
        calls(SerialTeam(), step, stage);
    }
    write(out, step.state(step.last));
    if (error == nullptr) return;
    *error = out;
    for (int i = 0; i < step.size; ++i)
      at(*error, i) =
          step.h(0, 0) * scheme_->estimates[0](TileIndex<T>{i, 0}, step.slopes, step.size);
  }

  /// Attempts a step of `dt`, which becomes the next one to try. If it is accepted, moves x and t.
  template <class System>
  bool attempt(System& system, State& x, double& t, double& dt, bool dense) {
    const Parts parts = lay_out(x);
    const ControllerState control = parts.progress.controls[0];
    const bool continued = known_ && control.t == t && holds(parts.progress.y, x);
    if (!continued) static_cast<void>(parts.progress.controls.reset(0));
    read(parts.progress.y, x);
    control.t = t;
    control.stop = t + dt;
    control.step = dt;
    control.accepted = control.rejected = 0;
    control.set_moving(true);
    known_ = false;  // In case the system throws.
    // The last attempt's final slope is of no use, since the system may have changed.
    attempt_step(SerialTeam(), parts.error_control, Calls<System>{*this, system, dense},
                 parts.progress, parts.step, /*slope_is_known=*/false);
    if (control.notes.status != Status::ok)
      throw SolveError("Odeint stepper", 0, {control.notes.status, t});
    const bool accepted = control.accepted > 0;
    known_ = true;
    write(x, parts.progress.y);
    t = control.t;
    dt = control.step;
    return accepted;
  }

  /// The state at a time within the last attempt, which must have been dense.
  void interpolate(double t, State& x) {
    x = argument_;
    const Parts parts = lay_out(x);
    parts.step.interpolate(*scheme_, 0, t, parts.spare, parts.spare.from(parts.step.size));
    write(x, parts.spare);
  }

  void forget() { known_ = false; }

 private:
  struct Parts {
    ErrorControl<T> error_control;
    Progress<T> progress;
    Step<T> step;
    Tile<T> spare;

    Parts(Arena& arena, const SerialStepper& self)
        : error_control(arena, self.method_, self.controller_, self.tolerances_,
                        ErrorGroups::whole(self.size_)),
          progress(arena, self.size_),
          step(arena, self.size_, self.method_.stages, self.method_.last, 0),
          spare(arena.tile<T>(2 * self.size_)) {}
  };

  template <class System>
  struct Calls {
    SerialStepper& self;
    System& system;
    bool dense;

    void operator()(SerialTeam /*team*/, const Step<T>& step, int stage) const {
      self.write(self.argument_, step.state(stage));
      system(std::as_const(self.argument_), self.result_, step.times(stage, 0));
      self.read(step.slope(stage), self.result_);
    }
    [[nodiscard]] bool wants_dense(SerialTeam /*team*/, const Step<T>& /*step*/) const {
      return dense;
    }
    static void shorten(SerialTeam /*team*/, const Step<T>& /*step*/) {}
    void review(SerialTeam /*team*/, const Step<T>& /*step*/) const {}
  };

  /// Odeint copies its steppers, so this holds no pointer into its own memory.
  Parts lay_out(const State& x) {
    if (static_cast<int>(x.size()) != size_) {
      require(x.size() > 0, "Odeint stepper: the state is empty.");
      size_ = static_cast<int>(x.size());
      argument_ = result_ = x;
      known_ = false;
      Arena counting = Arena::measuring(1);
      static_cast<void>(Parts(counting, *this));
      memory_.assign(counting.used().main, std::byte{0});
    }
    Arena arena(memory_.data(), 1);
    const Parts parts(arena, *this);
    arena.lift_red_zones();
    return parts;
  }

  [[nodiscard]] bool estimates_from_end() const {
    const Combination<T>& estimate = scheme_->estimates[0];
    return estimate.count > 0 && estimate.terms[estimate.count - 1].stage == method_.last;
  }

  static decltype(auto) at(auto& x, int i) { return x[static_cast<decltype(x.size())>(i)]; }
  void read(Tile<T> to, const State& x) const {
    for (int i = 0; i < size_; ++i) to(i, 0) = at(x, i);
  }
  void write(State& x, Tile<T> from) const {
    if (static_cast<int>(x.size()) != size_) x = argument_;
    for (int i = 0; i < size_; ++i) at(x, i) = from(i, 0);
  }
  [[nodiscard]] bool holds(Tile<T> tile, const State& x) const {
    for (int i = 0; i < size_; ++i) {
      if (tile(i, 0) != at(x, i)) return false;
    }
    return true;
  }

  std::shared_ptr<const Scheme<T>> scheme_;
  Method<T> method_;
  Controller controller_;
  Tolerances<T> tolerances_;
  int size_ = -1;
  bool known_ = false;  // The controller state is where the last attempt left it.
  std::vector<std::byte> memory_;
  State argument_{};
  State result_{};
};

}  // namespace costate::detail
