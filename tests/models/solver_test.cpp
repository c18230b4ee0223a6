// The Solver. It shares a program with allocation_test.cpp, which counts the allocations.

#include <costate/costate.hpp>
#include <costate/solver.hpp>

#include <numeric>
#include <thread>

#include "../../bench/hand_written_decay.hpp"
#include "support/allocations.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

using Numbers = std::vector<double>;

/// The inputs of one row, which also serve as room for the derivatives by them.
struct RowCase {
  Numbers y0;
  Numbers times;
  Numbers context = {};
  Numbers signal = {};
  Numbers parameters = {};
};

struct RowAnswer {
  Numbers states;
  RowCase bars;
  RowReport report;
};

/// Of a loss that is linear in the states.
Numbers loss_weights(std::size_t count) {
  Numbers weights(count);
  for (std::size_t i = 0; i < count; ++i) weights[i] = std::cos(static_cast<double>(i));
  return weights;
}

/// Solves and differentiates, which must not allocate.
RowAnswer answer_of(auto& solver, const Parameters<double>& parameters, const RowCase& row,
                    bool by_times = false) {
  RowAnswer answer{Numbers(row.y0.size() * row.times.size()), row, {}};
  RowCase& bars = answer.bars;
  bars.parameters.resize(static_cast<std::size_t>(parameters.size()));
  if (!by_times) bars.times.clear();
  const Numbers dloss_dy = loss_weights(answer.states.size());
  allocations = 0;
  solver.solve({row.y0, row.context, row.signal, row.times}, answer.states);
  answer.report =
      solver.backward(dloss_dy, {bars.y0, bars.context, bars.signal, bars.times, bars.parameters});
  EXPECT_EQ(allocations.load(), 0);
  return answer;
}

void expect_close(const Numbers& actual, const Numbers& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_NEAR(actual[i], expected[i], tolerance * (1 + std::abs(expected[i]))) << "value " << i;
}

/// Compares with central differences. Of a large block, it tries a few values and the last.
void expect_right_gradient(auto& solver, Parameters<double>& parameters, RowCase row,
                           double tolerance, bool by_times = false) {
  RowAnswer answer = answer_of(solver, parameters, row, by_times);
  const Numbers weights = loss_weights(answer.states.size());
  const auto expect = [&](double& value, double derivative) {
    const double original = value;
    double difference = 0;
    for (const double sign : {1.0, -1.0}) {
      value = original + sign * 1e-5;
      allocations = 0;
      solver.solve({row.y0, row.context, row.signal, row.times}, answer.states);
      EXPECT_EQ(allocations.load(), 0);
      difference +=
          sign * std::inner_product(weights.begin(), weights.end(), answer.states.begin(), 0.0);
    }
    value = original;
    EXPECT_NEAR(derivative, difference / 2e-5, tolerance * (1 + std::abs(derivative)));
  };
  for (const auto input : {&RowCase::y0, &RowCase::times, &RowCase::context, &RowCase::signal}) {
    for (std::size_t i = 0; i < (answer.bars.*input).size(); ++i)
      expect((row.*input)[i], (answer.bars.*input)[i]);
  }
  for (const ParameterBlock& block : parameters.blocks()) {
    const Param handle = block.handle;
    for (int i = handle.size - 1; i >= 0; i -= 1 + handle.size / 3) {
      const double derivative = *(answer.bars.parameters.begin() + handle.offset + i);
      if (block.role == Role::trained) {
        expect(parameters.edit(handle)[i], derivative);
      } else {
        EXPECT_EQ(derivative, 0);
      }
    }
  }
}

/// y_i' = -rate_i y_i + the context's sum + growth t y_0 y_last. Without growth it has a closed
/// form.
struct KeptDecay {
  Param rates;
  const double* growth;
  int* calls = nullptr;  // If it is set, the dynamics are noisy.

  void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    for (int i = 0; i < y.size(); ++i) {
      dy[i] = *growth * t * y[0] * y[y.size() - 1] - p(rates, i) * y[i];
      for (int k = 0; k < context.size(); ++k) dy[i] += context[k];
    }
    if (calls != nullptr) dy[0] += ++*calls;
  }
};

struct DecayCase {
  Parameters<double> parameters;
  double growth;
  KeptDecay dynamics;
  RowCase row;

