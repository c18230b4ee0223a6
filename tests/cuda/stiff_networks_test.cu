// A stiff hybrid, whose steps the host drives.

#include <costate/cuda.cuh>
#include <costate/stiff.hpp>

#include "cuda/models.hpp"

namespace costate::test {

struct FastFollower {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto learned, auto /*p*/, auto dy) const {
    dy[0] = learned[0] - y[0];
    dy[1] = 200 * (y[0] - y[1]);
  }
};

struct LastColumn {
  COSTATE_HD auto operator()(Index /*row*/, int j, auto y) const { return j * y[1]; }
};

TEST(StiffNetworks, AHybridOnGpusHasTheGradientOfAnExplicitMethodOnTheCpu) {
  Parameters<float> parameters;
  const Hybrid f(FastFollower{}, Mlp(parameters, "net", {.sizes = {2, 6, 1}}));
  const Matrix<float> y0 = normal_rows<float>(3, 1).replicate(1, 2);
  const auto gradient = [&](const auto& devices, const Options& options) {
    return loss_gradient(devices, f, parameters, y0, {0, 0.2}, LastColumn{}, options);
  };
  const auto expected = gradient(Cpu(1), {});
  for (const Options& options :
       {Options{.method = rosenbrock, .rtol = 1e-2, .tile_rows = 2},
        Options{.method = esdirk, .rtol = 1e-2, .adjoint = Adjoint::discrete}}) {
    const auto found = gradient(cuda::Gpus(), options);
    EXPECT_TRUE(found.flat().isApprox(expected.flat(), 1e-2F));
    EXPECT_TRUE(found.y0.isApprox(expected.y0, 1e-2F));
  }
}

}  // namespace costate::test
