#include <costate/solvers/methods/rk4.hpp>

#include "support/ffjord.hpp"

namespace costate::test {
namespace {

FlowOptions tight_flow(Adjoint adjoint = Adjoint::automatic) {
  return {.solver = {.rtol = 1e-10, .atol = 1e-10, .adjoint = adjoint}};
}

class FlowStrategy : public testing::TestWithParam<Adjoint> {};

TEST_P(FlowStrategy, AgreesWithFfjord) {
  expect_ffjord<double>(Cpu(2), tight_flow(GetParam()));
  expect_ffjord<float>(Cpu(2), {.solver = {.adjoint = GetParam()}});
}

// The evaluations of the one row that is finite need one pack of the tile's lanes.
TEST(Flows, CompactTheRowsThatAreMoving) {
  const Cpu cpu(1);
  const Flow<float> flow({.features = 2, .hidden = {8}});
  const auto multiply_adds = [&](const Matrix<double>& rows) {
    log_density(cpu, flow, rows, {.solver = {.tile_rows = 64, .keep_good_rows = true}});
    return engine_of(cpu).multiply_adds();
  };
  Matrix<double> rows = Matrix<double>::Ones(64, 2);
  const std::int64_t all = multiply_adds(rows);
  rows.bottomRows(63).setConstant(detail::not_a_number<double>());
  EXPECT_LT(2 * multiply_adds(rows), all);
}

TEST_P(FlowStrategy, EveryTermPassesFiniteDifferences) {
  // Eleven features take two chunks of tangents, the second with one to spare.
  const Flow<double> flow({.features = 11,
                           .hidden = {5},
                           .blocks = 2,
                           .batch_norm = true,
                           .end_time = 0.7,
                           .train_end_time = true});
  FlowOptions options = tight_flow(GetParam());
  options.kinetic_weight = 0.3;
  options.jacobian_weight = 2;
  for (const Trace trace : {Trace::exact, Trace::hutchinson}) {
    options.trace = trace;
    EXPECT_LT(check_gradient(Cpu(1), flow, normal_rows(3, 11), options).worst_error(), 1e-5);
  }
}

TEST_P(FlowStrategy, RowsThatFinishEarlyLeaveTheOthersAlone) {
  Flow<double> flow({.features = 2, .conditions = 1, .hidden = {6}, .train_end_time = true});
  for (const ParameterBlock& block : flow.parameters().blocks())
    flow.parameters().edit(block.handle) *= 3;
  const Matrix<double> data = 2 * normal_rows(27, 3);
  FlowOptions options{.solver = {.adjoint = GetParam(), .max_drift = 1e6, .tile_rows = 1},
                      .trace = Trace::hutchinson,
                      .kinetic_weight = 0.1};
  const FlowGradient<double> alone = loss_gradient(Cpu(1), flow, data, options);
  options.solver.tile_rows = 32;
  const FlowGradient<double> together = loss_gradient(Cpu(1), flow, data, options);
  EXPECT_TRUE(together.flat().isApprox(alone.flat(), 1e-10));
  // The test means nothing unless the rows do differ.
  double most = 0;
  for (const auto row : data.rowwise())
    most = std::max(most, loss_gradient(Cpu(1), flow, row, options).evaluations);
  EXPECT_GT(most, 1.2 * together.evaluations);
}

INSTANTIATE_TEST_SUITE_P(All, FlowStrategy, testing::ValuesIn(strategies));

TEST(Flow, TangentsOfEveryLayerPassFiniteDifferences) {
  for (const LayerType type :
       {LayerType::plain, LayerType::concat, LayerType::squash, LayerType::concatsquash}) {
    for (const Activation activation : {Activation::tanh, Activation::softplus, Activation::silu,
                                        Activation::elu, Activation::relu}) {
      const Flow<double> flow({.features = 2,
                               .hidden = {6, 5},
                               .layer_type = type,
                               .activation = activation,
                               .train_end_time = true});
      const FlowOptions options{.solver = {.method = rk4,
                                           .steps = 2,
                                           .allow_discontinuous = activation == Activation::relu},
                                .jacobian_weight = 1};
      EXPECT_LT(check_gradient(Cpu(1), flow, normal_rows(3, 2), options).worst_error(), 1e-6)
          << name_of(type) << ' ' << name_of(activation);
    }
  }
}

TEST(Flow, WhoseTraceJumpsHasADensityButNoGradient) {
  Flow<double> flow({.features = 2, .hidden = {4}, .activation = Activation::relu});
  const Matrix<double> data = sample(Cpu(1), flow, 3, 1);
  EXPECT_TRUE(throws<UsageError>("with relu or another kink the trace jumps",
                                 [&] { return loss_gradient(Cpu(1), flow, data); }));
  EXPECT_TRUE(throws<UsageError>("allow_discontinuous", [&] {
    return Trainer(Cpu(1), flow, Optimizer<double>()).step(data);
  }));
  EXPECT_NEAR(loss_gradient(Cpu(1), flow, data, {.solver = {.allow_discontinuous = true}}).nll,
              -log_density(Cpu(1), flow, data).mean(), 1e-3);

  const Flow<double> images({.hidden = {2},
                             .layer_type = LayerType::concat,
                             .activation = Activation::relu,
                             .image = {.shape = {1, 2, 2}}});
  EXPECT_TRUE(throws<UsageError>("the trace jumps", [&] {
    return loss_gradient(Cpu(1), images, Matrix<double>::Ones(1, 4));
  }));
}

TEST(Flow, WithBatchNormIsNotTrainedOnOneRow) {
  Flow<double> flow({.features = 2, .hidden = {4}, .batch_norm = true});
  Trainer trainer(Cpu(1), flow, Optimizer<double>());
  EXPECT_TRUE(throws<UsageError>("batch norm", [&] { return trainer.step(normal_rows(1, 2)); }));
  trainer.step(normal_rows(2, 2));
  EXPECT_EQ(trainer.steps(), 1);
}

TEST(Flow, DensityIntegratesToOneInTheUnitsOfTheData) {
  for (const Activation activation :
       {Activation::tanh, Activation::softplus, Activation::silu, Activation::elu}) {
    Flow<double> flow({.features = 1,
                       .hidden = {8},
                       .activation = activation,
                       .batch_norm = true,
                       .end_time = 3});
    flow.set_standardization({Vector<double>::Constant(1, 1e6), Vector<double>::Constant(1, 20)});
    flow.parameters().set(flow.parameters().find("chain.0.running_var"), 2);
    const Vector<double> grid = Vector<double>::LinSpaced(801, 1e6 - 400, 1e6 + 400);
    EXPECT_NEAR(log_density(Cpu(2), flow, grid, {.solver = {.rtol = 1e-8, .atol = 1e-8}})
                    .array()
                    .exp()
                    .sum(),
                1, 1e-5)
        << name_of(activation);
  }
}

/// z' = rate z
Flow<double> scaling_flow(int features, double rate) {
  Flow<double> flow({.features = features, .hidden = {}, .layer_type = LayerType::plain});
  flow.parameters().set(flow.parameters().find("chain.0.odefunc.diffeq.layers.0._layer.weight"),
                        rate * Matrix<double>::Identity(features, features));
  flow.parameters()
      .edit(flow.parameters().find("chain.0.odefunc.diffeq.layers.0._layer.bias"))
      .setZero();
  return flow;
}

TEST(Flow, PenaltiesMatchTheirClosedForms) {
  const Matrix<double> data = normal_rows(4, 9);
  const double square = data.squaredNorm() / 4;
  FlowOptions options = tight_flow();
  options.kinetic_weight = 2;
  options.jacobian_weight = 3;
  const FlowLoss loss = loss_gradient(Cpu(1), scaling_flow(9, 0.5), data, options);
  EXPECT_NEAR(loss.kinetic, 0.25 * square / 9 * (std::exp(1) - 1), 1e-8);
  EXPECT_NEAR(loss.jacobian, 0.25, 1e-8);
  EXPECT_NEAR(loss.nll, square * std::exp(1) / 2 + 4.5 * std::log(2 * std::numbers::pi) - 4.5,
              1e-7);
  EXPECT_NEAR(loss.loss, loss.nll + 2 * loss.kinetic + 3 * loss.jacobian, 1e-12);
}

TEST(Flow, HutchinsonAveragesToTheExactTrace) {
  const Flow<double> flow({.features = 2, .hidden = {8}, .end_time = 2});
  const Matrix<double> point = normal_rows(1, 2);
  const double exact = log_density(Cpu(1), flow, point, tight_flow()).value();
  FlowOptions options = tight_flow();
  options.trace = Trace::hutchinson;
  const Vector<double> drawn = log_density(Cpu(1), flow, point.replicate(400, 1), options);

  // Up to sign there are only these two vectors.
  const Matrix<double> both{{1, 1}, {1, -1}};
  options.noise = &both;
  const Vector<double> given = log_density(Cpu(1), flow, point.replicate(2, 1), options);
  const double spread = std::abs(given[0] - exact);
  EXPECT_GT(spread, 1e-3);
  EXPECT_NEAR(given.mean(), exact, 1e-9);
  EXPECT_NEAR(drawn.mean(), exact, 4 * spread / 20);
}

TEST(Flow, DecodeInvertsEncode) {
  Flow<double> flow({.features = 3, .hidden = {8}, .blocks = 2, .batch_norm = true});
  for (const ParameterBlock& block : flow.parameters().blocks())
    flow.parameters().edit(block.handle).array() += 0.1;
  const Matrix<double> data = 5 * normal_rows(20, 3).array() + 2;
  flow.set_standardization(Standardization::of(data));
  EXPECT_TRUE(decode(Cpu(1), flow, encode(Cpu(1), flow, data, tight_flow()).z, tight_flow())
                  .isApprox(data, 1e-8));
}

TEST(Flow, SamplesHaveTheFlowsVariance) {
  const Flow<double> flow = scaling_flow(2, 0.5);
  const Matrix<double> rows = sample(Cpu(2), flow, 5000, 7);
  EXPECT_NEAR(rows.squaredNorm() / 10'000 * std::exp(1), 1, 4 * std::sqrt(2.0 / 10'000));
  EXPECT_TRUE(same_bits(sample(Cpu(1), flow, 3, 7), rows.topRows(3)));
}

TEST(Flow, ABadRowSpoilsNoOther) {
  const Flow<float> flow({.features = 2, .hidden = {8}, .batch_norm = true});
  Matrix<double> data = normal_rows(10, 2);
  data(9, 0) = NAN;
  EXPECT_TRUE(throws<SolveError>("row 9", [&] { return log_density(Cpu(1), flow, data); }));
  for (const Adjoint adjoint : strategies) {
    const FlowOptions options{.solver = {.adjoint = adjoint, .keep_good_rows = true}};
    const FlowGradient<float> gradient = loss_gradient(Cpu(1), flow, data, options);
    EXPECT_EQ(gradient.failed_rows, 1);
    EXPECT_TRUE(
        same_bits(gradient.flat(), loss_gradient(Cpu(1), flow, data.topRows(9), options).flat()));
  }
  EXPECT_TRUE(same_bits(log_density(Cpu(1), flow, data.row(5)),
                        log_density(Cpu(1), flow, data.topRows(9)).row(5)));
}

TEST(Flow, RefusesWhatDoesNotFit) {
  Flow<float> flow({.features = 2});
  const Matrix<double> noise = normal_rows(2, 2);
  EXPECT_TRUE(throws<UsageError>("has 3 columns",
                                 [&] { return log_density(Cpu(1), flow, normal_rows(1, 3)); }));
  EXPECT_TRUE(throws<UsageError>("noise is 2 x 2", [&] {
    return log_density(Cpu(1), flow, normal_rows(1, 2),
                       {.trace = Trace::hutchinson, .noise = &noise});
  }));
  EXPECT_TRUE(throws<UsageError>("constant column", [&] {
    flow.set_standardization(Standardization::of(Matrix<double>::Constant(400, 2, 0.1)));
  }));
  EXPECT_TRUE(throws<UsageError>("features is 0", [] { return Flow<float>(FlowConfig{}); }));
}

TEST(ConditionalFlow, IsADensityForEachCondition) {
  Flow<double> flow(
      {.features = 1, .conditions = 2, .hidden = {6}, .blocks = 2, .batch_norm = true});
  flow.set_standardization({Eigen::Vector3d(1, 10, 0), Eigen::Vector3d(0.5, 4, 1)});
  const FlowOptions options{.solver = {.rtol = 1e-9, .atol = 1e-9}};
  const auto densities = [&](double condition) -> Eigen::ArrayXd {
    Matrix<double> rows(121, 3);
    rows << Vector<double>::LinSpaced(121, -5, 7),
        Eigen::RowVector2d(condition, -1).replicate(121, 1);
    return log_density(Cpu(1), flow, rows, options).array().exp();
  };
  EXPECT_NEAR(0.1 * densities(2).sum(), 1, 1e-6);
  EXPECT_NEAR(0.1 * densities(18).sum(), 1, 1e-6);
  EXPECT_GT((densities(2) - densities(18)).abs().maxCoeff(), 1e-3);

  const Matrix<double> data = normal_rows(4, 3);
  Matrix<double> z = data;
  z.leftCols(1) = encode(Cpu(1), flow, data, options).z;
  EXPECT_TRUE(decode(Cpu(1), flow, z, options).isApprox(data.leftCols(1), 1e-7));
  EXPECT_LT(check_gradient(Cpu(1), flow, data, options).worst_error(), 1e-5);
  EXPECT_TRUE(throws<UsageError>("sample_given", [&] { return sample(Cpu(1), flow, 1); }));
  z(2, 2) = HUGE_VAL;
  EXPECT_TRUE(throws<SolveError>("row 2", [&] { return log_density(Cpu(1), flow, z); }));
}

}  // namespace
}  // namespace costate::test
