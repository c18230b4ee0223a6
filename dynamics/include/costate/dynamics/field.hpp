#pragma once

// The field contract. A field is dynamics as solvers and adjoints see them: f(t, y, c, p) for every
// row of a tile at once, where c is the row's context and p the parameters. Row functors, networks
// and hand-written dynamics are each wrapped as one, and fields wrap each other.
//
// Shapes count the features of a tile, which has them once for each row. They are the members of
// `sizes()`. The bar of a value is the derivative of the loss by it.
//
// Every field has:
//
//   static constexpr Traits traits;
//   FieldSizes sizes() const;
//
//   evaluate(team, setting, stage, dy)
//     dy [state] = f(stage.t, stage.y [state], setting.context [context], p).
//     It writes to stage.tape [tape] what `pull_back` will need.
//
// A field that is differentiated also has the following. Each needs the tape that `evaluate` left
// at the same stage.
//
//   pull_back(team, setting, stage, pullback)
//     With u = pullback.cotangent [state], which is zero in rows that are not active, it writes
//       pullback.y [state] = u df/dy,   pullback.context [context] = u df/dc,
//       pullback.t [1] = u df/dt, unless that tile is null, as y may be for a row functor,
//     and to pullback.saved [pullback] whatever determines u df/dp. That is zero in rows that are
//     not active.
//
//   accumulate(team, setting, stage, saved, weights, gradient)
//     gradient [the parameters] += the sum over rows of weights [1] x u df/dp.
//     `saved` must be zero in rows of weight zero. It is apart from `pull_back`, since the weights
//     are known only once the step is accepted.
//
//   probe(team, setting, stage, saved, probes)
//     probes [probes] = a few fixed linear functions of each row's u df/dp, which stand in for it
//     in error control.
//
// The other operations exist where the trait of that name is set.
//
//   scans          scan(team, setting, interval)
//     Runs the code on enclosures, and raises interval.findings where interval.first.active.
//
//   fixed_size     take_fixed_size_steps(team, setting, range)
//     Advances the rows to just before their next output. A host that queues kernels does not call
//     it.
//
//                  evaluate_row(row, setting, t, y, dy)
//                  pull_back_row(row, setting, t, y, u, y_bar, pullback)
//     The same as above for one row, inside a team's operation, on arrays of
//     `columns_in_registers`. Only the context, t and `saved` of `pullback` are used. The last must
//     start as zero.
//
//   compacts_rows  discard_unless(team, stage, saved, mask)
//     Makes `saved` zero in the rows outside mask [1], which only the field can find.
//
//   resident       release_sums(team, gradient)
//     Adds the sums that `accumulate` has held back. They also take the terms of a `pull_back`
//     whose `saved` is null, with weight 1.
//
//   events         find_event(team, setting, attempt)
//     Searches the dense output of an attempt, and notes the first event in setting.segments.
//
//                  apply_event(team, setting, event_state)
//     event_state.after [state] = the state that each active row's change leaves.
//
//                  pull_back_event(team, setting, event_state, bars, gradient)
//     Carries `bars` from just after each change to just before it, and adds to `gradient`.
//
// In all of them, rows that are not active may hold anything, NaN included, and must not affect
// the others. setting.scratch [scratch] is free for the length of one operation. A fault is noted
// in setting.outcomes, since a GPU cannot throw.

#include <costate/autodiff/enclosure.hpp>
#include <costate/dynamics/probed_values.hpp>
#include <costate/dynamics/systems/segment.hpp>
#include <costate/dynamics/traits.hpp>
#include <costate/registry/param.hpp>
#include <costate/solvers/control/outcome.hpp>
#include <costate/tile/team.hpp>

#include <concepts>

