#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// The classical method of Kutta (1901). It has no error estimate, so it takes fixed steps.
inline constexpr Tableau rk4{
    .name = "rk4",
    .order = 4,
    .stages = 4,
    .c = {0, 0.5, 0.5, 1},
    .a = {{}, {0.5}, {0, 0.5}, {0, 0, 1}},
    .b = {1.0 / 6, 1.0 / 3, 1.0 / 3, 1.0 / 6},
};

static_assert(detail::has_stated_orders(rk4));
static_assert(detail::dense_order_of(rk4) == 3);

}  // namespace costate
