#pragma once

// The measures by which the gradient of a row is judged.

#include <costate/math.hpp>

namespace costate::detail {

/// A few sums of a vector's elements, with signs that look random, which stand in for the vector.
struct Projections {
  static constexpr int count = 4;
  double sums[count] = {};

  COSTATE_HD void add(int index, double element) {
    COSTATE_ROLLED
    for (int k = 0; k < count; ++k) sums[k] += hashed_sign(count * index + k) * element;
  }
  COSTATE_HD void add(const Projections& other) {
    for (int k = 0; k < count; ++k) sums[k] += other.sums[k];
  }
  [[nodiscard]] COSTATE_HD double distance(const Projections& other) const {
    double sum = 0;
    for (int k = 0; k < count; ++k) sum += fabs(sums[k] - other.sums[k]);
    return sum;
  }
};

/// What one pass of a row, forward and backward, has found out about its own error.
struct Accuracy {
  double error = 0;        // Of the loss: the sum over steps of |adjoint| . |local error|.
  double scale = 0;        // Of the loss: the sum over outputs of |dloss/dy| . |y|.
  double movement = 0;     // Like `scale`, but with the changes of y, which no offset enters.
  double linear_loss = 0;  // The sum over outputs of dloss/dy . y.
  double loss = 0;         // 0 if it is not known.
  // Each derivative of the loss counts in units of its input, as x dloss/dx.
  double largest_derivative = 0;  // 0 unless those by the parameters are known.
  Projections by_parameters;
  Projections by_row;  // By y0 and the context.
  // The factor by which some detail of the dynamics multiplies the tolerance: the size of the state
  // times the largest factor by which a norm scales its input, or what `add_movement` has seen.
  float sharpness = 0;
  bool outputs_moved = false;  // From those that the caller worked out dloss/dy from.
  // Whether the derivative by some single value is faint beside `error`, and whether any such
  // derivative is more than 1% from that of the pass before.
  bool has_faint = false;
  bool faint_changed = false;

  /// Adds |adjoint| . |change of y| over a step that is this `share` of the span. In a sudden jump
  /// of the solution, an error of the adjoint is one in the loss's derivative by the time of that
  /// jump, which a parameter may move by as much as the span. On van der Pol's oscillator, the
  /// factor 0.01 raises doubt where the gradient is about 0.3% off.
  COSTATE_HD void add_movement(double moved, double share) {
    movement += moved;
    if (scale * share > 0)
      sharpness =
          larger(sharpness, static_cast<float>(smaller(0.01 * moved / (scale * share), 1e30)));
  }

  /// Adds a part of the solve whose outputs are not the loss's own.
  COSTATE_HD void add_part(const Accuracy& part) {
    error += part.error;
    largest_derivative = larger(largest_derivative, part.largest_derivative);
    movement += part.movement;
    sharpness = larger(sharpness, part.sharpness);
    by_parameters.add(part.by_parameters);
    by_row.add(part.by_row);
  }
};

}  // namespace costate::detail
