#pragma once

// A field is dynamics as a solver sees them: f(t, y) for every row of a tile at once. Row
// functors, networks and hand-written dynamics are each wrapped as one.

#include <costate/autodiff/enclosure.hpp>
#include <costate/dynamics/systems/segment.hpp>
#include <costate/registry/param.hpp>
#include <costate/solvers/control/outcome.hpp>
#include <costate/tile/team.hpp>

#include <concepts>

namespace costate::detail {

/// The numbers of values that a field needs for each row.
struct FieldSizes {
  int state = 0;
  int context = 0;
  int tape = 0;      // What an evaluation keeps for its pull-back.
  int pullback = 0;  // What a pull-back keeps for the parameter gradient.
  int scratch = 0;
  int probes = 0;          // The measures of the parameter cotangent that error control watches.
  bool user_code = false;  // It may jump, or fail to repeat.
  int events = 0;
  bool probes_are_parameters = false;  // Probe i is the cotangent of value i, but for its sign.
  bool fixed_size = false;
  bool scans = false;            // `scan` shows what some of its code does between two times.
  bool opaque = false;           // Some of its code can only be sampled.
  double time_epsilon = 0;       // The precision in which it sees t, if it may depend on t.
  double time_weight = 0;        // The largest factor on t in its network.
  bool standardized = false;     // Its columns are known to be of size 1.
  bool checks_stability = true;  // Under the discrete adjoint.
};

/// What a type of field might do. The code for what it cannot do is left out of its kernels.
struct FieldTraits {
  bool user_code = false;
  bool events = false;
  bool lock_step = false;
  bool rounds_time = false;  // It sees t in the solve's precision.
  bool may_be_stiff = true;
  bool opaque = false;

  friend constexpr FieldTraits operator|(FieldTraits a, FieldTraits b) {
    return {a.user_code || b.user_code,       a.events || b.events,
            a.lock_step || b.lock_step,       a.rounds_time || b.rounds_time,
            a.may_be_stiff || b.may_be_stiff, a.opaque || b.opaque};
  }
};

struct Discontinuities;

/// What stays the same for a field throughout the solve of a tile.
template <class T>
struct Setting {
  ParameterView<T> parameters;
  Tile<T> context;
  Outcome* outcomes = nullptr;
  Tile<T> reads;  // A feature for each block, which a field sets to 1 when it reads the block.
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

/// Where a field is evaluated. Rows that are not active may hold anything.
template <class T>
struct Stage {
  Tile<double> t;
  Tile<T> y;
  Tile<T> active;
  Tile<T> tape;
};

/// What `field.scan(team, setting, interval)` runs on. It raises `findings` where `first.active`.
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

/// Whether a field has `scan`.
template <class Candidate>
concept Scanner = Candidate::scans;

/// Whether a field has `take_fixed_size_steps(team, setting, range)` for this team.
template <class Candidate, class SomeTeam>
concept HasFixedSizePath = SomeTeam::has_packs && Candidate::fixed_size;

template <class Candidate, class T, class SomeTeam>
concept Field =
    requires(const Candidate field, SomeTeam team, Setting<T> setting, Stage<T> stage, Tile<T> dy) {
      { field.sizes() } -> std::same_as<FieldSizes>;
      field.evaluate(team, setting, stage, dy);
    };

}  // namespace costate::detail
