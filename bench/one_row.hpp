#pragma once

// One row over ten RK4 steps, from t = 0 to 1.

#include <array>
#include <functional>

namespace costate::bench {

template <class T>
using TwoValues = std::array<T, 2>;

inline constexpr int row_steps = 10;
inline constexpr int hidden_units = 64;

/// Each call solves from the given state, in Odeint.
template <class T>
using OdeintSolve = std::function<TwoValues<T>(const TwoValues<T>&)>;

OdeintSolve<double> pendulum_in_odeint(double damping);

/// `values` are the weights and biases of a 2-64-64-2 tanh network, as an Mlp registers them.
template <class T>
OdeintSolve<T> network_in_odeint(const T* values);

}  // namespace costate::bench
