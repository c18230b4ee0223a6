#include <costate/costate.hpp>

#include <numbers>

#include "support/helpers.hpp"
#include "support/stiff_cases.hpp"

namespace costate::test {
namespace {

using namespace stiff_problems;
using std::numbers::pi;

const std::array stiff_options{Options{.method = rosenbrock}, Options{.method = esdirk},
                               Options{.method = esdirk, .adjoint = Adjoint::discrete}};

/// One functor for many equations, since each type takes seconds to compile.
struct Mixed {
  enum class Kind : std::uint8_t {
    prothero,
    bernoulli,
    chain,
    forced,
    root,
    square,
    grid,
    late,
    switched,
    driven,
    saturated,
    hill,
    removable
  };
  Kind kind;
  Param k;

  void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    const auto rate = p(k, 0);
    const int n = y.size();
    switch (kind) {
      case Kind::prothero:
        dy[0] = -rate * (y[0] - sin(t)) + cos(t);
        break;
      case Kind::bernoulli:
        dy[0] = -rate * y[0] * y[0] * cos(t);
        break;
      case Kind::chain:
        dy[0] = -p(k, 1) * y[0];
        dy[1] = rate * (y[0] - y[1]);
        break;
      case Kind::forced:
        dy[0] = y[1];
        dy[1] = rate * (1 - y[0] * y[0]) * y[1] - y[0] + p(k, 1) * sin(t / 40);
        break;
      case Kind::root:
        dy[0] = rate * (1 - sqrt(y[0]));
        break;
      case Kind::square:
        dy[0] = rate * y[0] * y[0] + p(k, 1) * y[0];
        break;
      case Kind::switched:
        dy[0] = rate * ((t < 1 ? 0 : 1) - y[0]);
        dy[1] = y[2];
        dy[2] = y[0] - y[1];
        break;
      case Kind::driven:
        dy[0] = rate * (p(k, 1) * context[0] - y[0]);
        break;
      case Kind::saturated:
        dy[0] = -rate * y[0] / (p(k, 1) + y[0]);
        dy[1] = rate / (p(k, 1) + y[0]) * y[0] - 0.1 * y[1];
        break;
      case Kind::hill:
        dy[0] = -rate * pow(y[0], 4) / (pow(p(k, 1), 4) + pow(y[0], 4));
        break;
      case Kind::removable:
        dy[0] = -rate;
        dy[1] = (0.1 * (y[0] - 55) + 5.5) / (1 - exp(-y[0]) + (p(k, 1) > 0 ? 1e-10 : 0)) -
                0.1 * y[0] * (1 / (exp(y[0]) - 1));
        break;
      case Kind::grid: {
        const auto side = static_cast<int>(std::lround(std::sqrt(n)));
        const auto cell = [&](int i, int j) {
          return y[(i + side) % side * side + (j + side) % side];
        };
        for (int i = 0; i < side; ++i) {
          for (int j = 0; j < side; ++j)
            dy[i * side + j] = rate * (cell(i - 1, j) + cell(i + 1, j) + cell(i, j - 1) +
                                       cell(i, j + 1) - 4 * cell(i, j));
        }
        break;
      }
      case Kind::late:
        for (int i = 0; i < n; ++i) dy[i] = i == n - 1 ? -y[i] : -rate * y[i];
        if (y[n - 1] > 1e6) dy[0] += rate * y[n - 1];
        break;
    }
  }
};

class Stiff : public testing::Test {
 protected:
  using Kind = Mixed::Kind;

  Mixed pose(Kind kind, double rate, double other = 0) {
    values_ = {rate, other};
    return {kind, k_};
  }
  auto path(const auto& f, const Matrix<double>& y0, const Times& times, const Options& options) {
    return solve(cpu_, f, parameters_, y0, times, options);
  }
  /// Of `steps` equal ones, against `exact` at t = 2.
  double error_of(const Mixed& f, double y0, double exact, const Tableau& method, int steps) {
    return std::abs(
        path(f, one_row({y0}), {0, 2}, {.method = method, .steps = steps}).final_y()(0, 0) - exact);
  }

