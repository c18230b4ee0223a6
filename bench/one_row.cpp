// A Solver beside Odeint, on one row. docs/control-loops.md has the results.

#include "one_row.hpp"

#include <costate/costate.hpp>
#include <costate/solver.hpp>

#include <benchmark/benchmark.h>

#include <iostream>

namespace costate::bench {
namespace {

struct DampedPendulum {
  Param damping;

  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = y[1];
    dy[1] = -sin(y[0]) - p[damping] * y[1];
  }
};

struct PendulumRow {
  using T = double;
  Parameters<T> parameters;
  DampedPendulum dynamics{parameters.add("damping", 0.1)};
  OdeintSolve<T> odeint = pendulum_in_odeint(0.1);
};

template <class Scalar>
struct NetworkRow {
  using T = Scalar;
  Parameters<T> parameters;
  Mlp dynamics{parameters, "f", {.sizes = {2, hidden_units, hidden_units, 2}}};
  OdeintSolve<T> odeint = network_in_odeint(flat().data());

  [[nodiscard]] std::vector<T> flat() const {
    std::vector<T> values;
    for (const Param block : dynamics.handles())
      values.insert(values.end(), parameters[block].begin(), parameters[block].end());
    return values;
  }
};

template <class Row>
void row_in_odeint(benchmark::State& state) {
  const Row row;
  TwoValues<typename Row::T> y0{1, 0};
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(y0);
    auto y = row.odeint(y0);
    benchmark::DoNotOptimize(y);
  }
}

enum class RowCall : std::uint8_t { solve, new_times, new_weights, gradient, gradient_by_y0 };

/// A gradient includes its solve.
template <class Row, RowCall Call>
void row_in_solver(benchmark::State& state) {
  using T = typename Row::T;
  Row row;
  Solver solver(row.dynamics, row.parameters, {.state = 2}, {.method = rk4, .steps = row_steps});
  TwoValues<T> y0{1, 0};
  TwoValues<T> y{};
  TwoValues<T> y0_bar{};
  TwoValues<double> times{0, 1};
  std::vector<T> gradient(
      Call == RowCall::gradient ? static_cast<std::size_t>(row.parameters.size()) : 0);
  solver.solve({.y0 = y0, .times = times}, y);
  const TwoValues<T> expected = row.odeint(y0);
  if (!(std::hypot(y[0] - expected[0], y[1] - expected[1]) < 100 * detail::epsilon<T>))
    state.SkipWithError("The solver and Odeint disagree.");
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(y0);
    if (Call == RowCall::new_times) times = {times[0] + 0x1p-30, times[1] + 0x1p-30};
    if (Call == RowCall::new_weights) {
      for (const ParameterBlock& block : row.parameters.blocks())
        row.parameters.edit(block.handle)[0] *= -1;
    }
    solver.solve({.y0 = y0, .times = times}, y);
    if (Call >= RowCall::gradient) solver.backward(y, {.y0 = y0_bar, .parameters = gradient});
    benchmark::ClobberMemory();
  }
}

template <class Row>
void register_row(const std::string& name) {
  const auto add = [&](const char* call, void (*run)(benchmark::State&)) {
    benchmark::RegisterBenchmark((name + call).c_str(), run);
  };
  add("/odeint", row_in_odeint<Row>);
  add("/solve", row_in_solver<Row, RowCall::solve>);
  add("/solve_at_new_times", row_in_solver<Row, RowCall::new_times>);
  add("/solve_with_new_weights", row_in_solver<Row, RowCall::new_weights>);
  add("/gradient", row_in_solver<Row, RowCall::gradient>);
  add("/gradient_by_y0", row_in_solver<Row, RowCall::gradient_by_y0>);
}

}  // namespace
}  // namespace costate::bench

int main(int argc, char** argv) try {
  using namespace costate::bench;
  register_row<PendulumRow>("pendulum");
  register_row<NetworkRow<double>>("network_double");
  register_row<NetworkRow<float>>("network_float");
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
