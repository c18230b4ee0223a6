#pragma once

// The adjoints see a model through one vector-Jacobian product, split in two. `pull_back` gives
// the cotangents of each row's own inputs at once. `accumulate` adds the parameter cotangent to
// the tile's gradient later, when it is known which rows accepted their step.

#include <costate/dynamics/solve/forward_solve.hpp>

namespace costate::detail {

template <class T>
struct Pullback {
  Tile<T> cotangent;  // Of f; the input. Zero in rows that are not active.
  Tile<T> y;
  Tile<T> context;
  Tile<T> t;      // Null when it is not wanted.
  Tile<T> saved;  // For `accumulate` and `probe`. Left zero in rows that are not active.
};

template <class Candidate, class T, class SomeTeam>
concept DifferentiableField =
    Field<Candidate, T, SomeTeam> &&
    requires(const Candidate field, SomeTeam team, Setting<T> setting, Stage<T> stage,
             Pullback<T> pullback, Tile<T> saved, Tile<T> per_row, T* gradient) {
      // After `evaluate` at the same stage, whose tape it may read.
      field.pull_back(team, setting, stage, pullback);
      // gradient += the sum over rows of weight x parameter cotangent. Rows of weight zero are
      // zero in `saved`.
      field.accumulate(team, setting, stage, saved, per_row, gradient);
      // Writes `sizes().probes` linear measures of each row's parameter cotangent.
      field.probe(team, setting, stage, saved, per_row);
    };

struct CheckSaved {
  template <class T>
  COSTATE_HD void operator()(int row, Outcome* outcomes, Tile<double> t, Tile<T> saved,
                             int count) const {
    if (!row_is_finite(saved, count, row))
      outcomes[row].fail(Status::non_finite_gradient, t(0, row));
  }
};

}  // namespace costate::detail
