#pragma once

#include <costate/dynamics/field.hpp>

#include <cstdint>

namespace costate::detail {

/// Where in a solve the state is to be changed.
enum class Moment : std::uint8_t {
  first,  // Before the first segment.
  start,  // Of a later segment. Only tangents change there.
  end,    // Of a segment.
};

/// The rows of a tile at one end of a segment. Those whose state may change there are active.
template <class T>
struct EventState {
  Moment moment = Moment::end;
  Stage<T> stage;
  Stage<T> near;   // The same, moved to where the dynamics are still this segment's.
  Tile<T> slope;   // There.
  Tile<T> inputs;  // Of a scheduled change.
  Tile<T> after;   // The state that the change leaves.
};

/// The cotangents just after a change, to be replaced by those just before it.
template <class T>
struct EventBars {
  Tile<T> y;
  Tile<double> t;
  Tile<double> shift;  // By the tangent of t.
  Tile<T> context;     // That of the segment. Added to.
  Tile<T> inputs;
  Tile<T> parameters;  // By the probed values. Added to.
};

}  // namespace costate::detail
