#pragma once

// The stages of a diagonally implicit step. With Z = y + h sum_{j < i} a_ij k_j, Newton's method
// solves k_i = f(t + c_i h, Z + h gamma k_i). An adaptive step keeps the Jacobian of its start, and
// is retried if that does not converge. A fixed step has no second try, so it takes a new Jacobian
// each time, and iterates down to rounding.

#include <costate/dynamics/stiff/linearisation.hpp>
#include <costate/solvers/steps/explicit_stages.hpp>
#include <costate/solvers/steps/stiff_scheme.hpp>

namespace costate::detail {

template <class T>
class ImplicitStages {
 public:
  COSTATE_HD ImplicitStages(Arena& arena, int size)
      : known_(arena.tile<T>(size)), rows_(arena.tile<T>(4)) {}

  /// Writes the stages of `step` and its embedded error. `linear` has been factored at its start.
  COSTATE_HD void solve(Team auto team, const auto& forward, const Linearisation<T>& linear,
                        const Step<T>& step) const {
    const bool adaptive = forward.error_control().controller().adaptive();
    const Tile<T> c = linear.matrix().scale();
    const ControllerStates& controls = forward.progress().controls;
    forward.error_control().measure_sizes(team, step.states, step.states);
    copy(team, solvable(), step.active, 1);
    COSTATE_ROLLED
    for (int i = 1; i <= step.last; ++i) {
      const Stage<T> stage{step.times.only(i), step.state(i), iterating(), forward.shared_tape()};
      place_stage(team, forward.method(), step, i);
      team.template for_each<T>(step.size, Guess{}, step, known_, c, i, adaptive);
      copy(team, iterating(), solvable(), 1);
      COSTATE_ROLLED
      for (int iteration = 0; team.any_row(IsSet{}, iterating()); ++iteration) {
        if (adaptive) {
          forward.field().evaluate(team, forward.setting(), stage, linear.slope());
        } else {
          linear.factor(team, forward.field(), forward.setting(), stage,
                        Linearisation<T>::Use::solve);
        }
        team.template for_each<T>(step.size, Residual{}, linear.slope(), step.slope(i));
        linear.matrix().solve(team, linear.slope(), iterating());
        team.sum_features(change(), step.size, Correct{}, forward.error_control().tolerances(),
                          step, known_, c, linear.slope(), iterating(), i);
        team.for_each_row(Judge{}, *this, controls, linear.matrix().singular(),
                          forward.error_control().tolerances(), step.size, iteration, adaptive);
      }
    }
    team.template for_each<T>(step.size, End{}, step, solvable(),
                              &forward.field().plan().scheme->implicit);
  }

  // The operations of a team, which nvcc needs to be public.

  /// The stage's state holds Z. In a short step the last slope is a good guess, and in a long one
  /// the last state is a safe one.
  struct Guess {
    static constexpr int packs = 4;

    COSTATE_HD void operator()(auto at, const Step<T>& step, Tile<T> known, Tile<T> c, int i,
                               bool adaptive) const {
      known[at] = step.state(i)[at];
      auto k = step.slope(i - 1)[at];
      if (!adaptive) k = where(c[at] != 0, (step.state(i - 1)[at] - known[at]) / c[at], k);
      step.slope(i)[at] = k;
      step.state(i)[at] = stage_state(known[at], c[at], step.active[at], k);
    }
  };

  struct Residual {
    COSTATE_HD void operator()(auto at, Tile<T> f, Tile<T> k) const { f[at] = f[at] - k[at]; }
  };

  /// Returns the square of the change of the state, in units of the tolerance.
  struct Correct {
    static constexpr int packs = 2;

    COSTATE_HD auto operator()(auto at, const ErrorScale<T>& tolerances, const Step<T>& step,
                               Tile<T> known, Tile<T> c, Tile<T> correction, Tile<T> iterating,
                               int i) const {
      const auto moves = iterating[at] != 0;
      const auto k = step.slope(i)[at] + where(moves, correction[at], 0);
      const auto state = where(moves, known[at] + c[at] * k, step.state(i)[at]);
      step.slope(i)[at] = k;
      step.state(i)[at] = state;
      const auto ratio =
          c[at] * correction[at] /
          tolerances.allowed(at, larger(fabs(step.states[at]), fabs(state)), fabs(k));
      return ratio * ratio;
    }
  };

  /// With the rate r at which the changes fall, r / (1 - r) of the last one is still to come.
  struct Judge {
    COSTATE_HD void operator()(int row, const ImplicitStages& self,
                               const ControllerStates& controls, Tile<T> singular,
                               const ErrorScale<T>& tolerances, int size, int iteration,
                               bool adaptive) const {
      if (self.iterating()(0, row) == 0) return;
      ControllerNotes& notes = controls[row].notes;
      ++notes.evaluations;
      const T change = sqrt(self.change()(0, row) / static_cast<T>(size));
      const T rate = iteration > 0 ? change / self.last_change()(0, row) : T(0.9);
      self.last_change()(0, row) = change;
      const T rounding = 4 * epsilon<T> / tolerances.given().usual.rtol;
      const T goal = adaptive ? larger(T(0.01), rounding) : rounding;
      const bool stalls = rate > T(0.9);
      const bool converged =
          stalls ? change <= larger(T(0.1), 10 * rounding) : change * rate <= goal * (1 - rate);
      const bool fails = !is_finite(change) ||
                         (!converged && (adaptive ? (stalls && iteration > 1) || iteration >= 8
                                                  : iteration >= 50));
      if (converged || fails) self.iterating()(0, row) = 0;
      if (!fails) return;
      self.solvable()(0, row) = 0;
      if (singular(0, row) != 0) {
        notes.unsolved = Status::singular_matrix;
      } else if (is_finite(change)) {
        notes.unsolved = Status::newton_failure;
      }
    }
  };

  struct End {
    static constexpr int packs = 4;

    COSTATE_HD void operator()(auto at, const Step<T>& step, Tile<T> solvable,
                               const Scheme<T>* scheme) const {
      step.slope(step.last + 1)[at] = scheme->estimates[0](at, step.slopes, step.size);
      auto& end = step.state(step.last)[at];
      end = where(solvable[at] != 0, end, not_a_number<T>());
    }
  };

  [[nodiscard]] COSTATE_HD Tile<T> solvable() const { return rows_.only(0); }
  [[nodiscard]] COSTATE_HD Tile<T> iterating() const { return rows_.only(1); }
  [[nodiscard]] COSTATE_HD Tile<T> change() const { return rows_.only(2); }
  [[nodiscard]] COSTATE_HD Tile<T> last_change() const { return rows_.only(3); }

 private:
  Tile<T> known_;  // Z.
  Tile<T> rows_;
};

}  // namespace costate::detail