  DecayCase(int size, double grows, Numbers times = {0, 0.33, 0.5, 1.45, 1.5})
      : growth(grows),
        dynamics{parameters.add("rates", Vector<double>::LinSpaced(size, 0.5, 2)), &growth},
        row{loss_weights(static_cast<std::size_t>(size)), std::move(times), {0.3, -0.1}} {}

  [[nodiscard]] Solver<double, KeptDecay> solver(const Options& options) const {
    return {dynamics,
            parameters,
            {static_cast<int>(row.y0.size()), 2, static_cast<int>(row.times.size())},
            options};
  }
};

// Up to four columns have loops of their own, and thirty use the tape.
TEST(Solver, MatchesAClosedForm) {
  for (const int size : {1, 2, 3, 4, 5, 30}) {
    for (const Options& options :
         {Options{.method = rk4, .steps = 150}, Options{.rtol = 1e-9, .atol = 1e-9}}) {
      const DecayCase decay(size, 0, {0, 1});
      auto solver = decay.solver(options);
      const RowAnswer answer = answer_of(solver, decay.parameters, decay.row);
      const Numbers weights = loss_weights(answer.states.size());
      for (std::size_t i = 0, n = decay.row.y0.size(); i < n; ++i) {
        const double rate = decay.parameters[decay.dynamics.rates][static_cast<Index>(i)];
        const double rest = 0.2 / rate;
        const double left = std::exp(-rate);
        const double y0 = decay.row.y0[i];
        EXPECT_NEAR(answer.states[n + i], rest + (y0 - rest) * left, 1e-7);
        EXPECT_NEAR(answer.bars.y0[i], weights[i] + weights[n + i] * left, 1e-7);
        EXPECT_NEAR(answer.bars.parameters[i],
                    weights[n + i] * (rest / rate * (left - 1) - (y0 - rest) * left), 1e-7);
      }
    }
  }
}

// Without memory for its steps, a solver takes the general path.
TEST(Solver, FastPathMatchesTheGeneralOne) {
  for (const Tableau& method :
       {euler, midpoint, heun, bosh3, rk4, rk38, dopri5, tsit5, cash_karp}) {
    for (const int size : {2, 5}) {
      for (const Numbers& times :
           {Numbers{0, 0, 0.33, 0.5, 1.45, 1.5}, Numbers{1, 0.7, 0.7, 0.2}}) {
        SCOPED_TRACE(method.name);
        const DecayCase decay(size, 0.4, times);
        auto fast = decay.solver({.method = method, .steps = 6});
        auto general = decay.solver({.method = method, .steps = 6, .memory_per_row = 0});
        const RowAnswer actual = answer_of(fast, decay.parameters, decay.row);
        const RowAnswer expected = answer_of(general, decay.parameters, decay.row);
        expect_close(actual.states, expected.states, 1e-13);
        for (const auto part : {&RowCase::y0, &RowCase::context, &RowCase::parameters})
          expect_close(actual.bars.*part, expected.bars.*part, 1e-13);
        EXPECT_EQ(actual.report.steps, 6);
        // Only the fast path spares the last slope, where no output needs it.
        EXPECT_EQ(actual.report.evaluations, expected.report.evaluations - (times[0] == 1 ? 1 : 0));
      }
    }
  }
}

TEST(Solver, DifferentiatesByEveryInputUnderEveryStrategy) {
  DecayCase decay(3, 0.4);
  decay.parameters.add("frozen", 1.0, Role::frozen);
  for (const Adjoint adjoint : strategies) {
    auto solver = decay.solver({.rtol = 1e-10, .atol = 1e-10, .adjoint = adjoint});
    expect_right_gradient(solver, decay.parameters, decay.row, 1e-5, /*by_times=*/true);
  }
  for (const Tableau& method : {rk4, dop853}) {
    auto solver = decay.solver({.method = method, .steps = 7});
    expect_right_gradient(solver, decay.parameters, decay.row, 1e-7, /*by_times=*/true);
  }
  auto solver = decay.solver({});
  EXPECT_LT(answer_of(solver, decay.parameters, decay.row).report.gradient_error, 1e-3);
}

TEST(Solver, AllocatesOnlyWhenItIsMadeEvenOnAnotherThread) {
  const DecayCase decay(30, 0.1);
  allocations = 0;
  auto made = decay.solver({});
  EXPECT_GT(allocations.load(), 0);
  std::thread([&, solver = std::move(made)]() mutable {
    answer_of(solver, decay.parameters, decay.row);
  }).join();
}

