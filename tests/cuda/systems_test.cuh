#pragma once

// Events, signals, hybrids, second derivatives, lock-step and hand-written kernels. They are
// compiled with dynamics_test.cu, whose layered kernels they share.

#include "cuda/models.hpp"
#include "support/hard_cases.hpp"

namespace costate::test {

struct Rebound {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto /*p*/, auto after) const {
    after[1] = -0.5 * y[1];
  }
};

struct Spring {
  static constexpr bool branch_free = true;
  Param stiffness;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto learned, auto p, auto dy) const {
    dy[0] = y[1];
    dy[1] = learned[0] * y[1] - p[stiffness] * y[0];
  }
};

struct Energy {
  COSTATE_HD auto operator()(Index /*row*/, int j, auto y) const { return j * y[0] * y[0] * y[1]; }
};

struct First {
  COSTATE_HD auto operator()(Index /*row*/, int j, auto y) const { return j * y[0]; }
};

// NOLINTBEGIN(misc-definitions-in-headers): one file includes this

/// y' = k sin(5 t) - y
__global__ void forced_decay(cuda::Batch<float> in, const float* k, cuda::Columns<float> dy) {
  const auto row = static_cast<int>(threadIdx.x);
  dy(row, 0) = *k * sinf(5 * static_cast<float>(in.t[row])) - in.y(row, 0);
}

__global__ void forced_decay_bar(cuda::Batch<float> in, const float* k,
                                 cuda::Columns<const float> dy_bar,
                                 cuda::BatchCotangents<float> bar, cuda::Columns<float> k_bar) {
  const auto row = static_cast<int>(threadIdx.x);
  const auto t = static_cast<float>(in.t[row]);
  bar.y(row, 0) = -dy_bar(row, 0);
  bar.t[row] = dy_bar(row, 0) * 5 * *k * cosf(5 * t);
  k_bar(row, 0) = dy_bar(row, 0) * sinf(5 * t);
}

// NOLINTEND(misc-definitions-in-headers)

struct ForcedDecay {
  Param k;

  void evaluate(const cuda::Batch<float>& in, cuda::Columns<float> dy) const {
    forced_decay<<<1, static_cast<unsigned>(in.rows), 0, in.stream>>>(in, in[k], dy);
  }
  void pull_back(const cuda::Batch<float>& in, cuda::Columns<const float> dy_bar,
                 const cuda::BatchCotangents<float>& bar) const {
    forced_decay_bar<<<1, static_cast<unsigned>(in.rows), 0, in.stream>>>(in, in[k], dy_bar, bar,
                                                                          bar[k]);
  }
};

class GpuSystems : public testing::Test {
 protected:
  cuda::Gpus gpus_;
  Parameters<float> parameters_;
};

// Rows that start at 5 and 20 land at t = 1 and 2.
TEST_F(GpuSystems, BallsBounceOnTimesOfTheirOwn) {
  const HardDynamics fall{Hard::fall, parameters_.add("g", 10)};
  const Level floor{parameters_.add("level", 0)};
  const auto ball = System(fall).change_when(floor, Rebound{});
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

TEST_F(GpuSystems, JumpsAndSignalsMatchTheirClosedForms) {
  const Param a = parameters_.add("a", 2);
  const Matrix<float> one = Matrix<float>::Ones(1, 1);
  const auto system = [&](Hard kind) {
    return System(HardDynamics{kind, a}).change_when(Level{}, Rebound{});
  };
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

  const Level elsewhere{parameters_.add("far", 9, Role::frozen)};
  const auto undeclared =
      System(HardDynamics{Hard::threshold, a}).change_when(elsewhere, Rebound{});
  EXPECT_TRUE(
      throws<SolveError>("the dynamics jump there", [&] { return gradient(undeclared, 0, 1); }));
}

TEST_F(GpuSystems, AHybridsHessianMatchesTheCpuOnBothPaths) {
  const MlpConfig config{.sizes = {2, 10, 1}, .layer_type = LayerType::concatsquash};
  const Mlp network(parameters_, "net", config);
  const Hybrid f(Spring{parameters_.add("k", 2)}, network.with_dropout(0.2, Random(1)));
  const Matrix<float> y0 = normal_rows<float>(5, 2);
  Perturbation direction(parameters_);
  direction.flat() = normal_rows<float>(parameters_.size(), 1, 2);
  Options options = hard_options(1e-3, 1e-3);
  options.tile_rows = 3;
  const auto product = [&](const auto& devices) {
    return hvp(devices, f, parameters_, y0, {0, 0.5}, Energy{}, direction, options);
  };
  const Gradient<float> expected = product(Cpu(1));
  for (const cuda::Kernels kernels : paths)
    expect_close(product(first_gpus(gpus_.workers(), kernels)), expected, 1e-3);
}

// With k = 1 the mean stays, and each row decays toward it.
TEST_F(GpuSystems, CoupledRowsKeepInStepAcrossGpus) {
  const Coupled f(TowardMean{}, FirstColumn{}, 1);
  const Eigen::ArrayXf y0 = normal_rows<float>(5, 1);
  const InitialValues<float> rows(y0, Matrix<float>::Ones(5, 1));
  Options options;
  options.tile_rows = 2;
  const auto path = solve(gpus_, f, parameters_, rows, {0, 1}, options);
  const auto expected = [](const Eigen::ArrayXf& y) -> Eigen::ArrayXf {
    return y.mean() + (y - y.mean()) * std::exp(-1.0F);
  };
  EXPECT_TRUE(path.final_y().array().isApprox(expected(y0), 1e-4F));
  const Matrix<float> y0_bar = path.backward(y0.square()).y0;
  EXPECT_TRUE(y0_bar.array().isApprox(expected(y0.square()), 1e-4F));
  EXPECT_TRUE(same_bits(
      solve(first_gpus(1), f, parameters_, rows, {0, 1}, options).backward(y0.square()).y0,
      y0_bar));
}

TEST_F(GpuSystems, HandWrittenKernelsHaveErrorControl) {
  const ForcedDecay kernels{parameters_.add("k", 0)};
  const Matrix<float> ones = Matrix<float>::Ones(3, 1);
  const Gradient<float> gradient =
      solve(gpus_, cuda::HandWritten(kernels), parameters_, ones, {0, 1}).backward(ones);
  EXPECT_TRUE(matches(gradient[kernels.k].value(),
                      3 * (std::sin(5) - 5 * std::cos(5) + 5 * std::exp(-1)) / 26, 1e-3));
  EXPECT_TRUE(matches(gradient.y0(2, 0), std::exp(-1), 1e-3));
  EXPECT_TRUE(check_gradient(gpus_, cuda::HandWritten(kernels), parameters_, ones.topRows(1),
                             {0, 0.1}, First{}, {.steps = 1})
                  .passed(1e-2));

  // On the layered path too, a row stops: from 2, at t = log(2).
  const auto stopping = System(cuda::HandWritten(kernels)).stop_when(Level{}).jump_at({0.25});
  const auto path = solve(gpus_, stopping, parameters_, 2 * ones, {0, 1});
  EXPECT_TRUE(matches(path.event_times()(2, 0), std::log(2), 1e-3));
  EXPECT_TRUE(matches(path.backward(0 * ones, Matrix<double>::Ones(3, 1)).y0(2, 0), 0.5, 1e-3));
}

}  // namespace costate::test
