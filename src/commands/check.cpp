#include <cstring>
#include <iomanip>
#include <iostream>

#include "commands/gradient_file.hpp"
#include "commands/setup.hpp"
#include "instances/model_files.hpp"

namespace costate::program {
namespace {

template <class T>
bool same_bits(const FlowGradient<T>& a, const FlowGradient<T>& b) {
  const std::size_t bytes = sizeof(T) * static_cast<std::size_t>(a.flat().size());
  return a.loss == b.loss && std::memcmp(a.flat().data(), b.flat().data(), bytes) == 0;
}

void print(const GradientCheck& check) {
  const int name_width =
      static_cast<int>(std::ranges::max(check.entries, {}, [](const auto& entry) {
                         return entry.name.size();
                       }).name.size());
  const auto print_row = [&](const auto& name, const auto& gradient, const auto& difference,
                             const auto& error) {
    std::cout << std::left << std::setw(name_width) << name << std::right << std::setprecision(7)
              << std::setw(15) << gradient << std::setw(15) << difference << std::setprecision(2)
              << std::setw(10) << error << '\n';
  };
  print_row("block", "gradient", "difference", "error");
  for (const auto& entry : check.entries)
    print_row(entry.name, entry.gradient, entry.finite_difference, entry.error);
}

template <class T>
int check(const CheckArguments& arguments, const Launch& launch) {
  const Workers workers = make_workers(arguments.solver, launch);

  claim_outputs(workers.processes(), {arguments.save_gradient},
                {arguments.model, arguments.data, arguments.solver.noise.value_or("")});
  const FlowModel<T> model = load_model<T>(arguments.model);
  const FlowOptions chosen =
      make_options(arguments.solver, fine_tolerance(arguments.solver), model.flow.config());
  const Inputs all = read_inputs(arguments, model.columns, model.flow.config());
  const FlowOptions options = all.with_noise(chosen, arguments.seed);

  const FlowGradient<T> gradient = workers.loss_gradient(model.flow, all.data, options);
  if (arguments.save_gradient && launch.leads()) save_gradient(*arguments.save_gradient, gradient);
  const bool shared =
      workers.count() > 1 && workers.tiles(model.flow, options.solver, all.data.rows()) > 1;
  const bool repeatable =
      !shared || same_bits(gradient, workers.first(1).loss_gradient(model.flow, all.data, options));

  const Inputs some = all.resized(std::min<Index>(
      arguments.rows.value_or(model.flow.is_for_images() ? 2 : 128), all.data.rows()));
  const GradientCheck differences =
      workers.check_gradient(model.flow, some.data, some.with_noise(chosen, arguments.seed));
  const bool accurate = differences.passed(arguments.tolerance);

  if (!differences.entries.empty()) print(differences);
  std::cout << std::setprecision(10) << "\nMean negative log density of " << all.data.rows()
            << " rows: " << gradient.nll << '\n'
            << std::setprecision(2) << (accurate ? "PASS" : "FAIL") << "  finite differences on "
            << some.data.rows() << " rows: worst relative error " << differences.worst_error()
            << ", limit " << arguments.tolerance << '\n';
  if (shared) {
    std::cout << (repeatable ? "PASS" : "FAIL") << "  " << workers.count()
              << " workers against 1: " << (repeatable ? "the same bits" : "the bits differ")
              << '\n';
  } else {
    std::cout << "SKIP  workers against 1: it takes two workers and two tiles of rows\n";
  }
  if (!accurate) {
    std::cerr << (arguments.solver.tf32
                      ? "Try it without --tf32.\n"
                      : "Try a smaller --rtol, another --adjoint, or --precision double.\n");
  }
  return accurate && repeatable ? 0 : 1;
}

}  // namespace

int run_check(const CheckArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() { return check<T>(arguments, launch); });
}

}  // namespace costate::program
