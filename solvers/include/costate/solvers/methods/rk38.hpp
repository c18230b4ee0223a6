#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// Kutta's 3/8 rule (1901). It has no error estimate, so it takes fixed steps.
inline constexpr Tableau rk38{
    .name = "rk38",
    .order = 4,
    .stages = 4,
    .c = {0, 1.0 / 3, 2.0 / 3, 1},
    .a = {{}, {1.0 / 3}, {-1.0 / 3, 1}, {1, -1, 1}},
    .b = {1.0 / 8, 3.0 / 8, 3.0 / 8, 1.0 / 8},
};

static_assert(detail::has_stated_orders(rk38));
static_assert(detail::dense_order_of(rk38) == 3);

}  // namespace costate
