#include "commands/transforms.hpp"

#include <costate/models/files/files.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "data/columns.hpp"
#include "data/grids.hpp"
#include "data/split.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

using detail::require;

bool allows(const TrainArguments& arguments, const char* part) {
  return std::ranges::count(arguments.transforms, part) > 0;
}

std::optional<double> parse_bound(const std::string& whole, std::string_view text) {
  if (trimmed(text).empty()) return std::nullopt;
  const std::optional<double> value = parse_number(text, Decimal::point);
  require(value && !std::isnan(*value), "--bounds: ", quote(text), " in ", quote(whole),
          " is not a number.");
  return std::isinf(value.value_or(0)) ? std::nullopt : value;
}

/// The feature that `name` gives, or its position in the source.
std::size_t feature_named(const Table& table, std::size_t features, const std::string& name) {
  std::optional<std::size_t> found = place_of_name(table.columns, name);
  if (const auto position = position_in(name, SIZE_MAX); position && !found) {
    found = table.places.empty()
                ? *position
                : std::ranges::find(table.places, *position) - table.places.begin();
  }
  require(found.value_or(features) < features, "--bounds: ", quote(name),
          " is none of the columns that are modelled. A condition needs no bounds.");
  return found.value_or(0);
}

/// Returns which features the flag speaks of. A name may hold '=' and ':' itself.
std::vector<bool> parse_bounds(const TrainArguments& arguments, const Table& table,
                               std::vector<ColumnMap>& maps) {
  std::vector<bool> given(maps.size());
  std::vector<std::string> entries = arguments.bounds;
  // One for all columns gives way to those for one.
  std::ranges::stable_partition(
      entries, [](const std::string& text) { return text.find('=') == std::string::npos; });
  for (const std::string& text : entries) {
    const std::size_t start = text.rfind('=') + 1;
    const std::size_t colon = text.find(':', start);
    require(colon != std::string::npos, "--bounds: ", quote(text),
            " is not like a=0:1, or a=0: for one side, or 0:1 for every column.");
    const ColumnMap bounds{parse_bound(text, text.substr(start, colon - start)),
                           parse_bound(text, text.substr(colon + 1))};
    require(!bounds.lower || !bounds.upper || *bounds.lower < *bounds.upper, "--bounds: in ",
            quote(text), " the lower bound must come first, and lie below the other.");
    for (std::size_t i = 0; i < maps.size(); ++i) {
      if (start > 0 && i != feature_named(table, maps.size(), text.substr(0, start - 1))) continue;
      maps[i] = bounds;
      given[i] = true;
    }
  }
  return given;
}

Index distinct_among(const Vector<double>& sorted) {
  const Index others = sorted.size() - 1;
  return 1 + (sorted.head(others).array() != sorted.tail(others).array()).count();
}

/// Fractions count as rounded only if their grid is so coarse that values repeat.
Grid rounding_of(const Vector<double>& values, const Vector<double>& sorted) {
  if (2 * distinct_among(sorted) <= sorted.size()) return grid_of(values);
  const bool whole =
      (values.array() == values.array().round() && values.array().abs() < 1e15).all();
  return {whole ? 1.0 : 0.0};
}

/// An end of a column is a bound if values beyond it would have been seen, were they possible.
void find_bounds(ColumnMap& map, const Vector<double>& sorted) {
  const Index rows = sorted.size();
  const double least = sorted[0];
  const double most = sorted[rows - 1];
  const auto count = [&](double value) { return (sorted.array() == value).count(); };
  const auto is_common = [&](double value) {
    return map.step > 0 && count(value) >= std::max<Index>(50, rows / 20);
  };
  const bool is_amount = least == 0 && (100 * count(0) >= rows || 3 * sorted[rows / 2] < most);
  const bool is_answer = map.step == 1 && least == 0 && most == 1;
  if (is_amount || is_answer || is_common(least)) map.lower = least;
  if (is_answer || is_common(most)) map.upper = most;
  for (std::optional<double>* const bound : {&map.lower, &map.upper}) {
    if (*bound && map.step > 0) *bound = detail::nearest_on_grid(map, **bound);
  }
}

/// Moves each bound inward to a value that the column can have.
void fit_to_step(ColumnMap& map) {
  for (auto [bound, inward] : {std::pair{&map.lower, 1}, {&map.upper, -1}}) {
    if (!*bound) continue;
    const double nearest = detail::nearest_on_grid(map, **bound);
    *bound = inward * (nearest - **bound) >= 0
                 ? nearest
                 : detail::nearest_on_grid(map, nearest + inward * map.step);
  }
}

void require_between(const std::string& source, const Table& table, Index column,
                     const ColumnMap& map) {
  const auto values = table.values.col(column).array();
  const double lower = map.lower.value_or(values.minCoeff());
  const double upper = map.upper.value_or(values.maxCoeff());
  // The file may hold floats.
  const double lowest = std::min<double>(lower, static_cast<float>(lower));
  const double highest = std::max<double>(upper, static_cast<float>(upper));
  const Index outside = map.step > 0 ? (values < lowest || values > highest).count()
                                     : (values < lower || values > upper).count();
  if (outside == 0) return;
  detail::fail_file(source, "column ", table.label_of(column), " runs from ",
                    shortest(values.minCoeff()), " to ", shortest(values.maxCoeff()), ", and ",
                    outside, " of its values lie outside the bounds ",
                    map.lower ? shortest(lower) : "", ":", map.upper ? shortest(upper) : "", ".");
}

}  // namespace

