#pragma once

// Reads the conditions along the solution, for EventSearch.

#include <costate/dynamics/fields/row_field.hpp>
#include <costate/dynamics/systems/event_list.hpp>
#include <costate/solvers/roots/root_search.hpp>

namespace costate::detail {

/// `y`, with its slope as the tangent.
template <class T>
struct MovingValues {
  Tile<T> state;
  Tile<T> slope;
  int row;
  int count;
  Status* fault;

  [[nodiscard]] COSTATE_HD int size() const { return count; }
  COSTATE_HD Dual<double, 1> operator[](std::ptrdiff_t index) const {
    if (!check_index(index, count, fault)) return not_a_number<double>();
    const auto i = static_cast<int>(index);
    return with_tangent<double>(state(i, row), slope(i, row));
  }
};

/// With two `Parts`, every second feature is a tangent, which the conditions do not see.
template <class T, class Events, int Parts>
struct EventGauges {
  static constexpr int count = Events::count;

  Events events;
  FieldShape shape;

  [[nodiscard]] COSTATE_HD Crossing crossing(int event) const { return events.crossing(event); }
  [[nodiscard]] COSTATE_HD Effect effect(int event) const { return events.effect(event); }

  [[nodiscard]] COSTATE_HD static Tile<T> state_in(const Setting<T>& setting) {
    return setting.scratch;
  }
  [[nodiscard]] COSTATE_HD Tile<T> slope_in(const Setting<T>& setting) const {
    return setting.scratch.from(shape.state);
  }

  [[nodiscard]] COSTATE_HD Reading read(int event, int row, double time,
                                        const Setting<T>& setting) const {
    return read(event, row, time, setting, state_in(setting), slope_in(setting));
  }

  [[nodiscard]] COSTATE_OUTLINED COSTATE_HD Reading read(int event, int row, double time,
                                                         const Setting<T>& setting, Tile<T> state,
                                                         Tile<T> slope) const {
    using N = Dual<double, 1>;
    const TileIndex<T> at{0, row};
    Status fault = Status::ok;
    N t = N::variable(time, 0);
    MovingValues<T> y{values_of(state), values_of(slope), row, shape.state / Parts, &fault};
    RowValues<N, T, TileIndex<T>> context{values_of(setting.context), at, shape.context / Parts,
                                          no_direction, &fault};
    RowParameters<N, T, TileIndex<T>> p{setting.parameters, shape.reach, setting.reads, at,
                                        no_direction,       &fault};
    const N g = events.visit(event, CallCondition{}, t, y, context, p);
    if (fault != Status::ok) setting.outcomes[row].fail(fault, time);
    return {g.value, g.slope[0]};
  }

 private:
  COSTATE_HD static Tile<T> values_of(Tile<T> tile) { return {tile.data, Parts * tile.stride}; }
};

}  // namespace costate::detail
