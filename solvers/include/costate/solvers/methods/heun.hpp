#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// Heun's method, the explicit trapezoidal rule, with Euler's as its error estimate.
inline constexpr Tableau heun{
    .name = "heun",
    .order = 2,
    .stages = 2,
    .c = {0, 1},
    .a = {{}, {1}},
    .b = {0.5, 0.5},
    .embedded_order = 1,
    .error = {-0.5, 0.5},
};

static_assert(detail::has_stated_orders(heun));
static_assert(detail::dense_order_of(heun) == 2);

}  // namespace costate