TransformOptions transform_options(const TrainArguments& arguments, const Table& table,
                                   int features) {
  require(!allows(arguments, "none") || arguments.transforms.size() == 1,
          "--transforms: none cannot stand beside others.");
  std::vector<ColumnMap> maps(static_cast<std::size_t>(features));
  const std::vector<bool> given = parse_bounds(arguments, table, maps);
  for (Index i = 0; ColumnMap & map : maps) {
    const Vector<double> values = table.values.col(i);
    const Vector<double> sorted = sorted_sample(values);
    const Grid grid = allows(arguments, "rounding") ? rounding_of(values, sorted) : Grid();
    map.step = grid.step;
    map.offset = grid.offset;
    require_between(arguments.data, table, i, map);
    if (!given[static_cast<std::size_t>(i)] && (map.step > 0 || allows(arguments, "powers")))
      find_bounds(map, sorted);
    if (map.step > 0) fit_to_step(map);
    ++i;
  }
  return {std::move(maps), allows(arguments, "powers"), allows(arguments, "whitening"),
          allows(arguments, "tails")};
}

bool is_logarithm(const ColumnMap& map) {
  return map.power.scale > 0 && map.power.power == 0 && map.centre == 0;
}

bool transforms_anything(const TransformOptions& options) {
  return options.powers || options.whitening || options.tails ||
         std::ranges::any_of(options.known, [](const ColumnMap& map) {
           return map.lower || map.upper || map.step > 0;
         });
}

void require_within(const std::string& source, const Table& table,
                    std::span<const ColumnMap> maps) {
  for (Index i = 0; const ColumnMap& map : maps) {
    if (map.lower || map.upper) require_between(source, table, i, map);
    ++i;
  }
}

void warn_of_spikes(const Table& table, std::span<const ColumnMap> maps) {
  std::vector<std::string> labels;
  for (Index i = 0; i < std::ssize(maps); ++i) {
    if (maps[static_cast<std::size_t>(i)].step > 0) continue;
    const Vector<double> sorted = sorted_sample(table.values.col(i));
    const Index run = std::max<Index>(sorted.size() / 10, 4);
    const Index starts = std::max<Index>(sorted.size() - run, 0);
    if (50 * distinct_among(sorted) < sorted.size() ||
        (sorted.head(starts).array() == sorted.tail(starts).array()).any())
      labels.push_back(table.label_of(i));
  }
  if (labels.empty()) return;
  messages() << fmt::format(
      "Warning: in these columns many rows have the very same value: {}. A density can grow spikes "
      "there, which flatter the score. Round such a column, or make it a --condition.\n",
      fmt::join(labels, ", "));
}

void warn_of_dependence(const Table& table, std::span<const ColumnMap> maps) {
  const Index features = std::ssize(maps);
  if (features > 128 || table.values.rows() < 2 * features + 10) return;
  // Gram and Schmidt's method leaves of each column what the earlier ones do not give.
  Eigen::MatrixXd rests = random_rows(table.values, 4096, Random(0)).leftCols(features);
  rests.rowwise() -= rests.colwise().mean();
  std::vector<std::string> labels;
  for (Index i = 0; i < features; ++i) {
    const double size = rests.col(i).stableNorm();
    for (Index j = 0; j < i; ++j) rests.col(i) -= rests.col(j).dot(rests.col(i)) * rests.col(j);
    const bool depends = rests.col(i).stableNorm() <= 1e-5 * size;
    rests.col(i) *= depends ? 0 : 1 / rests.col(i).stableNorm();
    if (depends && size > 0 && maps[static_cast<std::size_t>(i)].step == 0)
      labels.push_back(table.label_of(i));
  }
  if (labels.empty()) return;
  messages() << fmt::format(
      "Warning: these columns are linear functions of those before them: {}. Such data has no "
      "density, so scores mean little. Leave them out with --columns.\n",
      fmt::join(labels, ", "));
}

std::string describe(const Transform& transform, const std::vector<std::string>& names,
                     int features) {
  std::vector<std::string> parts;
  const auto list = [&](const std::string& what, const auto& has_it) {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < transform.columns.size() && std::cmp_less(i, features); ++i) {
      if (has_it(transform.columns[i])) found.push_back(i);
    }
    if (found.empty()) return;
    parts.push_back(fmt::format(
        "{} {}", what,
        found.size() > 6 ? fmt::format("{} columns", found.size()) : column_labels(names, found)));
  };
  std::set<double> steps;
  for (const ColumnMap& map : transform.columns) steps.insert(map.step);
  steps.erase(0);
  for (const double step : steps)
    list(fmt::format("rounding noise of {} on", step),
         [&](const ColumnMap& map) { return map.step == step; });
  list("bounds on", [](const ColumnMap& map) { return map.lower || map.upper; });
  list("logarithms of", is_logarithm);
  list("powers of",
       [&](const ColumnMap& map) { return map.power.scale > 0 && !is_logarithm(map); });
  if ((transform.whitening.array() != 0).count() > features) parts.emplace_back("whitening");
  if (transform.tails.scale > 0) parts.emplace_back("a guard for the tails");
  if (parts.empty()) parts.emplace_back("none");
  return fmt::format("Transforms: {} (--transforms, --bounds).\n", fmt::join(parts, "; "));
}

}  // namespace costate::program
