#include "commands/inputs.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "commands/files.hpp"
#include "commands/images.hpp"
#include "commands/row_weights.hpp"
#include "data/columns.hpp"
#include "runtime/host.hpp"

namespace costate::program {

using detail::fail_file;
using detail::require;

namespace {

/// Puts each column that has one of the model's names in the place of that name. The others fill
/// the remaining places in their order.
void match_by_name(const std::string& source, Table& table,
                   const std::vector<std::string>& model_columns, std::size_t features) {
  if (model_columns.empty() || table.columns == model_columns) return;
  std::vector<std::size_t> order(model_columns.size());
  if (table.columns.empty()) {
    std::iota(order.begin(), order.end(), 0);
    messages() << source << ": its columns have no names, and were taken to be "
               << column_labels(model_columns, order) << ".\n";
    return;
  }
  constexpr std::size_t unfilled = SIZE_MAX;
  std::ranges::fill(order, unfilled);
  std::vector<std::size_t> others;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const std::optional<std::size_t> place = place_of_name(model_columns, table.columns[i]);
    if (!place || order[*place] != unfilled) {
      others.push_back(i);
      continue;
    }
    if ((*place < features) != (i < features)) {
      fail_file(source, "column ", quote(table.columns[i]),
                i < features ? " is a condition of the model. Give it with --condition."
                             : " is not a condition of the model. Give it with --columns.");
    }
    order[*place] = i;
  }
  for (const std::size_t i : others) *std::ranges::find(order, unfilled) = i;
  if (std::ranges::is_sorted(order)) return;
  messages() << source
             << ": took the columns in the model's order: " << column_labels(table.columns, order)
             << ".\n";
  table.keep_columns(order);
}

/// Without names, nothing shows whether the data is in the order of the file or of the model.
void require_known_order(const ScoreArguments& arguments, const Notes& notes, Index columns) {
  std::vector<std::size_t> positions;
  Flags flags = flags_in(arguments.model, notes);
  for (const std::string& word : flags["--columns"]) {
    const auto position = position_in(word, static_cast<std::size_t>(columns));
    if (!position) return;
    positions.push_back(*position);
  }
  const std::string chosen = fmt::to_string(fmt::join(flags["--columns"], ","));
  require(std::ranges::is_sorted(positions),
          "the model was trained on --columns that have no names, in the order ", chosen,
          ". Give --columns ", chosen, " again, or wherever those columns are in this data.");
}

/// What stood for a missing value in training still does, unless other codes are given.
ReadOptions with_trained_codes(const ScoreArguments& arguments, const Notes& notes) {
  ReadOptions options = arguments.reading;
  if (!options.missing_codes.empty()) return options;
  Flags flags = flags_in(arguments.model, notes);
  for (const std::string& word : flags["--missing"]) {
    if (const auto code = parse_number(word, Decimal::point))
      options.missing_codes.push_back(*code);
  }
  return options;
}

Vector<double> take_weights(const std::string& source, Table& table) {
  const Index last = table.values.cols() - 1;
  Vector<double> weights = table.values.col(last);
  require_weights(source, table.label_of(last), weights);
  std::vector<std::size_t> others(static_cast<std::size_t>(last));
  std::iota(others.begin(), others.end(), 0);
  table.keep_columns(others);
  return weights;
}

}  // namespace

void remark_on_weights(const ScoreArguments& arguments, const Notes& notes) {
  if (!arguments.weights && flags_in(arguments.model, notes).contains("--weights"))
    messages() << "The model was trained with weights, but these rows count alike. Give --weights "
                  "if they have some.\n";
}

Inputs Inputs::part(Index first, Index rows) const {
  Inputs result{Matrix<double>(rows, data.cols()), Matrix<double>(rows, noise.cols()), seed};
  for (Index row = 0; row < rows; ++row) {
    result.data.row(row) = data.row((first + row) % data.rows());
    if (noise.size() > 0) result.noise.row(row) = noise.row((first + row) % data.rows());
  }
  return result;
}

FlowOptions Inputs::with_noise(FlowOptions options) const {
  options.noise = noise.size() > 0 ? &noise : nullptr;
  options.noise_seed = seed;
  return options;
}

Inputs read_inputs(const ScoreArguments& arguments, const ModelColumns& model,
                   const ImageConfig& image, const Notes& notes) {
  const int features = model.features();
  const std::vector<std::string>& names = model.names();
  const bool renames_conditions = !arguments.conditions.empty();
  require(!renames_conditions || std::ssize(arguments.conditions) == model.conditions(),
          "--condition names ", arguments.conditions.size(), " columns, but the model has ",
          model.conditions(), " conditions.");
  ColumnChoice choice{arguments.columns, arguments.columns.empty(),
                      renames_conditions ? arguments.conditions : model.condition_names(),
                      model.category_names(), arguments.conditions.size()};
  if (choice.from_model && !names.empty())
    choice.wanted.assign(names.begin(), names.begin() + features);
  require(std::ssize(choice.last) == model.conditions(),
          "the model's columns have no names. Say which are its conditions with --condition.");
  // Training draws a toy's rows from the seed itself; these must be others.
  const ToyDraw fresh{10'000, ~arguments.seed};
  if (arguments.weights) choice.last.push_back(*arguments.weights);
  Table table = read_data(arguments.data, choice, fresh, with_trained_codes(arguments, notes));
  Vector<double> weights =
      arguments.weights ? take_weights(arguments.data, table) : Vector<double>();
  require_images(arguments.data, table, image);
  if (table.values.cols() != features + model.conditions()) {
    fail_file(arguments.data, "it gives ", table.values.cols(), " columns, but the model has ",
              features + model.conditions(), ". Choose them with --columns.");
  }
  if (names.empty() && arguments.columns.empty())
    require_known_order(arguments, notes, table.values.cols());
  match_by_name(arguments.data, table, names, static_cast<std::size_t>(features));
  Inputs inputs{{}, {}, arguments.seed, std::move(table.dropped), std::move(weights)};
  inputs.data = model.for_flow(arguments.data, std::move(table), features);
  if (arguments.solver.noise) {
    inputs.noise = read_data(*arguments.solver.noise, {}, fresh, {}).values;
    if (inputs.noise.rows() != inputs.data.rows() || inputs.noise.cols() != features) {
      fail_file(*arguments.solver.noise, "the noise is ", inputs.noise.rows(), " x ",
                inputs.noise.cols(), ", but the data is ", inputs.data.rows(), " x ", features,
                ".");
    }
  }
  return inputs;
}

}  // namespace costate::program
