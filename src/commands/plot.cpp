#include <fmt/format.h>

#include "commands/activity.hpp"
#include "commands/inputs.hpp"
#include "commands/picture.hpp"
#include "commands/row_weights.hpp"
#include "commands/setup.hpp"
#include "data/columns.hpp"
#include "data/split.hpp"
#include "plot/pair_plot.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

std::vector<std::size_t> columns_to_show(const PlotArguments& arguments,
                                         const ModelColumns& model) {
  std::vector<std::string> names = model.names();
  names.resize(std::min(names.size(), static_cast<std::size_t>(model.features())));
  std::vector<std::size_t> shown = choose_columns("--show", {arguments.shown}, names,
                                                  static_cast<std::size_t>(model.features()));
  detail::require(arguments.shown.size() <= 10, "--show names ", shown.size(),
                  " columns, and a picture has room for 10.");
  if (arguments.shown.empty() && shown.size() > 6) {
    messages() << "Showing the first 6 of " << shown.size() << " columns. Choose with --show.\n";
    shown.resize(6);
  }
  return shown;
}

template <class T>
std::string pairs_of(const PlotArguments& arguments, const Workers& workers,
                     const FlowModel<T>& model) {
  const std::vector<std::size_t> shown = columns_to_show(arguments, ModelColumns(model));
  detail::require(!arguments.data.empty() || model.flow.conditions() == 0,
                  "the model has conditions, so give DATA to take their values from.");
  Matrix<double> data(0, model.flow.columns());
  if (!arguments.data.empty()) {
    remark_on_weights(arguments, model.notes);
    const Inputs inputs = read_inputs(arguments, model);
    data = arguments.weights ? by_weight(inputs.data, inputs.weights, 20'000)
                             : random_rows(inputs.data, 20'000, Random(0));
  }
  const Activity activity("Drawing samples");
  const Matrix<double> samples = samples_like(workers, model.flow, data, arguments.seed);
  std::vector<std::string> names;
  names.reserve(shown.size());
  for (const std::size_t i : shown)
    names.push_back(model.columns.empty() ? fmt::format("column {}", i + 1) : model.columns[i]);
  return plot_pairs(data(Eigen::all, shown), samples(Eigen::all, shown), names);
}

}  // namespace

int run_plot(const PlotArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() {
    const Workers workers = make_workers(arguments.solver, launch);
    const auto locks = claim_outputs(workers.processes(), {{arguments.out, FileKind::picture}},
                                     {arguments.model, arguments.data}, arguments.force);
    const FlowModel<T> model = load_model<T>(arguments.model);
    detail::require(
        !model.flow.is_for_images() || (arguments.data.empty() && arguments.shown.empty()),
        "the picture of an image flow is a grid of samples, so leave out DATA and --show.");
    const std::string png = model.flow.is_for_images()
                                ? picture_of_images(workers, model.flow, arguments.seed)
                                : pairs_of(arguments, workers, model);
    if (launch.leads()) detail::write_file(arguments.out, png);
    messages() << "Wrote " << arguments.out << '\n';
    return 0;
  });
}

}  // namespace costate::program
