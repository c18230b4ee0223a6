#include <costate/models/layers.hpp>
#include <costate/models/optimizer.hpp>
#include <costate/solvers/methods/rk4.hpp>

#include "runtime/solves.hpp"
#include "support/own_layer.hpp"

namespace costate::test {
namespace {

class Stacked : public testing::Test {
 protected:
  /// Checks the gradients of a fit and of a penalty against central differences of their values.
  void expect_both_orders(const auto& model, const Options& options = {.tile_rows = 2}) {
    Matrix<double> x = normal_rows(3, size_of(model.input_shape()));
    const Matrix<double> targets = normal_rows(3, size_of(model.output_shape()), 2);
    expect_differences(
        x, [&] { return loss_gradient(cpu_, model, p_, x, MeanSquaredError{}, targets, options); });
    expect_differences(
        x, [&] { return loss_gradient(cpu_, model, p_, x, GradientPenalty{}, options); });
  }

  void expect_differences(Matrix<double>& x,
                          const std::function<ModelGradient<double>()>& evaluate) {
    const ModelGradient<double> gradient = evaluate();
    const auto expect_along = [&](Eigen::Map<Vector<double>> values, const Vector<double>& slope,
                                  const std::string& name) {
      const Vector<double> before = values;
      const Vector<double> shift = 1e-6 * normal_rows(values.size(), 1, 3);
      values = before + shift;
      const double ahead = evaluate().loss;
      values = before - shift;
      const double difference = (ahead - evaluate().loss) / 2;
      values = before;
      EXPECT_NEAR(slope.dot(shift), difference,
                  1e-6 * std::abs(difference) + 1e-14 * (1 + gradient.loss))
          << name;
    };
    expect_along({x.data(), x.size()}, gradient.input.reshaped<Eigen::RowMajor>(), "input");
    for (const ParameterBlock& block : p_.blocks()) {
      if (block.role == Role::trained)
        expect_along(p_.edit(block.handle), gradient[block.handle], block.name);
    }
  }

