#include "commands/column_checks.hpp"

#include <costate/models/files/files.hpp>

#include <algorithm>
#include <iostream>

#include "data/columns.hpp"
#include "data/split.hpp"

namespace costate::program {
namespace {

void leave_out_constants(const TrainArguments& arguments, Table& table) {
  const Vector<double> least = table.values.colwise().minCoeff();
  const Vector<double> most = table.values.colwise().maxCoeff();
  const Index features = least.size() - std::ssize(arguments.conditions);
  // Only names let `score` find the remaining columns again.
  const bool may_leave_out = arguments.columns.empty() && !table.columns.empty() &&
                             (least.array() < most.array()).head(features).any();
  std::vector<std::size_t> varying;
  std::vector<std::size_t> constant;
  for (Index i = 0; i < least.size(); ++i) {
    const auto index = static_cast<std::size_t>(i);
    (least[i] < most[i] ? varying : constant).push_back(index);
    if (least[i] < most[i] || (may_leave_out && i < features)) continue;
    detail::fail_file(arguments.data, "column ", column_label(table.columns, index), " is ",
                      least[i],
                      " in every row, so it has no density, and tells nothing as a condition. "
                      "Leave it out with --columns.");
  }
  if (constant.empty()) return;
  std::cerr << arguments.data << ": left out the constant columns, which have no density: "
            << column_labels(table.columns, constant) << ".\n";
  table.keep_columns(varying);
}

bool is_discrete(const Vector<double>& sorted) {
  const Index others = sorted.size() - 1;
  const Index distinct = 1 + (sorted.head(others).array() != sorted.tail(others).array()).count();
  return (sorted.array() == sorted.array().floor()).all() || 50 * distinct < sorted.size();
}

/// `sorted` is a sample of `column`. No normal distribution reaches ten interquartile ranges out.
bool has_far_values(const Vector<double>& sorted, const auto& column) {
  const auto quartile = [&](Index k) { return sorted[k * (sorted.size() - 1) / 4]; };
  const double reach = 10 * (quartile(3) - quartile(1));
  return reach > 0 && (column.array() - quartile(2)).abs().maxCoeff() > reach;
}

}  // namespace

void vet_columns(const TrainArguments& arguments, Table& table) {
  leave_out_constants(arguments, table);
  const Matrix<double> some = random_rows(table.values, 10'000, Random(0));
  std::vector<std::size_t> discrete;
  std::vector<std::size_t> far;
  for (Index i = 0; i < some.cols(); ++i) {
    Vector<double> sorted = some.col(i);
    std::ranges::sort(sorted);
    const bool modelled = i < some.cols() - std::ssize(arguments.conditions);
    if (modelled && is_discrete(sorted)) discrete.push_back(static_cast<std::size_t>(i));
    if (has_far_values(sorted, table.values.col(i))) far.push_back(static_cast<std::size_t>(i));
  }
  if (!discrete.empty()) {
    std::cerr << "Warning: these columns hold whole numbers or few different values: "
              << column_labels(table.columns, discrete)
              << ". A density can grow spikes on them, which flatter the score. Add noise as wide "
                 "as their rounding, or make them a --condition.\n";
  }
  if (!far.empty()) {
    std::cerr << "Warning: these columns have heavy tails or outliers, over ten interquartile "
                 "ranges from the median: "
              << column_labels(table.columns, far)
              << ". Those rows will be fitted badly, and can dominate the loss. Take logarithms, "
                 "or remove them.\n";
  }
}

}  // namespace costate::program
