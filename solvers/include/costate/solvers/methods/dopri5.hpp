#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// Dormand and Prince, "A family of embedded Runge-Kutta formulae" (1980), with the dense output
/// of Shampine, "Some practical Runge-Kutta formulas" (1986).
inline constexpr Tableau dopri5{
    .name = "dopri5",
    .order = 5,
    .stages = 7,
    .c = {0, 1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1},
    .a = {{},
          {1.0 / 5},
          {3.0 / 40, 9.0 / 40},
          {44.0 / 45, -56.0 / 15, 32.0 / 9},
          {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
          {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
          {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}},
    .b = {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84, 0},
    .embedded_order = 4,
    .error = {71.0 / 57600, 0, -71.0 / 16695, 71.0 / 1920, -17253.0 / 339200, 22.0 / 525,
              -1.0 / 40},
    .dense = {{-12715105075.0 / 11282082432, 0, 87487479700.0 / 32700410799,
               -10690763975.0 / 1880347072, 701980252875.0 / 199316789632,
               -1453857185.0 / 822651844, 69997945.0 / 29380423}},
};

static_assert(detail::has_stated_orders(dopri5));
static_assert(detail::dense_order_of(dopri5) == 4);
static_assert(detail::first_same_as_last(dopri5));

}  // namespace costate
