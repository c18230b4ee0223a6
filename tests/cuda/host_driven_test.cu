// Dynamics that the host must drive: lock-step and hand-written kernels.

#include <costate/cuda.cuh>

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

using GpuHostDriven = OnGpus;

// With k = 1 the mean stays, and each row decays toward it.
TEST_F(GpuHostDriven, CoupledRowsKeepInStepAcrossGpus) {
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
