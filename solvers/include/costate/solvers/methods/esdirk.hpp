#pragma once

#include <costate/solvers/methods/stiff_coefficients.hpp>

namespace costate {
namespace detail {
inline constexpr StiffCoefficients esdirk_diagonal{.gamma = 0.184};
}

/// ESDIRK5(4)7L[2]SA_2 of Kennedy and Carpenter, "Diagonally implicit Runge-Kutta methods for stiff
/// ODEs" (2019). It is L-stable and stiffly accurate, and its stages have order 2. The dense output
/// has the least weights that reach order 4 with the first two equal, which cancels their stiff
/// parts.
inline constexpr Tableau esdirk{
    .name = "esdirk",
    .order = 5,
    .stages = 7,
    .c = {0, 0.368, 0.6282152954766494, 0.1388101983002833, 0.6999586194045746, 0.9083769633507854,
          1},
    .a = {{},
          {0.184, 0.184},
          {0.2221076477383247, 0.22210764773832475, 0.184},
          {-0.014049475381926274, -0.014049475381926283, -0.01709085093586415, 0.184},
          {-0.40838859254931487, -0.40838859254931464, 0.16646399821362964, 1.1662718062895745,
           0.184},
          {-0.5392907235588111, -0.5392907235588114, -0.242234428845425, 1.4888806111225146,
           0.5563122281913184, 0.184},
          {-0.03946606910974035, -0.03946606910974026, 0.27263649025024267, 0.4321651725202882,
           0.3524160862328891, -0.16228561078393952, 0.184}},
    .b = {-0.03946606910974035, -0.03946606910974026, 0.27263649025024267, 0.4321651725202882,
          0.3524160862328891, -0.16228561078393952, 0.184},
    .embedded_order = 4,
    .error = {0.041223397456906924, 0.04122339745690718, 0.08973680563680714, -0.08484870124594279,
              -0.07418364506956521, -0.05795875281680454, 0.04480749858169103},
    .dense = {{-3.8409734264240902, -3.8409734264240907, 5.293645180397314, 6.95913928703914,
               -5.799906195307886, 0.5178217615563037, 0.7112468191633128}},
    .stiff = &detail::esdirk_diagonal,
};

static_assert(detail::order_of(esdirk, esdirk.b) == esdirk.order);
static_assert(detail::embedded_order_of(esdirk, esdirk.error) == esdirk.embedded_order);
static_assert(detail::dense_order_of(esdirk) == 4);

}  // namespace costate
