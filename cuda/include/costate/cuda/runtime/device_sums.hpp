#pragma once

// Where a GPU keeps its sums: an accumulator for each team, and then the sums of all teams and
// GPUs.

#include <costate/sharding/calls/task.hpp>

namespace costate::detail {

/// A team adds each of its tiles to its own sums. But while tiles are few, it is cheaper to keep
/// their gradients as they are, and to add those up in the join.
struct Accumulators {
  std::size_t kept;   // The first sums, whose terms are kept.
  std::size_t count;  // The others.
  std::size_t term_bytes;
  int teams;
  Tiling tiling;
  unsigned* tiles_claimed;
  Failure* failures;
  std::int32_t* leading;
  std::int64_t* totals;
  std::size_t bytes_to_clear;  // From the first of the above.
  std::byte* terms;

  Accumulators(Arena& arena, SumCounts sums, std::size_t scalar_bytes, int team_count,
               const Tiling& tiles)
      : kept(tiles.tiles() <= Index{8} * team_count ? static_cast<std::size_t>(sums.gradient) : 0),
        count(sums.total() - kept),
        term_bytes(scalar_bytes),
        teams(team_count),
        tiling(tiles),
        tiles_claimed(arena.array<unsigned>(1)),
        failures(arena.array<Failure>(static_cast<std::size_t>(teams))),
        leading(arena.array<std::int32_t>(sums_before(teams))),
        totals(arena.array<std::int64_t>(sums_before(teams * bins()))),
        bytes_to_clear(arena.used().main),
        terms(
            arena.array<std::byte>(term_bytes * kept * static_cast<std::size_t>(tiling.tiles()))) {}

  /// Where `team` puts the results of the tile that begins at `row`.
  [[nodiscard]] COSTATE_HD Accumulator for_tile(int team, Index row) const {
    Accumulator result = (*this)[team];
    const auto tile = static_cast<std::size_t>((row - tiling.first) / tiling.tile_rows);
    if (kept > 0) result.terms = terms + term_bytes * kept * tile;
    return result;
  }

  [[nodiscard]] COSTATE_HD double term(Index tile, std::size_t sum) const {
    const std::size_t at = kept * static_cast<std::size_t>(tile) + sum;
    return term_bytes == sizeof(float) ? reinterpret_cast<const float*>(terms)[at]
                                       : reinterpret_cast<const double*>(terms)[at];
  }

  COSTATE_HD Accumulator operator[](int team) const {
    return {{leading + sums_before(team), totals + sums_before(team * bins()), bins()},
            failures + team};
  }

 private:
  [[nodiscard]] COSTATE_HD int bins() const {
    return term_bytes == sizeof(float) ? bins_for<float> : bins_for<double>;
  }
  [[nodiscard]] COSTATE_HD std::size_t sums_before(int team) const {
    return count * static_cast<std::size_t>(team);
  }
};

struct JoinedSums {
  std::size_t count;
  BinnedSums sums;  // The leading bins are followed by a mark, which is set if a row has failed.
  double* values;

  JoinedSums(Arena& arena, std::size_t sum_count, int bins)
      : count(sum_count),
        sums{arena.array<std::int32_t>(count + 1),
             arena.array<std::int64_t>(count * static_cast<std::size_t>(bins)), bins},
        values(arena.array<double>(count)) {}

  [[nodiscard]] COSTATE_HD std::int32_t& failed() const { return sums.leading[count]; }
};

/// What a GPU writes straight to the host at the end of a call.
struct Verdict {
  Failure first_here;
  bool failed_anywhere;
  bool product_is_right;  // The result of tensor_check.cuh.
};

}  // namespace costate::detail
