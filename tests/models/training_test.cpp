#include "runtime/flows.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

class Optimizers : public testing::Test {
 protected:
  Flow<double> flow_{{.features = 2, .hidden = {3}}};
  Param block_ = flow_.parameters().find("chain.0.odefunc.diffeq.layers.0._layer.bias");
  Eigen::Array3d start_ = flow_.parameters()[block_];
  FlowGradient<double> gradient_ = loss_gradient(Cpu(1), flow_, normal_rows(4, 2));

  /// Takes a step whose gradient is `slope` in the block, and zero elsewhere.
  void step(Optimizer<double>& optimizer, const Eigen::Array3d& slope) {
    gradient_.flat().setZero().segment(block_.offset, 3) = slope;
    optimizer.step(flow_.parameters(), gradient_);
  }
  [[nodiscard]] Eigen::Array3d values() const { return flow_.parameters()[block_]; }
};

TEST_F(Optimizers, AdamWFollowsItsPaper) {
  Optimizer<double> optimizer({.learning_rate = 0.1,
                               .momentum = 0.8,
                               .variance_decay = 0.9,
                               .epsilon = 1e-3,
                               .weight_decay = 0.5});
  const Eigen::Array3d first(1, -2, 0);
  const Eigen::Array3d second(3, 1, -1);
  step(optimizer, first);
  step(optimizer, second);
  const Eigen::Array3d mean = (0.16 * first + 0.2 * second) / (1 - 0.64);
  const Eigen::Array3d square = (0.09 * first.square() + 0.1 * second.square()) / (1 - 0.81);
  EXPECT_TRUE(values().isApprox(0.95 * (0.95 * start_ - 0.1 * first / (first.abs() + 1e-3)) -
                                0.1 * mean / (square.sqrt() + 1e-3)));
  EXPECT_EQ(flow_.parameters()[flow_.parameters().find("chain.0.sqrt_end_time")].value(), 1);
}

TEST_F(Optimizers, SgdKeepsMomentumAndClips) {
  Optimizer<double> optimizer(
      {.rule = OptimizerRule::sgd, .learning_rate = 0.1, .momentum = 0.5, .clip_norm = 1});
  step(optimizer, {3, 4, 0});
  step(optimizer, {0, 0, 0.5});
  EXPECT_TRUE(values().isApprox(start_ - 0.1 * Eigen::Array3d(1.5 * 0.6, 1.5 * 0.8, 0.5)));
}

TEST_F(Optimizers, ScheduleWarmsUpThenFollowsACosine) {
  Optimizer<double> optimizer({.learning_rate = 2, .warmup_steps = 2, .total_steps = 5});
  for (const double expected : {1.0, 2.0, 2.0, 1.5, 0.5}) {
    EXPECT_NEAR(optimizer.learning_rate(), expected, 1e-14);
    step(optimizer, {0, 0, 0});
  }
  EXPECT_EQ(optimizer.learning_rate(), 0);
  EXPECT_TRUE(
      throws<UsageError>("after total_steps, which is 5", [&] { step(optimizer, {0, 0, 0}); }));
}

TEST_F(Optimizers, RefuseAGradientOfOtherParameters) {
  Flow<double> other = flow_.copy();
  EXPECT_TRUE(throws<UsageError>("did not issue",
                                 [&] { Optimizer<double>().step(other.parameters(), gradient_); }));
  EXPECT_TRUE(
      throws<UsageError>("momentum is 1", [] { return Optimizer<double>({.momentum = 1}); }));
}

TEST(Trainer, MovesRunningStatisticsOnceAStep) {
  Flow<double> flow({.features = 1, .hidden = {3}, .batch_norm = true});
  const Matrix<double> batch = 2 * normal_rows(50, 1).array() + 3;
  Trainer(Cpu(2), flow, Optimizer<double>()).step(batch);
  const Parameters<double>& values = flow.parameters();
  EXPECT_NEAR(values[values.find("chain.0.running_mean")].value(), 0.1 * batch.mean(), 1e-10);
  EXPECT_NEAR(values[values.find("chain.0.running_var")].value(),
              0.9 + 0.1 * (batch.array() - batch.mean()).square().sum() / 49, 1e-10);
}

TEST(Trainer, ReachesTheBestGaussian) {
  Flow<float> flow({.features = 1, .hidden = {}, .layer_type = LayerType::plain});
  const Matrix<double> data = 0.5 * normal_rows(64, 1).array() + 1;
  Trainer trainer(Cpu(1), flow, Optimizer<float>({.learning_rate = 0.1, .total_steps = 300}));
  for (int step = 0; step < 300; ++step) trainer.step(data);
  const double variance = (data.array() - data.mean()).square().mean();
  EXPECT_NEAR(-log_density(Cpu(1), flow, data).mean(),
              0.5 * (1 + std::log(2 * std::numbers::pi * variance)), 1e-4);
}

TEST(Trainer, DrawsEveryRowOnceAPassAndCanStartAnywhere) {
  Flow<double> flow({.features = 1, .hidden = {3}});
  const Matrix<double> data = normal_rows(21, 1);
  const auto losses_from = [&](std::int64_t first, int count) {
    Trainer trainer(Cpu(1), flow, Optimizer<double>({.learning_rate = 0}, {.steps = first}));
    trainer.set_data(data, 7, /*seed=*/5);
    Vector<double> losses(count);
    for (double& loss : losses) loss = trainer.step().loss;
    return losses;
  };
  const Vector<double> losses = losses_from(0, 6);
  EXPECT_NEAR(losses.head(3).mean(), -log_density(Cpu(1), flow, data).mean(), 1e-12);
  EXPECT_NEAR(losses.tail(3).mean(), losses.head(3).mean(), 1e-12);
  EXPECT_NE(losses[0], losses[3]);
  EXPECT_EQ(losses_from(4, 1)[0], losses[4]);
  EXPECT_TRUE(
      throws<UsageError>("set_data", [&] { Trainer(Cpu(1), flow, Optimizer<double>()).step(); }));
}

TEST(Trainer, LearnsTheSameFromDataThatIsMovedIn) {
  const auto trained_on = [](auto&& data) {
    Flow<double> flow({.features = 1, .hidden = {3}});
    Trainer trainer(Cpu(1), flow, Optimizer<double>());
    trainer.set_data(std::forward<decltype(data)>(data), 7);
    trainer.step();
    return trainer.step().loss;
  };
  Matrix<double> data = normal_rows(21, 1);
  EXPECT_EQ(trained_on(normal_rows(21, 1)), trained_on(data));
  EXPECT_EQ(data.rows(), 21);
}

TEST(Trainer, ChangesNothingWhenAStepFails) {
  Flow<float> flow({.features = 1, .hidden = {3}, .batch_norm = true});
  const Matrix<double> good = normal_rows(5, 1);
  const Vector<double> before = log_density(Cpu(1), flow, good);
  Trainer trainer(Cpu(1), flow, Optimizer<float>());
  EXPECT_THROW(trainer.step(Matrix<double>{{1}, {NAN}}), SolveError);
  EXPECT_EQ(trainer.optimizer().state().steps, 0);
  EXPECT_TRUE(same_bits(log_density(Cpu(1), flow, good), before));
}

}  // namespace
}  // namespace costate::test
