#pragma once

// How to get a sparse Jacobian from a few products with vectors. Columns that share no row can be
// in one vector, and are said to have one colour (Curtis, Powell and Reid, "On the estimation of
// sparse Jacobian matrices", 1974). Where only products u J are to be had, rows take the place of
// columns.

#include <costate/math.hpp>
#include <costate/solvers/linear/lu_layout.hpp>

namespace costate::detail {

/// The first colour that each column can take, in their order.
inline std::vector<int> colour_columns(const Pattern& pattern) {
  std::vector<int> colours(pattern.size());
  std::iota(colours.begin(), colours.end(), 0);
  // A long row leaves little to gain, and would make the search slow.
  if (std::ranges::any_of(pattern,
                          [&](const auto& row) { return 2 * row.size() > pattern.size(); }))
    return colours;
  std::vector<int> taken_for(pattern.size(), -1);
  for (int j = 0; const auto& column : transposed(pattern)) {
    for (const int i : column) {
      for (const int other : pattern[static_cast<std::size_t>(i)]) {
        if (other < j)
          taken_for[static_cast<std::size_t>(colours[static_cast<std::size_t>(other)])] = j;
      }
    }
    const auto free =
        std::ranges::find_if(taken_for, [&](int column_index) { return column_index != j; });
    colours[static_cast<std::size_t>(j++)] = static_cast<int>(free - taken_for.begin());
  }
  return colours;
}

/// An entry of J: its place in an LuLayout, and where it lies among the products of its group.
struct JacobianEntry {
  int place;
  int feature;
  int vector;
};

/// The vectors, in groups that one call takes together. If the pattern is to be checked, the first
/// has a weight for every column. In forward mode, one that stands for t follows the colours.
template <class T>
struct Colouring {
  bool checks;
  int vectors;           // Before that of t.
  std::vector<T> seeds;  // For each group and column, a value for each vector.
  std::vector<JacobianEntry> entries;
  std::vector<int> starts;  // Of each group's entries, and their end.
  std::vector<int> gaps;    // The places that only the factors fill.

  /// A group of one vector means reverse mode.
  Colouring(const Pattern& pattern, const LuLayout& layout, int group_size, bool is_checked)
      : checks(is_checked) {
    const bool reverse = group_size == 1;
    const std::vector<int> colours = colour_columns(reverse ? transposed(pattern) : pattern);
    const int first = checks ? 1 : 0;
    vectors = first + std::ranges::max(colours) + 1;
    const int groups = vectors / group_size + 1;
    const auto size = std::ssize(pattern);
    seeds.resize(static_cast<std::size_t>(groups * size * group_size));
    const auto seed = [&](int vector, int j) -> T& {
      return seeds[static_cast<std::size_t>((vector / group_size * size + j) * group_size +
                                            vector % group_size)];
    };
    for (int j = 0; const int colour : colours) {
      if (checks) seed(0, j) = hashed_weight(j);
      seed(first + colour, j++) = 1;
    }

    std::vector<std::vector<JacobianEntry>> grouped(static_cast<std::size_t>(groups));
    for_each_entry(pattern, [&](int i, int j) {
      const int vector = first + colours[static_cast<std::size_t>(reverse ? i : j)];
      grouped[static_cast<std::size_t>(vector / group_size)].push_back(
          {layout.place_of(i, j), reverse ? j : i, vector % group_size});
    });
    starts.push_back(0);
    for (const auto& group : grouped) {
      entries.insert(entries.end(), group.begin(), group.end());
      starts.push_back(static_cast<int>(entries.size()));
    }
    gaps.resize(layout.columns.size());
    std::iota(gaps.begin(), gaps.end(), 0);
    for (const JacobianEntry entry : entries) gaps[static_cast<std::size_t>(entry.place)] = -1;
    std::erase(gaps, -1);
  }
};

}  // namespace costate::detail