namespace costate::detail {

struct FieldSizes {
  int state = 0;
  int context = 0;
  int tape = 0;
  int pullback = 0;
  int scratch = 0;
  int probes = 0;
  int events = 0;
  ProbedValues probed = {};  // The last probes are the cotangents of these values.
  double time_epsilon = 0;   // The precision in which it sees t, if it may depend on t.
  double time_weight = 0;    // The largest factor on t in its network.
  Traits erased = {};        // Those of the field inside an AnyField.
  // What it saves is not stored by row, and its `accumulate` leaves out rows of weight zero.
  bool pixel_major = false;

  [[nodiscard]] COSTATE_HD bool probes_are_parameters() const { return probed.size == probes; }
};

struct Discontinuities;

/// What stays the same for a field throughout the solve of a tile.
template <class T>
struct Setting {
  ParameterView<T> parameters;
  Tile<T> context;
  Outcome* outcomes = nullptr;
  // A feature for each block, which a field sets to 1 when it reads the block, or to 2 when it has
  // also checked it. A tangent solve has one more, with the offset of a value that the row alone
  // perturbs by 1, or else -1.
  Tile<T> reads;
  Tile<T> scratch;
  Tile<T> masks = {};         // For dropout.
  const T* nudged = nullptr;  // If set, the values that users' code reads instead.
  // For a System.
  const Discontinuities* discontinuities = nullptr;
  Segment* segments = nullptr;
  Tile<T> before_event = {};  // The last state whose condition had not crossed.

  [[nodiscard]] COSTATE_HD ParameterView<T> parameters_for_user() const {
    ParameterView<T> view = parameters;
    if (nudged != nullptr) view.values = nudged;
    return view;
  }
};

/// Where a field is evaluated: a stage of a Runge-Kutta step, or any other time and state.
template <class T>
struct Stage {
  Tile<double> t;
  Tile<T> y;
  Tile<T> active;  // 1 or 0.
  Tile<T> tape;
};

template <class T>
struct Pullback {
  Tile<T> cotangent;
  Tile<T> y;
  Tile<T> context;
  Tile<T> t;
  Tile<T> saved;
};

template <class T>
struct Interval {
  Stage<T> first;
  Stage<T> last;
  Tile<T> low;  // Bounds on the state between them.
  Tile<T> high;
  Tile<T> last_context;
  int steady_context;  // The features of the context that do not change along the solution.
  bool follows_state;  // Otherwise all four states are the same.
  Tile<T> findings;    // A feature for each index in Found.
};

template <class Candidate, class T, class SomeTeam>
concept Field =
    requires(const Candidate field, SomeTeam team, Setting<T> setting, Stage<T> stage, Tile<T> dy) {
      { field.sizes() } -> std::same_as<FieldSizes>;
      field.evaluate(team, setting, stage, dy);
    };

template <class Candidate, class T, class SomeTeam>
concept DifferentiableField =
    Field<Candidate, T, SomeTeam> &&
    requires(const Candidate field, SomeTeam team, Setting<T> setting, Stage<T> stage,
             Pullback<T> pullback, Tile<T> tile, T* gradient) {
      field.pull_back(team, setting, stage, pullback);
      field.accumulate(team, setting, stage, tile, tile, gradient);
      field.probe(team, setting, stage, tile, tile);
    };

/// The columns of a field whose stages a GPU keeps in registers, and 0 for any other.
template <class Dynamics>
inline constexpr int columns_in_registers = 0;
template <class Dynamics>
  requires(Dynamics::traits.fixed_size && !Dynamics::traits.erased)
inline constexpr int columns_in_registers<Dynamics> = Dynamics::register_columns();

/// For `accumulate` of a field that saves each row's u df/dp as it is.
struct CheckSaved {
  template <class T>
  COSTATE_HD void operator()(int row, Outcome* outcomes, Tile<double> t, Tile<T> saved,
                             int count) const {
    if (!row_is_finite(saved, count, row))
      outcomes[row].fail(Status::non_finite_gradient, t(0, row));
  }
};

}  // namespace costate::detail
