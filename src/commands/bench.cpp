#include <chrono>
#include <iomanip>
#include <iostream>

#include "commands/setup.hpp"
#include "instances/flows.hpp"
#include "instances/model_files.hpp"

namespace costate::program {
namespace {

using Result = nlohmann::ordered_json;

constexpr std::array column_names{
    "device", "workers",     "solver",         "adjoint",   "rtol",      "steps",       "rows",
    "tiles",  "evaluations", "gradient_error", "median_ms", "spread_ms", "allreduce_ms"};

int column_width(std::string_view name) {
  return name == "adjoint" ? 14 : std::max(8, static_cast<int>(name.size()) + 2);
}

void print_header() {
  for (const char* name : column_names) std::cout << std::setw(column_width(name)) << name;
  std::cout << '\n';
}

void print_row(const Result& result) {
  for (const char* name : column_names) {
    const Result& value = result.at(name);
    std::cout << std::setw(column_width(name));
    if (value.is_number_float()) {
      std::cout << std::setprecision(4) << value.get<double>();
    } else if (value.is_string()) {
      std::cout << value.get<std::string>();
    } else {
      std::cout << (value.is_null() ? "-" : value.dump());
    }
  }
  if (result.contains("error")) std::cout << "  " << result.at("error").get<std::string>();
  std::cout << '\n';
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Powers of two, and the limit itself.
std::vector<int> worker_counts(int limit) {
  std::vector<int> counts;
  for (int count = 1; count < limit; count *= 2) counts.push_back(count);
  counts.push_back(limit);
  return counts;
}

/// Every solver with every adjoint, unless the flags name one.
std::vector<FlowOptions> cases(const SolverArguments& arguments) {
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
      result.push_back(make_options(narrowed, 1e-4));
    }
  }
  return result;
}

template <class T>
Vector<double> reference_gradient(const Cpu& devices, const Flow<T>& flow,
                                  const Matrix<double>& data, FlowOptions options) {
  options.solver = {.rtol = 1e-8, .atol = 1e-8, .adjoint = Adjoint::discrete};
  return loss_gradient(devices, flow.template copy<double>(), data, options).flat();
}

template <class T>
Result measure(const Cpu& devices, const Flow<T>& flow, const Matrix<double>& data,
               const FlowOptions& options, const Vector<double>& reference, int repeat) {
  const Options& solver = options.solver;
  Result result;
  for (const char* name : column_names) result[name] = nullptr;
  result["device"] = "cpu";
  result["workers"] = devices.workers();
  result["solver"] = solver.method.name;
  result["adjoint"] = adjoint_names.at(static_cast<std::size_t>(solver.adjoint));
  result[solver.steps > 0 ? "steps" : "rtol"] =
      solver.steps > 0 ? Result(solver.steps) : Result(solver.rtol);
  result["rows"] = data.rows();
  result["tiles"] = detail::flow_tiling(flow, solver, data.rows()).tiles();

  try {
    const FlowGradient<T> gradient = loss_gradient(devices, flow, data, options);  // Also warms up.
    result["evaluations"] = gradient.evaluations;
    result["gradient_error"] =
        (gradient.flat().template cast<double>() - reference).norm() / reference.norm();
  } catch (const SolveError& error) {
    result["error"] = describe(error.status()).name;
    return result;
  }

  std::vector<double> times;
  std::vector<double> all_reduce_times;
  for (int run = 0; run < repeat; ++run) {
    const auto start = std::chrono::steady_clock::now();
    loss_gradient(devices, flow, data, options);
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
    all_reduce_times.push_back(1e3 * engine_of(devices).all_reduce_seconds());
  }
  result["median_ms"] = median(times);
  result["spread_ms"] = std::ranges::max(times) - std::ranges::min(times);
  result["allreduce_ms"] = median(all_reduce_times);
  return result;
}

template <class T>
int bench(const BenchArguments& arguments) {
  const Cpu all_devices = make_devices(arguments.solver.devices);
  const std::vector<FlowOptions> all_cases = cases(arguments.solver);
  const FlowModel<T> model = load_model<T>(arguments.model);
  const Inputs given = read_inputs(arguments, model.columns, model.flow.features());
  const Index rows = arguments.rows ? *arguments.rows : given.data.rows();

  if (!arguments.json) print_header();
  Inputs inputs;
  Vector<double> reference;
  for (const int workers : worker_counts(all_devices.workers())) {
    if (workers == 1 || arguments.scaling == "weak") {
      inputs = given.resized(rows * workers);
      reference = reference_gradient(all_devices, model.flow, inputs.data,
                                     inputs.with_noise(all_cases[0], arguments.seed));
    }
    const Cpu devices(workers);
    for (const FlowOptions& options : all_cases) {
      const Result result =
          measure(devices, model.flow, inputs.data, inputs.with_noise(options, arguments.seed),
                  reference, arguments.repeat);
      if (arguments.json) {
        std::cout << result.dump() << '\n';
      } else {
        print_row(result);
      }
      std::cout.flush();
    }
  }
  return 0;
}

}  // namespace

int run_bench(const BenchArguments& arguments) {
  return in_precision(arguments.solver, [&]<class T>() { return bench<T>(arguments); });
}

}  // namespace costate::program
