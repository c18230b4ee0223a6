// One loss and gradient of a trained flow, in float with Dopri5.

#include <costate/sharding/sums/shared_sums.hpp>

#include <chrono>

#include "runtime/model_files.hpp"
#include "workloads.hpp"

namespace costate::bench {
namespace {

struct FlowCase {
  program::Workers workers;
  std::filesystem::path folder;
  Activation activation;
  Options solver;
  int copies = 1;  // Of the batch.
};

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The time that a thread spends clearing its order-independent sums and adding its tiles to them.
double seconds_in_sums(const Vector<float>& terms, Index tiles) {
  const detail::SumShape shape{static_cast<std::size_t>(terms.size()), detail::bins_for<float>};
  detail::SharedSums sums;
  sums.reset(shape);
  return seconds_for([&] {
    sums.reset(shape);
    for (Index tile = 0; tile < tiles; ++tile) {
      sums.view().add(terms.data(), shape.count);
      benchmark::DoNotOptimize(sums.view().totals);
      benchmark::ClobberMemory();
    }
  });
}

void time_flow(benchmark::State& state, const FlowCase& given) {
  const program::Workers& workers = given.workers;
  const Flow<float> flow = import_ffjord<float>(given.folder / "model.safetensors",
                                                LayerType::concatsquash, given.activation);
  const Matrix<double> data = read_rows(given.folder / "x.npy").replicate(given.copies, 1);
  FlowOptions options{.solver = given.solver};
  Matrix<double> noise;
  if (std::filesystem::exists(given.folder / "noise.npy")) {
    noise = read_rows(given.folder / "noise.npy").replicate(given.copies, 1);
    options.trace = Trace::hutchinson;
    options.noise = &noise;
  }

  const FlowGradient<float> gradient = workers.loss_gradient(flow, data, options);
  double joining = 0;
  const double seconds = seconds_for([&] {
    for ([[maybe_unused]] const auto iteration : state) {
      workers.loss_gradient(flow, data, options);
      joining += workers.all_reduce_seconds();
    }
  });
  report_error(state, gradient, given.folder);
  state.counters["evaluations"] = gradient.evaluations;
  if (workers.on_gpus()) return;

  const double each = seconds / static_cast<double>(state.iterations());
  const auto multiply_adds = static_cast<double>(workers.multiply_adds());
  const Index tiles = workers.tiles(flow, options.solver, data.rows());
  state.counters["multiply_adds"] = multiply_adds;
  state.counters["peak_share"] = multiply_adds / each / measure_peak(workers.count(), 0.2);
  state.counters["sum_share"] =
      joining / seconds +
      seconds_in_sums(gradient.flat(), (tiles - 1) / workers.count() + 1) / each;
}

}  // namespace

void add_flow_cases(const Setup& setup) {
  struct Workload {
    std::string name;
    Activation activation;
    double tolerance;
  };
  for (const Workload& workload :
       {Workload{"cnf2d", Activation::tanh, 1e-4}, Workload{"cnf6d", Activation::tanh, 1e-4},
        Workload{"cnf43d", Activation::softplus, 1e-3}}) {
    const auto folder = setup.find(workload.name);
    if (!folder) continue;
    const double tolerance = setup.tolerance.value_or(workload.tolerance);
    const auto add = [&](const std::string& variant, Adjoint adjoint, int workers, int copies) {
      const Options solver{.rtol = tolerance, .atol = tolerance, .adjoint = adjoint};
      add_case(workload.name + "/" + variant, [=, &setup, activation = workload.activation](
                                                  benchmark::State& state) {
        time_flow(state, {setup.workers.first(workers), *folder, activation, solver, copies});
      });
    };
    for (const Strategy& strategy : strategies)
      add(strategy.name, strategy.adjoint, setup.workers.count(), 1);
    add("one_worker", Adjoint::discrete, 1, 1);
    add("tenfold", Adjoint::discrete, setup.workers.count(), 10);
  }
}

}  // namespace costate::bench
