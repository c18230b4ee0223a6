#pragma once

#include <costate/dynamics/field.hpp>

namespace costate::detail {

/// The rows of a tile at the end of a segment. Those that an event brought there are active.
template <class T>
struct EventState {
  Stage<T> stage;
  Tile<T> slope;  // Just before the event.
  Tile<T> after;  // The state that the event leaves.
};

/// The cotangents just after an event, to be replaced by those just before it.
template <class T>
struct EventBars {
  Tile<T> y;
  Tile<double> t;
  Tile<T> context;     // Added to.
  Tile<T> parameters;  // By the probed values. Added to.
};

}  // namespace costate::detail