TEST(Solver, ReportsFailureWithoutAllocating) {
  for (const int steps : {0, 40}) {
    DecayCase decay(1, 50);
    auto solver = decay.solver({.steps = steps, .keep_good_rows = true});
    const RowAnswer failed = answer_of(solver, decay.parameters, decay.row);
    EXPECT_NE(failed.report.status, Status::ok);
    EXPECT_TRUE(std::isnan(failed.states.back()) && std::isnan(failed.bars.parameters[0]));
    auto strict = decay.solver({.steps = steps});
    EXPECT_THROW(answer_of(strict, decay.parameters, decay.row), SolveError);
    decay.growth = 0;
    EXPECT_EQ(answer_of(solver, decay.parameters, decay.row).report.status, Status::ok);
    decay.row.context[0] = NAN;
    EXPECT_EQ(answer_of(solver, decay.parameters, decay.row).report.status,
              Status::non_finite_input);
  }
}

TEST(Solver, RefusesMistakes) {
  for (const int steps : {0, 5}) {
    DecayCase decay(2, 0.4, {0, 1});
    const RowCase& row = decay.row;
    auto solver = decay.solver({.steps = steps});
    Numbers y(2);
    Numbers three(3);
    const auto solve = [&] { return solver.solve({row.y0, row.context, {}, row.times}, y); };
    const auto backward = [&] { return solver.backward(y, {.y0 = y}); };
    EXPECT_TRUE(throws<UsageError>("Call solve first", backward));
    EXPECT_TRUE(throws<UsageError>(
        "y0 has 3 values", [&] { return solver.solve({three, row.context, {}, row.times}, y); }));
    EXPECT_TRUE(throws<UsageError>("states has 3 values", [&] {
      return solver.solve({row.y0, row.context, {}, row.times}, three);
    }));
    decay.row.times[1] = INFINITY;
    for (int again = 0; again < 2; ++again)
      EXPECT_TRUE(throws<UsageError>("times[1] is not finite", solve));
    decay.row.times[1] = 1;

    solve();
    EXPECT_TRUE(throws<UsageError>("parameters has 3 values",
                                   [&] { return solver.backward(y, {.parameters = three}); }));
    decay.growth = 0.5;
    EXPECT_TRUE(throws<UsageError>("does not solve as it did", backward));
    solve();
    decay.parameters.edit(decay.dynamics.rates)[0] = NAN;
    EXPECT_TRUE(throws<UsageError>("'rates' changed after the solve", backward));
    EXPECT_TRUE(throws<UsageError>("'rates' holds NaN", solve));
    decay.parameters.edit(decay.dynamics.rates)[0] = 1;

    decay.parameters.add("unused", 1.0);
    EXPECT_TRUE(throws<UsageError>("Make a new Solver", solve));
    solver = decay.solver({.steps = steps});
    EXPECT_TRUE(throws<UsageError>("never read parameter 'unused'",
                                   [&] { return answer_of(solver, decay.parameters, row); }));
    int calls = 0;
    decay.dynamics.calls = &calls;
    solver = decay.solver({.steps = steps});
    EXPECT_TRUE(throws<UsageError>("not repeatable", solve));
    decay.dynamics.calls = nullptr;
    solver = {decay.dynamics, Parameters<double>(), {2, 2, 2}, {.steps = steps}};
    EXPECT_TRUE(throws<UsageError>("did not issue", solve));
  }
}

// The growth has no effect at t = 0, where the only step starts.
TEST(Solver, NoticesAChangeThatOnlyALaterStageSees) {
  DecayCase decay(2, 0.1, {0, 1});
  auto solver = decay.solver({.method = rk4, .steps = 1});
  Numbers y(2);
  solver.solve({decay.row.y0, decay.row.context, {}, decay.row.times}, y);
  decay.growth = 0.5;
  EXPECT_TRUE(throws<UsageError>("does not solve as it did",
                                 [&] { return solver.backward(y, {.y0 = y}); }));
}

struct BranchFreeDecay {
  static constexpr bool branch_free = true;
  void operator()(auto /*t*/, auto y, auto /*p*/, auto dy) const { dy[0] = -y[0]; }
};

