// One loss and gradient of a flow, by solver, strategy and number of workers.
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

namespace {

using namespace costate;
using program::Workers;

/// Makes each set of workers and each batch once, when a case first needs it.
class Sweep {
 public:
  Sweep(Workers all, Index rows) : all_(std::move(all)), rows_(rows) {}

  void register_cases() {
    for (const int count : program::worker_counts(all_.count())) {
      register_methods("strong", count, rows_);
      if (count > 1) register_methods("weak", count, rows_ * count);
    }
  }

 private:
  struct Batch {
    Matrix<double> data;
    Vector<double> reference;
  };

  void register_methods(const char* scaling, int count, Index rows) {
    for (const Tableau* const method : program::methods) {
      for (std::size_t adjoint = 1; adjoint < program::adjoint_names.size(); ++adjoint) {
        const FlowOptions options{.solver = {.method = *method,
                                             .rtol = 1e-4,
                                             .atol = 1e-4,
                                             .steps = program::default_steps(*method),
                                             .adjoint = static_cast<Adjoint>(adjoint)}};
        const std::string name =
            detail::message(scaling, '/', method->name, '/', program::adjoint_names.at(adjoint),
                            "/workers:", count);
        benchmark::RegisterBenchmark(
            name.c_str(), [=, this](benchmark::State& state) { time(state, count, rows, options); })
            ->Unit(benchmark::kMillisecond)
            ->UseRealTime();
      }
    }
  }

  const Batch& batch(Index rows) {
    const auto [entry, is_new] = batches_.try_emplace(rows);
    if (is_new) {
      entry->second.data = program::draw_toy("8gaussians", {rows, 0});
      entry->second.reference =
          program::reference_gradient(all_, flow_, entry->second.data, {}).flat();
    }
    return entry->second;
  }

  void time(benchmark::State& state, int count, Index rows, const FlowOptions& options) try {
    if (current_.count() != count) current_ = all_.first(count);
    const auto& [data, reference] = batch(rows);
    const FlowGradient<float> gradient = current_.loss_gradient(flow_, data, options);
    double all_reduce_seconds = 0;
    const auto start = std::chrono::steady_clock::now();
    for ([[maybe_unused]] const auto iteration : state) {
      current_.loss_gradient(flow_, data, options);
      all_reduce_seconds += current_.all_reduce_seconds();
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    state.SetItemsProcessed(state.iterations() * rows);
    state.counters["gradient_error"] = program::relative_error(gradient, reference);
    state.counters["allreduce_share"] = all_reduce_seconds / elapsed.count();
  } catch (const SolveError& error) {
    state.SkipWithError(describe(error.status()).cause);
  }

  Workers all_;
  Workers current_ = all_;
  Index rows_;
  Flow<float> flow_{{.features = 2}};
  std::map<Index, Batch> batches_;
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