  Cpu cpu_{2};
  Parameters<double> p_;
  Nonlinearity tanh_{Activation::tanh};
};

TEST_F(Stacked, ConvolutionsAreTwiceDifferentiable) {
  expect_both_orders(Sequential{{2, 5, 4},
                                Conv2d(p_, "0", {2, 3, 3, 2, 1}),
                                BatchNorm(p_, "1", {3}),
                                Nonlinearity(Activation::silu),
                                Conv2d(p_, "3", {3, 2, 4, 2, 1, /*transposed=*/true}),
                                Sigmoid(),
                                Reshape({48}),
                                Linear(p_, "6", {48, 2})});
}

TEST_F(Stacked, RecurrentLayersAreTwiceDifferentiable) {
  expect_both_orders(Sequential{{3, 2},
                                Lstm(p_, "0", {2, 3, /*bidirectional=*/true}),
                                Linear(p_, "1", {6, 2}),
                                Gru(p_, "2", {2, 3, /*bidirectional=*/true, /*last_only=*/true})});
}

TEST_F(Stacked, OdeBlocksAreTwiceDifferentiable) {
  const OdeBlock block{Conv2d(p_, "0", {1, 2, 4, 2, 1, false, /*timed=*/true}), tanh_,
                       Linear(p_, "2", {2, 2, /*timed=*/true}),
                       Conv2d(p_, "3", {2, 1, 4, 2, 1, true, /*timed=*/true})};
  expect_both_orders(Sequential({1, 4, 4}, block.until(0.7), BatchNorm(p_, "norm", {1}), tanh_),
                     {.method = rk4, .steps = 2});
}

// With u and v converged, they are stationary points of sigma, so differences see the same
// gradient.
TEST_F(Stacked, SpectralNormGivesATransposedConvolutionNormOne) {
  const Sequential model({3, 1, 1},
                         SpectralNorm(p_, Conv2d(p_, "", {3, 2, 2, 1, 0, /*transposed=*/true})));
  Optimizer<double> state_only({.learning_rate = 0});
  for (int i = 0; i < 200; ++i)
    state_only.step(p_, loss_gradient(cpu_, model, p_, normal_rows(1, 3), GradientPenalty{}));
  expect_both_orders(model);

  // Unit input i draws out the weights [i, output, tap].
  p_.edit(p_.find("bias")).setZero();
  const Matrix<double> weights = infer(cpu_, model, p_, Matrix<double>::Identity(3, 3));
  const Matrix<double> first = weights.leftCols(4);
  const Matrix<double> second = weights.rightCols(4);
  const double a = first.squaredNorm();
  const double c = second.squaredNorm();
  EXPECT_NEAR((a + c) / 2 + std::hypot((a - c) / 2, first.cwiseProduct(second).sum()), 1, 1e-12);
}

TEST_F(Stacked, ATransposedConvolutionIsTheAdjointOfThePlainOne) {
  const Sequential down({2, 6, 4}, Conv2d(p_, "down", {2, 3, 4, 2, 1}));
  const Sequential up({3, 3, 2}, Conv2d(p_, "up", {3, 2, 4, 2, 1, /*transposed=*/true}));
  p_.set(p_.find("up.weight"), p_[p_.find("down.weight")]);
  for (const char* bias : {"down.bias", "up.bias"}) p_.edit(p_.find(bias)).setZero();
  const Matrix<double> x = normal_rows(2, 48);
  const Matrix<double> y = normal_rows(2, 18, 2);
  EXPECT_NEAR(infer(cpu_, down, p_, x).cwiseProduct(y).sum(),
              infer(cpu_, up, p_, y).cwiseProduct(x).sum(), 1e-13);
}

TEST_F(Stacked, ATimedLayerSeesTheTimeOfItsBlock) {
  const Sequential model({1}, OdeBlock(Linear(p_, "", {1, 1, /*timed=*/true})).until(2));
  p_.set(p_.find("weight"), Eigen::Vector2d(3, 0));
  p_.set(p_.find("bias"), 1);
  EXPECT_NEAR(infer(cpu_, model, p_, Matrix<double>::Ones(1, 1))(0, 0), 1 + 6 + 2, 1e-12);
}

TEST_F(Stacked, InferenceUsesTheRunningStatistics) {
  const Sequential model({1}, BatchNorm(p_, "", {1, /*epsilon=*/1}));
  p_.set(p_.find("running_mean"), 1);
  p_.set(p_.find("running_var"), 3);
  EXPECT_EQ(infer(cpu_, model, p_, Eigen::Vector2d(5, 1)), Matrix<double>(Eigen::Vector2d(2, 0)));
}

TEST_F(Stacked, AnOdeBlockAtRestHasTheRightSlope) {
  const Sequential model({1}, OdeBlock(Linear(p_, "", {1, 1})));
  p_.set(p_.find("weight"), -8);
  p_.set(p_.find("bias"), 0);
  const ForwardPass pass = forward_pass(cpu_, model, p_, Matrix<double>::Zero(1, 1));
  const ModelGradient gradient = pass.backward(Matrix<double>::Ones(1, 1));
  EXPECT_NEAR(gradient.input.value(), std::exp(-8), 1e-5);
  EXPECT_NEAR(gradient[p_.find("bias")].value(), -std::expm1(-8) / 8, 1e-5);
}

TEST_F(Stacked, AnOdeBlockFollowsATinySpring) {
  const Sequential model({2}, OdeBlock(Linear(p_, "", {2, 2})).until(20));
  p_.set(p_.find("weight"), Matrix<double>{{0, 1}, {-1, 0}});
  p_.set(p_.find("bias"), Eigen::Vector2d::Zero());
  const ForwardPass pass = forward_pass(cpu_, model, p_, Matrix<double>{{1e-7, 0}});
  EXPECT_NEAR(pass.output()(0, 0), 1e-7 * std::cos(20), 1e-10);
  // The weight below the diagonal is -k^2.
  const ModelGradient gradient = pass.backward(Matrix<double>{{1, 0}});
  EXPECT_NEAR(-2 * gradient[p_.find("weight")][2], -2e-6 * std::sin(20), 1e-9);
}

TEST_F(Stacked, AnOdeBlockFollowsAColumnThatDecaysBesideALargeOne) {
  const Sequential model({2}, OdeBlock(Linear(p_, "", {2, 2})));
  p_.set(p_.find("weight"), Matrix<double>{{-30, 0}, {0, -1}});
  p_.set(p_.find("bias"), Eigen::Vector2d::Zero());
  for (const double start : {1, 0}) {
    const ForwardPass pass = forward_pass(cpu_, model, p_, Matrix<double>{{start, 1}});
    const ModelGradient gradient = pass.backward(Matrix<double>{{1, 0}});
    EXPECT_NEAR(gradient.input(0, 0) / std::exp(-30), 1, 0.01);
    EXPECT_NEAR(gradient[p_.find("weight")][0] / std::exp(-30), start, 0.01);
  }
}

TEST_F(Stacked, AnOdeBlockIsRightWhereTwoColumnsAreInBalance) {
  const Sequential model({2}, OdeBlock(Linear(p_, "", {2, 2})));
  p_.set(p_.find("bias"), Eigen::Vector2d::Zero());
  for (const double sign : {1, -1}) {
    p_.set(p_.find("weight"), Matrix<double>{{-5, 5 * sign}, {5 * sign, -5}});
    const ForwardPass pass = forward_pass(cpu_, model, p_, Matrix<double>{{1, sign}});
    EXPECT_NEAR(pass.backward(Matrix<double>{{1, 0}}).input(0, 0), (1 + std::exp(-10)) / 2, 1e-4);
  }
}

// Nearly x'' = 2 tanh(x) - x, from near the top of the hill between its two wells.
TEST_F(Stacked, AnOdeBlockIsSolvedAgainWhereItIsSensitive) {
  const OdeBlock block(Linear(p_, "a", {2, 3}), tanh_, Linear(p_, "b", {3, 2}));
  p_.set(p_.find("a.weight"), Matrix<double>{{1, 0}, {0.01, 0}, {0, 0.01}});
  p_.set(p_.find("b.weight"), Matrix<double>{{0, 0, 100}, {2, -100, 0}});
  p_.set(p_.find("a.bias"), Eigen::Vector3d::Zero());
  p_.set(p_.find("b.bias"), Eigen::Vector2d::Zero());
  const Sequential model({2}, block.until(30));
  const Matrix<double> x{{0.003, 0}};
  const auto first = [](auto y, auto /*target*/) { return y[0]; };
  // From SciPy's DOP853 at 1e-13, on the variational equation.
  const double expected = -756.59;
  EXPECT_NEAR(loss_gradient(cpu_, model, p_, x, first, x).input(0, 0) / expected, 1, 0.01);

  const auto in_two_calls = [&](const Options& options) {
    return forward_pass(cpu_, model, p_, x, options).backward(Matrix<double>{{1, 0}}).input(0, 0);
  };
  try {
    in_two_calls({});
    ADD_FAILURE() << "The outputs of forward_pass were taken as right.";
  } catch (const SolveError& error) {
    ASSERT_EQ(error.status(), Status::inaccurate_outputs);
    const std::string text = error.what();
    const double remedy = std::stod(text.substr(text.rfind('=') + 1));
    EXPECT_NEAR(in_two_calls({.rtol = remedy}) / expected, 1, 0.01);
  }
}

/// The derivative of y[0] at t = 3 by the first state, for y' = B relu(A y + a) + b. It takes Euler
/// steps of the state and of its Jacobian.
Eigen::RowVector4d relu_slope(const Vector<float>& values, const Eigen::RowVector4d& x) {
  constexpr int steps = 30'000;
  const float* const first = values.data();
  const float* const second = first + 40;
  double y[5][4] = {{x[0], x[1], x[2], x[3]}, {1}, {0, 1}, {0, 0, 1}, {0, 0, 0, 1}};
  for (int step = 0; step < steps; ++step) {
    double hidden[5][8] = {};
    for (int unit = 0; unit < 8; ++unit) {
      for (int i = 0; i < 20; ++i) hidden[i / 4][unit] += first[4 * unit + i % 4] * y[i / 4][i % 4];
      hidden[0][unit] += first[32 + unit];
    }
    for (int i = 0; i < 20; ++i) {
      double slope = i < 4 ? second[32 + i] : 0;
      for (int unit = 0; unit < 8; ++unit)
        slope += hidden[0][unit] > 0 ? second[8 * (i % 4) + unit] * hidden[i / 4][unit] : 0;
      y[i / 4][i % 4] += 3.0 / steps * slope;
    }
  }
  return {y[1][0], y[2][0], y[3][0], y[4][0]};
}

// The output of row 741 is near zero by chance.
TEST_F(Stacked, AReluBlockInFloatIsRight) {
  Parameters<float> p;
  const OdeBlock block{Linear(p, "1", {4, 8}), Nonlinearity(Activation::relu),
                       Linear(p, "2", {8, 4})};
  for (const char* name : {"1.weight", "2.weight"}) p.edit(p.find(name)) *= 3;
  Vector<float> values(p.size());
  for (const ParameterBlock& each : p.blocks())
    values.segment(each.handle.offset, each.handle.size) = p[each.handle];
  const Matrix<float> x = Matrix<float>::NullaryExpr(16, 4, [](Index row, Index i) {
    return static_cast<float>(Random(1).normal(736 + row, static_cast<int>(i)));
  });
  const Matrix<float> slopes = forward_pass(cpu_, Sequential({4}, block.until(3)), p, x)
                                   .backward(Eigen::RowVector4f(1, 0, 0, 0).replicate(16, 1))
                                   .input;
  for (Index row = 0; row < x.rows(); ++row) {
    EXPECT_TRUE(slopes.row(row).cast<double>().isApprox(
        relu_slope(values, x.row(row).cast<double>()), 0.01))
        << row;
  }
}

/// It is singular at 0, and keeps a value where cotangents go, which only the scratch allows.
struct Logarithm {
  bool in_scratch;

