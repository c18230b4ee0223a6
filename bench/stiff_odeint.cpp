#include "stiff_odeint.hpp"

#include <boost/numeric/odeint/integrate/integrate_times.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>
#include <boost/numeric/odeint/stepper/rosenbrock4.hpp>

namespace costate::stiff_problems {

std::vector<double> solve_in_odeint(const Write& slope, const Write& jacobian,
                                    const std::vector<double>& y0, const std::vector<double>& times,
                                    double rtol, double atol) {
  namespace odeint = boost::numeric::odeint;
  using Stepper = odeint::rosenbrock4<double>;
  using State = Stepper::state_type;
  const auto system = std::pair(
      [&](const State& y, State& dy, double /*t*/) { slope(y.data().begin(), dy.data().begin()); },
      [&](const State& y, Stepper::matrix_type& matrix, double /*t*/, State& by_time) {
        matrix.clear();
        by_time.clear();
        jacobian(y.data().begin(), &matrix(0, 0));
      });
  State y(y0.size());
  std::copy(y0.begin(), y0.end(), y.begin());
  std::vector<double> states;
  odeint::integrate_times(odeint::make_dense_output<Stepper>(atol, rtol), system, y, times, 1e-6,
                          [&](const State& at, double t) {
                            if (t > times[0]) states.insert(states.end(), at.begin(), at.end());
                          });
  return states;
}

}  // namespace costate::stiff_problems
