#pragma once

#include <costate/adjoint/strategy.hpp>
#include <costate/sharding/arguments/sparsity.hpp>
#include <costate/solvers/methods/dopri5.hpp>

#include <cstddef>
#include <vector>

namespace costate {

/// The tolerances of a caller who sets none. They differ from 1e-5 and 1e-6 in their last bits,
/// which tells them from tolerances that were set.
inline constexpr double unset_rtol = 1e-5 * (1 + 0x1p-50);
inline constexpr double unset_atol = 1e-6 * (1 + 0x1p-50);

/// How to solve and differentiate. Name the fields you change, in this order:
/// `{.method = costate::tsit5, .rtol = 1e-8}`.
struct Options {
  Tableau method = dopri5;
  /// Each step's error estimate is kept below atol + rtol |y|, in root mean square over a row.
  /// An unset atol follows the size of each column. With both unset, a row whose gradient is
  /// doubtful is solved again more tightly.
  double rtol = unset_rtol;
  double atol = unset_atol;
  /// One for each column of y, in place of the above.
  std::vector<double> rtols = {};
  std::vector<double> atols = {};
  /// Takes this many equal steps from the first time to the last. 0 adapts them to the tolerance.
  int steps = 0;
  /// Or takes fixed steps that end at these times, which ascend and cover those of the solve.
  std::vector<double> grid = {};
  /// Adaptive steps, rejected ones included, after which a row fails.
  int max_steps = 100'000;
  /// The size of the first adaptive step. 0 chooses it for each row.
  double first_step = 0;
  /// Keeps adaptive steps, forward and backward, from jumping over a short pulse. 0 for no limit.
  double longest_step = 0;
  /// A row fails if an adaptive step this short misses the tolerance. 0 for no limit.
  double shortest_step = 0;
  /// The gains of PI step control. 0.4 and 0.3 calm a step size that swings and is often rejected.
  double pcoeff = 0;
  double icoeff = 1;
  /// Changes and switches, after which a row fails. Room is kept for them all.
  int max_events = 100;
  /// For a stiff method: which entries of df/dy can differ from zero.
  Sparsity jacobian = {};

  Adjoint adjoint = Adjoint::automatic;
  /// Leaves the parameter gradient out of the backward solve's error control (Kidger, Chen and
  /// Lyons, "Hey, that's not an ODE", 2021). It is faster, and the gradient can be far off.
  bool seminorm = false;
  /// The drift, in tolerances, at which `backsolve` fails a row. 0 means 1 / sqrt(rtol): half of
  /// the digits asked for are lost.
  double max_drift = 0;
  /// Bytes that a row in flight may use for the backward pass. Earlier
  /// steps are recomputed; the gradient's bits are the same.
  std::size_t memory_per_row = std::size_t{4} << 20;

  /// Rows that a worker solves together. 0 chooses from the model. It affects the rounding of
  /// sums over rows, and nothing else about the result.
  int tile_rows = 0;
  /// Reports failed rows and leaves them out of every sum, instead of throwing SolveError.
  bool keep_good_rows = false;
  /// Gives a trained block that neither the dynamics nor the loss read a zero gradient, instead of
  /// throwing.
  bool allow_unread = false;
  /// Differentiates a jump that was not declared as if it stood still, instead of failing the row.
  bool allow_discontinuous = false;
  /// Solves a row whose gradient is doubtful again although rtol is set. atol must be unset.
  bool refine = false;
};

}  // namespace costate
