// Events, jumps, signals and scheduled changes.

#include <costate/cuda.cuh>
// Only to check that a file can have both.
#include <costate/solver.hpp>

#include <thrust/device_vector.h>

#include "cuda/models.hpp"
#include "support/doses.hpp"

namespace costate::test {

struct Rebound {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto /*p*/, auto after) const {
    after[1] = -0.5 * y[1];
  }
};

/// All tests use one type of System, since each has kernels of its own.
inline auto rebounding(const HardDynamics& dynamics, Level level,
                       Crossing crossing = Crossing::either,
                       const Times& dose_times = std::vector<double>(),
                       const Matrix<double>& doses = {}) {
  return System(dynamics)
      .change_when(level, Rebound{}, crossing)
      .change_at(dose_times, doses, AddDose{});
}

using GpuSystems = OnGpus;

// Rows that start at 5 and 20 land at t = 1 and 2.
TEST_F(GpuSystems, BallsBounceOnTimesOfTheirOwn) {
  const HardDynamics fall{Hard::fall, parameters_.add("g", 10)};
  const Level floor{parameters_.add("level", 0)};
  const auto ball = rebounding(fall, floor);
  Matrix<float> y0(3, 2);
  y0 << 5, 0, 20, 0, 500, 0;
  const std::vector<std::vector<double>> times{{0, 1.5, 2.2}, {0, 3}, {0, 1}};
  for (const Adjoint adjoint : strategies) {
    Options options;
    options.adjoint = adjoint;
    options.method = adjoint == Adjoint::discrete ? dop853 : dopri5;
    options.tile_rows = 2;
    const auto differentiate = [&](const cuda::Gpus& gpus) {
      const auto path = solve(gpus, ball, parameters_, y0, times, options);
      EXPECT_NEAR(path.y(1)(0, 0), 1.25, 1e-4);
      EXPECT_NEAR(path.event_times()(0, 1), 2, 1e-4);
      EXPECT_EQ(path.event_kinds()(2, 0), -1);
      return path.backward(0 * y0, Matrix<double>::Ones(3, 2));
    };
    const Gradient<float> gradient = differentiate(gpus_);
    EXPECT_NEAR(gradient[fall.a].value(), -(1 + 2 + 2) / 20.0, 1e-4);
    EXPECT_NEAR(gradient[floor.height].value(), -0.3 - 0.05, 1e-4);
    EXPECT_NEAR(gradient.row_times(0, 0), 2, 1e-3);
    EXPECT_TRUE(same_bits(differentiate(first_gpus(1)).flat(), gradient.flat()));
  }
}

TEST_F(GpuSystems, ABallThatStartsOnTheFloorBouncesAtOnce) {
  const HardDynamics fall{Hard::fall, parameters_.add("g", 10)};
  const auto ball = rebounding(fall, Level{parameters_.add("level", 0)}, Crossing::falling);
  const auto path = solve(gpus_, ball, parameters_, Matrix<float>{{0, -4}, {0, 4}}, {0, 0.3});
  EXPECT_NEAR(path.final_y()(0, 0), 2 * 0.3 - 5 * 0.09, 1e-4);
  EXPECT_NEAR(path.final_y()(1, 0), 4 * 0.3 - 5 * 0.09, 1e-4);
}

// A ball that is dropped from h lands at s = sqrt(h / 5), and is then at 5 s (t - s) - 5 (t - s)^2.
TEST_F(GpuSystems, TakeRowsThatStayOnTheGpu) {
  const HardDynamics fall{Hard::fall, parameters_.add("g", 10)};
  const auto ball = rebounding(fall, Level{parameters_.add("level", 0)});
  const std::vector<float> heights{5, 0, 20, 0};
  const std::vector<float> first_columns{1, 0, 1, 0};
  const thrust::device_vector<float> y0(heights.begin(), heights.end());
  const thrust::device_vector<float> seeds(first_columns.begin(), first_columns.end());
  thrust::device_vector<float> end(4);
  thrust::device_vector<float> by_y0(4);
  const auto path = solve(gpus_, ball, parameters_, cuda::rows(y0, 2), {0, 1.25},
                          cuda::output(end, 2), {.tile_rows = 1});
  EXPECT_NEAR(end[0], 0.9375, 1e-4);
  EXPECT_NEAR(end[2], 20 - 5 * 1.25 * 1.25, 1e-4);
  static_cast<void>(path.backward(cuda::rows(seeds, 2), cuda::output(by_y0, 2)));
  EXPECT_NEAR(by_y0[0], -0.125, 1e-4);
  EXPECT_NEAR(by_y0[2], 1, 1e-4);
}

TEST_F(GpuSystems, AYearOfDosesMatchesItsClosedForm) {
  const YearOfDoses year(2, 0.25);
  const HardDynamics decay{Hard::by_context, parameters_.add("a", YearOfDoses::rate)};
  const Level never{parameters_.add("far", -9, Role::frozen)};
  const Matrix<float> y0 = Eigen::Vector2f(1, 3);
  const Matrix<float> context = Eigen::Vector2f(1, 0.5);
  const auto dosed = rebounding(decay, never, Crossing::either, year.dose_times, year.amounts);
  year.check(solve(gpus_, dosed, parameters_, {y0, context}, year.times), decay.a, y0, context,
             1e-3);
}

TEST_F(GpuSystems, JumpsAndSignalsMatchTheirClosedForms) {
  const Param a = parameters_.add("a", 2);
  const Matrix<float> one = Matrix<float>::Ones(1, 1);
  const auto system = [&](Hard kind) { return rebounding({kind, a}, Level{}); };
  const auto gradient = [&](const auto& dynamics, float y0, double end) {
    return solve(gpus_, dynamics, parameters_, y0 * one, {0, end}).backward(one);
  };

  const Gradient<float> pulse = gradient(system(Hard::pulse).jump_at({5, 5.01}), 0.5F, 10);
  EXPECT_TRUE(matches(pulse[a].value(), 10 * (1 - std::exp(-0.001)) * std::exp(-0.499), 1e-3));
  EXPECT_TRUE(matches(pulse.jumps[0], -2 * std::exp(-0.5), 1e-3));

  // y(1) = y0 exp(-a (u0 + u1) / 2)
  const Signal ramp{Times({0.0, 1.0}), {Matrix<double>::Zero(1, 1), Matrix<double>::Ones(1, 1)}};
  EXPECT_TRUE(matches(gradient(system(Hard::by_context).driven_by(ramp), 0.5F, 1).signal[0].value(),
                      -0.5 * std::exp(-1), 1e-3));
  const thrust::device_vector<float> half(1, 0.5F);
  thrust::device_vector<float> end(1);
  const auto on_gpu = solve(gpus_, system(Hard::by_context).driven_by(ramp), parameters_,
                            cuda::rows(half, 1), {0, 1}, cuda::output(end, 1));
  EXPECT_TRUE(
      matches(on_gpu.backward(cuda::rows(half, 1)).signal[1].value(), -0.25 * std::exp(-1), 1e-3));

  const Level elsewhere{parameters_.add("far", 9, Role::frozen)};
  const auto undeclared = rebounding({Hard::threshold, a}, elsewhere);
  EXPECT_TRUE(
      throws<SolveError>("the dynamics jump there", [&] { return gradient(undeclared, 0, 1); }));
}

}  // namespace costate::test
