// Networks with physics, with dropout, and under second derivatives.

#include <costate/nn/hybrid.hpp>
#include <costate/sharding/arguments/lock_step.hpp>
#include <costate/sharding/arguments/odeint_system.hpp>
#include <costate/sharding/arguments/system.hpp>

#include "support/second_order.hpp"

namespace costate::test {
namespace {

struct Spring {
  static constexpr bool branch_free = true;
  Param stiffness;
  Param gain;

  void operator()(auto t, auto y, auto context, auto learned, auto p, auto dy) const {
    dy[0] = y[1] + context[0] * cos(t);
    dy[1] = -p[stiffness] * sin(y[0]) + p[gain] * learned[0] * y[1];
  }
};

class Hybrids : public testing::Test {
 protected:
  [[nodiscard]] GradientCheck check(const auto& dynamics, const Options& options) const {
    return check_gradient(Cpu(1), dynamics, parameters_, rows_, {0, 0.6, 1}, MixedLoss{}, options);
  }

  // The functor's blocks lie on both sides of the network's.
  Parameters<double> parameters_;
  Param stiffness_ = parameters_.add("stiffness", 2);
  Mlp network_{parameters_, "net", {.sizes = {3, 5, 4, 1}, .layer_type = LayerType::concatsquash}};
  Spring spring_{stiffness_, parameters_.add("gain", 1.5)};
  InitialValues<double> rows_{normal_rows(3, 2), normal_rows(3, 1, 2)};
};

TEST_F(Hybrids, AddTheNetworkToThePhysics) {
  Parameters<double> parameters;
  const Mlp constant(parameters, "net", {.sizes = {2, 1}});
  parameters.edit(constant.handles()[0]).setZero();
  parameters.set(constant.handles()[1], 0.25);
  const Spring spring{parameters.add("stiffness", 2), parameters.add("gain", 3)};
  std::array<double, 2> slope{};
  OdeintSystem(Hybrid(spring, constant), parameters, {0.5})(std::array{1.0, 4.0}, slope, 0);
  EXPECT_NEAR(slope[0], 4.5, 1e-15);
  EXPECT_NEAR(slope[1], -2 * std::sin(1) + 3, 1e-15);
}

TEST_F(Hybrids, PassFiniteDifferencesWithDropout) {
  const Hybrid f(spring_, network_.with_dropout(0.3, Random(1)));
  for (const Adjoint adjoint : strategies) EXPECT_LT(check(f, tight(adjoint)).worst_error(), 1e-6);
  EXPECT_LT(check(f, {.method = rk38, .steps = 2}).worst_error(), 1e-6);
}

TEST_F(Hybrids, HaveSecondDerivatives) {
  const Hybrid f(spring_, network_.with_dropout(0.3, Random(1)));
  for (const Adjoint adjoint : strategies)
    expect_second_order(f, parameters_, rows_, tight(adjoint));
  expect_second_order(f, parameters_, rows_, {.method = heun, .steps = 3});
}

TEST_F(Hybrids, HaveSecondDerivativesInEveryLayer) {
  for (const auto& [type, activation] : {std::pair{LayerType::plain, Activation::softplus},
                                         {LayerType::concat, Activation::silu},
                                         {LayerType::squash, Activation::elu}}) {
    Parameters<double> parameters;
    const Spring spring{parameters.add("stiffness", 2), parameters.add("gain", 0.5)};
    const Mlp network(parameters, "net", {{2, 4, 1}, type, activation});
    expect_second_order(Hybrid(spring, network), parameters, rows_, {.method = rk4, .steps = 2});
  }
}

TEST_F(Hybrids, NetworksTakeSignalsEventsAndMeans) {
  Parameters<double> parameters;
  const Mlp network(parameters, "net", {.sizes = {4, 3, 2}, .layer_type = LayerType::concat});
  const Param k = parameters.add("k", 0.4);
  const auto worst = [&](const auto& f, const Options& options) {
    return check_gradient(Cpu(1), f, parameters, rows_, {0, 0.6, 1}, MixedLoss{}, options)
        .worst_error();
  };
  const auto driven = System(network).driven_by(
      {{-1, 0.3, 2}, {normal_rows(3, 1, 3), normal_rows(3, 1, 4), normal_rows(3, 1, 5)}});
  const auto kicked =
      driven.change_when([=](auto t, auto y, auto p) { return t - p[k] - 0.1 * sin(y[0]); },
                         [=](auto /*t*/, auto y, auto p, auto after) { after[1] = p[k] * y[0]; });
  EXPECT_LT(worst(kicked, tight()), 1e-6);
  const Coupled coupled(
      network, [=](auto /*t*/, auto y, auto p, auto terms) { terms[0] = p[k] * y[0] * y[1]; }, 1);
  EXPECT_LT(worst(coupled, {.method = heun, .steps = 2, .tile_rows = 2}), 1e-6);

  expect_second_order(driven, parameters, rows_,
                      {.method = heun, .steps = 3, .allow_unread = true});
}

TEST_F(Hybrids, MistakesAreNamed) {
  const Spring tied{stiffness_, network_.handles().back()};
  EXPECT_TRUE(throws<UsageError>("a block of the network",
                                 [&] { return check(Hybrid(tied, network_), {}); }));
  EXPECT_TRUE(
      throws<UsageError>("the rate is 1", [&] { return network_.with_dropout(1, Random(0)); }));
  const Mlp kinked(parameters_, "relu", {.sizes = {2, 3, 1}, .activation = Activation::relu});
  EXPECT_TRUE(throws<UsageError>("relu", [&] {
    return hvp(Cpu(1), Hybrid(spring_, kinked), parameters_, rows_, {0, 1}, MixedLoss{},
               Perturbation(parameters_));
  }));
}

struct Decay {
  static constexpr bool branch_free = true;
  static constexpr int state_size = 2;

