#include "data/writing.hpp"

#include <costate/errors.hpp>

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "data/cells.hpp"

namespace costate::program {
namespace {

/// What stands for each label in an array. A number must never be read back as another label.
std::vector<double> label_values(const Table& table, Index column) {
  const std::vector<std::string>& labels = table.labels_of(column);
  std::vector<double> values;
  for (const std::string& label : labels) {
    if (const auto number = label_number(label)) values.push_back(*number);
  }
  if (values.empty()) {
    values.resize(labels.size());
    std::iota(values.begin(), values.end(), 0);
  }
  detail::require(std::set(values.begin(), values.end()).size() == labels.size(),
                  "only some labels of column ", table.label_of(column),
                  " are numbers of their own, so an array could not tell them apart. Write CSV.");
  return values;
}

}  // namespace

std::string to_csv(const Table& table) {
  const Matrix<double>& values = table.values;
  std::string text;
  const auto add = [&](const std::string& field, Index column) {
    text += field;
    text += column + 1 < values.cols() ? ',' : '\n';
  };
  for (Index column = 0; const std::string& name : table.columns)
    add(name_as_field(name), column++);
  for (Index row = 0; row < values.rows(); ++row) {
    for (Index column = 0; column < values.cols(); ++column) {
      const double value = values(row, column);
      const std::vector<std::string>& labels = table.labels_of(column);
      if (std::isnan(value)) {
        add(labels.empty() ? "nan" : "", column);
      } else {
        add(labels.empty() ? shortest(value)
                           : label_as_field(labels[static_cast<std::size_t>(value)]),
            column);
      }
    }
  }
  return text;
}

std::string to_npy(const Table& table) {
  static_assert(std::endian::native == std::endian::little);
  Matrix<double> values = table.values;
  for (Index column = 0; column < values.cols(); ++column) {
    const std::vector<double> labels = label_values(table, column);
    for (double& value : values.col(column)) {
      if (!labels.empty() && !std::isnan(value)) value = labels[static_cast<std::size_t>(value)];
    }
  }
  // Two bytes of length follow the magic and the version, and the values start at byte 128.
  std::string bytes("\x93NUMPY\x01\x00\x76\x00", 10);
  bytes += fmt::format(
      "{:<117}\n", fmt::format("{{'descr': '<f8', 'fortran_order': False, 'shape': ({}, {}), }}",
                               values.rows(), values.cols()));
  return bytes.append(reinterpret_cast<const char*>(values.data()),
                      sizeof(double) * static_cast<std::size_t>(values.size()));
}

}  // namespace costate::program
