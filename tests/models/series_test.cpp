#include "runtime/flows.hpp"
#include "support/network_cases.hpp"
#include "support/series_cases.hpp"

namespace costate::test {
namespace {

/// y' = u + (t > onset), where u is a signal.
struct DelayedDrip {
  Param onset;

  void operator()(auto t, auto /*y*/, auto context, auto p, auto dy) const {
    dy[0] = context[0] + (t > p[onset] ? 1.0 : 0.0);
  }
};

struct MaskedSquares {
  auto operator()(auto y, auto target, auto mask) const {
    auto sum = 0 * y[0];
    for (int i = 0; i < y.size(); ++i) sum += mask[i] * (y[i] - target[i]) * (y[i] - target[i]);
    return sum;
  }
};

class Series : public testing::Test {
 protected:
  template <class Loss = MeanSquaredError>
  [[nodiscard]] LossGradient<double> gradient_for(const Targets& targets,
                                                  const Loss& loss = {}) const {
    return loss_gradient(cpu_, f_, p_, {data_.y0, data_.context}, data_.times, loss, targets);
  }
  auto trainer_at(double rate, const Options& options = {}) {
    return Trainer(cpu_, f_, p_, MeanSquaredError{}, plain_descent<double>(rate), options);
  }

  Cpu cpu_{1};
  Parameters<double> p_;
  ScaledDecay f_{p_.add("k", 0.5)};
  Decays<double> data_{6};
};

TEST_F(Series, MatchTheirClosedForm) { expect_decays<double>(Cpu(2)); }

TEST_F(Series, MatchPyTorch) {
  for (const Adjoint adjoint : strategies) {
    NetworkCase own("residual", adjoint);
    Parameters<double> p;
    const Network network = residual_dynamics(p);
    own.load(p);
    const LossGradient<double> gradient =
        loss_gradient(cpu_, network, p, own.rows("x"), own.values("times"), MaskedSquares{},
                      {own.rows("targets"), own.rows("mask")}, own.options);
    own.expect("loss", gradient.loss);
    own.expect("grad.x", gradient.y0);
    own.expect("grad.times", gradient.times);
    own.expect_blocks("grad.", gradient);
  }
}

TEST_F(Series, PassTheCheckByEveryInput) {
  const GradientCheck check = check_gradient(cpu_, f_, p_, {data_.y0, data_.context}, data_.times,
                                             MeanSquaredError{}, {data_.targets, data_.mask});
  EXPECT_TRUE(check.passed());
  EXPECT_EQ(check.entries.back().name, "times");
}

TEST_F(Series, CountEachObservedValueInALikelihood) {
  const auto observed = static_cast<double>(data_.targets.array().isFinite().count());
  p_.set(f_.k, 1);
  EXPECT_NEAR(gradient_for({data_.targets, data_.mask}, GaussianLikelihood{2}).loss,
              observed * std::log(2 * std::sqrt(2 * std::numbers::pi)), 1e-8);
  EXPECT_EQ(gradient_for({data_.targets, 0 * data_.mask}).flat().value(), 0);
}

// The error of the first solve is not small beside this loss.
TEST_F(Series, SolveACloseFitAgain) {
  p_.set(f_.k, 1 + 1e-6);
  const LossGradient<double> gradient = gradient_for({data_.targets, data_.mask});
  EXPECT_LT(gradient.reports[0].rtol, 2e-7);
  EXPECT_NEAR(gradient[f_.k].value() / data_.exact(1 + 1e-6)[1], 1, 1e-2);
}

TEST_F(Series, RefuseTargetsThatDoNotFit) {
  const auto refuses = [&](const char* part, const Targets& targets) {
    return throws<UsageError>(part, [&] { return gradient_for(targets); });
  };
  const Matrix<double> ones = Matrix<double>::Ones(6, 4);
  EXPECT_TRUE(refuses("column 2 is nan. If it is missing, pass {targets, mask}", data_.targets));
  EXPECT_TRUE(refuses("the mask says that it was observed", {data_.targets, ones}));
  EXPECT_TRUE(refuses("it must be 0 or 1", {ones, 2 * ones}));
  EXPECT_TRUE(refuses("their mask is 6 x 3", {ones, ones.leftCols(3)}));
  EXPECT_TRUE(refuses("y0 has 6 rows, but the targets have 5", ones.topRows(5)));
  EXPECT_TRUE(refuses("3 columns, which cannot be shared among 4 times", ones.leftCols(3)));
  EXPECT_TRUE(refuses("at time 0 of 4: MeanSquaredError: it needs 1", ones.replicate(1, 2)));

  const auto logarithm = [](auto y, auto target) { return log(y[0] - target[0]); };
  Matrix<double> mask = Matrix<double>::Ones(6, 8);
  mask(0, 3) = 0;
  EXPECT_TRUE(throws<UsageError>("(y, target, mask)",
                                 [&] { return gradient_for({0 * mask, mask}, logarithm); }));
  EXPECT_TRUE(throws<SolveError>("row 0", [&] { return gradient_for(9 * ones, logarithm); }));
}

TEST_F(Series, GiveAllStatesAndTakeTheirDerivatives) {
  const Path path = solve(cpu_, f_, p_, {data_.y0, data_.context}, data_.times);
  const Matrix<double> all = path.all_y(-1);
  EXPECT_EQ(all.col(1), path.y(1));
  EXPECT_EQ(all(2, 2), -1);
  EXPECT_TRUE(std::isnan(path.all_y()(2, 2)));

  // The derivative of half the sum of squares, with NaN where a row has no time.
  double expected = 0;
  for (int row = 0; row < 6; ++row) {
    for (int j = 0; j < std::ssize(path.times(row)); ++j)
      expected -= data_.exposure(row, j) * all(row, j) * all(row, j);
  }
  EXPECT_NEAR(path.backward(path.all_y())[f_.k].value() / expected, 1, 1e-4);
  EXPECT_TRUE(throws<UsageError>("For all_y(), it needs 4 columns",
                                 [&] { return path.backward(all.leftCols(3)); }));
}

TEST_F(Series, TrainToTheTrueRate) {
  Trainer trainer = trainer_at(2);
  data_.give_to(trainer, 3);
  for (int step = 0; step < 100; ++step) trainer.step();
  EXPECT_NEAR(p_[f_.k].value(), 1, 1e-4);
}

TEST_F(Series, TrainToTheSameBitsOnAnyThreadsAndAfterAPause) {
  EXPECT_TRUE(same_bits(fit_decays<double>(Cpu(3), 1), fit_decays<double>(cpu_, 4)));
}

TEST_F(Series, AreDrawnOnceAPass) {
  Trainer trainer = trainer_at(0);
  data_.give_to(trainer, 2, /*seed=*/5);
  Vector<double> losses(6);
  for (double& loss : losses) loss = trainer.step().loss;
  EXPECT_NEAR(losses.head(3).mean(), data_.step(trainer).loss, 1e-12);
  EXPECT_NEAR(losses.tail(3).mean(), losses.head(3).mean(), 1e-12);
  EXPECT_NE(losses.head(3), losses.tail(3));

  Trainer later = trainer_at(0);
  data_.give_to(later, 2, /*seed=*/5);
  later.skip(4);
  EXPECT_EQ(later.step().loss, losses[4]);
}

TEST_F(Series, TrainOnTheMeanOfTheGoodRows) {
  data_.y0(5, 0) = NAN;
  Trainer strict = trainer_at(1);
  EXPECT_TRUE(throws<SolveError>("row 5", [&] { return data_.step(strict); }));
  EXPECT_EQ(p_[f_.k].value(), 0.5);

  Trainer lenient = trainer_at(1, {.keep_good_rows = true});
  EXPECT_EQ(data_.step(lenient).failed_rows, 1);
  EXPECT_NEAR(p_[f_.k].value(), 0.5 - Decays<double>(5).exact(0.5)[1] / 5, 1e-4);
  data_.y0.setConstant(NAN);
  EXPECT_TRUE(throws<Error>("every row of the batch failed", [&] { return data_.step(lenient); }));
}

TEST_F(Series, AreCheckedWhenATrainerIsGivenThem) {
  Trainer trainer = trainer_at(1);
  EXPECT_TRUE(throws<UsageError>("call set_data first", [&] { return trainer.step(); }));
  EXPECT_TRUE(throws<UsageError>("batch_size is 0", [&] { data_.give_to(trainer, 0); }));
  EXPECT_TRUE(throws<UsageError>("no rows", [&] { Decays<double>(0).give_to(trainer, 1); }));
  EXPECT_TRUE(throws<UsageError>("no rows", [&] { return Decays<double>(0).step(trainer); }));
  data_.times[4][1] = 9;
  EXPECT_TRUE(throws<UsageError>("set_data: in row 4, times must be monotonic",
                                 [&] { data_.give_to(trainer, 2); }));
}

// A signal that rises from 0 to u at the knot K gives y(1) = u / 2K + 1 - onset.
TEST_F(Series, AreDrawnWithTheirSignalsAndTrainAJump) {
  Parameters<double> p;
  const DelayedDrip drip{p.add("onset", 0.5)};
  const Matrix<double> zeros = Matrix<double>::Zero(3, 1);
  const Signal ramps{{{0, 1}, {0, 2}, {0, 4}}, {zeros, Matrix<double>{{2}, {8}, {24}}}};
  Trainer trainer(cpu_, System(drip).jump_at(drip.onset).driven_by(ramps), p, MeanSquaredError{},
                  plain_descent<double>(0.1));
  trainer.set_data(zeros, {0, 1}, Matrix<double>{{0, 1}, {0, 2}, {0, 3}}, 2);
  for (const double error : {0.5, 0.45, 0.405}) {
    EXPECT_NEAR(trainer.step().loss, error * error / 2, 1e-9);
    EXPECT_NEAR(p[drip.onset].value(), 1 - 0.9 * error, 1e-9);
  }
}

TEST_F(Series, GetFreshDropoutAtEachStep) {
  Parameters<double> p;
  const Mlp network(p, "f", {.sizes = {2, 16, 1}});
  const auto two_losses = [&](const Mlp& dynamics) {
    Trainer trainer(cpu_, dynamics, p, MeanSquaredError{}, plain_descent<double>(0));
    return std::array{data_.step(trainer).loss, data_.step(trainer).loss};
  };
  const std::array plain = two_losses(network);
  const std::array dropped = two_losses(network.with_dropout(0.5, Random(1)));
  EXPECT_EQ(plain[0], plain[1]);
  EXPECT_NE(dropped[0], dropped[1]);
  EXPECT_EQ(two_losses(network.with_dropout(0.5, Random(1))), dropped);
}

TEST(Trainer, CompletesTheGradientOfASpectralNorm) { expect_spectral_flow(Cpu(1)); }

}  // namespace
}  // namespace costate::test
