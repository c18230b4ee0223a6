#pragma once

#include <costate/solvers/control/accuracy.hpp>
#include <costate/status.hpp>
#include <costate/tile/tile.hpp>

namespace costate::detail {

/// The state of a row across everything that its tile goes through.
struct Outcome {
  RowReport report;
  bool live = false;  // False for padding, and once the row has failed.
  int wanted = 0;     // For a wrong shape: the values to be written, and those that were.
  int written = 0;
  double tightening = 1;   // The factor on rtol.
  double deepening = 1;    // The part of it by which atol also follows a decayed column further.
  bool is_repeat = false;  // Its tile has been solved before in this call.
  Accuracy accuracy;

  /// The factor on max_steps, which keeps up with the steps of a tighter solve.
  [[nodiscard]] COSTATE_HD double budget() const {
    return tightening == 1 ? 1 : rough_exp2(-0.2 * rough_log2(tightening));
  }

  /// The first failure is the cause; later ones follow from it.
  COSTATE_HD void fail(Status cause, double time) {
    if (!live) return;
    live = false;
    report.status = cause;
    report.time = time;
  }

  COSTATE_HD void fail_like(const Outcome& other) {
    fail(other.report.status, other.report.time);
    wanted = other.wanted;
    written = other.written;
  }
};

struct MarkLive {
  template <class T>
  COSTATE_HD void operator()(int row, Tile<T> mask, const Outcome* outcomes) const {
    mask(0, row) = outcomes[row].live ? 1 : 0;
  }
};

}  // namespace costate::detail