  static Shape output_shape(const Shape& input) { return input; }
  static LayerNeeds needs(const LayerSetting& /*setting*/) { return {.scratch = 1}; }
  static void forward(const auto& pass) {
    pass.for_each(1, [](auto at, auto y, auto x) { y.set(at, log(x[at])); }, pass.y, pass.x);
  }
  void pull_back(const auto& pass) const {
    const auto op = [](auto at, auto x_bar, auto y_bar, auto x, auto kept) {
      kept.set(at, x[at]);
      x_bar.set(at, y_bar[at] / kept[at]);
    };
    pass.for_each(1, op, pass.x_bar, pass.y_bar, pass.x, in_scratch ? pass.scratch : pass.x_bar);
  }
};

// At 0, y' = y + a sin(y) gives a slope of exp(1 + a).
TEST_F(Stacked, APenaltyThroughAnOdeBlockAsksALayerWhetherItIsSmooth) {
  const Ripple ripple{p_.add("a", -0.5)};
  const auto penalty = [&](const auto& layer) {
    return loss_gradient(cpu_, Sequential({1}, OdeBlock(layer)), p_, Matrix<double>::Zero(1, 1),
                         GradientPenalty{});
  };
  EXPECT_TRUE(throws<UsageError>("has_kink()", [&] { return penalty(ripple); }));
  EXPECT_NEAR(penalty(SmoothRipple{ripple})[ripple.a].value(), 2 * std::expm1(0.5) * std::exp(0.5),
              1e-4);
}

struct FrugalRipple : Ripple {
  int scratch;
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): that is its mistake
  [[nodiscard]] LayerNeeds needs(const LayerSetting& /*setting*/) const {
    return {.scratch = scratch};
  }
};

struct Doubling {
  Reshape inner_;

