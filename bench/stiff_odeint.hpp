#pragma once

// Odeint's rosenbrock4. It is compiled apart, as C++17, which the uBLAS of Boost 1.74 needs.

#include <functional>
#include <vector>

namespace costate::stiff_problems {

/// `write(y, result)` for the slope, and for the entries of the Jacobian that are not zero, in
/// row-major order.
using Write = std::function<void(const double*, double*)>;

/// The states at the times after the first.
std::vector<double> solve_in_odeint(const Write& slope, const Write& jacobian,
                                    const std::vector<double>& y0, const std::vector<double>& times,
                                    double rtol, double atol);

}  // namespace costate::stiff_problems