// A controller's clock soon outgrows the precision of float, which matters only if t is read.
TEST(Solver, TakesAShortSpanAtALateTimeInFloat) {
  const Parameters<float> none;
  Solver solver(BranchFreeDecay{}, none, {.state = 1}, {.method = rk4, .steps = 10});
  for (const double start : {0.0, 1000.0}) {
    const std::array<double, 2> times{start, start + 0.01};
    std::array<float, 1> y{1};
    solver.solve({.y0 = y, .times = times}, y);
    EXPECT_NEAR(y[0], std::exp(-0.01), 1e-6);
    solver.backward(y, {.y0 = y});
    EXPECT_NEAR(y[0], std::exp(-0.02), 1e-6);
  }
}

// The widths give every kind of block in a product, and packs that overlap or are not full.
TEST(Solver, RunsANetworkAsABatchDoes) {
  const RowCase row{{0.4, -0.7}, {0, 0.45, 1}, {0.2}};
  const std::pair<LayerType, Activation> kinds[] = {{LayerType::plain, Activation::tanh},
                                                    {LayerType::concat, Activation::softplus},
                                                    {LayerType::squash, Activation::gelu},
                                                    {LayerType::concatsquash, Activation::silu}};
  for (const auto& [type, activation] : kinds) {
    Parameters<double> parameters;
    const Mlp plain(parameters, "f", {{3, 70, 3, 19, 2}, type, activation});
    const Mlp network = type == LayerType::squash ? plain.with_dropout(0.2, Random(1)) : plain;
    for (const Options& options :
         {Options{.method = rk4, .steps = 13}, Options{.rtol = 1e-9, .atol = 1e-9}}) {
      Solver solver(network, parameters, {2, 1, 3}, options);
      expect_right_gradient(solver, parameters, row, 1e-6, /*by_times=*/options.steps == 0);
      const Matrix<double> expected =
          solve(Cpu(1), network, parameters, {Matrix<double>{{0.4, -0.7}}, Matrix<double>{{0.2}}},
                row.times, options)
              .all_y();
      expect_close(answer_of(solver, parameters, row).states,
                   {expected.data(), expected.data() + 6}, 1e-10);
    }
  }
}

template <class T>
void expect_products_of_one_row() {
  for (const int rows : {1, 2, 9, 33, 64, 130}) {
    for (const int columns : {1, 3, 16, 37}) {
      const Matrix<T> weights = normal_rows<T>(rows, columns);
      const Matrix<T> x = normal_rows<T>(50, columns, 2);
      const Matrix<T> bars = normal_rows<T>(50, rows, 3);
      const detail::MatrixView<const T> view{weights.data(), rows, columns, columns, 1};
      detail::RowProducts<T> products;
      products.add(view);
      Matrix<T> sums = weights;
      products.start_holding(weights.data(), sums.data());
      for (Index k = 0; k < 50; ++k) products.hold(sums.data(), 2, &bars(k, 0), &x(k, 0));
      products.release();
      const T* const y = products.product(view, x.data());
      for (int i = 0; i < rows; ++i) {
        T expected = 0;
        for (int j = 0; j < columns; ++j) {
          expected += weights(i, j) * x(0, j);
          T sum = weights(i, j);
          for (Index k = 0; k < 50; ++k) sum += 2 * bars(k, i) * x(k, j);
          ASSERT_NEAR(sums(i, j), sum, 1000 * detail::epsilon<T>);
        }
        ASSERT_NEAR(y[i], expected, 100 * detail::epsilon<T>);
      }
    }
  }
}

TEST(Solver, MultipliesAcrossFeaturesInBothPrecisions) {
  expect_products_of_one_row<float>();
  expect_products_of_one_row<double>();
}

struct KeptPhysics {
  Param gain;

  void operator()(auto /*t*/, auto y, auto learned, auto p, auto dy) const {
    dy[0] = y[1];
    dy[1] = p[gain] * learned[0] - sin(y[0]);
  }
};

TEST(Solver, TakesAGrid) {
  DecayCase decay(2, 0, {1, 2});
  decay.row.context = {0, 0};
  auto solver = decay.solver({.method = euler, .grid = {1, 1.25, 2}});
  EXPECT_NEAR(answer_of(solver, decay.parameters, decay.row).states[2], (1 - 0.125) * (1 - 0.375),
              1e-15);
  expect_right_gradient(solver, decay.parameters, decay.row, 1e-7);
  decay.row.times[1] = 3;
  EXPECT_TRUE(throws<UsageError>("the grid goes only",
                                 [&] { return answer_of(solver, decay.parameters, decay.row); }));
}

