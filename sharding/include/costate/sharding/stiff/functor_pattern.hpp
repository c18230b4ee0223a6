#pragma once

// Finds which columns of y each result of a functor reads, from a tape. The states are made up, so
// the pattern is the same whatever rows a process has. A tape shows only the branches that were
// taken, so a functor that may branch runs on several states, and the solve checks the pattern.

#include <costate/dynamics/stiff/functor_jacobian.hpp>
#include <costate/sharding/workers/cpu_engine.hpp>
#include <costate/solvers/linear/lu_layout.hpp>

#include <array>

namespace costate::detail {

/// Adds to each row of `pattern` those of the first inputs of `tape` that lead to its result.
template <class V>
void add_dependencies(const Tape<V>& tape, int inputs, const std::vector<int>& results,
                      Pattern& pattern) {
  const auto columns = std::ssize(pattern);
  // The last row that has visited each node. No row visits those that do not depend on y.
  std::vector<int> marks(static_cast<std::size_t>(tape.size()), INT_MAX);
  const auto visitor = [&](int node) -> int& { return marks[static_cast<std::size_t>(node)]; };
  std::fill_n(marks.begin() + 1, columns, -1);
  for (int node = inputs + 1; node < tape.size(); ++node)
    visitor(node) = std::min(visitor(tape[node].operands[0]), visitor(tape[node].operands[1]));
  std::vector<int> pending;
  for (int row = 0; row < columns; ++row) {
    pending.push_back(results[static_cast<std::size_t>(row)]);
    while (!pending.empty()) {
      const int node = pending.back();
      pending.pop_back();
      if (visitor(node) >= row) continue;
      visitor(node) = row;
      if (node <= columns) {
        pattern[static_cast<std::size_t>(row)].push_back(node - 1);
      } else {
        pending.insert(pending.end(), {tape[node].operands[0], tape[node].operands[1]});
      }
    }
  }
}

/// In a stencil, a branch that most cells have taken is open to the others too.
inline void complete_diagonals(Pattern& pattern) {
  const int size = static_cast<int>(pattern.size());
  std::vector<int> counts(2 * pattern.size());
  for_each_entry(pattern, [&](int i, int j) { ++counts[static_cast<std::size_t>(size + j - i)]; });
  for (int offset = -size; const int count : counts) {
    for (int i = std::max(0, -offset); 2 * count > size && i < std::min(size, size - offset); ++i)
      pattern[static_cast<std::size_t>(i)].push_back(i + offset);
    ++offset;
  }
  sort_rows(pattern);
}

/// Value i of a made-up state. Between them, the trials rise, fall and scatter, with either sign.
inline double made_up_value(int trial, int i, int size) {
  const double rising = 0.25 + 0.5 * (i + 1) * (i + 1) / (size + 1.0) / (size + 1.0);
  const double scattered = 0x1p-32 * hashed(trial * size + i);
  const std::array values{rising,    1 - rising,        -rising,         rising - 1,
                          scattered, 2 * scattered - 1, 1e3 * scattered, 1e-3 * scattered};
  return values[static_cast<std::size_t>(trial) % values.size()];
}

/// The trials take their times from `first` to `last`.
template <class T, class Field>
Pattern functor_pattern(const Field& field, const ParameterView<T>& parameters, double first,
                        double last) {
  using Jacobian = FunctorJacobian<Field>;
  // On packs, `where` records both of its sides.
  using At = TileIndex<std::conditional_t<Jacobian::branch_free, Pack<T>, T>>;
  const FieldSizes sizes = field.sizes();
  Setting<T> setting;
  Stage<T> stage;
  const auto lay_out = [&](Arena& arena) {
    setting = {parameters, arena.tile<T>(sizes.context), arena.per_row<Outcome>(),
               arena.tile<T>(parameters.blocks + 1), arena.tile<T>(sizes.scratch)};
    stage = {arena.row_values<double>(), arena.tile<T>(sizes.state), {}, {}};
  };
  const int lanes = Jacobian::branch_free ? Pack<T>::width : 1;
  Arena measure = Arena::measuring(lanes);
  lay_out(measure);
  Workspace memory;
  Arena arena(memory.reserve(measure.used().main), lanes);
  lay_out(arena);
  std::fill_n(&setting.reads(parameters.blocks, 0), lanes, T(-1));

  Pattern pattern = banded_pattern(sizes.state, 0, 0);
  const int trials = Jacobian::branch_free ? 1 : 8;
  for (int trial = 0; trial < trials; ++trial) {
    for (int row = 0; row < lanes; ++row) {
      setting.outcomes[row] = Outcome();
      stage.t(0, row) = time_at(trial / 7.0, first, last);
      for (int i = 0; i < sizes.state; ++i)
        stage.y(i, row) = static_cast<T>(made_up_value(trial, i, sizes.state));
      for (int i = 0; i < sizes.context; ++i)
        setting.context(i, row) = static_cast<T>(made_up_value(trial, i, sizes.context));
    }
    try {
      Jacobian::record(field, At{0, 0}, setting, stage,
                       [&](const auto&... tape) { add_dependencies(tape..., pattern); });
    } catch (...) {
      // The functor has refused a state that no solve would give it.
      if (Jacobian::branch_free) return full_pattern(sizes.state);
    }
  }
  sort_rows(pattern);
  if (!Jacobian::branch_free) complete_diagonals(pattern);
  return pattern;
}

}  // namespace costate::detail