  Cpu cpu_{1};
  std::array<double, 2> values_{};
  Parameters<double> parameters_;
  Param k_ = parameters_.bind("k", values_.data(), {2});
};

void expect_relative(double found, double exact, double tolerance = 1e-3) {
  EXPECT_NEAR(found, exact, tolerance * std::abs(exact));
}

template <class F>
void expect_under_each_method() {
  for (const Options& options : stiff_options) {
    expect_stiff_case<F>(Cpu(1), stated(options.method, options.adjoint));
    expect_stiff_case<F>(Cpu(1), options);
  }
}

TEST(StiffCase, Robertson) { expect_under_each_method<Robertson>(); }
TEST(StiffCase, Hires) { expect_under_each_method<Hires>(); }
TEST(StiffCase, VanDerPol) { expect_under_each_method<VanDerPol>(); }
TEST(StiffCase, Brusselator) {
  for (Options options : stiff_options) {
    options = stated(options.method, options.adjoint);
    if (options.adjoint == Adjoint::discrete) options.jacobian = Sparsity::banded(2, 2);
    expect_stiff_case<Brusselator>(Cpu(1), options);
  }
}

TEST(StiffCoefficients, RosenbrockHasItsNodesAndADenseOutputOfOrderFour) {
  const detail::StiffCoefficients& stiff = *rosenbrock.stiff;
  // Applied to t' = 1, stage i gives k_i = drift_i, and lies at its node.
  for (int i = 0; i < rosenbrock.stages; ++i) {
    double coupled = 1;
    double node = 0;
    for (int j = 0; j < i; ++j) {
      coupled += stiff.coupling[i][j] * stiff.drift[j];
      node += rosenbrock.a[i][j] * stiff.drift[j];
    }
    EXPECT_NEAR(stiff.gamma * coupled, stiff.drift[i], 1e-12);
    EXPECT_NEAR(node, rosenbrock.c[i], 1e-12);
  }
  const double theta = 0.3;
  std::array<double, Tableau::max_stages> weights{};
  for (int i = 0; i < rosenbrock.stages; ++i) {
    const auto& d = rosenbrock.dense;
    weights.at(static_cast<std::size_t>(i)) =
        theta * (rosenbrock.b[i] + (1 - theta) * (d[0][i] + theta * (d[1][i] + theta * d[2][i])));
  }
  EXPECT_EQ(detail::rosenbrock_order_of(rosenbrock, weights.data(), theta), 4);
}

TEST_F(Stiff, EachMethodShowsOrderFive) {
  for (const Tableau& method : {rosenbrock, esdirk}) {
    const auto order = [&](const Mixed& f, double y0, double exact) {
      return std::log2(error_of(f, y0, exact, method, 32) / error_of(f, y0, exact, method, 64));
    };
    EXPECT_NEAR(order(pose(Kind::bernoulli, 1), 1, 1 / (1 + std::sin(2))), 5, 0.3) << method.name;
    EXPECT_NEAR(order(pose(Kind::prothero, 2), 0, std::sin(2)), 5, 0.3) << method.name;
  }
}

// Far into the stiff range, the error is h^q / rate, with the order q of the stages. Rodas5P also
// meets the conditions that raise that to 3.
TEST_F(Stiff, EachMethodKeepsItsStiffOrderOnProtheroRobinson) {
  const Mixed f = pose(Kind::prothero, 1e4);
  for (const auto& [method, order] : {std::pair(rosenbrock, 3), std::pair(esdirk, 2)}) {
    const double coarse = error_of(f, 0, std::sin(2), method, 32);
    EXPECT_NEAR(std::log2(coarse / error_of(f, 0, std::sin(2), method, 64)), order, 0.2)
        << method.name;
    EXPECT_LT(coarse, 1e-4 * std::pow(2.0 / 32, order));
  }
}

TEST_F(Stiff, OneLongStepDampsAllOfAFastMode) {
  for (const Tableau& method : {rosenbrock, esdirk}) {
    const auto end =
        path(pose(Kind::square, 0, -1e9), one_row({1}), {0, 1}, {.method = method, .steps = 1});
    EXPECT_LT(std::abs(end.final_y()(0, 0)), 1e-6) << method.name;
  }
}

TEST_F(Stiff, OutputsBetweenStepsAreAsAccurateAsTheSteps) {
  std::vector<double> times(101);
  for (int j = 0; double& t : times) t = 0.1 * j++;
  for (const Tableau& method : {rosenbrock, esdirk}) {
    const auto found = path(pose(Kind::prothero, 1e9), one_row({0}), times,
                            {.method = method, .rtol = 1e-6, .atol = 1e-6});
    for (int j = 0; const double t : times)
      EXPECT_NEAR(found.y(j++)(0, 0), std::sin(t), 1e-5) << method.name;
    EXPECT_LT(found.reports()[0].steps, 1000);
  }
}

// After its first moments, the chain has y[1] = y0[0] rate / (rate - slow) exp(-slow t).
constexpr double fast = 1e7;
constexpr double slow = 0.5;
double chain_at(double t) { return fast / (fast - slow) * std::exp(-slow * t); }

TEST_F(Stiff, RowsHaveTheirOwnTimesAndGradientsByThem) {
  const Times times(std::vector<std::vector<double>>{{0, 1, 3}, {1, 2}});
  for (const Options& options : stiff_options) {
    const auto found =
        path(pose(Kind::chain, fast, slow), Matrix<double>{{1, 0}, {2, 5}}, times, options);
    const auto gradient = found.backward(Matrix<double>{{0, 1}, {0, 1}});
    expect_relative(found.y(1)(0, 1), chain_at(1), 1e-4);
    expect_relative(gradient.flat()[1], -3 * chain_at(3) - 2 * chain_at(1));
    expect_relative(gradient.y0(1, 0), chain_at(1));
    expect_relative(gradient.row_times(0, 2), -slow * chain_at(3));
    expect_relative(gradient.row_times(1, 1), -2 * slow * chain_at(1));
  }
}

TEST_F(Stiff, AnEventOnTheFastColumnHasItsTimeAndGradient) {
  const auto level = [](auto /*t*/, auto y, auto /*p*/) { return y[1] - 0.25; };
  const auto system = System(pose(Kind::chain, fast, slow)).stop_when(level, Crossing::falling);
  for (const Options& options : stiff_options) {
    const auto found = path(system, one_row({1, 0}), {0, 10}, options);
    const double time = std::log(4 * chain_at(0)) / slow;
    expect_relative(found.event_times()(0, 0), time, 1e-4);
    const auto gradient = found.backward(one_row({0, 0}), one_row({1}));
    expect_relative(gradient.flat()[1], -time / slow);
    expect_relative(gradient.y0(0, 0), 1 / slow);
  }
}

// The state follows gain x the signal, late by 1 / rate.
TEST_F(Stiff, ASignalDrivesAFastColumn) {
  const Signal signal{{0, 1, 3}, {one_row({0}), one_row({2}), one_row({1})}, Interpolation::linear};
  const auto system = System(pose(Kind::driven, 1e3, 3)).driven_by(signal);
  for (const Options& options : stiff_options) {
    const auto found = path(system, one_row({0}), {0, 2}, options);
    const auto gradient = found.backward(one_row({1}));
    expect_relative(found.final_y()(0, 0), 3 * (1.5 + 0.5e-3), 1e-5);
    expect_relative(gradient.flat()[0], -1.5e-6, 1e-2);
    expect_relative(gradient.flat()[1], 1.5 + 0.5e-3);
    expect_relative(gradient.signal[2](0, 0), 3 * (0.5 - 0.5e-3));
    EXPECT_LT(found.reports()[0].steps, 200);
  }
}

TEST_F(Stiff, JvpGivesTheTangent) {
  const Mixed f = pose(Kind::chain, fast, slow);
  Perturbation direction(parameters_);
  direction.flat() << 0, 1;
  for (const Tableau& method : {rosenbrock, esdirk}) {
    const auto found =
        jvp(cpu_, f, parameters_, one_row({1, 0}), {0, 3}, direction, {.method = method});
    expect_relative(found.derivatives.final_y()(0, 1), -3 * chain_at(3), 1e-4);
  }
}

TEST_F(Stiff, AForcedRelaxationOscillatorHasTheGradientOfFiniteDifferences) {
  const auto end = [&](double rate, double force, const Options& options) {
    return path(pose(Kind::forced, rate, force), one_row({2, 0}), {0, 150}, options);
  };
  const Options tight{.method = dop853, .rtol = 1e-12, .atol = 1e-12};
  const double by_rate =
      (end(100.001, 0.3, tight).final_y() - end(99.999, 0.3, tight).final_y())(0, 0) / 0.002;
  for (Options options : stiff_options) {
    options.rtol = 1e-5;
    expect_relative(end(100, 0.3, options).backward(one_row({1, 0})).flat()[0], by_rate, 2e-3);
  }
  // An explicit method gets there by solving again.
  expect_relative(end(100, 0.3, {}).backward(one_row({1, 0})).flat()[0], by_rate, 2e-3);
}

TEST_F(Stiff, TheDiscreteAdjointIsTheDerivativeOfFixedSteps) {
  const Options options{.method = esdirk, .steps = 5};
  const auto end = [&](double rate, double t) {
    return path(pose(Kind::bernoulli, rate), one_row({1}), {0, 0.5, t}, options);
  };
  const auto loss = [&](double rate, double t) { return end(rate, t).all_y().sum(); };
  const double by_rate = (loss(3 + 1e-5, 1.4) - loss(3 - 1e-5, 1.4)) / 2e-5;
  const double by_end = (loss(3, 1.4 + 1e-5) - loss(3, 1.4 - 1e-5)) / 2e-5;
  const auto gradient = end(3, 1.4).backward(one_row({1, 1, 1}));
  expect_relative(gradient.flat()[0], by_rate, 1e-7);
  expect_relative(gradient.times[2], by_end, 1e-7);
}

// With s = sqrt(y), rate t = -2 (s + log(1 - s)).
TEST_F(Stiff, AStartWhereTheJacobianIsInfiniteIsSolved) {
  for (const Tableau& method : {rosenbrock, esdirk}) {
    const auto found = path(pose(Kind::root, 1), one_row({0}), {0, -2 * (0.5 + std::log(0.5))},
                            {.method = method});
    expect_relative(found.final_y()(0, 0), 0.25, 1e-4);
  }
}

TEST_F(Stiff, EveryKindOfMatrixGivesTheModeOfAGrid) {
  const int side = 7;
  Matrix<double> y0(1, side * side);
  std::vector<std::pair<int, int>> neighbours;
  for (int cell = 0; cell < side * side; ++cell) {
    y0(0, cell) =
        std::cos(2 * pi * (cell / side + 2 * (cell % side)) / side);  // NOLINT(*-integer-division)
    for (const int step : {1, side - 1}) {
      neighbours.emplace_back(cell, (cell + step * side) % (side * side));
      neighbours.emplace_back(cell, cell - cell % side + (cell + step) % side);
    }
  }
  const double decay = 4 - 2 * std::cos(2 * pi / side) - 2 * std::cos(4 * pi / side);
  for (const Sparsity& sparsity : {Sparsity(), Sparsity::dense(), Sparsity::of(neighbours)}) {
    const auto found =
        path(pose(Kind::grid, 0.5), y0, {0, 1}, {.method = rosenbrock, .jacobian = sparsity});
    EXPECT_TRUE(found.final_y().isApprox(std::exp(-decay / 2) * y0, 1e-5));
    expect_relative(found.backward(y0).flat()[0], -decay * std::exp(-decay / 2) * y0.squaredNorm(),
                    1e-4);
  }
  for (const Options& options :
       {Options{.method = rosenbrock, .jacobian = Sparsity::banded(side, side)},
        Options{.method = esdirk, .jacobian = Sparsity::of({}), .keep_good_rows = true}}) {
    EXPECT_TRUE(throws<SolveError>(
        "outside the pattern", [&] { return path(pose(Kind::grid, 0.5), y0, {0, 1}, options); }));
  }
}

TEST_F(Stiff, ABranchThatTheSearchMissesFallsBackToADenseMatrix) {
  Matrix<double> y0 = Matrix<double>::Ones(2, 48);
  y0(1, 47) = 1e7;
  const auto found =
      path(pose(Kind::late, 1e3), y0, {0, 1}, {.method = rosenbrock, .tile_rows = 1});
  expect_relative(found.final_y()(1, 0), 1e7 * std::exp(-1) / 0.999, 1e-4);
  expect_relative(found.backward(Matrix<double>::Ones(2, 48)).y0(1, 47),
                  std::exp(-1) * (1 + 1 / 0.999));
}

TEST_F(Stiff, AJumpAtAFixedTimeTakesAVeryShortStepAndKeepsTheGradient) {
  for (const Options& options : stiff_options) {
    const auto found = path(pose(Kind::switched, 100), one_row({0, 1, 0}), {0, 2}, options);
    expect_relative(found.backward(one_row({0, 1, 0})).y0(0, 1), std::cos(2), 1e-4);
  }
}

TEST_F(Stiff, AFastModeMayBeShorterThanTheResolutionOfTime) {
  for (const Options& options : stiff_options) {
    const auto gradient = path(pose(Kind::chain, 1e8, 1e-9), one_row({1, 0}), {0, 1e9}, options)
                              .backward(one_row({0, 1}));
    expect_relative(gradient.flat()[1], -1e9 * std::exp(-1));
    expect_relative(gradient.y0(0, 0), std::exp(-1));
  }
}

// Two forms exchange at `rate`, and one of them decays, so their sum decays at half of its rate.
TEST(StiffInFloat, AGradientIsRightOrRefused) {
  for (const Options& options : stiff_options) {
    const auto gradient = [&](float rate) {
      Parameters<float> parameters;
      const auto f = [rate, loss = parameters.add("loss", 0.7F)](auto /*t*/, auto y, auto p,
                                                                 auto dy) {
        dy[0] = rate * (y[1] - y[0]);
        dy[1] = -dy[0] - p[loss] * y[1];
      };
      return solve(Cpu(1), f, parameters, Matrix<float>{{1, 0}}, {0, 2}, options)
          .backward(Matrix<float>{{1, 1}});
    };
    const Gradient<float> mild = gradient(1e4F);
    expect_relative(mild.flat()[0], -std::exp(-0.7), 3e-3);
    EXPECT_LT(mild.reports[0].backward_steps, 1000);
    EXPECT_TRUE(throws<SolveError>("Solve in double", [&] { return gradient(1e7F); }));
  }
}

TEST(StiffLayout, AGridIsOrderedForLittleFillAndFewColours) {
  const int side = 30;
  detail::Pattern pattern;
  for (int cell = 0; cell < side * side; ++cell) {
    auto& row = pattern.emplace_back();
    for (const int other : {cell - side, cell - 1, cell, cell + 1, cell + side}) {
      const bool is_beside = std::abs(other % side - cell % side) <= 1;
      if (is_beside && other >= 0 && other < side * side) row.push_back(other);
    }
  }
  // In its own order, the band would fill to twice this.
  EXPECT_LT(std::ssize(detail::LuLayout(pattern).columns), side * side * side);
  EXPECT_LE(std::ranges::max(detail::colour_columns(pattern)), 8);
}

struct ProtheroByHand {
  Param k;

