// The commands that write a row for each one that they read: score, encode and decode.

#include <fmt/format.h>

#include "commands/activity.hpp"
#include "commands/images.hpp"
#include "commands/inputs.hpp"
#include "commands/model_rows.hpp"
#include "commands/parts.hpp"
#include "commands/setup.hpp"
#include "data/columns.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

/// Begins the name of a column of the normal distribution.
constexpr const char* latent_prefix = "z_";

Index rows_at_a_time(const Workers& workers, const FlowConfig& flow, const FlowOptions& options,
                     Index rows) {
  // The noise that is drawn for a row depends on its place in the call.
  if (!flow.image.shape.empty() || (options.trace == Trace::hutchinson && options.noise == nullptr))
    return rows;
  return part_size(workers, rows);
}

/// The place among all of the source's rows of one that was not dropped.
Index place_in_source(Index row, const std::vector<Index>& dropped) {
  for (const Index place : dropped) row += place <= row ? 1 : 0;
  return row;
}

template <class T>
Matrix<double> map_inputs(const Workers& workers, const Flow<T>& flow, const Inputs& inputs,
                          RowMap map, const FlowOptions& options) {
  constexpr std::array operations{"log_density", "log_density_gradient", "encode", "decode"};
  constexpr std::array verbs{"Scoring", "Scoring", "Encoding", "Decoding"};
  const char* const verb = verbs.at(static_cast<std::size_t>(map));
  const Index rows = inputs.data.rows();
  const Index most = rows_at_a_time(workers, flow.config(), inputs.with_noise(options), rows);
  Activity activity(fmt::format("{} {} rows", verb, rows));
  if (most >= rows && inputs.dropped.empty())
    return workers.map_rows(flow, inputs.data, map, inputs.with_noise(options));
  Matrix<double> mapped;
  for (Index first = 0; first < rows; first += most) {
    stop_if_asked();
    const Inputs part = inputs.part(first, std::min(most, rows - first));
    try {
      const Matrix<double> some = workers.map_rows(flow, part.data, map, part.with_noise(options));
      mapped.resize(rows, some.cols());
      mapped.middleRows(first, some.rows()) = some;
    } catch (const SolveError& error) {
      throw SolveError(operations.at(static_cast<std::size_t>(map)),
                       place_in_source(first + error.row(), inputs.dropped),
                       {error.status(), error.time()});
    }
    activity.set(fmt::format("{} {} rows, and {} are done", verb, rows, first + part.data.rows()));
  }
  return mapped;
}

/// A row for each of the source's, so that the two can be put side by side.
Table with_dropped_rows(Table table, const std::vector<Index>& dropped) {
  if (dropped.empty()) return table;
  Matrix<double> all =
      Matrix<double>::Constant(table.values.rows() + std::ssize(dropped), table.values.cols(),
                               detail::not_a_number<double>());
  auto next_dropped = dropped.begin();
  for (Index place = 0, row = 0; place < all.rows(); ++place) {
    if (next_dropped != dropped.end() && *next_dropped == place) {
      ++next_dropped;
    } else {
      all.row(place) = table.values.row(row++);
    }
  }
  table.values = std::move(all);
  return table;
}

template <class T>
void remark_on_bounds(const std::string& source, const FlowModel<T>& model, const Inputs& inputs) {
  std::map<int, Index> counts;
  for (Index row = 0; row < inputs.data.rows(); ++row)
    ++counts[detail::Access::inner(model.flow).transform.first_outside(&inputs.data(row, 0))];
  counts.erase(-1);
  for (const auto& [column, count] : counts) {
    messages() << fmt::format(
        "{}: column {} lies outside the model's bounds in {} of the rows, so their density is 0.\n",
        source, column_label(model.columns, static_cast<std::size_t>(column)), count);
  }
}

/// `weights` may be empty. A row of no weight does not count, even if its score is infinite.
double mean_of(const Vector<double>& scores, const Vector<double>& weights) {
  if (weights.size() == 0) return scores.mean();
  return (weights.array() > 0).select(scores.array() * (weights.array() / weights.sum()), 0).sum();
}

