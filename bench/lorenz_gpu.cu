// The workload lorenz on one GPU, with the rows coming from the host and going back to it.
//
//   bench_lorenz_gpu [ROWS]     2,097,152 if left out. It also takes Google Benchmark's flags.

#include <costate/cuda.cuh>

#include <iostream>
#include <string>

#include "lorenz_case.hpp"

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  const costate::Index rows = argc > 1 ? std::stol(argv[1]) : 1 << 21;
  const costate::cuda::Gpus gpu{0};
  constexpr double tolerance = 1e-8;
  double error = 1;
  const auto run = [&](benchmark::State& state) {
    costate::bench::time_lorenz(state, gpu, rows, tolerance);
    error = state.counters["error"];
  };
  benchmark::RegisterBenchmark("lorenz/gpu", run)->Unit(benchmark::kMillisecond)->UseRealTime();
  benchmark::RunSpecifiedBenchmarks();
  return error < 10 * tolerance ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "bench_lorenz_gpu: " << error.what() << '\n';
  return 1;
}
