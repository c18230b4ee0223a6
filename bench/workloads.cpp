// The workloads of docs/performance.md, and the products and the peak that bound them.

#include "workloads.hpp"

#include <CLI/CLI.hpp>

#include <iostream>

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  costate::program::DeviceRequest request;
  std::vector<std::filesystem::path> folders;
  std::optional<double> tolerance;
  CLI::App app("Times costate on its workloads. It also takes Google Benchmark's flags.");
  app.add_option("FOLDERS", folders, "Where to look for each workload, in order")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--devices", request.devices,
                 "For the flows; all GPUs, or else all cores, if left out");
  app.add_flag("--tf32", request.tf32, "Multiply on GPUs' tensor cores");
  app.add_option("--tolerance", tolerance, "rtol and atol, in place of each workload's own")
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  const costate::bench::Setup setup{costate::program::Workers(request), folders, tolerance};
  benchmark::AddCustomContext("devices", setup.workers.description());
  costate::bench::add_path_cases(setup);
  costate::bench::add_flow_cases(setup);
  costate::bench::add_lorenz_cases(setup);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "bench_workloads: " << error.what() << '\n';
  return 1;
}
