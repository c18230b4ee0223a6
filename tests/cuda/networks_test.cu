#include <costate/cuda.cuh>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/network_cases.hpp"
#include "support/series_cases.hpp"

namespace costate::test {
namespace {

void expect_same_numbers(const std::vector<double>& got, const std::vector<double>& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (std::size_t i = 0; i < got.size(); ++i)
    ASSERT_NEAR(got[i], expected[i], 1e-9 * (1e-3 + std::abs(expected[i]))) << i;
}

class NetworksOnGpus : public testing::TestWithParam<std::tuple<const char*, Adjoint>> {};

TEST_P(NetworksOnGpus, MatchTheCpuAndGiveTheSameBits) {
  const auto [name, adjoint] = GetParam();
  const std::vector<double> one = expect_network_case(first_gpus(1), name, adjoint, /*rough=*/true);
  expect_same_numbers(one, expect_network_case(Cpu(1), name, adjoint, /*rough=*/true));
  const int most = std::min(3, cuda::availability().gpus);
  EXPECT_EQ(expect_network_case(first_gpus(most), name, adjoint, /*rough=*/true), one);
}

INSTANTIATE_TEST_SUITE_P(Cases, NetworksOnGpus,
                         testing::Values(std::tuple("residual", Adjoint::checkpointed),
                                         std::tuple("convolutional", Adjoint::discrete),
                                         std::tuple("ragged", Adjoint::backsolve),
                                         std::tuple("flow", Adjoint::checkpointed)));

TEST(EveryLayerOnGpu, MatchesTheCpu) {
  expect_same_numbers(every_layer_numbers(first_gpus(1)), every_layer_numbers(Cpu(1)));
}

/// Trains only the weights on t, so fast that the first step turns them into a sharp switch.
Vector<double> train_time_weights(int runs, int steps) {
  Parameters<double> p;
  const Network f{{1}, Mlp(p, "f", {.sizes = {1, 2, 1}, .layer_type = LayerType::concatsquash})};
  for (const ParameterBlock& block : p.blocks()) {
    if (!block.name.starts_with("f.layers.0._hyper_bias")) p.freeze(block.handle);
  }
  Trainer trainer(first_gpus(1), f, p, MeanSquaredError{},
                  Optimizer<double>({.learning_rate = 100}), {.rtol = 1e-2, .atol = 1e-2});
  trainer.set_data(Matrix<double>{{1}}, {-0.4, 0.6}, Matrix<double>{{1, 3}}, 1);
  for (int run = 0; run < runs; ++run) trainer.run(steps);
  std::cout << "units " << trainer.steps() << '\n';
  return values_of(p);
}

TEST(RunsOnSeries, FollowTheWeightsOnTimeAsStepsDo) {
  EXPECT_TRUE(same_bits(train_time_weights(1, 2), train_time_weights(2, 1)));
}

// counts_test.cpp takes the difference between these.
TEST(CountedSeries, Short) { EXPECT_GT(train_time_weights(1, 1).norm(), 50); }
TEST(CountedSeries, Long) { EXPECT_GT(train_time_weights(1, 2).norm(), 50); }

// These take a quarter of an hour on the simulator, so only `gpu-check` runs them.
class NetworksAtLength : public NetworksOnGpus {};

TEST_P(NetworksAtLength, AgreeWithTorchdiffeqAndGiveTheSameBits) {
  const auto [name, adjoint] = GetParam();
  const std::vector<double> one = expect_network_case(first_gpus(1), name, adjoint);
  for (int count = 2; count <= std::min(3, cuda::availability().gpus); ++count)
    EXPECT_EQ(expect_network_case(first_gpus(count), name, adjoint), one);
}

INSTANTIATE_TEST_SUITE_P(Cases, NetworksAtLength,
                         testing::Combine(testing::ValuesIn(network_cases),
                                          testing::ValuesIn(strategies)));

}  // namespace
}  // namespace costate::test
