#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// Cash and Karp, "A variable order Runge-Kutta method for initial value problems with rapidly
/// varying right-hand sides" (1990). Dense output of order 4 leaves one coefficient free, which is
/// chosen for the least error of order 5 in the middle of the step.
inline constexpr Tableau cash_karp{
    .name = "cash_karp",
    .order = 5,
    .stages = 6,
    .c = {0, 1.0 / 5, 3.0 / 10, 3.0 / 5, 1, 7.0 / 8},
    .a = {{},
          {1.0 / 5},
          {3.0 / 40, 9.0 / 40},
          {3.0 / 10, -9.0 / 10, 6.0 / 5},
          {-11.0 / 54, 5.0 / 2, -70.0 / 27, 35.0 / 27},
          {1631.0 / 55296, 175.0 / 512, 575.0 / 13824, 44275.0 / 110592, 253.0 / 4096}},
    .b = {37.0 / 378, 0, 250.0 / 621, 125.0 / 594, 0, 512.0 / 1771},
    .embedded_order = 4,
    .error = {37.0 / 378 - 2825.0 / 27648, 0, 250.0 / 621 - 18575.0 / 48384,
              125.0 / 594 - 13525.0 / 55296, -277.0 / 14336, 512.0 / 1771 - 0.25},
    .dense = {{-12559.0 / 12544, 0, 21475.0 / 9408, -4175.0 / 10752, 3449.0 / 25088, -173.0 / 49,
               2.5}},
};

static_assert(detail::has_stated_orders(cash_karp));
static_assert(detail::dense_order_of(cash_karp) == 4);

}  // namespace costate
