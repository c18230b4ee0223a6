#include <costate/cuda/rows.hpp>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"

namespace costate::test {
namespace {

class ManyGpus : public testing::TestWithParam<cuda::Kernels> {
 protected:
  /// Five tiles, the last one short: uneven on 2, 3 and 4 GPUs, and too few for 8.
  Matrix<double> data_ = normal_rows(23, 3).array().cube();

  /// Those of 2, 3, 4 and 8 that this machine has.
  static std::vector<int> counts() {
    std::vector<int> result{2, 3, 4, 8};
    std::erase_if(result, [](int count) { return count > cuda::availability().gpus; });
    EXPECT_FALSE(result.empty());
    return result;
  }
};

TEST_P(ManyGpus, GiveTheSameGradientBits) {
  const Flow<float> flow = full_flow();
  for (const Adjoint adjoint : {Adjoint::discrete, Adjoint::checkpointed}) {
    const FlowOptions options = full_options(adjoint);
    const auto expected = loss_gradient(first_gpus(1, GetParam()), flow, data_, options);
    expect_close(expected, loss_gradient(Cpu(1), flow, data_, options), 1e-3);
    for (const int count : adjoint == Adjoint::discrete ? counts() : std::vector{2}) {
      const auto gradient = loss_gradient(first_gpus(count, GetParam()), flow, data_, options);
      EXPECT_TRUE(same_bits(gradient.flat(), expected.flat())) << count;
      EXPECT_EQ(gradient.loss, expected.loss) << count;
    }
  }
}

TEST_P(ManyGpus, TrainTheSameBitsAfterInference) {
  const auto run = [&](int count) {
    const cuda::Gpus gpus = first_gpus(count, GetParam());
    Flow<float> flow = full_flow();
    const Vector<double> scores = log_density(gpus, flow, data_.topRows(13), full_options());
    Trainer trainer(gpus, flow, Optimizer<float>({.learning_rate = 0.02, .clip_norm = 1}),
                    full_options());
    trainer.set_data(data_, 13);
    // A run leaves the weights on the GPUs between its steps.
    for (int taken = 0; taken < 3; taken = static_cast<int>(trainer.steps()))
      count == 1 ? trainer.step() : trainer.run(3);
    return std::pair(scores, weights_of(flow));
  };
  const auto [expected_scores, expected_weights] = run(1);
  // Every value moves, the running statistics too.
  EXPECT_EQ((expected_weights.array() == weights_of(full_flow()).array()).count(), 0);
  for (const int count : counts()) {
    const auto [scores, weights] = run(count);
    EXPECT_TRUE(same_bits(scores, expected_scores)) << count;
    EXPECT_TRUE(same_bits(weights, expected_weights)) << count;
  }
}

TEST_P(ManyGpus, ReportTheFirstFailedRowAndGoOn) {
  const cuda::Gpus gpus = first_gpus(2, GetParam());
  const Flow<float> flow = full_flow();
  data_(17, 0) = data_(21, 0) = NAN;
  EXPECT_TRUE(throws<SolveError>("row 17 failed",
                                 [&] { return loss_gradient(gpus, flow, data_, full_options()); }));
  EXPECT_TRUE(throws<SolveError>("row 17 failed",
                                 [&] { return log_density(gpus, flow, data_, full_options()); }));
  EXPECT_EQ(loss_gradient(gpus, flow, data_.topRows(6), full_options()).failed_rows, 0);
}

INSTANTIATE_TEST_SUITE_P(On, ManyGpus, testing::ValuesIn(all_paths), path_name);

TEST(ManyGpusRows, ComeFromAnyOfThemAfterTheCallersStream) {
  const Flow<float> flow = full_flow();
  const Matrix<float> data = normal_rows<float>(8, 3);
  const std::size_t bytes = sizeof(float) * static_cast<std::size_t>(data.size());
  detail::Buffer buffer(1);
  buffer.reserve(bytes, detail::purpose::rows);
  const detail::Stream stream = detail::make_stream(1);
  const auto rows = [&](cudaStream_t after) {
    return cuda::rows(buffer.get<float>(), 8, 3, after);
  };
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
  const cuda::Gpus gpus{0, 1};
  detail::copy_async(buffer.get(), data.data(), bytes, stream.get());
  EXPECT_TRUE(same_bits(log_density(gpus, flow, rows(stream.get()), full_options()),
                        log_density(gpus, flow, data, full_options())));
  int current = -1;
  EXPECT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, 0);

  EXPECT_TRUE(throws<UsageError>("on GPU 1, but these Gpus use GPU 0",
                                 [&] { return log_density(cuda::Gpus{0}, flow, rows(nullptr)); }));
  EXPECT_TRUE(throws<UsageError>("on GPU 1, but the stream is on GPU 0",
                                 [&] { return rows(detail::make_stream(0).get()).rows(); }));
  EXPECT_TRUE(throws<UsageError>("on GPU 1, but the devices are CPU threads",
                                 [&] { return log_density(Cpu(1), flow, rows(nullptr)); }));
}

}  // namespace
}  // namespace costate::test
