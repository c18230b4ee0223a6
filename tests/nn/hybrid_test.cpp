// Networks with physics, with integrals, with dropout, and under second derivatives.

#include <costate/nn/hybrid.hpp>
#include <costate/sharding/arguments/integrals.hpp>
#include <costate/sharding/arguments/lock_step.hpp>
#include <costate/sharding/arguments/odeint_system.hpp>
#include <costate/sharding/arguments/system.hpp>

#include <numeric>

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

/// A network whose one output is the sum of its inputs, each times its weight.
Mlp weighted_sum(Parameters<double>& parameters, const Eigen::RowVectorXd& weights) {
  Mlp network(parameters, "sum", {.sizes = {static_cast<int>(weights.size()), 1}});
  parameters.set(network.handles()[0], weights);
  parameters.set(network.handles()[1], 0);
  return network;
}

TEST_F(Hybrids, GiveTheNetworkTheChosenColumnsInOrder) {
  const auto all = [](auto /*t*/, auto y, auto learned, auto /*p*/, auto dy) {
    for (int i = 0; i < y.size(); ++i) dy[i] = learned[0];
  };
  std::vector<double> y(200);
  std::iota(y.begin(), y.end(), 1);
  std::vector<int> even(100);
  std::ranges::generate(even, [column = -2]() mutable { return column += 2; });
  for (const std::vector<int>& columns : {{}, {7}, {0, 2, 4, 9, 8, 199, 1}, even}) {
    const Eigen::RowVectorXd weights = normal_rows(1, static_cast<int>(columns.size()) + 1);
    double expected = 0.5 * weights.tail(1).value();
    for (Index i = 0; const int column : columns) expected += weights[i++] * (column + 1);
    Parameters<double> parameters;
    const Hybrid f(all, weighted_sum(parameters, weights), columns);
    std::vector<double> slope(y.size());
    OdeintSystem(f, parameters, {0.5})(y, slope, 0);
    EXPECT_NEAR(slope[0], expected, 1e-10);
  }
}

TEST_F(Hybrids, HaveDerivativesThroughChosenColumns) {
  const Hybrid reversed(spring_, network_, {1, 0});
  EXPECT_LT(check(reversed, tight()).worst_error(), 1e-6);
  expect_second_order(reversed, parameters_, rows_, {.method = heun, .steps = 3});

  Parameters<double> parameters;
  const Spring spring{parameters.add("stiffness", 2), parameters.add("gain", 0.5)};
  const Hybrid speed_only(spring, Mlp(parameters, "net", {.sizes = {1, 4, 1}}), {1});
  expect_second_order(speed_only, parameters, rows_, tight());
}

TEST_F(Hybrids, NameBadColumns) {
  const auto refuses = [&](const char* words, const std::vector<int>& columns) {
    return throws<UsageError>(words, [&] { return check(Hybrid(spring_, network_, columns), {}); });
  };
  EXPECT_TRUE(refuses("{0, -1} include -1", {0, -1}));
  EXPECT_TRUE(refuses("{1, 1} include 1 twice", {1, 1}));
  EXPECT_TRUE(refuses("{2, 0} include 2, but y0 has 2 columns", {2, 0}));
  EXPECT_TRUE(refuses("takes 3 values, but the columns {1} are 1 and the context has 1", {1}));
  std::vector<int> squares(33);
  std::ranges::generate(squares, [i = 0]() mutable { return ++i, i * i; });
  EXPECT_TRUE(refuses("more than 16 runs", squares));
  squares.pop_back();
  EXPECT_NO_THROW(Hybrid(spring_, network_, squares));
}

struct Shrink {
  static constexpr bool branch_free = true;
  static constexpr int state_size = 1;
  Param rate;

  void operator()(auto /*t*/, auto y, auto p, auto dy) const { dy[0] = -p[rate] * y[0]; }
};

struct Costs {
  static constexpr bool branch_free = true;
  Param weight;

  void operator()(auto /*t*/, auto y, auto context, auto dy, auto p, auto rates) const {
    rates[0] = context[0] * y[y.size() - 1];
    rates[1] = p[weight] * dy[dy.size() - 1] * dy[dy.size() - 1];
  }
};

