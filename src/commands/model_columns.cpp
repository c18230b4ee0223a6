#include "commands/model_columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "data/cells.hpp"
#include "data/columns.hpp"
#include "runtime/host.hpp"

namespace costate::program {

ModelColumns::ModelColumns(std::vector<std::string> names, int features, int flow_conditions,
                           std::vector<Labels> labels)
    : names_(std::move(names)),
      features_(features),
      flow_conditions_(flow_conditions),
      labels_(std::move(labels)) {
  if (labels_.empty()) labels_.resize(static_cast<std::size_t>(flow_conditions));
}

std::vector<std::string> ModelColumns::condition_names() const {
  return {names_.begin() + (names_.empty() ? 0 : features_), names_.end()};
}

std::vector<std::string> ModelColumns::category_names() const {
  std::vector<std::string> result;
  for (int i = 0; const std::string& name : condition_names()) {
    if (!labels(i++).empty()) result.push_back(name);
  }
  return result;
}

std::string ModelColumns::describe_categories() const {
  std::string text;
  for (int i = 0; i < conditions(); ++i) {
    if (labels(i).empty()) continue;
    text += fmt::format("Condition {} is a category of {} labels", label_of(i), labels(i).size());
    const auto missing = std::ranges::find(labels(i), CellKind::missing, kind_of);
    if (missing != labels(i).end())
      text +=
          fmt::format(", one of which is {}: only an empty cell is missing there", quote(*missing));
    text += ".\n";
  }
  return text;
}

ModelColumns ModelColumns::with_prefix(const std::string& prefix) const {
  ModelColumns result = *this;
  for (int i = 0; std::string & name : result.names_) name.insert(0, i++ < features_ ? prefix : "");
  return result;
}

std::string ModelColumns::label_of(int condition) const {
  return column_label(condition_names(), static_cast<std::size_t>(condition));
}

std::vector<Index> ModelColumns::places_of(const std::string& source, const Labels& found,
                                           int condition) const {
  const Labels& known = labels(condition);
  std::vector<Index> places;
  for (const std::string& label : found) {
    auto match = std::ranges::find(known, label);
    // One program saves 1 where another saves 1.0.
    if (const auto number = label_number(label); number && match == known.end())
      match = std::ranges::find(known, number, label_number);
    places.push_back(match - known.begin());
    if (places.back() < std::ssize(known)) continue;
    std::vector<std::size_t> all(known.size());
    std::iota(all.begin(), all.end(), 0);
    detail::fail_file(source, "condition ", label_of(condition), " is ", quote(label),
                      known.empty()
                          ? ", but the model takes a number there."
                          : ", but the model knows only " + column_labels(known, all) + ".");
  }
  return places;
}

void ModelColumns::remark_if_far(const std::string& source, int condition, Index place,
                                 const Vector<double>& values) const {
  if (range_.size() == 0) return;
  const double least = range_[place];
  const double most = range_[flow_conditions_ + place];
  const double slack = (most - least) / 10;
  // The range of a skewed amount is so wide that a tenth of it would let negative ones pass.
  const double lowest = least > 0 ? std::max(least - slack, -least) : least - slack;
  const Index far = (values.array() < lowest || values.array() > most + slack).count();
  if (far == 0) return;
  messages() << fmt::format(
      "{}: condition {} lies far outside the training data, which run from {:g} to {:g}, in {} of "
      "{} rows. The model can only guess there.\n",
      source, label_of(condition), least, most, far, values.size());
}

Matrix<double> ModelColumns::for_flow(const std::string& source, Table table, int first) const {
  if (conditions() == 0) return std::move(table.values);
  const Index after = table.values.cols() - first - conditions();
  Matrix<double> rows = Matrix<double>::Zero(table.values.rows(), first + flow_conditions_ + after);
  rows.leftCols(first) = table.values.leftCols(first);
  rows.rightCols(after) = table.values.rightCols(after);
  for (int condition = 0, place = 0; condition < conditions(); ++condition) {
    const int column = first + condition;
    if (!labels(condition).empty()) table.make_labels(column);
    const std::vector<Index> places = places_of(source, table.labels_of(column), condition);
    if (labels(condition).empty()) {
      rows.col(first + place) = table.values.col(column);
      remark_if_far(source, condition, place++, table.values.col(column));
      continue;
    }
    for (Index row = 0; row < rows.rows(); ++row)
      rows(row, first + place + places[static_cast<std::size_t>(table.values(row, column))]) = 1;
    place += static_cast<int>(labels(condition).size());
  }
  return rows;
}

Table ModelColumns::for_data(const Matrix<double>& rows) const {
  Table table{Matrix<double>(rows.rows(), features_ + conditions()), names_};
  table.values.leftCols(features_) = rows.leftCols(features_);
  table.labels.resize(static_cast<std::size_t>(features_));
  for (Index column = features_, place = features_; const Labels& own : labels_) {
    const Index count = std::max<Index>(std::ssize(own), 1);
    for (Index row = 0; row < rows.rows(); ++row) {
      Index label = 0;
      const double value = rows.row(row).segment(place, count).maxCoeff(&label);
      table.values(row, column) = own.empty() ? value : static_cast<double>(label);
    }
    table.labels.push_back(own);
    place += count;
    ++column;
  }
  return table;
}

std::vector<Labels> categories_in(const std::string& source, const Table& table, int first,
                                  int count) {
  constexpr std::size_t most_labels = 256;
  std::vector<Labels> categories;
  for (int column = first; column < first + count; ++column) {
    Labels& labels = categories.emplace_back(table.labels_of(column));
    std::ranges::sort(labels);  // The order of the rows must not matter.
    if (labels.size() <= most_labels) continue;
    detail::fail_file(source, "condition ", table.label_of(column), " has ", labels.size(),
                      " different labels, and a category can have ", most_labels,
                      ". Leave it out, or group its labels.");
  }
  return std::ranges::all_of(categories, &Labels::empty) ? std::vector<Labels>() : categories;
}

int flow_conditions(const std::vector<Labels>& categories, int count) {
  for (const Labels& labels : categories) count += std::max(static_cast<int>(labels.size()) - 1, 0);
  return count;
}

}  // namespace costate::program
