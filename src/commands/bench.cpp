#include <fmt/format.h>

#include <chrono>

#include "commands/activity.hpp"
#include "commands/gradient_file.hpp"
#include "commands/inputs.hpp"
#include "commands/setup.hpp"
#include "plot/scaling_plot.hpp"
#include "runtime/host.hpp"
#include "runtime/model_files.hpp"
#include "runtime/sweep.hpp"

namespace costate::program {
namespace {

using Result = nlohmann::ordered_json;

constexpr std::array column_names{"device",    "workers",      "kernels",        "solver",
                                  "adjoint",   "rtol",         "steps",          "rows",
                                  "tiles",     "evaluations",  "gradient_error", "median_ms",
                                  "spread_ms", "allreduce_ms", "allreduce_share"};

void print_cell(std::string_view column, std::string_view text) {
  const std::size_t width = column == "adjoint" ? 14 : std::max<std::size_t>(8, column.size() + 2);
  results() << fmt::format("{:>{}}", text, width);
}

void print_header() {
  for (const char* name : column_names) print_cell(name, name);
  results() << '\n';
}

std::string cell_text(const Result& value) {
  if (value.is_number_float()) return fmt::format("{:.4g}", value.get<double>());
  if (value.is_string()) return value.get<std::string>();
  return value.is_null() ? "-" : value.dump();
}

void print_row(const Result& result, bool json) {
  if (json) {
    results() << result.dump();
  } else {
    for (const char* name : column_names) print_cell(name, cell_text(result.at(name)));
    if (result.contains("error")) results() << "  " << cell_text(result.at("error"));
  }
  results() << '\n' << std::flush;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Every solver with every adjoint, unless the flags name one.
template <class T>
std::vector<FlowOptions> cases(const SolverArguments& arguments, const std::vector<double>& rtols,
                               const Flow<T>& flow) {
  detail::require(!arguments.rtol || rtols.empty(), "Give --rtol or --rtols, not both.");
  std::vector<std::string> solvers;
  std::ranges::transform(methods, std::back_inserter(solvers), &Tableau::name);
  std::vector<std::string> adjoints(adjoint_names.begin() + 1, adjoint_names.end());
  if (arguments.solver) solvers = {*arguments.solver};
  if (arguments.adjoint) adjoints = {*arguments.adjoint};

  std::vector<FlowOptions> result;
  SolverArguments narrowed = arguments;
  for (const std::string& solver : solvers) {
    for (const std::string& adjoint : adjoints) {
      narrowed.solver = solver;
      narrowed.adjoint = adjoint;
      for (const double rtol : rtols.empty() ? std::vector{1e-4} : rtols) {
        result.push_back(gradient_options(narrowed, rtol, flow));
        if (result.back().solver.steps > 0) break;
      }
    }
  }
  return result;
}

template <class T>
Result measure(const Workers& workers, const Flow<T>& flow, const Matrix<double>& data,
               const FlowOptions& options, const Vector<double>& reference, int repeat) {
  const Options& solver = options.solver;
  Result result;
  for (const char* name : column_names) result[name] = nullptr;
  result["device"] = workers.on_gpus() ? "cuda" : "cpu";
  result["workers"] = workers.count();
  if (workers.on_gpus()) result["kernels"] = workers.kernels(flow, options);
  result["solver"] = solver.method.name;
  result["adjoint"] = adjoint_names.at(static_cast<std::size_t>(solver.adjoint));
  result[solver.steps > 0 ? "steps" : "rtol"] =
      solver.steps > 0 ? Result(solver.steps) : Result(solver.rtol);
  result["rows"] = data.rows();
  result["tiles"] = workers.tiles(flow, solver, data.rows());

  try {
    const FlowGradient<T> gradient = workers.loss_gradient(flow, data, options);  // Also warms up.
    result["evaluations"] = gradient.evaluations;
    result["gradient_error"] = relative_error(gradient, reference);
  } catch (const SolveError& error) {
    result["error"] = describe(error.status()).name;
    return result;
  }

  std::vector<double> times;
  std::vector<double> all_reduce_times;
  for (int run = 0; run < repeat; ++run) {
    const auto start = std::chrono::steady_clock::now();
    workers.loss_gradient(flow, data, options);
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
    all_reduce_times.push_back(1e3 * workers.all_reduce_seconds());
  }
  result["median_ms"] = median(times);
  result["spread_ms"] = std::ranges::max(times) - std::ranges::min(times);
  result["allreduce_ms"] = median(all_reduce_times);
  result["allreduce_share"] = median(all_reduce_times) / median(times);
  return result;
}

void add_to_plot(ScalingSeries& series, const Result& result) {
  series.name = cell_text(result.at("solver")) + ", " + cell_text(result.at("adjoint"));
  if (!result.at("rtol").is_null())
    series.name += fmt::format(", {:.12g}", result.at("rtol").get<double>());
  if (result.contains("error")) return;
  series.points.push_back(
      {result.at("workers"),
       1e3 * result.at("rows").get<double>() / result.at("median_ms").get<double>(),
       result.at("allreduce_share"), result.at("gradient_error")});
}

Index batch_rows(const BenchArguments& arguments, const Workers& workers, bool images,
                 Index given) {
  if (arguments.rows) return *arguments.rows;
  if (images) return Index{16} * workers.count();
  return workers.on_gpus() ? std::max(given, rows_to_fill_gpus) : given;
}

template <class T>
int bench(const BenchArguments& arguments, const Launch& launch) {
  const Workers all = make_workers(arguments.solver, launch);

  const auto locks = claim_outputs(
      all.processes(),
      {{arguments.plot, FileKind::picture}, {arguments.save_gradient, FileKind::gradient}},
      {arguments.model, arguments.data, arguments.solver.noise.value_or("")}, arguments.force);
  const FlowModel<T> model = load_model<T>(arguments.model);
  const std::vector<FlowOptions> all_cases = cases(arguments.solver, arguments.rtols, model.flow);
  const Inputs given = read_inputs(arguments, model);
  const Index rows = batch_rows(arguments, all, model.flow.is_for_images(), given.data.rows());
  const bool weak = arguments.scaling == "weak";
  // The launcher has fixed the number of processes.
  const bool sweeps = all.processes().size() == 1 && !arguments.all_workers;

  if (!arguments.json) print_header();
  Inputs inputs;
  Vector<double> reference;
  std::vector<ScalingSeries> series(all_cases.size());
  const std::vector<int> counts = sweeps ? worker_counts(all.count()) : std::vector{all.count()};
  Activity activity;
  for (std::size_t started = 0; const int count : counts) {
    const Workers workers = sweeps ? all.first(count) : all;
    if (weak || reference.size() == 0) {
      inputs = given.part(0, weak ? rows * count : rows);
      activity.set(fmt::format("Computing the reference gradient of {} rows", inputs.data.rows()));
      const FlowGradient<double> tight =
          reference_gradient(all, model.flow, inputs.data, inputs.with_noise(all_cases[0]));
      reference = tight.flat();
      const bool last_batch = !weak || count == all.count();
      if (arguments.save_gradient && last_batch && launch.leads())
        save_gradient(*arguments.save_gradient, tight);
    }
    for (std::size_t i = 0; i < all_cases.size(); ++i) {
      activity.set(
          fmt::format("Timing case {} of {}", ++started, counts.size() * all_cases.size()));
      Result result = measure(workers, model.flow, inputs.data, inputs.with_noise(all_cases[i]),
                              reference, arguments.repeat);
      result["tf32"] = arguments.solver.tf32;
      activity.print([&] { print_row(result, arguments.json); });
      add_to_plot(series[i], result);
    }
  }
  if (arguments.plot && launch.leads())
    detail::write_file(*arguments.plot,
                       plot_scaling(weak ? "Weak scaling" : "Strong scaling", series));
  return 0;
}

}  // namespace

int run_bench(const BenchArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() { return bench<T>(arguments, launch); });
}

}  // namespace costate::program
