// Flow matching.

#include "runtime/flows.hpp"
#include "runtime/model_files.hpp"
#include "support/helpers.hpp"
#include "support/series_cases.hpp"

namespace costate::test {
namespace {

const FlowOptions matching{.objective = FlowObjective::matching};

/// Its last layer is not zero, so that all others have a gradient.
Flow<double> small_residual_flow(int blocks) {
  Flow<double> flow({.features = 3, .conditions = 1, .blocks = blocks, .end_time = 0.7},
                    ResidualNetwork{.conditions = 1, .width = 5, .blocks = 1});
  for (const ParameterBlock& block : flow.parameters().blocks()) {
    if (block.name.ends_with("output.weight"))
      flow.parameters().edit(block.handle) = normal_rows(block.handle.size, 1, 3);
  }
  return flow;
}

// Every row is m, and f = b. With k = dt/da and a = pi u^2 / 2, the loss is the mean of
// (k b - e cos a + m sin a)^2, whose terms are Fresnel integrals.
TEST(Matching, HasTheLossAndGradientOfItsFormula) {
  constexpr double sine = 0.4382591;
  constexpr double cosine = 0.7798934;
  constexpr double squared_cosine = (1 + 0.3739828) / 2;
  constexpr double product = 0.5048546 / 2;
  constexpr double m = 2;
  constexpr double b = 0.5;
  constexpr double k = 3 / (M_PI / 2);
  Flow<double> flow({.features = 1, .hidden = {}, .layer_type = LayerType::plain, .end_time = 3});
  flow.set_standardization({Vector<double>::Constant(1, 10), Vector<double>::Constant(1, 4)});
  const Param weight = flow.network(0).handles()[0];
  const Param bias = flow.network(0).handles()[1];
  flow.parameters().edit(weight)[0] = 0;
  flow.parameters().edit(bias)[0] = b;

  const FlowGradient<double> gradient =
      loss_gradient(Cpu(2), flow, Matrix<double>::Constant(400'000, 1, 10 + 4 * m), matching);
  const double loss =
      k * b * (k * b + 2 * m * sine) + squared_cosine + m * m * (1 - squared_cosine);
  EXPECT_NEAR(gradient.loss / loss, 1, 5e-3);
  EXPECT_NEAR(gradient[bias].value() / (2 * k * (k * b + m * sine)), 1, 5e-3);
  EXPECT_NEAR(gradient[weight].value() / (2 * k * (k * b * m * cosine + (m * m - 1) * product)), 1,
              5e-3);
  EXPECT_EQ(gradient.evaluations, 1);
  EXPECT_TRUE(std::isnan(gradient.nll));
}

TEST(Matching, GradientsAgreeWithDifferences) {
  const Matrix<double> rows = normal_rows(5, 4);
  EXPECT_TRUE(check_gradient(Cpu(1), small_residual_flow(2), rows, matching).passed(1e-6));
  const Flow<double> dense({.features = 3, .conditions = 1, .hidden = {4}});
  EXPECT_TRUE(check_gradient(Cpu(1), dense, rows, matching).passed(1e-6));
  const Flow<double> images({.hidden = {2},
                             .blocks = 2,
                             .layer_type = LayerType::concat,
                             .image = {.shape = {1, 2, 2}, .strides = {2, -2}}});
  EXPECT_TRUE(
      check_gradient(Cpu(1), images, (100 + 30 * rows.array()).floor(), matching).passed(1e-6));
}

// Given c, x is c + 1 or c - 1 with a deviation of 0.2. The two hardly overlap.
TEST(Matching, LearnsAConditionalDensityThatLikelihoodCanTrainFurther) {
  Matrix<double> data = normal_rows(6000, 2);
  for (Index row = 0; row < data.rows(); ++row)
    data(row, 0) = data(row, 1) + Random(9).sign(row) + 0.2 * data(row, 0);
  const Matrix<double> test = data.bottomRows(300);
  const Eigen::ArrayXd off = ((test.col(0) - test.col(1)).array().abs() - 1) / 0.2;
  const double truth = (off.square() / 2).mean() + std::log(0.4 * std::sqrt(2 * M_PI));

  for (const int blocks : {1, 2}) {
    Flow<float> flow({.features = 1, .conditions = 1, .blocks = blocks},
                     ResidualNetwork{.conditions = 1, .width = 32, .blocks = 1});
    flow.set_standardization(Standardization::of(data));
    const double scale = flow.standardization().scale[0];
    const Eigen::ArrayXd z = (test.col(0).array() - flow.standardization().mean[0]) / scale;
    EXPECT_NEAR(-log_density(Cpu(2), flow, test).mean(),
                (z.square() / 2).mean() + std::log(scale * std::sqrt(2 * M_PI)), 1e-5);

    Trainer trainer(Cpu(2), flow, Optimizer<float>({.learning_rate = 0.01, .total_steps = 3000}),
                    matching);
    trainer.set_data(data.topRows(5700), 256);
    trainer.run(3000);
    const TemporaryDirectory directory;
    save_model<float>(directory / "m", {flow.copy()});
    Flow<float> loaded = load_model<float>(directory / "m").flow;
    const double loss = -log_density(Cpu(2), loaded, test).mean();
    EXPECT_NEAR(loss, truth, 0.05) << blocks;

    Trainer further(Cpu(2), loaded, Optimizer<float>({.learning_rate = 1e-4}));
    EXPECT_NEAR(further.step(test).nll, loss, 1e-3);
    EXPECT_LT(further.step(test).nll, loss);
  }
}

TEST(Matching, GivesTheSameBitsOnAnyThreadsAndAfterResuming) {
  const Matrix<double> data = normal_rows(700, 4);
  const auto train = [&](int threads, int pause) {
    Flow<double> flow = small_residual_flow(1);
    Optimizer<double>::State state;
    for (const int steps : {pause, 4 - pause}) {
      Trainer trainer(Cpu(threads), flow, Optimizer<double>({}, state), matching);
      trainer.set_data(data, 450);
      trainer.run(steps);
      state = trainer.optimizer().state();
    }
    return values_of(flow.parameters());
  };
  EXPECT_TRUE(same_bits(train(3, 1), train(1, 2)));
}

TEST(Matching, LeavesOutOrNamesARowThatIsNotFinite) {
  const Flow<double> flow = small_residual_flow(2);
  Matrix<double> data = normal_rows(6, 4);
  const FlowGradient<double> expected = loss_gradient(Cpu(1), flow, data.topRows(4), matching);
  data(4, 3) = NAN;
  data(5, 0) = 1e200;  // Only its square overflows.
  EXPECT_TRUE(throws<SolveError>("row 4 failed",
                                 [&] { return loss_gradient(Cpu(1), flow, data, matching).loss; }));
  FlowOptions options = matching;
  options.solver.keep_good_rows = true;
  const FlowGradient<double> gradient = loss_gradient(Cpu(1), flow, data, options);
  EXPECT_EQ(gradient.failed_rows, 2);
  EXPECT_NEAR(gradient.loss, expected.loss, 1e-12);
  EXPECT_TRUE(gradient.flat().isApprox(expected.flat(), 1e-12));
}

TEST(Matching, RefusesWhatItCannotTrain) {
  const auto refuses = [](const char* what, const FlowConfig& config, const FlowOptions& options) {
    const Flow<float> flow(config);
    return throws<UsageError>(what, [&] {
      return loss_gradient(Cpu(1), flow, Matrix<double>::Ones(2, flow.columns()), options).loss;
    });
  };
  EXPECT_TRUE(refuses("batch norm", {.features = 1, .batch_norm = true}, matching));
  EXPECT_TRUE(refuses("an end time", {.features = 1, .train_end_time = true}, matching));
  EXPECT_TRUE(refuses("penalty", {.features = 1},
                      {.kinetic_weight = 1, .objective = FlowObjective::matching}));
  EXPECT_TRUE(refuses("multiscale",
                      {.hidden = {1}, .layer_type = LayerType::concat, .image = {{1, 8, 8}, true}},
                      matching));
  // It needs no trace, so a kink does no harm.
  const Flow<float> kinked({.features = 1, .activation = Activation::relu});
  EXPECT_GT(loss_gradient(Cpu(1), kinked, normal_rows(2, 1), matching).flat().norm(), 0);
}

}  // namespace
}  // namespace costate::test
