#pragma once

#include <costate/solvers/methods/order_conditions.hpp>

namespace costate {

/// The explicit Euler method. It has no error estimate, so it takes fixed steps.
inline constexpr Tableau euler{.name = "euler", .order = 1, .stages = 1, .b = {1}};

static_assert(detail::has_stated_orders(euler));

}  // namespace costate
