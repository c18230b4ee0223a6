#include "commands/column_checks.hpp"

#include <costate/models/files/files.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "data/column_kinds.hpp"
#include "data/columns.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

using detail::fail_file;

void check_codes(const TrainArguments& arguments, const Table& table, Index column, bool chosen) {
  const std::optional<MissingCode> code = missing_code_in(table.values.col(column));
  if (!code) return;
  const std::string finding = fmt::format(
      "column {} is {} in {} of its rows, far from its other values, so that may be a code for a "
      "missing value. Give --missing {} --drop-missing to leave those rows out",
      table.label_of(column), shortest(code->value), code->rows, shortest(code->value));
  if (!chosen)
    fail_file(arguments.data, finding,
              ", or choose the column with --columns to model it as it is.");
  messages() << "Warning: " << finding << ".\n";
}

[[noreturn]] void refuse(const std::string& source, const Table& table, Index column,
                         const std::string& kind) {
  if (kind != "constant")
    fail_file(source, "column ", table.label_of(column), " looks like ", kind,
              ". Say with --columns which columns to model, with it or without.");
  const std::vector<std::string>& labels = table.labels_of(column);
  fail_file(source, "column ", table.label_of(column), " is ",
            labels.empty() ? shortest(table.values(0, column)) : quote(labels[0]),
            " in every row, so it has no density, and tells nothing as a condition. Leave it "
            "out with --columns.");
}

void report(const std::string& source, const std::string& kind,
            const std::vector<std::string>& labels) {
  messages() << fmt::format(
      fmt::runtime(kind == "constant"
                       ? "{0}: left out the constant columns, which have no density: {2}.\n"
                       : "{0}: left out what looks like {1}: {2}. Choose it with --columns to "
                         "model it.\n"),
      source, kind, fmt::join(labels, ", "));
}

}  // namespace

void vet_columns(const TrainArguments& arguments, Table& table,
                 const std::optional<std::vector<std::string>>& resumed) {
  const Index conditions_end = table.values.cols() - (arguments.weights ? 1 : 0);
  const Index features = conditions_end - std::ssize(arguments.conditions);
  std::vector<std::size_t> kept;
  std::map<std::string, std::vector<std::string>> left_out;
  for (Index i = 0; i < table.values.cols(); ++i) {
    const Vector<double> values = table.values.col(i);
    const std::string name =
        table.columns.empty() ? "" : table.columns[static_cast<std::size_t>(i)];
    // A host has chosen the columns that it hands over.
    const bool chosen =
        i >= features || !arguments.columns.empty() || current_host() != nullptr ||
        (resumed && (resumed->empty() || name.empty() || place_of_name(*resumed, name)));
    const bool constant = i < conditions_end && values.minCoeff() == values.maxCoeff();
    const char* kind = constant ? "constant" : nullptr;
    if (!constant && !chosen) kind = bookkeeping_kind(name, values);
    if (kind == nullptr) {
      if (i < conditions_end && table.labels_of(i).empty())
        check_codes(arguments, table, i, chosen);
      kept.push_back(static_cast<std::size_t>(i));
      continue;
    }
    // Only names let `score` find the remaining columns again.
    if (chosen || table.columns.empty() || (i + 1 == features && kept.empty()))
      refuse(arguments.data, table, i, kind);
    left_out[kind].push_back(table.label_of(i));
  }
  for (const auto& [kind, labels] : left_out) report(arguments.data, kind, labels);
  table.keep_columns(kept);
}

}  // namespace costate::program