  void operator()(auto /*t*/, auto y, auto extra, auto /*p*/, auto dy) const {
    for (int i = 0; i < state_size; ++i) dy[i] = -extra[0] * y[i];
  }
};

struct FirstColumn {
  void operator()(auto /*t*/, auto y, auto /*p*/, auto terms) const { terms[0] = y[0]; }
};

TEST_F(Hybrids, RefuseWhatNothingWouldRead) {
  const Hybrid blind(Decay{}, Mlp(parameters_, "blind", {.sizes = {2, 1}}));
  const auto refuses = [&](const char* words, const auto& f, const InitialValues<double>& rows) {
    return throws<UsageError>(words, [&] { return solve(Cpu(1), f, parameters_, rows, {0, 1}); });
  };
  const Matrix<double> y0 = normal_rows(3, 2);
  EXPECT_TRUE(refuses("Write them as (t, y, context, learned, p, dy)", blind, rows_));
  EXPECT_TRUE(refuses("would find the signal",
                      System(blind).driven_by({{0, 1}, {normal_rows(3, 1), normal_rows(3, 1, 2)}}),
                      y0));
  EXPECT_TRUE(refuses("would find the means", Coupled(blind, FirstColumn{}, 1), y0));
  const Coupled coupled(Decay{}, FirstColumn{}, 1);
  EXPECT_TRUE(refuses("Write them as (t, y, context, means, p, dy)", coupled, rows_));
  EXPECT_TRUE(
      refuses("3 columns, but the dynamics declare a state_size of 2", coupled, normal_rows(3, 3)));
}

TEST_F(Hybrids, NeedOnlyOnePartToReadTheContext) {
  const auto final_y = [&](const auto& f) {
    return solve(Cpu(1), f, parameters_, rows_, {0, 1}, tight()).final_y();
  };
  const Matrix<double> y0 = normal_rows(3, 2);
  const Vector<double> rates = normal_rows(3, 1, 2);

  const Mlp third_input(parameters_, "third", {.sizes = {3, 1}});
  parameters_.set(third_input.handles()[0], Eigen::RowVector3d(0, 0, 1));
  parameters_.set(third_input.handles()[1], 0);
  const Matrix<double> own_rates = (-rates).array().exp().matrix().asDiagonal() * y0;
  EXPECT_TRUE(final_y(Hybrid(Decay{}, third_input)).isApprox(own_rates, 1e-8));

  const auto rate = [](auto /*t*/, auto /*y*/, auto context, auto /*p*/, auto terms) {
    terms[0] = context[0];
  };
  EXPECT_TRUE(final_y(Coupled(Decay{}, rate, 1)).isApprox(std::exp(-rates.mean()) * y0, 1e-8));
}

// With identity activations and unit weights, y' is the mean of a row's masks.
TEST(Dropout, DrawsEachRowItsOwnMasksWhateverTheTiles) {
  Parameters<double> parameters;
  const Mlp plain(parameters, "net", {.sizes = {1, 50, 1}, .activation = Activation::identity});
  const std::array values{0.0, 1.0, 1.0 / 50, 0.0};
  for (std::size_t i = 0; i < values.size(); ++i)
    parameters.edit(plain.handles()[i]).setConstant(values.at(i));
  const Matrix<double> y0 = Matrix<double>::Zero(200, 1);
  const Matrix<double> means =
      solve(Cpu(3), plain.with_dropout(0.2, Random(9)), parameters, y0, {0, 1}, {.tile_rows = 7})
          .final_y();
  EXPECT_TRUE(
      means.isApprox(dropout_masks<double>({0, 200}, 50, 0.2, Random(9)).rowwise().mean(), 1e-12));
  // The mean of 50 masks has variance 0.25 / 50.
  EXPECT_NEAR(means.mean(), 1, 0.02);
  EXPECT_NEAR((means.array() - 1).square().mean(), 0.005, 0.0015);
}

}  // namespace
}  // namespace costate::test
