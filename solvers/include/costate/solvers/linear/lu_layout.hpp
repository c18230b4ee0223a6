#pragma once

// Where the factors of W = I - c J have entries, worked out once on the host from the pattern of J.
// Pivots stay on the diagonal, so every row of a batch does the same arithmetic, and dense, banded
// and sparse matrices share one form.

#include <costate/matrix.hpp>

#if __has_include(<Eigen/OrderingMethods>)
#include <Eigen/OrderingMethods>
#else
#include <eigen3/Eigen/OrderingMethods>
#endif

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace costate::detail {

/// The columns in which each row of a square matrix can have an entry, in ascending order.
using Pattern = std::vector<std::vector<int>>;

inline Pattern banded_pattern(int size, int lower, int upper) {
  Pattern pattern;
  for (int i = 0; i < size; ++i) {
    const int first = i - std::min(i, lower);
    auto& row = pattern.emplace_back(
        static_cast<std::size_t>(i + std::min(size - 1 - i, upper) + 1 - first));
    std::iota(row.begin(), row.end(), first);
  }
  return pattern;
}

inline Pattern full_pattern(int size) { return banded_pattern(size, size, size); }

inline Index entry_count(const Pattern& pattern) {
  Index count = 0;
  for (const auto& row : pattern) count += std::ssize(row);
  return count;
}

inline void for_each_entry(const Pattern& pattern, const auto& visit) {
  for (int i = 0; const auto& row : pattern) {
    for (const int j : row) visit(i, j);
    ++i;
  }
}

/// Also removes repeats.
inline void sort_row(std::vector<int>& row) {
  std::ranges::sort(row);
  row.erase(std::unique(row.begin(), row.end()), row.end());
}

inline void sort_rows(Pattern& pattern) { std::ranges::for_each(pattern, sort_row); }

inline Pattern transposed(const Pattern& pattern) {
  Pattern result(pattern.size());
  for_each_entry(pattern, [&](int i, int j) { result[static_cast<std::size_t>(j)].push_back(i); });
  return result;
}

/// The entries of one row of the factors: those of L from `begin`, and those of U after `diagonal`.
struct LuRow {
  int begin;
  int diagonal;
  int end;
};

class LuLayout {
 public:
  /// From this size on, a matrix that is mostly full is worth a blocked factorisation.
  static constexpr int least_blocked = 48;

  std::vector<int> order;    // In which the unknowns are eliminated.
  std::vector<LuRow> rows;   // For each unknown.
  std::vector<int> columns;  // The unknown of each entry. Within a row they follow `order`.

  explicit LuLayout(const Pattern& pattern) : order(pattern.size()), rows(pattern.size()) {
    const auto size = std::ssize(pattern);
    std::iota(order.begin(), order.end(), 0);
    // A band fills in little as it stands.
    std::optional<Pattern> factors;
    if ((size < least_blocked ? 2 : 3) * entry_count(pattern) < size * size) {
      factors = eliminate(pattern, 2 * entry_count(pattern) + size);
      if (!factors) {
        order_by_minimum_degree(pattern);
        factors = eliminate(pattern, size * size / 2);
      }
    }
    if (!factors) std::iota(order.begin(), order.end(), 0);
    store(factors ? *factors : full_pattern(static_cast<int>(size)));
  }

  [[nodiscard]] bool is_full() const { return columns.size() == order.size() * order.size(); }

  /// Where an entry of the pattern lies.
  [[nodiscard]] int place_of(int i, int j) const {
    const LuRow row = rows[static_cast<std::size_t>(i)];
    if (is_full()) return row.begin + j;
    const auto rank = [&](int unknown) { return rows[static_cast<std::size_t>(unknown)].begin; };
    const auto first = columns.begin();
    return static_cast<int>(
        std::ranges::lower_bound(first + row.begin, first + row.end, rank(j), {}, rank) - first);
  }

 private:
  void order_by_minimum_degree(const Pattern& pattern) {
    const auto size = std::ssize(pattern);
    Eigen::SparseMatrix<float> matrix(size, size);
    matrix.reserve(entry_count(pattern));
    for (int j = 0; const auto& column : pattern) {
      matrix.startVec(j);
      for (const int i : column) matrix.insertBack(i, j) = 1;
      ++j;
    }
    matrix.finalize();
    Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int> permutation;
    Eigen::AMDOrdering<int>()(matrix, permutation);
    std::copy_n(permutation.indices().data(), size, order.begin());
  }

  /// The pattern of both factors, by places in `order`, unless it has over `most` entries. It is
  /// that of a Cholesky factor of the symmetric pattern, in which each row of U is passed on to its
  /// first column (Liu, "The role of elimination trees in sparse factorization", 1990).
  [[nodiscard]] std::optional<Pattern> eliminate(const Pattern& pattern, Index most) const {
    std::vector<int> places(order.size());
    for (int place = 0; const int unknown : order)
      places[static_cast<std::size_t>(unknown)] = place++;
    Pattern upper(order.size());
    for_each_entry(pattern, [&](int i, int j) {
      const auto [low, high] =
          std::minmax(places[static_cast<std::size_t>(i)], places[static_cast<std::size_t>(j)]);
      if (low != high) upper[static_cast<std::size_t>(low)].push_back(high);
    });
    Pattern both(order.size());
    Index count = 0;
    for (std::size_t place = 0; place < upper.size(); ++place) {
      std::vector<int>& row = upper[place];
      sort_row(row);
      count += 2 * std::ssize(row) + 1;
      if (count > most) return {};
      both[place].push_back(static_cast<int>(place));
      both[place].insert(both[place].end(), row.begin(), row.end());
      for (const int later : row)
        both[static_cast<std::size_t>(later)].push_back(static_cast<int>(place));
      if (row.empty()) continue;
      std::vector<int>& parent = upper[static_cast<std::size_t>(row[0])];
      parent.insert(parent.end(), row.begin() + 1, row.end());
    }
    return both;
  }

  void store(const Pattern& factors) {
    for (std::size_t place = 0; place < order.size(); ++place) {
      LuRow& row = rows[static_cast<std::size_t>(order[place])];
      row.begin = static_cast<int>(columns.size());
      for (const int other : factors[place]) {
        if (std::cmp_equal(other, place)) row.diagonal = static_cast<int>(columns.size());
        columns.push_back(order[static_cast<std::size_t>(other)]);
      }
      row.end = static_cast<int>(columns.size());
    }
  }
};

}  // namespace costate::detail
