#include <costate/cuda.cuh>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/network_cases.hpp"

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
