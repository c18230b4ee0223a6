#pragma once

// The cases of bench_scaling that are not flows, on any devices.

#include <costate/nn/mlp.hpp>

#include <functional>
#include <memory>
#include <vector>

#include "lorenz_case.hpp"

namespace costate::bench {

/// The forward solve of `lorenz`, and one loss and gradient of a plain neural ODE.
struct DynamicsCalls {
  std::function<void()> lorenz;
  std::function<void(Adjoint)> neural_ode;
};

struct SquaredEnd {
  COSTATE_HD auto operator()(Index /*row*/, int j, auto y) const {
    return j * (y[0] * y[0] + y[1] * y[1]);
  }
};

/// The network is an untrained 2-64-64-2, in float.
template <class Devices>
DynamicsCalls dynamics_calls(const Devices& devices, const Matrix<double>& points) {
  const Index rows = points.rows();
  const InitialValues<double> convecting(Eigen::RowVector3d(1, 0, 0).replicate(rows, 1),
                                         lorenz_rhos(rows));
  const auto weights = std::make_shared<Parameters<float>>();
  const Mlp network(*weights, "f", {.sizes = {2, 64, 64, 2}});
  return {[=] {
            solve(devices, LorenzRows{}, Parameters<double>(), convecting, {0, 1},
                  {.rtol = 1e-8, .atol = 1e-8});
          },
          [=, y0 = Matrix<float>(points.cast<float>())](Adjoint adjoint) {
            loss_gradient(devices, network, *weights, y0, {0, 5}, SquaredEnd{},
                          {.rtol = 1e-4, .atol = 1e-4, .adjoint = adjoint});
          }};
}

/// Only a build with CUDA has it.
DynamicsCalls dynamics_calls_on_gpus(const std::vector<int>& gpus, const Matrix<double>& points);

}  // namespace costate::bench
