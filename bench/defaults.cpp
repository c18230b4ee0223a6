// The time of one gradient with every option at its default, on ordinary problems, on one thread.

#include <costate/costate.hpp>

#include <benchmark/benchmark.h>

#include "hand_written_decay.hpp"
#include "limited_advection.hpp"

namespace costate::bench {
namespace {

enum class Ordinary : std::uint8_t { pendulum, forced, fading, prey, dose, contact, drag };

struct OrdinaryModel {
  Ordinary kind;
  Param a;
  Param b;

  void operator()(auto t, auto y, auto p, auto dy) const {
    if (kind == Ordinary::prey) {
      dy[0] = p[a] * y[0] - y[0] * y[1];
      dy[1] = y[0] * y[1] - 10 * p[b] * y[1];
    } else if (kind == Ordinary::dose) {
      dy[0] = -p[a] * y[0];
      dy[1] = p[a] * y[0] - p[b] * y[1];
    } else {
      dy[0] = y[1];
      dy[1] = -p[a] * sin(y[0]) - p[b] * y[1];
      if (kind == Ordinary::forced) dy[1] += 0.5 * cos(2 * t);
      if (kind == Ordinary::fading) dy[1] += exp(-t);
      if (kind == Ordinary::drag) dy[1] -= p[b] * y[1] * fabs(y[1]);
      if (kind == Ordinary::contact && y[0] < 0) dy[1] -= 3 * y[0];
    }
  }
};

struct Misfit {
  auto operator()(Index /*row*/, int j, auto y) const {
    return (j > 0 ? 1 : 0) * (pow(y[0] - 0.3, 2) + pow(y[1] - 0.2, 2));
  }
};

template <class T>
Matrix<T> starts(Index rows, Index columns = 2) {
  Matrix<T> y0(rows, columns);
  for (Index i = 0; i < y0.size(); ++i) y0.data()[i] = static_cast<T>(0.5 + Random(1).uniform(i));
  return y0;
}

template <class T>
void time_gradient(benchmark::State& state, const auto& f, const Parameters<T>& parameters,
                   const Matrix<T>& y0, double end) {
  const Cpu cpu{1};
  for ([[maybe_unused]] auto _ : state) {
    const auto gradient = loss_gradient(cpu, f, parameters, y0, {0, end / 2, end}, Misfit{});
    state.counters["steps"] = gradient.reports[0].steps;
    state.counters["backward_steps"] = gradient.reports[0].backward_steps;
  }
}

void functor(benchmark::State& state, Ordinary kind) {
  Parameters<double> parameters;
  const OrdinaryModel f{kind, parameters.add("a", 1.5), parameters.add("b", 0.1)};
  Matrix<double> y0 = starts<double>(state.range(0));
  if (kind != Ordinary::prey) y0.col(1).setZero();
  time_gradient(state, f, parameters, y0, 10);
}

void limited(benchmark::State& state) {
  Parameters<double> parameters;
  time_gradient(state, LimitedAdvection{parameters.add("speed", 0.15)}, parameters,
                starts<double>(state.range(0), 12), 3);
}

void hand_written(benchmark::State& state) {
  Parameters<double> parameters;
  time_gradient(state, HandWrittenDecay{parameters.add("rate", 0.5)}, parameters,
                starts<double>(state.range(0)), 5);
}

void network(benchmark::State& state, LayerType type) {
  Parameters<float> parameters;
  const Mlp f(parameters, "f", {.sizes = {2, 50, 2}, .layer_type = type});
  time_gradient(state, f, parameters, starts<float>(state.range(0)), 5);
}

void flow(benchmark::State& state) {
  const Cpu cpu{1};
  const Flow<float> model({.features = 2});
  const Matrix<float> rows = starts<float>(state.range(0)).array() * 3 - 3;
  for ([[maybe_unused]] auto _ : state)
    state.counters["evaluations"] = loss_gradient(cpu, model, rows).evaluations;
}

}  // namespace
}  // namespace costate::bench

int main(int argc, char** argv) {
  using namespace costate::bench;  // NOLINT(google-build-using-namespace)
  const auto add = [](const char* name, auto function, auto... arguments) {
    benchmark::RegisterBenchmark(name, function, arguments...)
        ->Arg(1)
        ->Arg(256)
        ->Unit(benchmark::kMicrosecond);
  };
  add("pendulum", functor, Ordinary::pendulum);
  add("forced_pendulum", functor, Ordinary::forced);
  add("fading_force", functor, Ordinary::fading);
  add("predators_and_prey", functor, Ordinary::prey);
  add("oral_dose", functor, Ordinary::dose);
  add("contact", functor, Ordinary::contact);
  add("drag", functor, Ordinary::drag);
  add("flux_limiter", limited);
  add("hand_written", hand_written);
  add("mlp", network, costate::LayerType::plain);
  add("concat_mlp", network, costate::LayerType::concat);
  add("flow", flow);
  benchmark::Initialize(&argc, argv);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
