// A functor joined with a network, and second derivatives.

#include <costate/cuda.cuh>

#include "cuda/models.hpp"
#include "support/hard_cases.hpp"

namespace costate::test {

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

using GpuHybrids = OnGpus;

TEST_F(GpuHybrids, AHybridsHessianMatchesTheCpuOnBothPaths) {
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

}  // namespace costate::test
