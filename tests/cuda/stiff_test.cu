#include <costate/cuda.cuh>

#include "cuda/models.hpp"
#include "support/stiff_cases.hpp"

namespace costate::test {

using namespace stiff_problems;

/// The small problems as one type, and so with one set of kernels.
struct SmallStiff {
  Param k;

  COSTATE_HD void operator()(auto t, auto y, auto p, auto dy) const {
    if (y.size() == 2) return VanDerPol{k}(t, y, p, dy);
    if (y.size() == 3) return Robertson{k}(t, y, p, dy);
    Hires{k}(t, y, p, dy);
  }
};

template <class F>
void expect_on_gpu() {
  const cuda::Gpus gpus = first_gpus(1);
  for (const Options& options : {stated(rosenbrock), stated(esdirk, Adjoint::discrete)})
    expect_stiff_case<F>(gpus, options, [](F f) { return SmallStiff{f.k}; });
}

TEST(StiffOnGpu, Robertson) { expect_on_gpu<Robertson>(); }
TEST(StiffOnGpu, Hires) { expect_on_gpu<Hires>(); }
TEST(StiffOnGpu, VanDerPol) { expect_on_gpu<VanDerPol>(); }

TEST(StiffOnGpus, TheBitsAreThoseOfOneGpu) {
  Data data = Hires::data();
  Parameters<double> parameters;
  const SmallStiff f{parameters.bind("k", data.rates.data(), {3})};
  const Matrix<double> y0 =
      one_row(data.y0).replicate(7, 1).cwiseProduct(normal_rows(7, 8).cwiseAbs());
  const auto run = [&](int count) {
    const Options options{.method = rosenbrock,
                          .rtol = 1e-2,
                          .atol = 1e-4,
                          .jacobian = Sparsity::banded(2, 2),
                          .tile_rows = 2};
    const auto path = solve(first_gpus(count), f, parameters, y0, {0, 0.5}, options);
    return path.backward(path.final_y());
  };
  const auto one = run(1);
  const auto all = run(cuda::Gpus().workers());
  EXPECT_TRUE(same_bits(one.flat(), all.flat()));
  EXPECT_TRUE(same_bits(one.y0, all.y0));
}

}  // namespace costate::test