  void evaluate(const Batch<double>& in, Columns<double> dy) const {
    dy.array() = -in[k][0] * (in.y.array() - in.t.array().sin());
  }
  void pull_back(const Batch<double>& in, ConstColumns<double> dy_bar,
                 BatchCotangents<double>& bar) const {
    bar.y = -in[k][0] * dy_bar;
    bar.t.array() = in[k][0] * in.t.array().cos() * dy_bar.array();
    bar[k][0] = -(dy_bar.array() * (in.y.array() - in.t.array().sin())).sum();
  }
};

TEST_F(Stiff, HandWrittenDynamicsBringTheirJacobian) {
  const auto exact = [](double k) { return k * (k * std::sin(2) - std::cos(2)) / (k * k + 1); };
  pose(Kind::prothero, 300);
  for (const Options& options : stiff_options) {
    const auto found = path(ProtheroByHand{k_}, one_row({0}), {0, 2}, options);
    expect_relative(found.final_y()(0, 0), exact(300), 1e-5);
    expect_relative(found.backward(one_row({1})).flat()[0], exact(300.5) - exact(299.5), 1e-2);
    EXPECT_LT(found.reports()[0].steps, 150);
  }
}

TEST(StiffBatch, TheBitsDependOnNeitherThreadsNorMemory) {
  Data data = Hires::data();
  Parameters<double> parameters;
  const Hires f{parameters.bind("k", data.rates.data(), {3})};
  const Matrix<double> y0 =
      one_row(data.y0).replicate(11, 1).cwiseProduct(normal_rows(11, 8).cwiseAbs());
  for (Options options : stiff_options) {
    options.rtol = 1e-3;
    options.tile_rows = 4;
    const auto run = [&](int threads) {
      const auto path = solve(Cpu(threads), f, parameters, y0, {0, 5}, options);
      return std::pair(path.final_y(), path.backward(path.final_y()));
    };
    const auto [states, gradient] = run(1);
    options.memory_per_row = 0;
    const auto [other_states, other] = run(3);
    EXPECT_TRUE(same_bits(states, other_states));
    EXPECT_TRUE(same_bits(gradient.flat(), other.flat()));
    EXPECT_TRUE(same_bits(solve(Cpu(1), f, parameters, y0.row(7), {0, 5}, options).final_y(),
                          states.row(7)));
  }
}

TEST_F(Stiff, AStepWithNoSolutionHasAStatusOfItsOwn) {
  const auto status = [&](const Mixed& f, const Tableau& method) {
    return path(f, one_row({1}), {0, 1}, {.method = method, .steps = 1, .keep_good_rows = true})
        .reports()[0]
        .status;
  };
  for (const Tableau& method : {rosenbrock, esdirk})
    EXPECT_EQ(status(pose(Kind::square, 0, 1 / method.stiff->gamma), method),
              Status::singular_matrix);
  EXPECT_EQ(status(pose(Kind::square, 2), esdirk), Status::newton_failure);
}

TEST_F(Stiff, AnAdaptiveStepIsRetriedWhereItsMatrixIsSingular) {
  for (const Tableau& method : {rosenbrock, esdirk}) {
    const double rate = 1 / method.stiff->gamma;
    const auto found = path(pose(Kind::square, 0, rate), one_row({1}), {0, 1},
                            {.method = method, .first_step = 1});
    expect_relative(found.final_y()(0, 0), std::exp(rate), 1e-4);
    EXPECT_TRUE(throws<SolveError>("blew up", [&] {
      return path(pose(Kind::square, 1), one_row({1}), {0, 2}, {.method = method});
    }));
  }
}

// As Km falls, the substrate runs out at t = 1 / V, and P(3) = 10 V (exp(0.1 / V) - 1) exp(-0.3).
TEST_F(Stiff, NoStepPassesOverAPoleOfTheState) {
  const double product = 10 * std::expm1(0.1) * std::exp(-0.3);
  const auto expect_right = [&](double km, const Options& options) {
    const auto found = path(pose(Kind::saturated, 1, km), one_row({1, 0}), {0, 3}, options);
    expect_relative(found.final_y()(0, 1), product);
    expect_relative(found.backward(one_row({0, 1}))[k_][0], product - std::exp(-0.2));
  };
  expect_right(1e-4, {});
  for (const double km : {1e-6, 1e-9}) {
    for (const Options& options : stiff_options) expect_right(km, options);
  }
  for (const double km : {1e-8, 1e-15}) {
    EXPECT_TRUE(throws<SolveError>("zero of a denominator", [&] {
      return path(pose(Kind::saturated, 1, km), one_row({1, 0}), {0, 3}, {.max_steps = 500});
    }));
  }
}

// V t = 1 - y + K^4 (1 / y^3 - 1) / 3, and the derivative by V is t y' / V.
TEST_F(Stiff, NoStepPassesOverTheDepletionOfAHillRate) {
  for (const double k : {0.02, 1e-4}) {
    const double y = k / 4;
    const double t = 1 - y + std::pow(k, 4) * (std::pow(y, -3) - 1) / 3;
    for (const Options& options :
         {Options(), stiff_options[0], Options{.rtol = 1e-9, .atol = 1e-12}}) {
      const auto found = path(pose(Kind::hill, 1, k), one_row({1}), {0, t}, options);
      expect_relative(found.final_y()(0, 0), y);
      expect_relative(found.backward(one_row({1}))[k_][0], -t / 257, 1e-2);
    }
  }
}

// The two quotients differ by x / 10, and x goes from 1 to 1 - 3 V.
TEST_F(Stiff, ARemovableSingularityIsNoPole) {
  for (const double guard : {-1, 1}) {
    const auto found = path(pose(Kind::removable, 1, guard), one_row({1, 0}), {0, 3}, {});
    expect_relative(found.final_y()(0, 1), -0.15);
    expect_relative(found.backward(one_row({0, 1}))[k_][0], -0.45);
    EXPECT_LT(found.reports()[0].steps, 20);
  }
}

TEST_F(Stiff, WhatAStiffMethodCannotDoIsRefusedWithARemedy) {
  const Mixed f = pose(Kind::prothero, 1e6);
  const auto refuses = [&](const std::string& part, const Options& options) {
    return throws<UsageError>(
        part, [&] { return path(f, one_row({0}), {0, 1}, options).backward(one_row({1})); });
  };
  EXPECT_TRUE(refuses("or costate::esdirk", {.method = rosenbrock, .adjoint = Adjoint::discrete}));
  EXPECT_TRUE(refuses("use costate::esdirk", {.method = rosenbrock, .steps = 10}));
  EXPECT_TRUE(refuses("Use the checkpointed", {.method = esdirk, .adjoint = Adjoint::backsolve}));
  EXPECT_TRUE(refuses("the entry (0, 1)", {.method = esdirk, .jacobian = Sparsity::of({{0, 1}})}));
  EXPECT_TRUE(throws<UsageError>("negative", [] { return Sparsity::banded(-1, 0); }));
  EXPECT_TRUE(throws<UsageError>("<costate/stiff.hpp>", [] { return method_named("rosenbrock"); }));
  EXPECT_TRUE(throws<SolveError>(
      "costate::rosenbrock", [&] { return path(f, one_row({0}), {0, 1}, {.max_steps = 200}); }));
  const auto typed = [](double /*t*/, auto y, auto /*p*/, auto dy) { dy[0] = -y[0]; };
  EXPECT_TRUE(throws<UsageError>(
      "needs the Jacobian", [&] { return path(typed, one_row({0}), {0, 1}, {.method = esdirk}); }));
}

}  // namespace
}  // namespace costate::test