// From y = 3 exp(-k t), the integrals of 5 y and k y'^2 up to t = 1 are 15 (1 - exp(-k)) / k and
// 4.5 k^2 (1 - exp(-2 k)).
TEST(Integrals, MatchClosedFormsBesideAFunctor) {
  Parameters<double> parameters;
  const Param k = parameters.add("k", 2);
  const Integrals f(Shrink{k}, Costs{k}, 2);
  const InitialValues<double> rows(Matrix<double>{{3, 0, 1}}, Matrix<double>{{5}});
  const double once = std::exp(-2);
  const double twice = std::exp(-4);
  const auto path = solve(Cpu(1), f, parameters, rows, {0, 1}, tight());
  const Matrix<double> expected{{3 * once, 7.5 * (1 - once), 1 + 18 * (1 - twice)}};
  EXPECT_TRUE(path.final_y().isApprox(expected, 1e-9));

  const Gradient<double> gradient = path.backward(Matrix<double>{{0, 1, 1}});
  EXPECT_NEAR(gradient.flat()[0], 7.5 * once - 3.75 * (1 - once) + 18 * (1 + twice), 1e-7);
  EXPECT_NEAR(gradient.context(0, 0), 1.5 * (1 - once), 1e-8);

  for (const int columns : {1, 2}) {
    EXPECT_TRUE(throws<UsageError>("Add 2 after those of the dynamics", [&] {
      return solve(Cpu(1), f, parameters, normal_rows(1, columns), {0, 1});
    }));
  }
  EXPECT_TRUE(throws<UsageError>("count is 0", [&] { return Integrals(Shrink{k}, Costs{k}, 0); }));
}

TEST_F(Hybrids, KeepIntegralsFromTheNetwork) {
  Parameters<double> parameters;
  const Spring spring{parameters.add("stiffness", 2), parameters.add("gain", 0.5)};
  const Hybrid plain(spring, Mlp(parameters, "net", {.sizes = {3, 2, 1}}));
  const Integrals f(plain, Costs{spring.stiffness}, 2);
  const auto final_y = [&](const auto& dynamics, const Matrix<double>& y0) {
    return solve(Cpu(1), dynamics, parameters, {y0, rows_.context}, {0, 1}, tight()).final_y();
  };
  const Matrix<double> y0 = normal_rows(3, 4);
  EXPECT_TRUE(final_y(f, y0).leftCols(2).isApprox(final_y(plain, y0.leftCols(2)), 1e-8));

  const InitialValues<double> row(y0.topRows(1), rows_.context.topRows(1));
  const auto total = [](Index /*row*/, int /*j*/, auto y) { return y[0] + y[2] + y[3]; };
  for (const Adjoint adjoint : strategies) {
    const auto result = check_gradient(Cpu(1), f, parameters, row, {0, 1}, total, tight(adjoint));
    EXPECT_LT(result.worst_error(), 1e-6);
  }
  expect_second_order(f, parameters, {y0, rows_.context}, {.method = heun, .steps = 3});

  EXPECT_TRUE(throws<UsageError>("Add 2 after", [&] { return final_y(f, normal_rows(3, 3)); }));
  EXPECT_TRUE(throws<UsageError>("see only 4 of the 6 columns",
                                 [&] { return final_y(f, normal_rows(3, 6)); }));
}

// y = 1 - exp(-k t), whose derivative by k is faint beside that by c once it has settled.
TEST(Integrals, KeepSmallDerivativesOfThePhysicsRight) {
  Parameters<double> parameters;
  const Param k = parameters.add("k", 1);
  const Param c = parameters.add("c", 1);
  const auto settle = [=](auto /*t*/, auto y, auto /*learned*/, auto p, auto dy) {
    dy[0] = p[k] * (p[c] - y[0]);
  };
  const Integrals f(Hybrid(settle, weighted_sum(parameters, Eigen::RowVectorXd::Ones(1))),
                    FirstColumn{}, 1);
  for (const double end : {10, 15, 20}) {
    const auto path = solve(Cpu(1), f, parameters, Matrix<double>{{0, 0}}, {0, end});
    EXPECT_NEAR(path.backward(Matrix<double>{{1, 0}})[k].value() / (end * std::exp(-end)), 1, 0.01)
        << end;
  }
}

TEST(Integrals, RefuseAContextThatNothingReads) {
  Parameters<double> parameters;
  const Integrals f(Shrink{parameters.add("k", 2)}, FirstColumn{}, 1);
  std::array<double, 2> slope{};
  EXPECT_TRUE(throws<UsageError>("the dynamics take none", [&] {
    OdeintSystem(f, parameters, {0.5})(std::array{1.0, 0.0}, slope, 0);
  }));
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
