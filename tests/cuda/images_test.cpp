#include <costate/solvers/methods/midpoint.hpp>
#include <costate/solvers/methods/rk4.hpp>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/ffjord.hpp"

namespace costate::test {
namespace {

TEST(GpuImages, MatchTheCpu) {
  const Flow<double> flow({.hidden = {3, 2},
                           .layer_type = LayerType::concat,
                           .activation = Activation::softplus,
                           .image = {{2, 2, 2}, false, {-2, 1, 2}}});
  const Matrix<double> x = (100 + 30 * normal_rows(3, 8).array()).floor();
  for (const auto& [trace, adjoint] : {std::pair(Trace::exact, Adjoint::discrete),
                                       {Trace::hutchinson, Adjoint::discrete},
                                       {Trace::hutchinson, Adjoint::backsolve}}) {
    const FlowOptions options{
        .solver = {.rtol = 1e-3, .atol = 1e-3, .adjoint = adjoint, .tile_rows = 2},
        .trace = trace,
        .jacobian_weight = 0.1};
    expect_close(loss_gradient(first_gpus(1), flow, x, options),
                 loss_gradient(Cpu(1), flow, x, options), 1e-9);
  }
  const Options fixed{.method = midpoint, .steps = 1};
  EXPECT_TRUE(sample(first_gpus(1), flow, 2, 1, {fixed})
                  .isApprox(sample(Cpu(1), flow, 2, 1, {fixed}), 1e-10));
}

// These take over half an hour each on the simulator, so only `gpu-check` runs them.

TEST(GpuImagesAtLength, AgreeWithFfjordInFloat) {
  expect_ffjord_image<float>(first_gpus(1), {.solver = {.method = rk4, .steps = 1}});
}

TEST(GpuImagesAtLength, AgreeWithFfjordInDouble) {
  expect_ffjord_image<double>(first_gpus(1),
                              {.solver = {.method = rk4, .steps = 2, .memory_per_row = 64 << 20}});
}

}  // namespace
}  // namespace costate::test
