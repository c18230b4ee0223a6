// Rows a second by the number of workers: one loss and gradient of a flow, by solver and strategy,
// and the cases of scaling_dynamics.hpp.
//
//   bench_scaling [Google Benchmark's flags] [DEVICES [ROWS]]
//
// DEVICES is as for `costate --devices`. Strong scaling shares ROWS rows among the workers; weak
// scaling gives each that many. The flow is an untrained 2-64-64-64-2, in float.

#include <benchmark/benchmark.h>

#include <chrono>
#include <iostream>
#include <map>

#include "data/toys.hpp"
#include "runtime/sweep.hpp"
#include "scaling_dynamics.hpp"

namespace {

using namespace costate;
using program::Workers;

/// Makes each set of workers and each batch once, when a case first needs it.
class Sweep {
 public:
  Sweep(Workers all, Index rows) : all_(std::move(all)), rows_(rows) {}

  void register_cases() {
    for (const int count : program::worker_counts(all_.count())) {
      register_series("strong", count, rows_);
      if (count > 1) register_series("weak", count, rows_ * count);
    }
  }

 private:
  struct Batch {
    Matrix<double> data;
    Vector<double> reference;
  };

  /// The cases of one name differ only in their workers.
  struct Case {
    std::string name;
    int workers;
    Index rows;
  };

  void register_series(const char* scaling, int count, Index rows) {
    const auto add = [&](const std::string& name, const auto& run) {
      const Case given{name, count, rows};
      benchmark::RegisterBenchmark(detail::message(scaling, '/', name, "/workers:", count).c_str(),
                                   [=, this](benchmark::State& state) {
                                     if (current_.count() != count) current_ = all_.first(count);
                                     try {
                                       run(state, given);
                                     } catch (const SolveError& error) {
                                       state.SkipWithError(describe(error.status()).cause);
                                     }
                                   })
          ->Unit(benchmark::kMillisecond)
          ->UseRealTime();
    };
    add("lorenz", [this](benchmark::State& state, const Case& given) {
      time(state, given, dynamics(given.rows).lorenz);
    });
    for (std::size_t index = 1; index < program::adjoint_names.size(); ++index) {
      const auto adjoint = static_cast<Adjoint>(index);
      const char* const strategy = program::adjoint_names.at(index);
      add(detail::message("neural_ode/", strategy),
          [=, this](benchmark::State& state, const Case& given) {
            time(state, given, std::bind_front(dynamics(given.rows).neural_ode, adjoint));
          });
      for (const Tableau* const method : program::methods) {
        const FlowOptions options{.solver = {.method = *method,
                                             .rtol = 1e-4,
                                             .atol = 1e-4,
                                             .steps = program::default_steps(*method),
                                             .adjoint = adjoint}};
        add(detail::message(method->name, '/', strategy),
            [=, this](benchmark::State& state, const Case& given) {
              time_flow(state, given, options);
            });
      }
    }
  }

  static Matrix<double> points(Index rows) { return program::draw_toy("8gaussians", {rows, 0}); }

  [[nodiscard]] bench::DynamicsCalls dynamics(Index rows) const {
#ifdef COSTATE_WITH_CUDA
    if (current_.on_gpus()) return bench::dynamics_calls_on_gpus(current_.gpus(), points(rows));
#endif
    return bench::dynamics_calls(Cpu(current_.count()), points(rows));
  }

  const Batch& batch(Index rows) {
    const auto [entry, is_new] = batches_.try_emplace(rows);
    if (is_new) {
      entry->second.data = points(rows);
      entry->second.reference =
          program::reference_gradient(all_, flow_, entry->second.data, {}).flat();
    }
    return entry->second;
  }

  /// Returns the seconds of one call. A slow kernel scales well, so the rate stands beside the
  /// speed-up.
  double time(benchmark::State& state, const Case& given, const std::function<void()>& call) {
    call();
    const auto start = std::chrono::steady_clock::now();
    for ([[maybe_unused]] const auto iteration : state) call();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const double seconds = elapsed.count() / static_cast<double>(state.iterations());
    const double rate = static_cast<double>(given.rows) / seconds;
    state.counters["rows_per_second"] = rate;
    if (given.workers == 1) rates_of_one_[given.name] = rate;
    if (const auto one = rates_of_one_.find(given.name); one != rates_of_one_.end())
      state.counters["speed_up"] = rate / one->second;
    return seconds;
  }

  void time_flow(benchmark::State& state, const Case& given, const FlowOptions& options) {
    const Batch& rows = batch(given.rows);
    FlowGradient<float> gradient;
    double all_reduce_seconds = 0;
    double calls = 0;
    const double seconds = time(state, given, [&] {
      gradient = current_.loss_gradient(flow_, rows.data, options);
      all_reduce_seconds += current_.all_reduce_seconds();
      ++calls;
    });
    state.counters["gradient_error"] = program::relative_error(gradient, rows.reference);
    state.counters["allreduce_share"] = all_reduce_seconds / calls / seconds;
  }

  Workers all_;
  Workers current_ = all_;
  Index rows_;
  Flow<float> flow_{{.features = 2}};
  std::map<Index, Batch> batches_;
  std::map<std::string, double> rates_of_one_;
};

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  const Index rows = argc > 2 ? std::strtol(argv[2], nullptr, 10) : program::rows_to_fill_gpus;
  if (argc > 3 || rows < 1) {
    std::cerr << "Usage: bench_scaling [Google Benchmark's flags] [DEVICES [ROWS]]\n";
    return 2;
  }
  const Workers all({argc > 1 ? argv[1] : ""});
  benchmark::AddCustomContext("devices", all.description());
  Sweep sweep(all, rows);
  sweep.register_cases();
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "bench_scaling: " << error.what() << '\n';
  return 1;
}
