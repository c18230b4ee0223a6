// The resident kernel, against FFJORD and against the general kernel.

#include <costate/solvers/methods/rk4.hpp>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/ffjord.hpp"

namespace costate::test {
namespace {

class Resident : public testing::Test {
 protected:
  void SetUp() override {
    if (detail::usable_architecture(0) < 80) GTEST_SKIP() << "It needs sm_80.";
  }

  template <class T>
  [[nodiscard]] bool takes(const Flow<T>& flow) const {
    return engine_of(resident_)
        .plan(detail::flow_workload(flow, {.differentiable = true}))
        .resident();
  }

  cuda::Gpus resident_ = first_gpus(1);
  cuda::Gpus general_ = first_gpus(1, cuda::Kernels::fused);
};

TEST_F(Resident, AgreesWithFfjordUnderEachStrategy) {
  for (const Adjoint adjoint : strategies)
    expect_ffjord<float>(resident_, {.solver = {.rtol = 1e-4, .atol = 1e-4, .adjoint = adjoint}});
}

TEST_F(Resident, AgreesWithTheGeneralKernelOnRandomShapes) {
  for (int draw = 0; draw < draws(14); ++draw) {
    SCOPED_TRACE(draw);
    Draw below(5, draw);
    FlowConfig config{.features = 1 + below(draw % 4 == 3 ? 20 : 4),
                      .conditions = below(3),
                      .hidden = std::vector<int>(static_cast<std::size_t>(1 + below(4))),
                      .blocks = 1 + below(2),
                      .layer_type = static_cast<LayerType>(draw % 4),
                      .activation = static_cast<Activation>(draw % 7),
                      .batch_norm = below(2) == 1,
                      .train_end_time = true};
    for (int& width : config.hidden) width = 1 + below(config.hidden.size() == 1 ? 128 : 40);
    const Flow<float> flow(config);
    ASSERT_TRUE(takes(flow));
    const Matrix<double> data = normal_rows(1 + below(19), flow.columns());
    const FlowOptions options{
        .solver = {.method = rk4,
                   .steps = 1,
                   .adjoint = strategies.at(static_cast<std::size_t>(draw % 3)),
                   .max_drift = 1e9,
                   .tile_rows = below(2) * 19,
                   .allow_discontinuous = true},
        .trace = config.features > 5 || below(2) == 1 ? Trace::hutchinson : Trace::exact,
        .kinetic_weight = 0.5,
        .jacobian_weight = 0.25};
    const FlowGradient<float> expected = loss_gradient(general_, flow, data, options);
    const FlowGradient<float> gradient = loss_gradient(resident_, flow, data, options);
    // TF32 alone would be off by about 3e-4.
    EXPECT_TRUE(gradient.flat().isApprox(expected.flat(), 5e-6F));
    for (const ParameterBlock& block : expected.blocks()) {
      if (block.role != Role::trained) continue;
      EXPECT_LE((gradient[block.handle] - expected[block.handle]).norm(),
                1e-4 * expected[block.handle].norm())
          << block.name;
    }
    EXPECT_TRUE(log_density(resident_, flow, data, options)
                    .isApprox(log_density(general_, flow, data, options), 1e-6));
    EXPECT_TRUE(decode(resident_, flow, data, options)
                    .isApprox(decode(general_, flow, data, options), 1e-6));
  }
}

TEST_F(Resident, LeavesFailingRowsOutOfItsSums) {
  const Flow<float> flow({.features = 2, .hidden = {7}, .end_time = 6});
  Matrix<double> data = 3 * normal_rows(11, 2);
  FlowOptions options{.solver = {.rtol = 1e-4, .atol = 1e-4}};
  // The slowest rows run out of steps on the way.
  int most = 0;
  for (const RowReport& report : encode(general_, flow, data, options).reports)
    most = std::max(most, report.steps + report.rejected);
  options.solver.max_steps = most - 1;
  data(0, 1) = NAN;
  for (const Adjoint adjoint : {Adjoint::discrete, Adjoint::checkpointed}) {
    options.solver.adjoint = adjoint;
    options.solver.keep_good_rows = false;
    EXPECT_TRUE(throws<SolveError>(
        "row 0 failed", [&] { return loss_gradient(resident_, flow, data, options).loss; }));
    options.solver.keep_good_rows = true;
    const FlowGradient<float> expected = loss_gradient(general_, flow, data, options);
    const FlowGradient<float> gradient = loss_gradient(resident_, flow, data, options);
    EXPECT_EQ(gradient.failed_rows, expected.failed_rows);
    EXPECT_GE(gradient.failed_rows, 2);
    expect_close(gradient, expected, 1e-3);
  }
}

TEST_F(Resident, LeavesWhatItCannotTakeToTheOthers) {
  EXPECT_TRUE(takes(Flow<float>({.features = 1, .hidden = {128}})));
  EXPECT_TRUE(takes(Flow<float>({.features = 1, .hidden = {2, 2, 2, 2}})));
  EXPECT_FALSE(takes(Flow<double>({.features = 1})));
  EXPECT_FALSE(takes(Flow<float>({.features = 1, .hidden = {129}})));
  EXPECT_FALSE(takes(Flow<float>({.features = 1, .hidden = {2, 2, 2, 2, 2}})));
  EXPECT_FALSE(takes(Flow<float>({.features = 1, .hidden = {128, 128, 128}})));
}

}  // namespace
}  // namespace costate::test
