#pragma once

// What the cases of bench_workloads share.

#include <benchmark/benchmark.h>

#include <costate/models/files/safetensors.hpp>
#include <costate/registry/parameter_gradient.hpp>

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/table.hpp"
#include "runtime/workers.hpp"

namespace costate::bench {

struct Setup {
  program::Workers workers;
  std::vector<std::filesystem::path> folders;
  std::optional<double> tolerance;  // In place of each workload's own.

  /// The first of the folders that has the workload.
  [[nodiscard]] std::optional<std::filesystem::path> find(const std::string& workload) const {
    for (const std::filesystem::path& folder : folders) {
      if (std::filesystem::is_directory(folder / workload)) return folder / workload;
    }
    return std::nullopt;
  }
};

struct Strategy {
  const char* name;
  Adjoint adjoint;
};
inline constexpr std::array strategies{Strategy{"discrete", Adjoint::discrete},
                                       Strategy{"checkpointed", Adjoint::checkpointed},
                                       Strategy{"backsolve", Adjoint::backsolve}};

inline Matrix<double> read_rows(const std::filesystem::path& path) {
  return program::read_table(path, {}, {}).values;
}

inline void add_case(const std::string& name, const std::function<void(benchmark::State&)>& run) {
  const auto guarded = [run](benchmark::State& state) {
    try {
      run(state);
    } catch (const Error& error) {
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), guarded)->Unit(benchmark::kMillisecond)->UseRealTime();
}

/// Reports the relative Euclidean distance to the gradient in a workload's folder.
inline void report_error(
    benchmark::State& state, const ParameterGradient<float>& gradient,
    const std::filesystem::path& folder,
    const std::function<std::string(const std::string&)>& name_in_file = std::identity()) {
  const TensorFile expected = read_safetensors(folder / "expected.safetensors");
  double difference = 0;
  double size = 0;
  for (const ParameterBlock& block : gradient.blocks()) {
    if (block.role != Role::trained) continue;
    const auto found = expected.tensors.find("grad." + name_in_file(block.name));
    detail::require(
        found != expected.tensors.end() && found->second.values.size() == block.handle.size, folder,
        " expects no gradient of the shape of ", block.name, ".");
    difference += (gradient[block.handle].cast<double>() - found->second.values).squaredNorm();
    size += found->second.values.squaredNorm();
  }
  const double error = std::sqrt(difference / size);
  state.counters["error"] = error;
  if (error > 1e-3) state.SetLabel("not accurate enough to compare");
}

/// Fused multiply-adds of floats in a second, on so many threads at once, over `seconds`.
double measure_peak(int threads, double seconds);

void add_path_cases(const Setup& setup);
void add_flow_cases(const Setup& setup);
void add_lorenz_cases(const Setup& setup);

}  // namespace costate::bench