TEST(Solver, TakesAHybrid) {
  Parameters<double> parameters;
  const Hybrid hybrid(KeptPhysics{parameters.add("gain", 1.5)},
                      Mlp(parameters, "f", {.sizes = {3, 12, 1}}));
  for (const Options& options :
       {Options{.method = rk4, .steps = 5}, Options{.rtol = 1e-9, .atol = 1e-9}}) {
    Solver solver(hybrid, parameters, {2, 1, 3}, options);
    expect_right_gradient(solver, parameters, {{1, 0}, {0, 0.5, 1}, {0.3}}, 1e-6);
  }
}

TEST(Solver, TakesLayersButNeverTheirStaleWeights) {
  Parameters<double> parameters;
  const Linear first(parameters, "first", {2, 5, /*timed=*/true});
  const Linear second(parameters, "second", {5, 2});
  const RowCase row{{1, 0}, {0, 1}};
  const Options options{.method = rk4, .steps = 4};
  Solver plain(Sequential({2}, first, Sigmoid(), second), parameters, {.state = 2}, options);
  expect_right_gradient(plain, parameters, row, 1e-7);

  const Sequential normed({2}, first, SpectralNorm(parameters, second));
  Solver solver(normed, parameters, {.state = 2}, options);
  EXPECT_TRUE(
      throws<UsageError>("SpectralNorm needs", [&] { return answer_of(solver, parameters, row); }));
  parameters.edit(normed.handles()[0])[0] += 1;
  EXPECT_TRUE(throws<UsageError>("prepared its values",
                                 [&] { return answer_of(solver, parameters, row); }));
}

TEST(Solver, TakesHandWrittenDynamics) {
  Parameters<double> parameters;
  const bench::HandWrittenDecay dynamics{parameters.add("rate", 0.7)};
  for (const int steps : {0, 5}) {
    Solver solver(dynamics, parameters, {.state = 2}, {.steps = steps});
    expect_right_gradient(solver, parameters, {{1, 2}, {0, 1}}, 1e-4);
  }
}

TEST(Solver, TakesASignalAndEvents) {
  Parameters<double> parameters;
  const double growth = 0;
  const KeptDecay decay{parameters.add("rate", 1.0), &growth};
  const Signal held{{0, 1}, {Matrix<double>{{0}}, Matrix<double>{{0}}}, Interpolation::hold};
  const auto system = System(decay).driven_by(held).stop_when(
      [](auto /*t*/, auto y, auto /*p*/) { return y[0] - 2; });
  const Options options{.rtol = 1e-10, .atol = 1e-10};
  Solver solver(system, parameters, {.state = 1, .times = 3}, options);
  const RowCase row{.y0 = {1}, .times = {0, 0.5, 3}, .signal = {1, 3}};
  expect_right_gradient(solver, parameters, row, 1e-5);

  // The state rests at 1 until t = 1, and then nears u = 3. It is 2 after ln((u - 1) / (u - 2)).
  answer_of(solver, parameters, row);
  ASSERT_EQ(solver.event_times().size(), 1U);
  EXPECT_NEAR(solver.event_times()[0], 1 + std::log(2), 1e-8);
  EXPECT_EQ(solver.event_kinds()[0], 0);
  Numbers y{0};
  Numbers by_signal(2);
  solver.backward(y, {.signal = by_signal}, Numbers{1});
  EXPECT_NEAR(by_signal[1], -0.5, 1e-7);

  solver.solve({.y0 = row.y0, .times = row.times}, y);
  EXPECT_NEAR(y[0], std::exp(-3), 1e-8);
  EXPECT_TRUE(solver.event_times().empty());
  EXPECT_TRUE(throws<UsageError>("signal is known only from 0", [&] {
    return solver.solve({.y0 = row.y0, .times = Numbers{-1, 0, 1}}, y);
  }));
  EXPECT_TRUE(throws<UsageError>("cannot be a Param", [&] {
    return Solver(system.jump_at(decay.rates), parameters, {.state = 1});
  }));
}

}  // namespace
}  // namespace costate::test
