// Networks of any layers, as dynamics and in flows.

#include <costate/costate.hpp>

#include "runtime/flows.hpp"
#include "support/every_layer.hpp"
#include "support/second_order.hpp"

namespace costate::test {
namespace {

class Networks : public testing::Test {
 protected:
  [[nodiscard]] double worst_error(const auto& dynamics, const Options& options) const {
    return check_gradient(cpu_, dynamics, p_, rows_, {0, 0.3, 0.5}, MixedLoss{}, options)
        .worst_error();
  }

  /// y' = a y.
  Network growth(double a) {
    const Network network{{1}, Linear(p_, "", {1, 1})};
    p_.set(p_.find("weight"), a);
    p_.set(p_.find("bias"), 0);
    return network;
  }

  static void refused(const char* part, const std::function<void()>& call) {
    EXPECT_TRUE(throws<UsageError>(part, call));
  }

  Cpu cpu_{1};
  Parameters<double> p_;
  InitialValues<double> rows_{normal_rows(3, 4), normal_rows(3, 2, 2)};
  Nonlinearity tanh_{Activation::tanh};
};

TEST_F(Networks, OfEveryLayerPassFiniteDifferences) {
  const Network network = every_layer(p_);
  EXPECT_LT(worst_error(network, {.method = heun, .steps = 2}), 1e-6);
  const auto gradient = [&](Adjoint adjoint) {
    const Options options{.rtol = 1e-8, .atol = 1e-8, .adjoint = adjoint};
    return loss_gradient(cpu_, network, p_, rows_, {0, 0.5}, MixedLoss{}, options);
  };
  const LossGradient<double> discrete = gradient(Adjoint::discrete);
  for (const Adjoint adjoint : {Adjoint::checkpointed, Adjoint::backsolve}) {
    const LossGradient<double> continuous = gradient(adjoint);
    for (const ParameterBlock& block : p_.blocks())
      EXPECT_TRUE(continuous[block.handle].isApprox(discrete[block.handle], 1e-5)) << block.name;
    EXPECT_TRUE(continuous.context.isApprox(discrete.context, 1e-5));
  }
}

TEST_F(Networks, OfEveryLayerHaveSecondDerivatives) {
  expect_second_order(every_layer(p_), p_, rows_, {.method = heun, .steps = 2});
}

// The trace is the sum of Hutchinson's estimates along the unit vectors.
TEST_F(Networks, OfEveryLayerMakeAFlow) {
  const Flow<double> flow(
      {.features = 4, .conditions = 2, .batch_norm = true, .train_end_time = true},
      [](Parameters<double>& p, const std::string& name, const Shape& /*shape*/) {
        return every_layer(p, name);
      });
  const Matrix<double> x = normal_rows(3, 6);
  const Options fixed{.method = heun, .steps = 2};
  const auto estimate = [&](const Matrix<double>& noise) {
    return log_density(cpu_, flow, x,
                       {.solver = fixed, .trace = Trace::hutchinson, .noise = &noise});
  };
  Vector<double> sum = -3 * estimate(Matrix<double>::Zero(3, 4));
  for (Index i = 0; i < 4; ++i) sum += estimate(Eigen::RowVector4d::Unit(i).replicate(3, 1));
  EXPECT_TRUE(log_density(cpu_, flow, x, {fixed}).isApprox(sum, 1e-12));
  EXPECT_LT(check_gradient(cpu_, flow, x, {.solver = fixed, .jacobian_weight = 0.5}).worst_error(),
            1e-5);
}

TEST_F(Networks, MakeAFlowOfImages) {
  const auto make = [](Parameters<double>& p, const std::string& name, const Shape& shape) {
    return Network{
        shape,
        Conv2d(p, name + ".0", {.inputs = shape[0], .outputs = 2, .padding = 1, .timed = true}),
        GroupNorm(p, name + ".1", {1, 2}), Nonlinearity(Activation::silu),
        Conv2d(p, name + ".3", {.inputs = 2, .outputs = shape[0], .kernel = 1})};
  };
  const Flow<double> flow({.image = {.shape = {1, 3, 4}, .levels = 0}}, make);
  const Matrix<double> x = 0.5 + 0.4 * normal_rows(3, 12).array().sin();
  for (const Trace trace : {Trace::exact, Trace::hutchinson}) {
    const FlowOptions options{.solver = {.method = heun, .steps = 2}, .trace = trace};
    EXPECT_LT(check_gradient(cpu_, flow, x, options).worst_error(), 1e-5);
  }
  const FlowOptions options{tight()};
  EXPECT_TRUE(decode(cpu_, flow, encode(cpu_, flow, x, options).z, options).isApprox(x, 1e-7));
}

TEST_F(Networks, OfAnMlpGiveItsBits) {
  const Mlp mlp(p_, "f", {{6, 5, 4}, LayerType::concatsquash, Activation::gelu});
  const auto expected = loss_gradient(cpu_, mlp, p_, rows_, {0, 1}, MixedLoss{});
  const auto got = loss_gradient(cpu_, Network({6}, mlp), p_, rows_, {0, 1}, MixedLoss{});
  EXPECT_TRUE(same_bits(got.flat(), expected.flat()));
  EXPECT_TRUE(same_bits(got.context, expected.context));
}

// y = exp(a t) reaches 2 at log(2) / a.
TEST_F(Networks, StopAtAnEvent) {
  const auto system =
      System(growth(0.5)).stop_when([](auto /*t*/, auto y, auto /*p*/) { return y[0] - 2; });
  const Path path = solve(cpu_, system, p_, Matrix<double>::Ones(1, 1), {0, 5});
  EXPECT_NEAR(path.event_times().value(), 2 * M_LN2, 1e-4);
  const Gradient<double> gradient =
      path.backward(Matrix<double>::Zero(1, 1), Matrix<double>::Ones(1, 1));
  EXPECT_NEAR(gradient[p_.find("weight")].value(), -4 * M_LN2, 1e-3);
}

// y' = 3 u, where u goes from 1 to 5.
TEST_F(Networks, FollowASignal) {
  const Network network{{1}, Context(1), Linear(p_, "", {1, 1})};
  p_.set(p_.find("weight"), 3);
  p_.set(p_.find("bias"), 0);
  const Signal signal{{0, 2}, {column({1.0}), column({5.0})}};
  const Path path =
      solve(cpu_, System(network).driven_by(signal), p_, Matrix<double>::Zero(1, 1), {0, 2});
  EXPECT_NEAR(path.final_y().value(), 18, 1e-9);
  const Gradient<double> gradient = path.backward(Matrix<double>::Ones(1, 1));
  EXPECT_NEAR(gradient[p_.find("weight")].value(), 6, 1e-9);
  EXPECT_NEAR(gradient.signal[1].value(), 3, 1e-9);
}

TEST_F(Networks, AddToPhysicsWhoseBlocksLieAmongTheirs) {
  const Linear first(p_, "first", {4, 3});
  const Param rate = p_.add("rate", 0.7);
  const Network network{{4}, first, tanh_, Concat{Context(2)}, Linear(p_, "second", {5, 1})};
  const auto physics = [=](auto /*t*/, auto y, auto learned, auto p, auto dy) {
    for (int i = 0; i < 4; ++i) dy[i] = learned[0] - p[rate] * y[i];
  };
  EXPECT_LT(worst_error(Hybrid(physics, network), tight()), 1e-6);
}

TEST_F(Networks, ServeOdeint) {
  std::array<double, 1> slope{};
  OdeintSystem(growth(0.5), p_)(std::array{3.0}, slope, 0);
  EXPECT_EQ(slope[0], 1.5);
}

// The spectral norm of (3, 4) is 5, so y' = 0.6 y + 0.8 c, and y = 4/3 (exp(0.6 t) - 1) from 0.
TEST_F(Networks, MayHoldASpectralNorm) {
  const Linear linear(p_, "", {2, 1});
  p_.set(p_.find("weight"), Eigen::Vector2d(3, 4));
  p_.set(p_.find("bias"), 0);
  const Network network{{2}, SpectralNorm(p_, linear)};
  const InitialValues<double> row{column({0.0}), column({1.0})};
  const Path path = solve(cpu_, network, p_, row, {0, 1}, tight());
  EXPECT_NEAR(path.final_y().value(), 4 * std::expm1(0.6) / 3, 1e-9);
  // y = (w1 / w0) (exp(w0 / |w|) - 1).
  const double slope = -4 * std::expm1(0.6) / 9 + 4 * std::exp(0.6) / 3 * 16 / 125;
  EXPECT_NEAR(path.backward(column({1.0}))[p_.find("weight")][0], slope, 1e-8);
  Perturbation direction(p_);
  direction[p_.find("weight")][0] = 1;
  EXPECT_NEAR(jvp(cpu_, network, p_, row, {0, 1}, direction, tight()).derivatives.final_y().value(),
              slope, 1e-8);
  refused("SpectralNorm", [&] { hvp(cpu_, network, p_, row, {0, 1}, MixedLoss{}, direction); });
}

// y' = tanh(200 (t - 6)) - tanh(200 (t - 6.2)) has the integral 0.4.
TEST_F(Networks, AreNotSteppedOverWhereTheyMakeAShortPulse) {
  const Network network{{1}, Time(), Linear(p_, "a", {1, 2}), tanh_, Linear(p_, "b", {2, 1})};
  p_.set(p_.find("a.weight"), Eigen::Vector2d(200, 200));
  p_.set(p_.find("a.bias"), Eigen::Vector2d(-1200, -1240));
  p_.set(p_.find("b.weight"), Eigen::Vector2d(1, -1));
  p_.set(p_.find("b.bias"), 0);
  EXPECT_NEAR(solve(cpu_, network, p_, column({1.0}), {0, 10}).final_y().value(), 1.4, 1e-3);
  EXPECT_NEAR(infer(cpu_, Network({1}, OdeBlock(network).until(10)), p_, column({1.0})).value(),
              1.4, 1e-3);
}

// y' = W (sin 20 t, cos 20 t) at W = 0, which leaves the state's error control nothing to see.
TEST_F(Networks, ResolveAFeatureOfTimeThatHasNoWeightYet) {
  const Network network{{2}, FourierFeatures({20}), Linear(p_, "", {2, 2})};
  for (const Param block : network.handles()) p_.edit(block).setZero();
  const Eigen::Vector2d integrals((1 - std::cos(40)) / 20, std::sin(40) / 20);
  for (const Adjoint adjoint : strategies) {
    const Path path =
        solve(cpu_, network, p_, Matrix<double>{{0.5, 0.5}}, {0, 2}, {.adjoint = adjoint});
    for (const double second : {1, -1}) {
      const Vector<double> weight = path.backward(Matrix<double>{{1, second}})[p_.find("weight")];
      EXPECT_TRUE(weight.head(2).isApprox(integrals, 0.01)) << weight.transpose();
    }
  }
}

// A layer norm ignores a shift of its input, so the gradient is the same wherever the row starts.
TEST_F(Networks, AreSolvedAgainWhereANormMeetsANearlyConstantRow) {
  const Network network{
      {4}, LayerNorm(p_, "norm", {{4}}), Linear(p_, "", {.inputs = 4, .outputs = 4, .seed = 4})};
  const auto from = [&](double start, const Options& options) {
    return solve(cpu_, network, p_, Matrix<double>::Constant(1, 4, start), {0, 0.3}, options)
        .backward(Matrix<double>{{1, 0, 0, 0}});
  };
  const Gradient<double> expected = from(0, tight());
  for (const double start : {0.3, 1.0, 10.0, 100.0}) {
    EXPECT_TRUE(from(start, {}).y0.isApprox(expected.y0, 0.01)) << start;
    EXPECT_TRUE(from(start, {}).flat().isApprox(expected.flat(), 0.01)) << start;
  }
}

// Each half of the image sets the slope of four pixels to its mean, so the sum grows as exp(t).
TEST_F(Networks, NeedNoParameters) {
  const Network network{
      {1, 2, 4}, AveragePool2d({2}), Reshape({2}), Concat{Reshape({2})}, Concat{Reshape({4})}};
  const Path path = solve(cpu_, network, p_, Matrix<double>::Ones(1, 8), {0, 1}, tight());
  EXPECT_TRUE(path.backward(Matrix<double>::Ones(1, 8)).y0.isConstant(M_E, 1e-8));
}

TEST_F(Networks, HaveTheirInitialStateCheckedBesideALength) {
  const Network model{
      {4, 1}, Gru(p_, "", {.inputs = 1, .hidden = 1, .length_column = 0, .state_column = 1})};
  const Matrix<double> context{{4, 0.5}, {0, 1}, {2, -1}};
  const GradientCheck check =
      check_gradient(cpu_, model, p_, {rows_.y0, context}, MeanSquaredError{}, rows_.y0);
  EXPECT_EQ(check.entries.back().name, "context");
  EXPECT_TRUE(check.passed(1e-6));
}

TEST_F(Networks, NestBlocksOfOneKind) {
  const Residual doubled{Residual{growth(1)}};
  EXPECT_EQ(doubled.handles().size(), 2);
  EXPECT_EQ(infer(cpu_, Network({1}, doubled), p_, column({2.0})).value(), 6);
}

TEST_F(Networks, LetAUsersLayerSumAndMultiply) {
  const Matrix<double> weight = normal_rows(2, 4);
  const Network model{{4}, Cosines{p_.add("w", weight), 2}};
  EXPECT_TRUE(infer(cpu_, model, p_, rows_.y0)
                  .isApprox(rows_.y0.rowwise().normalized() * weight.transpose(), 1e-14));
  EXPECT_TRUE(check_gradient(cpu_, model, p_, rows_.y0, GradientPenalty{}).passed(1e-6));
}

TEST_F(Networks, PassTheContextThroughAnOdeBlockToSecondOrder) {
  const Network model{{4}, OdeBlock(every_layer(p_)).until(0.5)};
  EXPECT_TRUE(check_gradient(cpu_, model, p_, {rows_.y0, rows_.context}, GradientPenalty{},
                             {.method = heun, .steps = 1})
                  .passed(1e-5));
}

TEST_F(Networks, LeaveOutTargetsThatAreMasked) {
  const Network same({2});
  const double none = std::numeric_limits<double>::quiet_NaN();
  const Matrix<double> y{{1, 2}, {3, 4}};
  const Matrix<double> targets{{none, 5}, {7, none}};
  const Matrix<double> mask{{0, 1}, {0, 0}};
  const auto fit = [&](const auto& loss) {
    return loss_gradient(cpu_, same, p_, y, loss, {targets, mask});
  };
  EXPECT_EQ(fit(MeanSquaredError{}).loss, 4.5);
  EXPECT_EQ(fit(MeanSquaredError{}).input, (Matrix<double>{{0, -3}, {0, 0}}));
  EXPECT_NEAR(fit(GaussianLikelihood{1}).loss, (4.5 + std::log(2 * M_PI) / 2) / 2, 1e-14);
  EXPECT_EQ(fit([](auto out, auto target, auto seen) {
              return seen[0] * out[0] + out[1] * target[1] + target[0];
            }).loss,
            5);
  EXPECT_NEAR(
      loss_gradient(cpu_, same, p_, y, CrossEntropy{}, {column({none, 1.0}), column({0.0, 1.0})})
          .loss,
      std::log1p(1 / M_E) / 2, 1e-14);
  refused("(y, target, mask)", [&] { fit(LogCosh{}); });
  refused("row 0, column 0 is nan", [&] {
    loss_gradient(cpu_, same, p_, y, MeanSquaredError{}, {targets, Matrix<double>::Ones(2, 2)});
  });
  refused("must be 0 or 1", [&] { loss_gradient(cpu_, same, p_, y, MeanSquaredError{}, {y, y}); });
}

TEST_F(Networks, NameTheirMisuse) {
  const auto run = [&](const Network& network) {
    solve(cpu_, network, p_, rows_, {0, 1}, {.allow_unread = true});
  };
  Network network({4});
  refused("layer 0: Residual: its layers turn [4] into [1]",
          [&] { network.add(Residual{Time()}); });
  EXPECT_EQ(network.output_shape(), Shape{4});
  refused("needs 4 scales", [&] { network.add(ScaleShift{Time()}); });
  refused("cannot follow", [&] { Network({2, 2}, Concat{Reshape({1, 4})}); });
  refused("must end in [3]", [&] { network.add(LayerNorm(p_, "layer", {{3}})); });
  refused("among 2 groups", [&] { GroupNorm(p_, "group", {2, 3}); });
  refused("with dropout",
          [&] { network.add(Mlp(p_, "mlp", {{4, 2, 4}}).with_dropout(0.5, Random(0))); });
  refused("maps 4 values to 4, but y0 has 4 columns and the context 2", [&] { run(network); });
  refused("must be y alone", [&] { run(Network({5}, Context(1), Linear(p_, "wide", {1, 4}))); });
  refused("cannot hold a BatchNorm", [&] { run(Network({4}, BatchNorm(p_, "batch", {4}))); });
  refused("cannot hold an OdeBlock", [&] { run(Network({4}, OdeBlock{tanh_})); });
  refused("it reads t", [&] { infer(cpu_, Network({4}, Time()), p_, rows_.y0); });
  refused("Pass the inputs as {x, context}",
          [&] { infer(cpu_, Network({4}, Context(2)), p_, rows_.y0); });
  const Network ragged{{4, 1}, Gru(p_, "gru", {.inputs = 1, .hidden = 1, .length_column = 0})};
  refused("the length of row 1, in column 0 of the context, is 5",
          [&] { infer(cpu_, ragged, p_, {rows_.y0, column({4.0, 5.0, 1.0})}); });
  refused("but the block has [3] and 1 conditions", [&] {
    Flow<double>({.features = 3, .conditions = 1},
                 [](Parameters<double>& p, const std::string& name, const Shape& shape) {
                   return Network{shape, Linear(p, name, {3, 3})};
                 });
  });
}

}  // namespace
}  // namespace costate::test
