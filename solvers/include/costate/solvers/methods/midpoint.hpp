#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// The explicit midpoint rule. It has no error estimate, so it takes fixed steps.
inline constexpr Tableau midpoint{
    .name = "midpoint",
    .order = 2,
    .stages = 2,
    .c = {0, 0.5},
    .a = {{}, {0.5}},
    .b = {0, 1},
};

static_assert(detail::has_stated_orders(midpoint));
static_assert(detail::dense_order_of(midpoint) == 2);

}  // namespace costate
