#pragma once

// Fixed steps that end at times which the caller gives. The controller plans one step to its stop,
// and that is cut short at the next of those times. So the grid serves in either direction, and
// across segments.

#include <costate/search.hpp>
#include <costate/solvers/control/error_control.hpp>

namespace costate::detail {

struct Grid {
  const double* times = nullptr;  // Ascending.
  int count = 0;

  template <class T>
  COSTATE_HD void shorten(Team auto team, const ErrorControl<T>& error_control,
                          const ControllerStates& controls, const Step<T>& step) const {
    if (count > 0) team.for_each_row(Shorten{}, *this, error_control, controls, step);
  }

  struct Shorten {
    template <class T>
    COSTATE_RARE COSTATE_HD void operator()(int row, const Grid& grid,
                                            const ErrorControl<T>& error_control,
                                            const ControllerStates& controls,
                                            const Step<T>& step) const {
      const double start = step.start(row);
      const bool ascending = step.end(row) > start;
      const int next = first_where(0, grid.count, LiesAbove{grid.times, 1, start, ascending}) -
                       (ascending ? 0 : 1);
      if (next >= 0 && next < grid.count && !reaches(start, grid.times[next], step.end(row)))
        error_control.template aim<double>({0, row}, step, controls[row], grid.times[next]);
    }
  };
};

}  // namespace costate::detail
