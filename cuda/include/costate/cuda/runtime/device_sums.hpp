#pragma once

// Where a GPU keeps its sums: an accumulator for each team, and then the sums of all teams and
// GPUs.

#include <costate/sharding/calls/task.hpp>

namespace costate::detail {

/// One piece of memory, so that one call clears it.
struct Accumulators {
  std::size_t count;
  int bins;
  int teams;
  unsigned* tiles_claimed;
  Failure* failures;
  std::int32_t* leading;
  std::int64_t* totals;

  Accumulators(Arena& arena, std::size_t sum_count, int bin_count, int team_count)
      : count(sum_count),
        bins(bin_count),
        teams(team_count),
        tiles_claimed(arena.array<unsigned>(1)),
        failures(arena.array<Failure>(static_cast<std::size_t>(teams))),
        leading(arena.array<std::int32_t>(sums_before(teams))),
        totals(arena.array<std::int64_t>(sums_before(teams * bins))) {}

  COSTATE_HD Accumulator operator[](int team) const {
    return {{leading + sums_before(team), totals + sums_before(team * bins), bins},
            failures + team};
  }

 private:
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
};

}  // namespace costate::detail