  static Shape output_shape(const Shape& input) { return input; }
  static void forward(const auto& pass) {
    pass.for_each(1, [](auto at, auto y, auto x) { y.set(at, 2 * x[at]); }, pass.y, pass.x);
  }
  static void pull_back(const auto& /*pass*/) {}
};

TEST_F(Stacked, AUsersLayerIsNotTakenForOneThatItHolds) {
  EXPECT_EQ(infer(cpu_, Sequential({1}, Doubling{Reshape({1})}), p_, Matrix<double>{{3}}).value(),
            6);
}

TEST_F(Stacked, AUsersLayerMustAskForItsScratch) {
  const Ripple ripple{p_.add("a", Eigen::Vector2d(1, 2))};
  for (const int scratch : {0, 1}) {
    const Sequential model({2}, FrugalRipple{ripple, scratch});
    EXPECT_TRUE(throws<UsageError>("uses pass.scratch, but its needs() asks for", [&] {
      return loss_gradient(cpu_, model, p_, normal_rows(1, 2), MeanSquaredError{},
                           normal_rows(1, 2));
    }));
  }
}

TEST_F(Stacked, AUsersLayerMayBeSingularAndUseItsScratch) {
  const OdeBlock block(Linear(p_, "0", {1, 1}));
  const Conv2d last(p_, "2", {1, 1, 1});
  const Eigen::Vector3d x(5, 6, 7);
  const auto check = [&](bool in_scratch) {
    return check_gradient(
        cpu_, Sequential({1, 1, 1}, Logarithm{true}, block.until(0.1), Logarithm{in_scratch}, last),
        p_, x, MeanSquaredError{}, x);
  };
  EXPECT_TRUE(check(true).passed(1e-5));
  EXPECT_THROW(check(false), SolveError);
}

// The long first step takes the second row below 0, and is rejected while the first row accepts it.
TEST_F(Stacked, NanInARejectedStepStaysOutOfTheGradient) {
  const Sequential model({1}, OdeBlock{Logarithm{true}, Linear(p_, "", {1, 1}), tanh_});
  p_.set(p_.find("weight"), -0.1);
  p_.set(p_.find("bias"), -0.5);
  const auto slopes = [&](const Matrix<double>& rows) {
    const Matrix<double> first_only = Matrix<double>::Identity(rows.rows(), 1);
    return forward_pass(cpu_, model, p_, rows, {.first_step = 1}).backward(first_only).flat();
  };
  const Eigen::Vector2d x(100, 0.3);
  EXPECT_TRUE(slopes(x).isApprox(slopes(x.head(1)), 1e-12));
}

TEST_F(Stacked, UsersWriteTheirOwnLayersAndLosses) { expect_own_layer_and_loss(cpu_); }

struct ForgetfulRipple : Ripple {
  void pull_back(const auto& pass) const {
    pass.for_each(a.size, Backward{}, pass.x_bar, pass.scratch, pass.y_bar, pass.x, pass.values(a));
  }
};

TEST_F(Stacked, TheCheckerFindsAWrongPullBack) {
  const Ripple layer{p_.add("a", 0.5)};
  const Matrix<double> x = normal_rows(3, 1);
  EXPECT_TRUE(check_gradient(cpu_, Sequential({1}, layer), p_, x, GradientPenalty{}).passed(1e-7));
  const GradientCheck wrong =
      check_gradient(cpu_, Sequential({1}, ForgetfulRipple{layer}), p_, x, MeanSquaredError{}, -x);
  EXPECT_NEAR(wrong.entries.at(0).error, 1, 1e-6);
  EXPECT_LT(wrong.entries.at(1).error, 1e-7);
}

TEST_F(Stacked, LossesMatchTheirClosedForms) {
  const Sequential same({2}, Reshape({2}));
  Matrix<double> y = Eigen::RowVector2d(1, std::log(3.0));
  const auto expect_loss = [&](double value, const auto& loss, const Matrix<double>& targets) {
    const auto evaluate = [&] { return loss_gradient(cpu_, same, p_, y, loss, targets); };
    EXPECT_NEAR(evaluate().loss, value, 1e-14);
    expect_differences(y, evaluate);
  };
  const Eigen::RowVector2d targets(4, y(0, 1));
  expect_loss(4.5, MeanSquaredError{}, targets);
  expect_loss(9.0 / 8 + std::log(8 * M_PI), GaussianLikelihood{2}, targets);
  expect_loss(4.5 - std::log(3.0), GaussianKl{}, Matrix<double>(1, 0));
  expect_loss(std::log(1 + M_E / 3), CrossEntropy{}, Matrix<double>::Ones(1, 1));
  EXPECT_EQ(loss_gradient(cpu_, same, p_, Eigen::RowVector2d(2000, 0), CrossEntropy{},
                          Matrix<double>::Ones(1, 1))
                .loss,
            2000);
}

TEST_F(Stacked, GradientsAdd) {
  const Sequential model({1}, Linear(p_, "", {1, 1}));
  p_.set(p_.find("weight"), 3);
  const Matrix<double> x = Matrix<double>::Constant(1, 1, 5);
  ModelGradient sum = forward_pass(cpu_, model, p_, x).backward(Matrix<double>::Ones(1, 1));
  sum.add(loss_gradient(cpu_, model, p_, x, GradientPenalty{}), 10);
  EXPECT_EQ(sum.flat(), Eigen::Vector2d(5 + 10 * 4, 1));
  Parameters<double> other;
  const auto foreign =
      loss_gradient(cpu_, Sequential({1}, Linear(other, "", {1, 1})), other, x, GradientPenalty{});
  EXPECT_TRUE(throws<UsageError>("same blocks", [&] { sum.add(foreign); }));
}

TEST_F(Stacked, MisuseIsNamed) {
  const Linear layer(p_, "a", {2, 2});
  const Sequential model({2}, layer);
  Matrix<double> x = normal_rows(3, 2);
  const auto refused = [](const char* part, const std::function<void()>& call) {
    EXPECT_TRUE(throws<UsageError>(part, call));
  };
  refused("layer 1: Linear: it takes 2", [&] { Sequential({3}, tanh_, layer); });
  refused("the rows have 1 columns", [&] { infer(cpu_, model, p_, x.leftCols(1)); });
  refused("3 rows, but 2 of targets",
          [&] { loss_gradient(cpu_, model, p_, x, MeanSquaredError{}, x.topRows(2)); });
  refused("needs 2 columns", [&] { loss_gradient(cpu_, model, p_, x, MeanSquaredError{}); });
  refused("class of row 1 is 2",
          [&] { loss_gradient(cpu_, model, p_, x, CrossEntropy{}, Eigen::Vector3d(0, 2, 1)); });
  refused("out of range", [&] { loss_gradient(cpu_, model, p_, x, LogCosh{}); });
  refused("did not issue", [&] { infer(cpu_, model, Parameters<double>(), x); });
  refused("a ReLU in an OdeBlock", [&] {
    loss_gradient(cpu_, Sequential({2}, OdeBlock(layer, LeakyRelu())), p_, x, GradientPenalty{});
  });

  const ForwardPass pass = forward_pass(cpu_, model, p_, x);
  p_.edit(p_.find("a.bias"))[0] += 1;
  refused("changed after", [&] { static_cast<void>(pass.backward(x)); });
  const BatchNorm norm(p_, "b", {2});
  refused("parameter 'b.weight'", [&] { loss_gradient(cpu_, model, p_, x, GradientPenalty{}); });
  refused("no other layer can share", [&] { infer(cpu_, Sequential({2}, norm, norm), p_, x); });
  refused("no variance", [&] {
    loss_gradient(cpu_, Sequential({2}, layer, norm), p_, x.topRows(1), GradientPenalty{});
  });
  refused("no variance", [&] { forward_pass(cpu_, Sequential({2}, norm), p_, x.topRows(1)); });
  refused("belongs in an OdeBlock",
          [&] { infer(cpu_, Sequential({2}, Linear(p_, "c", {2, 2, true})), p_, x); });

  x(2, 1) = std::numeric_limits<double>::quiet_NaN();
  EXPECT_TRUE(throws<SolveError>("row 2 failed: the model's input", [&] {
    return forward_pass(cpu_, Sequential({2}, norm), p_, x, {.tile_rows = 1});
  }));
}

}  // namespace
}  // namespace costate::test
