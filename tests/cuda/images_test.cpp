#include <costate/solvers/methods/euler.hpp>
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

TEST(GpuImages, MatchTheCpuOnRandomShapesWithTheSameBitsOnAnyGpus) {
  for (int draw = 0; draw < draws(4); ++draw) {
    SCOPED_TRACE(draw);
    Draw below(6, draw);
    // In turn: more filters than a block has, long rows, strides, and an odd number of parts.
    const int kind = draw % 4;
    const int half = kind == 1 ? 6 : 1;
    FlowConfig config{.hidden = {kind == 0 ? 65 + below(9) : 1 + below(9), 1 + below(3)},
                      .layer_type = below(4) > 0 ? LayerType::concat : LayerType::plain,
                      .activation = std::array{Activation::softplus, Activation::tanh,
                                               Activation::gelu}[below(3)],
                      .train_end_time = true,
                      .image = {.shape = {1 + below(2), 2 * (half + below(2)), 2 * half}}};
    if (kind == 2) config.image.strides = {2, 1, -2};
    const Flow<float> flow(config);
    Matrix<double> x = (100 + 20 * normal_rows(3 + below(3), flow.features()).array()).floor();
    x(1, 0) = NAN;
    FlowOptions options{
        .solver = {.method = euler,
                   .steps = 2,
                   .adjoint = draw % 3 == 2 ? Adjoint::checkpointed : Adjoint::discrete,
                   .tile_rows = 2 + below(2)},
        .trace = kind == 3 ? Trace::exact : Trace::hutchinson,
        .jacobian_weight = 0.1};
    options.solver.keep_good_rows = true;
    const FlowGradient<float> gradient = loss_gradient(first_gpus(1), flow, x, options);
    EXPECT_EQ(gradient.failed_rows, 1);
    expect_close(gradient, loss_gradient(Cpu(1), flow, x, options), 1e-4);
    const int count = std::min(std::array{2, 3, 8, 2}[kind], cuda::availability().gpus);
    EXPECT_TRUE(
        same_bits(loss_gradient(first_gpus(count), flow, x, options).flat(), gradient.flat()));
  }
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
