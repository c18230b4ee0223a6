// The peer's side, in a file of its own so that it can have -O3.

#include <costate/matrix.hpp>

#include <boost/numeric/odeint/stepper/runge_kutta4.hpp>

#include <cmath>

#include "one_row.hpp"

namespace costate::bench {
namespace {

template <class T>
TwoValues<T> take_rk4_steps(const auto& system, TwoValues<T> y) {
  boost::numeric::odeint::runge_kutta4<TwoValues<T>, T> stepper;
  constexpr T h = T(1) / row_steps;
  for (int step = 0; step < row_steps; ++step)
    stepper.do_step(std::cref(system), y, static_cast<T>(step) * h, h);
  return y;
}

template <class T, int Outputs, int Inputs>
struct EigenLayer {
  Eigen::Matrix<T, Outputs, Inputs> weight;
  Eigen::Matrix<T, Outputs, 1> bias;

  /// Moves `values` on to the next layer's.
  explicit EigenLayer(const T*& values)
      : weight(Eigen::Map<const Matrix<T>>(values, Outputs, Inputs)),
        bias(values + Outputs * Inputs) {
    values += Outputs * (Inputs + 1);
  }

  Eigen::Matrix<T, Outputs, 1> operator()(const Eigen::Matrix<T, Inputs, 1>& x) const {
    Eigen::Matrix<T, Outputs, 1> y = bias;
    y.noalias() += weight * x;
    return y;
  }
};

template <class T>
struct EigenNetwork {
  EigenLayer<T, hidden_units, 2> first;
  EigenLayer<T, hidden_units, hidden_units> second;
  EigenLayer<T, 2, hidden_units> third;

  explicit EigenNetwork(const T* values) : first(values), second(values), third(values) {}

  void operator()(const TwoValues<T>& y, TwoValues<T>& dy, T /*t*/) const {
    const auto slope = third(second(first({y[0], y[1]}).array().tanh()).array().tanh());
    dy = {slope[0], slope[1]};
  }
};

}  // namespace

OdeintSolve<double> pendulum_in_odeint(double damping) {
  const auto system = [damping](const TwoValues<double>& y, TwoValues<double>& dy, double /*t*/) {
    dy[0] = y[1];
    dy[1] = -std::sin(y[0]) - damping * y[1];
  };
  return [system](const TwoValues<double>& y0) { return take_rk4_steps(system, y0); };
}

template <class T>
OdeintSolve<T> network_in_odeint(const T* values) {
  return [network = EigenNetwork<T>(values)](const TwoValues<T>& y0) {
    return take_rk4_steps(network, y0);
  };
}

template OdeintSolve<float> network_in_odeint(const float*);
template OdeintSolve<double> network_in_odeint(const double*);

}  // namespace costate::bench
