#pragma once

// Where the segments of a row end when no event comes first, and what the signal is on each.

#include <costate/dynamics/solve/outputs.hpp>
#include <costate/dynamics/systems/cubic_piece.hpp>
#include <costate/dynamics/systems/interpolation.hpp>
#include <costate/dynamics/systems/segment_field.hpp>

namespace costate::detail {

COSTATE_HD inline int terms_of(Interpolation interpolation) {
  return 1 << static_cast<int>(interpolation);
}

/// The same for all rows.
struct Discontinuities {
  const double* jumps = nullptr;      // Ascending.
  const int* jump_offsets = nullptr;  // Of the value that is each jump's time if it moves, or -1.
  int jump_count = 0;
  int knots = 0;  // Of the row that has most.
  int channels = 0;
  Interpolation interpolation = Interpolation::linear;
  int changes = 0;  // The most scheduled ones that a row has room for.
  int inputs = 0;   // Of each.
  bool changes_at_start = false;
  int most_events = 0;
  double time_epsilon = 0;  // The precision in which the dynamics see t.

  [[nodiscard]] COSTATE_HD int most_segments() const {
    return 1 + jump_count + knots + changes + most_events;
  }
};

/// On one piece of a signal, coefficient m is the sum of `weight[m][q]` times sample `first + q`.
struct PieceWeights {
  int first;
  double weight[4][4] = {};

  COSTATE_HD PieceWeights(Interpolation interpolation, Tile<double> knots, int last, int row,
                          int piece)
      : first(piece - 1) {
    weight[0][1] = 1;
    if (interpolation == Interpolation::hold) return;
    const double width = knots(piece + 1, row) - knots(piece, row);
    const bool bends = interpolation == Interpolation::cubic;
    for (int q = 0; q < 4; ++q) {
      double samples[4] = {};
      samples[q] = 1;
      CubicPiece<double> cubic(samples[1], samples[2]);
      if (bends && piece > 0)
        cubic.bend(0, width, knots(piece, row) - knots(piece - 1, row), samples[1] - samples[0]);
      if (bends && piece + 1 < last) {
        cubic.bend(1, width, knots(piece + 2, row) - knots(piece + 1, row),
                   samples[3] - samples[2]);
      }
      for (int m = 1; m < 4; ++m) weight[m][q] = cubic.coefficient(m);
    }
  }
};

/// The discontinuities of a tile's rows. The caller fills the lists.
class SegmentSchedule {
 public:
  Discontinuities discontinuities;
  int* last_knot;
  Tile<double> knots;
  Tile<double> samples;  // The channels of each knot, one after another.
  int* last_change;
  Tile<double> change_times;
  Tile<double> change_inputs;  // Those of each change, one after another.

  COSTATE_HD SegmentSchedule(Arena& arena, const Discontinuities& given)
      : discontinuities(given),
        last_knot(arena.per_row<int>()),
        knots(arena.tile<double>(discontinuities.knots)),
        samples(arena.tile<double>(discontinuities.knots * discontinuities.channels)),
        last_change(arena.per_row<int>()),
        change_times(arena.tile<double>(discontinuities.changes)),
        change_inputs(arena.tile<double>(discontinuities.changes * discontinuities.inputs)) {}

  /// The first scheduled change that a solve from `start` meets. It may lie outside the list.
  [[nodiscard]] COSTATE_HD int first_change(int row, double start, bool ascending) const {
    if (discontinuities.changes == 0) return Segment::none;
    const LiesAbove lies_above{&change_times(0, row), change_times.stride, start, !ascending};
    return first_where(0, last_change[row] + 1, lies_above) - (ascending ? 0 : 1);
  }

  /// Stops a completed segment at the row's next scheduled change, if it gets so far.
  COSTATE_HD void stop_at_change(Segment& segment, int row, int change, bool ascending) const {
    if (change < 0 || change > last_change[row]) return;
    const double time = change_times(change, row);
    if (ascending ? time > segment.stop : time < segment.stop) return;
    segment.change = change;
    if (time == segment.stop) return;
    segment.stop = time;
    segment.jump = Segment::none;
    segment.signal_jumps = false;
  }

  /// Completes a segment from its start, on the way to `end`.
  COSTATE_HD void complete(Segment& segment, int row, double end, bool ascending) const {
    segment.stop = end;
    if (discontinuities.knots > 0) {
      const int passed =
          shorten(segment, &knots(0, row), knots.stride, last_knot[row] + 1, ascending);
      const bool holds = discontinuities.interpolation == Interpolation::hold;
      segment.piece = smaller(larger(passed - 1, 0), last_knot[row] - (holds ? 0 : 1));
      segment.knot = knots(segment.piece, row);
      if (!holds) segment.width = knots(segment.piece + 1, row) - segment.knot;
    }
    const double next_knot = segment.stop;
    const int jump =
        shorten(segment, discontinuities.jumps, 1, discontinuities.jump_count, ascending) -
        (ascending ? 0 : 1);
    if (jump >= 0 && jump < discontinuities.jump_count &&
        discontinuities.jumps[jump] == segment.stop && segment.stop != end)
      segment.jump = jump;
    segment.signal_jumps = discontinuities.interpolation == Interpolation::hold &&
                           segment.stop == next_knot && next_knot != end;
  }

  template <class T>
  COSTATE_HD void write_coefficients(const Segment& segment, int row, Tile<T> coefficients) const {
    if (discontinuities.channels == 0) return;
    const PieceWeights piece(discontinuities.interpolation, knots, last_knot[row], row,
                             segment.piece);
    const int terms = terms_of(discontinuities.interpolation);
    for (int i = 0; i < discontinuities.channels * terms; ++i) {
      double sum = 0;
      for (int q = 0; q < 4; ++q) {
        const double weight = piece.weight[i % terms][q];
        if (weight != 0)
          sum += weight * samples((piece.first + q) * discontinuities.channels + i / terms, row);
      }
      coefficients(i, row) = static_cast<T>(sum);
    }
  }

  /// The transpose of `write_coefficients`.
  template <class T>
  COSTATE_HD void add_sample_bars(const Segment& segment, int row, Tile<T> coefficient_bars,
                                  Tile<T> sample_bars) const {
    if (discontinuities.channels == 0) return;
    const PieceWeights piece(discontinuities.interpolation, knots, last_knot[row], row,
                             segment.piece);
    const int terms = terms_of(discontinuities.interpolation);
    for (int i = 0; i < discontinuities.channels * terms; ++i) {
      for (int q = 0; q < 4; ++q) {
        const double weight = piece.weight[i % terms][q];
        if (weight == 0) continue;
        sample_bars((piece.first + q) * discontinuities.channels + i / terms, row) +=
            static_cast<T>(weight * coefficient_bars(i, row));
      }
    }
  }

 private:
  /// Stops the segment at the next of some ascending times. Returns how many of them lie below it.
  COSTATE_HD static int shorten(Segment& segment, const double* times, std::ptrdiff_t stride,
                                int count, bool ascending) {
    const int below = first_where(0, count, LiesAbove{times, stride, segment.start, ascending});
    if (ascending && below < count) segment.stop = smaller(segment.stop, times[below * stride]);
    if (!ascending && below > 0) segment.stop = larger(segment.stop, times[(below - 1) * stride]);
    return below;
  }
};

}  // namespace costate::detail
