#include <fmt/format.h>

#include <cstring>

#include "commands/activity.hpp"
#include "commands/gradient_file.hpp"
#include "commands/inputs.hpp"
#include "commands/setup.hpp"
#include "runtime/host.hpp"
#include "runtime/model_files.hpp"

namespace costate::program {
namespace {

template <class T>
bool same_bits(const FlowGradient<T>& a, const FlowGradient<T>& b) {
  const std::size_t bytes = sizeof(T) * static_cast<std::size_t>(a.flat().size());
  return a.loss == b.loss && std::memcmp(a.flat().data(), b.flat().data(), bytes) == 0;
}

void print(const GradientCheck& check) {
  std::size_t width = 0;
  for (const auto& entry : check.entries) width = std::max(width, entry.name.size());
  results() << fmt::format("{:{}}{:>15}{:>15}{:>10}\n", "block", width, "gradient", "difference",
                           "error");
  for (const auto& entry : check.entries) {
    results() << fmt::format("{:{}}{:15.7g}{:15.7g}{:10.2g}\n", entry.name, width, entry.gradient,
                             entry.finite_difference, entry.error);
  }
}

// Limits on `cost_of_row`, which keep a check to seconds on a CPU: for a row's exact trace, for the
// rows that differences are taken on, and for those whose gradient one worker repeats.
constexpr double exact_trace_limit = 4e6;
constexpr double differences_limit = 1.4e7;
constexpr double repetition_limit = 2.5e8;

template <class T>
FlowOptions options_to_check(const CheckArguments& arguments, const Flow<T>& flow) {
  // Each block is judged alone, and a residual network has some whose gradient is tiny.
  const bool finer = detail::Access::inner(flow).has_own_networks && !arguments.solver.tf32;
  FlowOptions options =
      gradient_options(arguments.solver, fine_tolerance(arguments.solver) / (finer ? 10 : 1), flow);
  // A gradient that is saved must not depend on the size of the model for its meaning.
  if (!arguments.solver.trace && !arguments.save_gradient &&
      cost_of_row(flow, Trace::exact) > exact_trace_limit)
    options.trace = Trace::hutchinson;
  return options;
}

/// What was found, and on how many of the first rows.
struct Findings {
  Index mean_rows = 0;
  double nll = 0;
  Index repeated_rows = 0;
  std::optional<bool> repeatable;
  Index difference_rows = 0;
  GradientCheck differences;
};

template <class T>
Findings examine(const CheckArguments& arguments, const Workers& workers, const Flow<T>& flow,
                 const Inputs& all, const FlowOptions& options) {
  Activity activity;
  const auto gradient_of = [&](const Workers& on, const Inputs& inputs) {
    activity.set(fmt::format("Computing the gradient of {} rows on {}", inputs.data.rows(),
                             on.description()));
    return on.loss_gradient(flow, inputs.data, inputs.with_noise(options));
  };
  const auto rows_within = [&, cost = cost_of_row(flow, options.trace)](double limit) {
    return std::max(Index{1}, static_cast<Index>(limit / cost));
  };
  const auto tiles = [&](Index rows) { return workers.tiles(flow, options.solver, rows); };

  Index rows = rows_within(repetition_limit);
  while (rows < all.data.rows() && tiles(rows) < 2) rows *= 2;
  const Inputs repeated = all.part(0, std::min(rows, all.data.rows()));
  FlowGradient<T> gradient = gradient_of(workers, repeated);
  Findings found;
  found.mean_rows = found.repeated_rows = repeated.data.rows();
  if (workers.count() > 1 && tiles(found.repeated_rows) > 1)
    found.repeatable = same_bits(gradient, gradient_of(workers.first(1), repeated));

  if (arguments.save_gradient) {
    found.mean_rows = all.data.rows();
    if (found.mean_rows > found.repeated_rows) gradient = gradient_of(workers, all);
    if (workers.processes().rank() == 0) save_gradient(*arguments.save_gradient, gradient);
  }
  found.nll = gradient.nll;

  const Index usual =
      std::min<Index>(flow.is_for_images() ? 2 : 128, rows_within(differences_limit));
  found.difference_rows = std::min(arguments.rows ? *arguments.rows : usual, all.data.rows());
  const Inputs some = all.part(0, found.difference_rows);
  const auto blocks =
      std::ranges::count(flow.parameters().blocks(), Role::trained, &ParameterBlock::role);
  found.differences =
      workers.check_gradient(flow, some.data, some.with_noise(options), [&](std::size_t done) {
        activity.set(fmt::format("Taking finite differences of block {} of {}", done + 1, blocks));
      });
  return found;
}

template <class T>
int check(const CheckArguments& arguments, const Launch& launch) {
  const Workers workers = make_workers(arguments.solver, launch);
  const auto locks = claim_outputs(
      workers.processes(), {{arguments.save_gradient, FileKind::gradient}},
      {arguments.model, arguments.data, arguments.solver.noise.value_or("")}, arguments.force);
  const FlowModel<T> model = load_model<T>(arguments.model);
  const FlowOptions options = options_to_check(arguments, model.flow);
  const Inputs all = read_inputs(arguments, model);
  const Findings found = examine(arguments, workers, model.flow, all, options);
  const bool accurate = found.differences.passed(arguments.tolerance);

  if (!found.differences.entries.empty()) print(found.differences);
  results() << fmt::format("\nMean negative log density of {}{} rows: {:.10g}{}\n",
                           found.mean_rows < all.data.rows() ? "the first " : "", found.mean_rows,
                           found.nll, trace_remark(options));
  results() << fmt::format(
      "{}  finite differences on {} rows: worst relative error {:.2g}, limit {:.2g}\n",
      accurate ? "PASS" : "FAIL", found.difference_rows, found.differences.worst_error(),
      arguments.tolerance);
  if (found.repeatable) {
    results() << fmt::format("{}  {} workers against 1: {} on {} rows\n",
                             *found.repeatable ? "PASS" : "FAIL", workers.count(),
                             *found.repeatable ? "the same bits" : "the bits differ",
                             found.repeated_rows);
  } else {
    results() << "SKIP  workers against 1: it takes two workers and two tiles of rows\n";
  }
  if (!accurate) {
    messages() << (arguments.solver.tf32
                       ? "Try it without --tf32.\n"
                       : "Try a smaller --rtol, another --adjoint, or --precision double.\n");
  }
  return accurate && found.repeatable.value_or(true) ? 0 : 1;
}

}  // namespace

int run_check(const CheckArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() { return check<T>(arguments, launch); });
}

}  // namespace costate::program