/// Writes the table that `make(workers, model, options)` returns.
int write_mapped(const MapArguments& arguments, const Launch& launch, const auto& make) {
  return in_precision(arguments.solver, [&]<class T>() {
    const Workers workers = make_workers(arguments.solver, launch);
    const auto locks = claim_outputs(
        workers.processes(), {{arguments.out, FileKind::rows}},
        {arguments.model, arguments.data, arguments.solver.noise.value_or("")}, arguments.force);
    const FlowModel<T> model = load_model<T>(arguments.model);
    const FlowOptions options = fine_options(arguments.solver, model.flow.config());
    write_rows(arguments.out, make(workers, model, options), launch);
    return 0;
  });
}

/// Encodes or decodes. The conditions stay beside the results, which are named as in `columns`.
template <class T>
Table convert(const Workers& workers, const Flow<T>& flow, Inputs inputs, RowMap map,
              FlowOptions options, const ModelColumns& columns) {
  // No log density is written, so its cheapest estimate will do.
  options.trace = Trace::hutchinson;
  Matrix<double> mapped = map_inputs(workers, flow, inputs, map, options);
  if (map == RowMap::decode && flow.is_for_images())
    mapped = to_pixels(mapped, flow.config().image);
  inputs.data.leftCols(flow.features()) = mapped;
  return with_dropped_rows(columns.for_data(inputs.data), inputs.dropped);
}

}  // namespace

template <class T>
Scores score_rows(const DensityArguments& arguments, const Workers& workers,
                  const FlowModel<T>& model) {
  if (arguments.gradient) require_smooth(arguments.solver, model.flow);
  const FlowOptions options = fine_options(arguments.solver, model.flow.config());
  const Inputs inputs = read_inputs(arguments, model);
  remark_on_bounds(arguments.data, model, inputs);
  const RowMap map = arguments.gradient ? RowMap::gradient : RowMap::log_density;
  Table table{map_inputs(workers, model.flow, inputs, map, options), {}};
  if (arguments.gradient && !model.columns.empty()) {
    table.columns = {"log_density"};
    for (const std::string& name :
         std::span(model.columns).first(static_cast<std::size_t>(model.flow.features())))
      table.columns.push_back("d_" + name);
  }
  const double mean = mean_of(table.values.col(0), inputs.weights);
  table = with_dropped_rows(std::move(table), inputs.dropped);
  table.dropped = inputs.dropped;
  return {std::move(table), mean};
}

template Scores score_rows(const DensityArguments&, const Workers&, const FlowModel<float>&);
template Scores score_rows(const DensityArguments&, const Workers&, const FlowModel<double>&);

int run_score(const DensityArguments& arguments, const Launch& launch) {
  const auto make = [&](const Workers& workers, const auto& model, const FlowOptions& options) {
    Scores scores = score_rows(arguments, workers, model);
    remark_on_weights(arguments, model.notes);
    messages() << fmt::format("Mean negative log density of {} rows: {}{}\n",
                              scores.rows.values.rows() - std::ssize(scores.rows.dropped),
                              density_text(model.flow, -scores.mean), trace_remark(options));
    return std::move(scores.rows);
  };
  return write_mapped(arguments, launch, make);
}

int run_encode(const MapArguments& arguments, const Launch& launch) {
  const auto make = [&](const Workers& workers, const auto& model, const FlowOptions& options) {
    Inputs inputs = read_inputs(arguments, model);
    remark_on_bounds(arguments.data, model, inputs);
    return convert(workers, model.flow, std::move(inputs), RowMap::encode, options,
                   ModelColumns(model).with_prefix(latent_prefix));
  };
  return write_mapped(arguments, launch, make);
}

int run_decode(const MapArguments& arguments, const Launch& launch) {
  const auto make = [&](const Workers& workers, const auto& model, const FlowOptions& options) {
    const ModelColumns columns(model);
    return convert(workers, model.flow,
                   read_inputs(arguments, columns.with_prefix(latent_prefix), {}, {}),
                   RowMap::decode, options, columns);
  };
  return write_mapped(arguments, launch, make);
}

}  // namespace costate::program
