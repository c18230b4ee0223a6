#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// Bogacki and Shampine, "A 3(2) pair of Runge-Kutta formulas" (1989).
inline constexpr Tableau bosh3{
    .name = "bosh3",
    .order = 3,
    .stages = 4,
    .c = {0, 0.5, 0.75, 1},
    .a = {{}, {0.5}, {0, 0.75}, {2.0 / 9, 1.0 / 3, 4.0 / 9}},
    .b = {2.0 / 9, 1.0 / 3, 4.0 / 9, 0},
    .embedded_order = 2,
    .error = {-5.0 / 72, 1.0 / 12, 1.0 / 9, -1.0 / 8},
};

static_assert(detail::has_stated_orders(bosh3));
static_assert(detail::dense_order_of(bosh3) == 3);

}  // namespace costate
