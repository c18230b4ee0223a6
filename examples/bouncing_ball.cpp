// Learns how bouncy a ball is from the times of its first two bounces.

#include <costate/costate.hpp>

#include <iostream>

struct Fall {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto /*p*/, auto dy) const {
    dy[0] = y[1];
    dy[1] = -9.81;
  }
};

struct Height {
  COSTATE_HD auto operator()(auto /*t*/, auto y, auto /*p*/) const { return y[0]; }
};

struct Bounce {
  costate::Param restitution;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto after) const {
    after[1] = -p[restitution] * y[1];
  }
};

int main() try {
  constexpr double truth = 0.8;
  const costate::Cpu devices;
  costate::Parameters<double> parameters;
  const Bounce bounce{parameters.add("restitution", truth)};
  const auto ball =
      costate::System(Fall{}).change_when(Height{}, bounce, costate::Crossing::falling);

  const costate::Matrix<double> y0{{5, 0}, {6, 0}, {5, -1}};  // Height and speed of each drop.
  const auto drop = [&] { return costate::solve(devices, ball, parameters, y0, {0, 3.2}); };
  const costate::Matrix<double> heard = drop().event_times().leftCols(2);

  parameters.set(bounce.restitution, 0.6);
  for (int step = 0; step < 30; ++step) {
    const auto path = drop();
    // The derivative of half the squared error in those times. No state was measured.
    costate::Matrix<double> dloss_dtimes =
        costate::Matrix<double>::Zero(3, path.event_times().cols());
    dloss_dtimes.leftCols(2) = path.event_times().leftCols(2) - heard;
    parameters.edit(bounce.restitution) -=
        0.05 * path.backward(0 * y0, dloss_dtimes)[bounce.restitution];
  }

  const double restitution = parameters[bounce.restitution].value();
  std::cout << "restitution " << restitution << ", truly " << truth << '\n';
  return std::abs(restitution - truth) < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
