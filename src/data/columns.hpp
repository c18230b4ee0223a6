#pragma once

// Finds the columns that a user or a model asks for.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/table.hpp"

namespace costate::program {

/// What is left of a name when case, spaces and underscores do not count.
std::string folded(std::string_view name);

/// Where `name` is among `names`: as it is written, or else folded.
std::optional<std::size_t> place_of_name(const std::vector<std::string>& names,
                                         const std::string& name);

/// The index of the column that `name` gives by its position, from 1 to `count`.
std::optional<std::size_t> position_in(std::string_view name, std::size_t count);

/// A column's quoted name, or its position if it has none.
std::string column_label(const std::vector<std::string>& names, std::size_t index);

/// Such as "'a', 'b', ...".
std::string column_labels(const std::vector<std::string>& names,
                          std::span<const std::size_t> indices);

/// The columns that `choice` asks for, among `count` whose names are `names` if they have any.
/// Where it asks for all, those in `unfit` are left out.
std::vector<std::size_t> choose_columns(const std::string& source, const ColumnChoice& choice,
                                        const std::vector<std::string>& names, std::size_t count,
                                        std::span<const std::size_t> unfit = {});

/// Whether `choice` says that the column at `index` of the source holds labels.
bool is_labelled(const ColumnChoice& choice, const std::vector<std::string>& names,
                 std::size_t count, std::size_t index);

}  // namespace costate::program
