#include "commands/conditions.hpp"

#include <costate/math.hpp>
#include <costate/models/files/files.hpp>

#include <algorithm>
#include <charconv>

#include "commands/files.hpp"
#include "data/columns.hpp"

namespace costate::program {
namespace {

using detail::require;

/// The place of the condition that `text` names, and its value. Names and labels may hold '='.
std::pair<std::optional<std::size_t>, std::string> split_condition(
    const std::string& text, const std::vector<std::string>& names, const Labels& own_labels) {
  for (std::size_t at = text.find('='); at != std::string::npos; at = text.find('=', at + 1)) {
    if (const auto place = place_of_name(names, text.substr(0, at)))
      return {place, text.substr(at + 1)};
  }
  require(text.find('=') == std::string::npos || std::ranges::count(own_labels, text) > 0,
          "--condition: the model has no condition named ", quote(text.substr(0, text.rfind('='))),
          ".");
  return {std::nullopt, text};
}

/// Each of `given` is `value` or `name=value`.
Table parse_conditions(const std::vector<std::string>& given, const ModelColumns& model) {
  Table table{Matrix<double>::Constant(1, std::ssize(given), detail::not_a_number<double>()), {}};
  table.labels.resize(given.size());
  for (int order = 0; const std::string& text : given) {
    const auto [named, value] = split_condition(text, model.condition_names(), model.labels(order));
    const int place = named ? static_cast<int>(*named) : order;
    ++order;
    double& number = table.values(0, place);
    require(!detail::is_finite(number), "--condition: ", quote(text), " gives a condition again.");
    if (!model.labels(place).empty()) {
      table.labels[static_cast<std::size_t>(place)] = {value};
      number = 0;
      continue;
    }
    const char* const end = value.data() + value.size();
    const auto parsed = std::from_chars(value.data(), end, number);
    require(parsed.ec == std::errc{} && parsed.ptr == end && detail::is_finite(number),
            "--condition: ", quote(text),
            " gives no number. Write name=value, or the values in order.");
  }
  return table;
}

Matrix<double> each_repeated(const Matrix<double>& rows, Index times) {
  return rows.replicate(1, times).reshaped<Eigen::RowMajor>(rows.rows() * times, rows.cols());
}

}  // namespace

Matrix<double> conditions_to_sample(const SampleArguments& arguments, const ModelColumns& model,
                                    Index usual_rows) {
  const std::vector<std::string> names = model.condition_names();
  const int count = model.conditions();
  require(count > 0 || (!arguments.given && arguments.conditions.empty()),
          "the model has no conditions.");
  if (arguments.given) {
    ColumnChoice choice{.wanted = names, .from_model = true, .labelled = model.category_names()};
    for (int i = 0; names.empty() && i < count; ++i) {
      if (!model.labels(i).empty()) choice.labelled.push_back(std::to_string(i + 1));
    }
    Table table = read_data(*arguments.given, choice, {1, 0}, arguments.reading);
    if (table.values.cols() != count) {
      detail::fail_file(*arguments.given, "it gives ", table.values.cols(),
                        " columns, but the model has ", count, " conditions.");
    }
    return each_repeated(model.for_flow(*arguments.given, std::move(table), 0),
                         arguments.count.value_or(1));
  }
  std::string listed;
  for (const std::string& name : names) listed += (listed.empty() ? ": " : ", ") + quote(name);
  require(std::ssize(arguments.conditions) == count, "the model has ", count, " conditions", listed,
          ". Give their values with --condition, or a file of them with --given.",
          std::ssize(arguments.conditions) > count ? " A label with a comma needs the file." : "");
  return model.for_flow("--condition", parse_conditions(arguments.conditions, model), 0)
      .replicate(arguments.count.value_or(usual_rows), 1);
}

}  // namespace costate::program
