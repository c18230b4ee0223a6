// Dynamics that the host must drive: lock-step and hand-written kernels.

#include <costate/cuda.cuh>

#include <atomic>

#include "cuda/coupled.hpp"
#include "cuda/models.hpp"
#include "support/hard_cases.hpp"

namespace costate::test {

struct First {
  COSTATE_HD auto operator()(Index /*row*/, int j, auto y) const { return j * y[0]; }
};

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

auto solve_toward_mean(const cuda::Gpus& gpus, const Matrix<float>& y0, const Options& options) {
  return solve(gpus, Coupled(TowardMean{}, FirstColumn{}, 1), Parameters<float>(),
               {y0, Matrix<float>::Ones(y0.rows(), 1)}, {0, 1}, options);
}

Matrix<float> decay_toward_mean(const cuda::Gpus& gpus, const Matrix<float>& y0) {
  const auto path = solve_toward_mean(gpus, y0, {.tile_rows = 2});
  Matrix<float> both(y0.rows(), 2);
  both.col(0) = path.final_y();
  both.col(1) = path.backward(y0.array().square()).y0;
  return both;
}

using GpuHostDriven = OnGpus;

// With k = 1 the mean stays, and each row decays toward it.
TEST_F(GpuHostDriven, CoupledRowsKeepInStepAcrossGpus) {
  const Eigen::ArrayXf y0 = normal_rows<float>(5, 1);
  const auto expected = [](const Eigen::ArrayXf& y) -> Eigen::ArrayXf {
    return y.mean() + (y - y.mean()) * std::exp(-1.0F);
  };
  const Matrix<float> alone = decay_toward_mean(first_gpus(1), y0);
  EXPECT_TRUE(alone.col(0).array().isApprox(expected(y0), 1e-4F));
  EXPECT_TRUE(alone.col(1).array().isApprox(expected(y0.square()), 1e-4F));
  for (const int count : {2, 3, 8}) {
    if (count <= cuda::availability().gpus)
      EXPECT_TRUE(same_bits(decay_toward_mean(first_gpus(count), y0), alone)) << count;
  }
}

TEST_F(GpuHostDriven, ARowThatFailsInLockStepLeavesTheGpusUsable) {
  Matrix<float> y0 = Eigen::Vector4f(1, 2, 3, NAN);
  const Options options{.steps = 2, .tile_rows = 2};
  EXPECT_TRUE(
      throws<SolveError>("row 3 failed", [&] { return solve_toward_mean(gpus_, y0, options); }));
  y0(3, 0) = 6;
  EXPECT_NEAR(solve_toward_mean(gpus_, y0, options).final_y()(3, 0), 3 + 3 * std::exp(-1), 1e-4);
}

// program_test.cpp runs this on a simulator that makes NCCL fail.
TEST(Failing, LockStepThrowsAndRetiresTheGpus) {
  const cuda::Gpus gpus;
  const auto run = [&] { return decay_toward_mean(gpus, normal_rows<float>(5, 1)); };
  EXPECT_TRUE(throws<DeviceError>("in lock-step, because a rank or a link has failed", run));
  EXPECT_TRUE(throws<DeviceError>("cannot be used any more", run));
}

/// y' = the mean of y. It counts the evaluations that the GPU has finished.
__global__ void follow_mean(cuda::Batch<float> in, cuda::Columns<float> dy, int* finished) {
  const auto row = static_cast<int>(threadIdx.x);
  dy(row, 0) = in.context(row, 0);
  if (row == 0) atomicAdd(finished, 1);
}

struct FollowMean {
  int* finished;  // In pinned memory.
  std::atomic<int>* queued;
  std::atomic<int>* longest_lead;

  void evaluate(const cuda::Batch<float>& in, cuda::Columns<float> dy) const {
    *longest_lead = std::max<int>(*longest_lead, (*queued)++ - std::atomic_ref(*finished));
    follow_mean<<<1, static_cast<unsigned>(in.rows), 0, in.stream>>>(in, dy, finished);
  }
};

// program_test.cpp runs this on the simulator, where a kernel runs only once the host waits for it.
TEST(Lagging, TheHostQueuesAWholeStepInLockStep) {
  const detail::PinnedBuffer finished(0, sizeof(int));
  *finished.get<int>() = 0;
  std::atomic<int> queued = 0;
  std::atomic<int> lead = 0;
  const Coupled f(cuda::HandWritten(FollowMean{finished.get<int>(), &queued, &lead}), FirstColumn{},
                  1);
  // The second GPU has no rows, but takes part in every all-reduce.
  const auto path =
      solve(first_gpus(2), f, Parameters<float>(), Matrix<float>::Ones(1, 1), {0, 1}, {.steps = 8});
  EXPECT_NEAR(path.final_y()(0, 0), std::exp(1), 1e-5);
  EXPECT_GE(lead, 5);
}

TEST_F(GpuHostDriven, HandWrittenKernelsHaveErrorControl) {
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

TEST_F(GpuHostDriven, AnEventEndsAnInfiniteSpan) {
  const ForcedDecay kernels{parameters_.add("k", 0)};
  const auto stopping = System(cuda::HandWritten(kernels)).stop_when(Level{});
  const auto path = solve(gpus_, stopping, parameters_, Matrix<float>{{3}}, {0, HUGE_VAL});
  EXPECT_TRUE(matches(path.event_times()(0, 0), std::log(3), 1e-3));
}

}  // namespace costate::test
