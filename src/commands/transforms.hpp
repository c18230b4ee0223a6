#pragma once

// From --bounds, --transforms and the data to a flow's transform.

#include <costate/models/flows/fit_transform.hpp>

#include <string>
#include <vector>

#include "commands/arguments.hpp"
#include "data/table.hpp"

namespace costate::program {

/// What the flags allow, with the bounds and the rounding of the first `features` columns.
TransformOptions transform_options(const TrainArguments& arguments, const Table& table,
                                   int features);

[[nodiscard]] bool is_logarithm(const ColumnMap& map);
[[nodiscard]] bool transforms_anything(const TransformOptions& options);

/// Fails unless each feature of `table` lies within the bounds of its map, if there are maps.
void require_within(const std::string& source, const Table& table, std::span<const ColumnMap> maps);

/// Warns of the features on which a density can grow spikes.
void warn_of_spikes(const Table& table, std::span<const ColumnMap> maps);

/// Warns of the features that others determine.
void warn_of_dependence(const Table& table, std::span<const ColumnMap> maps);

/// One line. `names` is empty, or begins with those of the features.
std::string describe(const Transform& transform, const std::vector<std::string>& names,
                     int features);

}  // namespace costate::program
