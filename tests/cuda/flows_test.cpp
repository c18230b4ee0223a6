#include <costate/cuda/layered/merged_steps.hpp>
#include <costate/cuda/rows.hpp>
#include <costate/solvers/methods/midpoint.hpp>
#include <costate/solvers/methods/rk4.hpp>

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/ffjord.hpp"

namespace costate::test {
namespace {

class OneGpu : public testing::TestWithParam<cuda::Kernels> {
 protected:
  cuda::Gpus gpu_ = first_gpus(1, GetParam());
};

TEST_P(OneGpu, AgreesWithFfjordUnderEachStrategy) {
  for (const Adjoint adjoint : strategies)
    expect_ffjord<float>(gpu_, {.solver = {.rtol = 1e-4, .atol = 1e-4, .adjoint = adjoint}});
}

TEST_P(OneGpu, AgreesWithFfjordInDouble) {
  expect_ffjord<double>(gpu_,
                        {.solver = {.rtol = 1e-7, .atol = 1e-7, .adjoint = Adjoint::discrete}});
}

TEST_P(OneGpu, MatchesTheCpuUnderEachStrategy) {
  const Flow<double> flow = full_flow<double>();
  const Matrix<double> data = normal_rows(7, 3);
  for (const Adjoint adjoint : strategies) {
    const FlowOptions options = full_options(adjoint);
    const FlowGradient<double> expected = loss_gradient(Cpu(1), flow, data, options);
    const FlowGradient<double> gradient = loss_gradient(gpu_, flow, data, options);
    expect_close(gradient, expected, 1e-9);
    EXPECT_NEAR(gradient.loss, expected.loss, 1e-10);
    EXPECT_EQ(gradient.evaluations, expected.evaluations);
  }
  EXPECT_TRUE(sample(gpu_, flow, 6, 1).isApprox(sample(Cpu(1), flow, 6, 1), 1e-10));
}

TEST_P(OneGpu, MatchesTheCpuAtAwkwardWidths) {
  struct Widths {
    int features;
    std::vector<int> hidden;
    LayerType type;
    Activation activation;
    int rows;
  };
  // Around the edges of quads, narrow products, warps' tiles and panels, in one and two chunks.
  for (const Widths& shape : {Widths{1, {1, 9}, LayerType::plain, Activation::elu, 3},
                              Widths{2, {67, 33}, LayerType::concat, Activation::silu, 32},
                              Widths{3, {8, 70}, LayerType::squash, Activation::relu, 33},
                              Widths{11, {4}, LayerType::concatsquash, Activation::softplus, 2}}) {
    const Flow<float> flow({.features = shape.features,
                            .hidden = shape.hidden,
                            .layer_type = shape.type,
                            .activation = shape.activation,
                            .train_end_time = true});
    const Matrix<double> data = normal_rows(shape.rows, shape.features);
    const FlowOptions options{
        .solver = {.method = rk4, .steps = 1, .tile_rows = 64, .allow_discontinuous = true},
        .jacobian_weight = 1};
    expect_close(loss_gradient(gpu_, flow, data, options),
                 loss_gradient(Cpu(1), flow, data, options), 1e-4);
  }
}

TEST_P(OneGpu, KeepsThreeDigitsInTf32) {
  if (detail::architecture_of(0) < 80) GTEST_SKIP() << "This GPU has no TF32.";
  const cuda::Gpus rough({.devices = {0}, .kernels = GetParam(), .tf32 = true});
  // Across the edges of squares, of their depth, and of a panel, with a last part of 32 columns.
  const Flow<float> flow({.features = 2, .hidden = {9, 67, 20}});
  const Matrix<double> data = normal_rows(32, 2);
  const FlowOptions options{.solver = {.method = midpoint, .steps = 1}};
  const FlowGradient<float> expected = loss_gradient(Cpu(1), flow, data, options);
  const FlowGradient<float> gradient = loss_gradient(rough, flow, data, options);
  // Each factor is within 2^-11, and a gradient passes through several products.
  expect_close(gradient, expected, 4.0 / 2048);
  // cuBLAS may use tensor cores, but need not.
  if (GetParam() == cuda::Kernels::fused) {
    EXPECT_GT((gradient.flat() - expected.flat()).norm(), 1e-5 * expected.flat().norm());
  }
  EXPECT_TRUE(throws<UsageError>("finer than TF32 resolves",
                                 [&] { return loss_gradient(rough, flow, data).loss; }));

  const Flow<double> exact({.features = 1, .hidden = {9, 9}});
  expect_close(loss_gradient(rough, exact, data.leftCols(1), options),
               loss_gradient(Cpu(1), exact, data.leftCols(1), options), 1e-12);
}

TEST_P(OneGpu, RecomputesStepsWithoutChangingABit) {
  Flow<float> flow({.features = 1, .hidden = {3}, .end_time = 8});
  const Matrix<double> data = normal_rows(4, 1);
  FlowOptions options{.solver = {.longest_step = 1, .adjoint = Adjoint::discrete}};
  const Vector<float> kept = loss_gradient(gpu_, flow, data, options).flat();
  options.solver.memory_per_row = 0;
  EXPECT_TRUE(same_bits(loss_gradient(gpu_, flow, data, options).flat(), kept));
}

TEST_P(OneGpu, TrainsAsTheCpuDoes) {
  const Matrix<double> data = normal_rows(12, 3).array().cube();
  const auto train = [&](const auto& devices) {
    Flow<double> flow = full_flow<double>();
    flow.parameters().freeze(flow.parameters().find("chain.0.bias"));
    const OptimizerConfig config{.learning_rate = 0.02, .weight_decay = 0.1, .clip_norm = 0.5};
    Trainer trainer(devices, flow, Optimizer<double>(config), full_options());
    trainer.set_data(data, 5, 3);
    trainer.step();
    // A write between two steps must reach the replica, and a state must survive being resumed.
    flow.parameters().edit(flow.parameters().find("chain.0.weight"))[0] += 0.25;
    trainer.step();
    Trainer resumed(devices, flow, Optimizer<double>(config, trainer.optimizer().state()),
                    full_options());
    resumed.step(data.topRows(4));
    return std::pair(weights_of(flow), resumed.optimizer().state());
  };
  const auto [expected, expected_state] = train(Cpu(1));
  const auto [weights, state] = train(gpu_);
  EXPECT_TRUE(weights.isApprox(expected, 1e-8));
  EXPECT_TRUE(state.variance.isApprox(expected_state.variance, 1e-8));
  EXPECT_EQ(state.steps, 3);
}

TEST_P(OneGpu, ChangesNothingWhenAStepFails) {
  Flow<float> flow = full_flow();
  const Vector<float> before = weights_of(flow);
  Matrix<double> data = normal_rows(4, 3);
  Trainer trainer(gpu_, flow, Optimizer<float>(), full_options());
  data(2, 1) = NAN;
  EXPECT_TRUE(throws<SolveError>("row 2 failed", [&] { return trainer.step(data); }));
  EXPECT_TRUE(same_bits(weights_of(flow), before));

  data(2, 1) = 0;
  trainer.step(data);
  Flow<float> untroubled = full_flow();
  Trainer(gpu_, untroubled, Optimizer<float>(), full_options()).step(data);
  EXPECT_TRUE(same_bits(weights_of(flow), weights_of(untroubled)));
}

TEST_P(OneGpu, LeavesTheWeightsOfTheLastStepWhenARunFails) {
  Matrix<double> data = normal_rows(8, 3);
  data(3, 1) = NAN;
  const auto train = [&](std::int64_t at_once) {
    Flow<float> flow = full_flow();
    Trainer trainer(gpu_, flow, Optimizer<float>(), full_options());
    trainer.set_data(data, 2, 1);
    std::vector<FlowLoss> losses;
    EXPECT_TRUE(throws<SolveError>("failed", [&] {
      for (int step = 0; step < 4; ++step) trainer.run(at_once, &losses);
    }));
    EXPECT_GT(trainer.steps(), 0);
    EXPECT_EQ(trainer.steps(), std::ssize(losses));
    return weights_of(flow);
  };
  const Vector<float> weights = train(4);
  EXPECT_FALSE(same_bits(weights, weights_of(full_flow())));
  EXPECT_TRUE(same_bits(weights, train(1)));
}

TEST_P(OneGpu, KeepsTheGoodRows) {
  const Flow<float> flow = full_flow();
  Matrix<double> data = normal_rows(4, 3);
  data(3, 0) = HUGE_VAL;
  FlowOptions options = full_options(Adjoint::checkpointed);
  options.solver.keep_good_rows = true;
  const FlowGradient<float> gradient = loss_gradient(gpu_, flow, data, options);
  EXPECT_EQ(gradient.failed_rows, 1);
  expect_close(gradient, loss_gradient(Cpu(1), flow, data.topRows(3), options), 1e-3);
}

// One thread synchronises the device, which spoils a capture, and launches the same kernel with
// less shared memory.
TEST_P(OneGpu, IsUndisturbedByAnotherThread) {
  const Matrix<double> data = normal_rows(2, 1);
  const FlowOptions options{.solver = {.method = midpoint, .steps = 3}};
  const Flow<float> wide({.features = 1, .hidden = {100}});
  const Vector<double> expected = log_density(gpu_, wide, data, options);
  std::atomic<int> rounds = 0;
  const std::jthread other([&](const std::stop_token& stop) {
    const cuda::Gpus own = first_gpus(1, cuda::Kernels::fused);
    const Flow<float> narrow({.features = 1, .hidden = {2}});
    while (!stop.stop_requested()) {
      static_cast<void>(cudaDeviceSynchronize());  // It fails if it meets a capture.
      static_cast<void>(cudaGetLastError());
      EXPECT_TRUE(log_density(own, narrow, data, options).allFinite());
      ++rounds;
    }
  });
  for (int run = 0; run < 4 || rounds < 4; ++run) {
    const cuda::Gpus fresh = first_gpus(1, GetParam());
    for (int call = 0; call < 2; ++call)
      EXPECT_TRUE(same_bits(log_density(fresh, wide, data, options), expected));
  }
}

INSTANTIATE_TEST_SUITE_P(On, OneGpu, testing::ValuesIn(paths), path_name);

TEST(Runs, KeepAnotherThreadOffTheirGpus) {
  const Matrix<double> data = normal_rows(4, 1);
  const FlowOptions options{.solver = {.method = midpoint, .steps = 1}};
  const cuda::Gpus gpus = first_gpus(std::min(2, cuda::availability().gpus));
  const auto attempt = [](const auto& call) {
    try {
      call();
    } catch (const UsageError& error) {
      EXPECT_TRUE(contains(error.what(), "in the middle of another solve"));
    }
  };
  const auto train = [&] {
    Flow<float> flow({.features = 1, .hidden = {4}});
    Trainer trainer(gpus, flow, Optimizer<float>({.learning_rate = 0.1}), options);
    for (bool held = false; !held;) {
      attempt([&] {
        trainer.set_data(data, 4);
        held = true;
      });
    }
    while (trainer.steps() == 0) attempt([&] { trainer.run(8); });
    EXPECT_EQ(trainer.steps(), 8);
    return weights_of(flow);
  };
  const Vector<float> alone = train();
  const Flow<float> other({.features = 1, .hidden = {3}});
  const std::jthread intruder([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      attempt([&] { EXPECT_TRUE(log_density(gpus, other, data, options).allFinite()); });
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  });
  EXPECT_TRUE(same_bits(train(), alone));
}

// The simulator reports a race if one GPU sends new weights while another still reads the old.
TEST(Steps, TakeWeightsThatWereChangedBetweenThem) {
  const auto train = [](int count) {
    Flow<float> flow({.features = 1, .hidden = {4}});
    Trainer trainer(first_gpus(count), flow, Optimizer<float>(),
                    {.solver = {.method = midpoint, .steps = 1}});
    trainer.set_data(normal_rows(4, 1), 4);
    trainer.step();
    flow.parameters().edit(flow.parameters().blocks()[0].handle) *= 2;
    trainer.step();
    return weights_of(flow);
  };
  EXPECT_TRUE(same_bits(train(cuda::availability().gpus), train(1)));
}

TEST(Launches, KeepEveryValueWhenTheirPaddingIsCleared) {
  struct Padded {
    double wide;
    char narrow;
  };
  struct Argument {
    Padded array[5];
    std::int64_t after[8];
  } argument{};
  std::memset(&argument, 0xff, sizeof argument);
  detail::clear_padding(argument);
  for (const std::int64_t value : argument.after) EXPECT_EQ(value, -1);
}

TEST(OneGpuChoice, SendsAWideModelToTheLayeredPath) {
  const Flow<float> wide({.features = 1, .hidden = {260, 260}});
  const Matrix<double> data = normal_rows(2, 1);
  const FlowOptions options{.solver = {.method = rk4, .steps = 1}};
  EXPECT_TRUE(log_density(first_gpus(1), wide, data, options)
                  .isApprox(log_density(Cpu(1), wide, data, options), 1e-5));
  EXPECT_TRUE(throws<UsageError>("KiB of shared memory", [&] {
    return log_density(first_gpus(1, cuda::Kernels::fused), wide, data, options);
  }));
}

TEST(OneGpuChoice, FusesTheWidestModelThatFits) {
  const cuda::Gpus gpu = first_gpus(1);
  const auto flow_of = [](int width) {
    return Flow<float>({.features = 1, .hidden = {width, width}});
  };
  int width = 32;
  while (!engine_of(gpu).plan(detail::Access::workload(flow_of(width + 1))).layered()) ++width;
  const Matrix<double> data = normal_rows(2, 1);
  const FlowOptions options{.solver = {.method = rk4, .steps = 1}};
  const Flow<float> flow = flow_of(width);
  expect_close(loss_gradient(gpu, flow, data, options), loss_gradient(Cpu(1), flow, data, options),
               1e-4);
}

// Warps and blocks run side by side only on hardware, and only with more tiles than it holds at
// once.
TEST(OneGpuAtLength, RepeatsItsBitsAndMatchesTheCpu) {
  const Flow<float> flow({.features = 2, .hidden = {64, 64, 64}, .train_end_time = true});
  const Matrix<double> data = normal_rows(20'011, 2);
  for (const Adjoint adjoint : strategies) {
    const FlowOptions options{.solver = {.adjoint = adjoint}};
    const FlowGradient<float> expected = loss_gradient(Cpu(), flow, data, options);
    for (const cuda::Kernels kernels : all_paths) {
      const cuda::Gpus gpu = first_gpus(1, kernels);
      const FlowGradient<float> gradient = loss_gradient(gpu, flow, data, options);
      expect_close(gradient, expected, 1e-3);
      for (int run = 0; run < 3; ++run)
        EXPECT_TRUE(same_bits(loss_gradient(gpu, flow, data, options).flat(), gradient.flat()));
    }
  }
}

TEST(OneGpuChoice, NamesWhatIsWrong) {
  EXPECT_TRUE(throws<UsageError>("no GPU 99", [] { return cuda::Gpus{99}; }));
  EXPECT_TRUE(throws<UsageError>("listed twice", [] { return cuda::Gpus{0, 0}; }));
  const Matrix<double> data = normal_rows(2, 3);
  EXPECT_TRUE(throws<UsageError>("not to a GPU's memory",
                                 [&] { return cuda::rows(data.data(), 2, 3).rows(); }));
  EXPECT_TRUE(throws<UsageError>(
      "has no rows", [&] { return loss_gradient(first_gpus(1), full_flow(), data.topRows(0)); }));
}

}  // namespace
}  // namespace costate::test
