// Dynamics of a user's own. Each kind of call compiles a kernel, so there are few.

#include <costate/cuda.cuh>

#include <thrust/device_vector.h>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/default_cases.hpp"
#include "support/series_cases.hpp"

namespace costate::test {

/// y' = k c y, or y' = k y^2 where the context is 0.
struct Growth {
  Param k;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto context, auto p, auto dy) const {
    if (context[0] == 0) {
      dy[0] = p[k] * y[0] * y[0];
    } else {
      dy[0] = p[k] * context[0] * y[0];
    }
  }
};

struct Forced {
  static constexpr bool branch_free = true;
  static constexpr int state_size = 2;
  Param k;

  COSTATE_HD void operator()(auto t, auto y, auto p, auto dy) const {
    dy[0] = y[1];
    dy[1] = -sin(y[0]) - p[k] * y[1] + cos(2 * t);
  }
};

/// It adds `weight` times y[0] at the second time, if that names a parameter.
struct Squares {
  Param weight = {};

  COSTATE_HD auto operator()(Index row, int j, auto y, auto p) const {
    const auto sum = y[0] * y[0] + y[1] * static_cast<double>(row % 3 + j);
    return weight.size > 0 && j == 1 ? sum + p[weight] * y[0] : sum;
  }
};

namespace {

using GpuDynamics = OnGpus;

TEST_F(GpuDynamics, AFunctorMatchesItsClosedForm) {
  const Growth f{parameters_.add("k", 0.5)};
  const Eigen::ArrayXf y0 = normal_rows<float>(70, 1, 1);
  const Eigen::ArrayXf c = normal_rows<float>(70, 1, 2);
  const Eigen::ArrayXf end = y0 * c.exp();
  for (const Adjoint adjoint : strategies) {
    const Options options{.adjoint = adjoint};
    const auto path = solve(gpus_, f, parameters_, {y0, c}, {0, 0.7, 2}, options);
    EXPECT_TRUE(path.y(1).array().isApprox(y0 * (0.35F * c).exp(), 1e-4F));
    const Gradient<float> gradient = path.backward(Matrix<float>::Ones(70, 1));
    EXPECT_NEAR(gradient[f.k].value(), (2 * c * end).sum(), 1e-3 * (c * end).abs().sum());
    EXPECT_TRUE(gradient.y0.array().isApprox(c.exp(), 1e-3F));
    EXPECT_TRUE(gradient.context.array().isApprox(end, 1e-3F));
    EXPECT_NEAR(gradient.times[2], (0.5F * c * end).sum(), 1e-3 * (c * end).abs().sum());

    const auto alone = solve(first_gpus(1), f, parameters_, {y0, c}, {0, 0.7, 2}, options);
    EXPECT_TRUE(same_bits(alone.backward(Matrix<float>::Ones(70, 1)).flat(), gradient.flat()));
  }
}

TEST_F(GpuDynamics, MistakesAndFailuresReachTheHost) {
  const Growth f{parameters_.add("k", 1)};
  const Matrix<float> y0 = Eigen::Vector2f(0.1F, 2);
  const Matrix<float> zeros = Matrix<float>::Zero(2, 1);
  const auto gradient = [&](const Growth& dynamics, double end) {
    return solve(gpus_, dynamics, parameters_, {y0, zeros}, {0, end}).backward(y0);
  };
  EXPECT_TRUE(throws<SolveError>("row 1 failed at t = 0.", [&] { return gradient(f, 1); }));
  EXPECT_TRUE(throws<UsageError>("did not issue", [&] { return gradient(Growth{}, 0.1); }));
  parameters_.add("spare", 1);
  EXPECT_TRUE(throws<UsageError>("never read parameter 'spare'", [&] { return gradient(f, 0.1); }));
}

// One case of each kind, small enough for the simulator.
TEST_F(GpuDynamics, DefaultsAreRightOrRefuse) {
  const auto run = [&](const DefaultCase& problem, const Options& options = {}) {
    return problem.run<float>(gpus_, options);
  };
  for (const char* name : {"hill_from_zero", "epidemic", "short_pulse"})
    default_case(name).expect_right(run(default_case(name)));
  // The loss amplifies the error in a column that has decayed beside a large one.
  const DefaultCase amplified{"amplified",
                              Ordinary::epidemic,
                              1e-3,
                              {1, 1e-9},
                              {0, 150},
                              {Measure::logarithm, 1},
                              log(1e-9) - 14.85,
                              150};
  const auto refined = run(amplified);
  amplified.expect_right(refined);
  EXPECT_LT(refined.reports[0].rtol, 2e-7);
  // Each of these derivatives is small beside the one by the initial state.
  const DefaultCase corner{"corner", Ordinary::corner, 1.51, {1, 0}, {0, 3}, {}, 3.2501, 0.02};
  corner.expect_right(run(corner));
  const DefaultCase settled{"settled",      Ordinary::settling, 1, {0, 1}, {0, 12}, {},
                            1 - exp(-12.0), 12 * exp(-12.0)};
  const auto resolved = run(settled);
  settled.expect_right(resolved);
  EXPECT_LT(resolved.reports[0].rtol, 2e-7);
  const DefaultCase damped{"damped", Ordinary::heat, 10, {1, 1}, {0, 0.5}, {}, 0.5, 0};
  EXPECT_TRUE(throws<SolveError>("checkpointed",
                                 [&] { return run(damped, {.adjoint = Adjoint::discrete}); }));
  EXPECT_TRUE(throws<SolveError>("switch_when", [&] { return run(small_moving_jump(0.1)); }));
}

TEST_F(GpuDynamics, TakesThrustVectors) {
  const Growth f{parameters_.add("k", 1)};
  const std::vector<float> values{1, 0.5F};
  const thrust::device_vector<float> on_gpu(values.begin(), values.end());
  const Matrix<float> end =
      solve(gpus_, f, parameters_, {cuda::rows(on_gpu, 1), cuda::rows(on_gpu, 1)}, {0, 1})
          .final_y();
  EXPECT_TRUE(end.isApprox(Eigen::Vector2f(std::exp(1.0F), 0.5F * std::exp(0.5F)), 1e-4F));
}

// The other tests of flows are not compiled by nvcc, which has its own ideas about C++.
TEST_F(GpuDynamics, TrainsAFlowOnAThrustVector) {
  const Matrix<float> data = normal_rows<float>(6, 1);
  const thrust::device_vector<float> on_gpu(data.data(), data.data() + data.size());
  const auto train = [&](const Rows& rows) {
    Flow<float> flow({.features = 1, .hidden = {2}});
    Trainer trainer(gpus_, flow, Optimizer<float>());
    trainer.set_data(rows, 4);
    trainer.step();
    trainer.step(rows);
    return log_density(gpus_, flow, sample(gpus_, flow, 2));
  };
  EXPECT_TRUE(same_bits(train(cuda::rows(on_gpu, 1)), train(data)));
}

TEST_F(GpuDynamics, AFunctorInOnePassMatchesTheCpu) {
  const Forced f{parameters_.add("k", 0.2)};
  const Matrix<float> y0 = normal_rows<float>(150, 2);
  for (const Adjoint adjoint : strategies) {
    // More rows in a tile than a block has threads.
    const Options options{
        .method = rk4, .steps = 5, .adjoint = adjoint, .max_drift = 1e9, .tile_rows = 140};
    const auto expected =
        loss_gradient(Cpu(1), f, parameters_, y0, {0, 0.3, 1}, Squares{}, options);
    const auto gradient = loss_gradient(gpus_, f, parameters_, y0, {0, 0.3, 1}, Squares{}, options);
    expect_close(gradient, expected, 1e-4);
    EXPECT_NEAR(gradient.loss / expected.loss, 1, 1e-5);
    EXPECT_TRUE(gradient.y0.isApprox(expected.y0, 1e-4F));
    EXPECT_TRUE(gradient.times.isApprox(expected.times, 1e-4));
  }
}

TEST_F(GpuDynamics, ALossReadsAParameter) {
  const Forced f{parameters_.add("k", 0.2)};
  const Squares loss{parameters_.add("weight", 3)};
  const Matrix<float> y0{{0.5, 0}};
  const auto gradient = loss_gradient(gpus_, f, parameters_, y0, {0, 1}, loss);
  EXPECT_NEAR(gradient[loss.weight].value(),
              solve(Cpu(1), f, parameters_, y0, {0, 1}).final_y()(0, 0), 1e-4);
}

TEST_F(GpuDynamics, ANetworkRefusesATimeTooLargeForFloat) {
  const Mlp f(parameters_, "f", {.sizes = {2, 2}, .layer_type = LayerType::concat});
  EXPECT_TRUE(throws<SolveError>("too large", [&] {
    return loss_gradient(gpus_, f, parameters_, Matrix<float>{{0, 0}}, {1.7e9, 1.7e9 + 60},
                         Squares{})
        .loss;
  }));
}

TEST_F(GpuDynamics, ANetworkMatchesTheCpuOnEachPath) {
  const MlpConfig config{.sizes = {3, 10, 2}, .layer_type = LayerType::concat};
  const Mlp f(parameters_, "f", config);
  const InitialValues<float> rows(normal_rows<float>(9, 2), normal_rows<float>(9, 1, 2));
  for (const Adjoint adjoint : strategies) {
    const Options options{.adjoint = adjoint, .tile_rows = 5};
    const auto differentiate = [&](const auto& devices) {
      return loss_gradient(devices, f, parameters_, rows, {0, 0.4, 1}, Squares{}, options);
    };
    const LossGradient<float> expected = differentiate(Cpu(1));
    for (const cuda::Kernels kernels : all_paths) {
      const LossGradient<float> gradient = differentiate(first_gpus(gpus_.workers(), kernels));
      expect_close(gradient, expected, 1e-3);
      EXPECT_TRUE(gradient.context.isApprox(expected.context, 1e-3F));
      EXPECT_TRUE(gradient.times.isApprox(expected.times, 1e-3));
    }
  }
}

// The gradient and the trainer share one kernel.
TEST_F(GpuDynamics, FitsSeriesToTheSameBitsOnAnyGpus) {
  expect_decays<float>(gpus_);
  const Vector<double> fitted = fit_decays<float>(gpus_);
  EXPECT_TRUE(same_bits(fitted, fit_decays<float>(first_gpus(1), /*pause=*/4)));
  EXPECT_TRUE(fitted.isApprox(fit_decays<float>(Cpu(1)), 1e-4));
}

TEST_F(GpuDynamics, TrainsAFlowWithASpectralNorm) { expect_spectral_flow(gpus_); }

}  // namespace
}  // namespace costate::test
