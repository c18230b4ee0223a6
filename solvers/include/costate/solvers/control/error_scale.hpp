#pragma once

// The error that a step may make in each column of each row: atol + rtol |y|.
//
// Unless the caller sets one, atol follows the column, so that units do not matter:
//
//   atol = min(1e-6, rtol / 10) min(1, the largest |y| that the column has had).
//
// It is lower still once the whole row has decayed, and falls steeply with an rtol below the usual
// one, so that a second solve resolves what the first lost. In a solve with tangents it falls with
// the column itself, down to 1e-26 of its peak.
// A purely relative tolerance cannot be met by a column that starts at zero, holds only rounding
// noise, or jumps, so each of these has a floor.

#include <costate/solvers/control/controller.hpp>
#include <costate/solvers/control/tolerance.hpp>
#include <costate/tile/arena.hpp>

namespace costate::detail {

inline constexpr double usual_rtol = 1e-5;
inline constexpr double usual_atol = 1e-6;

/// What a solve has seen of its first `count` columns.
template <class T>
struct ColumnSizes {
  int count = 0;
  Tile<T> peaks;   // The largest magnitude so far.
  Tile<T> floors;  // The least atol, as a share of the row's mean magnitude.

  ColumnSizes() = default;
  COSTATE_HD ColumnSizes(Arena& arena, int columns)
      : count(columns), peaks(arena.tile<T>(2 * columns)), floors(peaks) {
    // An arena that only measures has no memory to point into.
    if (peaks.data != nullptr) floors = peaks.from(columns);
  }
};

/// What the columns of a row have in common in one attempt. V is a T, or a pack for several rows.
template <class V>
struct RowScale {
  V size;    // The mean magnitude of its columns.
  V memory;  // The smaller it is, the further atol follows a column that decays.
  V waived;  // |h| if the step is as short as it can usefully be, and otherwise 0.
};

template <class T>
class ErrorScale {
 public:
  /// The rejections in a row after which a column may prove to be noise.
  static constexpr int rejections_for_noise = 3;

  COSTATE_HD ErrorScale(Arena& arena, const Tolerances<T>& given, const ColumnSizes<T>& columns)
      : given_(given), columns_(columns), rows_(arena.tile<T>(columns.count > 0 ? 5 : 0)) {}

  [[nodiscard]] COSTATE_HD const Tolerances<T>& given() const { return given_; }
  [[nodiscard]] COSTATE_HD const ColumnSizes<T>& columns() const { return columns_; }
  [[nodiscard]] COSTATE_HD bool follows_sizes() const { return columns_.count > 0; }
  [[nodiscard]] COSTATE_HD Tile<T> row_sums() const { return rows_.only(0); }

  template <class V>
  COSTATE_HD static V atol_for(const V& rtol) {
    return smaller(V(usual_atol), rtol * T(0.1));
  }

  /// The rtol that decides the `memory` of a first solve.
  [[nodiscard]] COSTATE_HD T depth_rtol() const {
    return given_.usual_depth ? static_cast<T>(usual_rtol) : given_.usual.rtol;
  }

  /// Strict control can stall on noise that no test finds, so a long solve remembers its peaks.
  template <class V>
  COSTATE_HD static V memory(const Controller& controller, const ControllerValues<V>& control,
                             const V& rtol) {
    V depth = smaller(rtol * (1 / usual_rtol), V(1));
    for (int i = 0; i < 3; ++i) depth = depth * depth;
    return where(16 * (control.accepted + control.rejected) > controller.max_steps, V(all_memory),
                 depth);
  }

  /// Across a jump, or from a start such as sqrt(t), the relative error does not fall with h.
  template <class V>
  COSTATE_HD static auto is_shortest(const ControllerValues<V>& control, const V& end) {
    return fabs(end - control.t) <=
           where(control.rejections >= 8, V(double{largest_finite<double>}),
                 1000 * Controller::resolution(fabs(control.t) + fabs(control.origin)));
  }

  /// The error allowed in a column whose largest `magnitude` and `slope` in the step are given.
  /// Once it has decayed, it is measured against its row, or with `alone`, against itself.
  template <class V>
  COSTATE_HD static V allowed(const V& rtol, const RowScale<V>& row, const V& peak, const V& floor,
                              const V& magnitude, const V& slope, bool alone = false) {
    const V remembered = atol_for(rtol) * smaller(peak, V(1));
    const V least = alone ? T(1e-4) * magnitude : T(3e-4) * row.size;
    const V decayed = row.memory * (least + T(1 / all_memory) * remembered);
    const V atol = larger(smaller(remembered, decayed), floor * (row.size + T(1e-30)));
    // The bound on the waiver keeps a step from crossing a pole.
    const V waiver = row.waived * slope;
    return smaller(atol + waiver, V(usual_atol)) + where(peak == 0, waiver, V(0)) +
           T{smallest_normal<T>} + rtol * magnitude;
  }

  // The rest reads the tile, so it belongs inside a team's operation.

  template <class V>
  [[nodiscard]] COSTATE_HD V rtol(TileIndex<V> at) const {
    const V chosen(given_[at.feature].rtol);
    return follows_sizes() ? chosen * tightening()[at] : chosen;
  }
  template <class V>
  [[nodiscard]] COSTATE_HD V atol(TileIndex<V> at) const {
    return follows_sizes() ? atol_for(rtol(at)) : V(given_[at.feature].atol);
  }

  template <class V>
  [[nodiscard]] COSTATE_HD V waiver(TileIndex<V> at, const V& slope) const {
    return follows_sizes() ? rows_.only(3)[at] * slope : V(0);
  }

  /// The error allowed at an index in the present attempt.
  template <class V>
  [[nodiscard]] COSTATE_HD V allowed(TileIndex<V> at, const V& magnitude, const V& slope) const {
    if (at.feature >= columns_.count) return atol(at) + rtol(at) * magnitude + waiver(at, slope);
    const RowScale<V> row{row_sums()[at] * (T(1) / static_cast<T>(columns_.count)),
                          rows_.only(2)[at], rows_.only(3)[at]};
    return allowed(rtol(at), row, columns_.peaks[at], columns_.floors[at], magnitude, slope,
                   given_.follow_decay);
  }

  /// The tolerance of a column at its peak, for comparisons other than a step's error.
  COSTATE_HD COSTATE_INLINE Tolerance<T> operator()(int column, int row) const {
    return column < columns_.count ? at_peak({column, row}) : given_[column];
  }

  /// Begins a row whose rtol is the given one times `tighter`, with `peak` in every column. Its
  /// `memory` is that of the given rtol times `deeper`.
  COSTATE_HD void start(int row, double tighter, double deeper, T peak) const {
    if (!follows_sizes()) return;
    row_sums()(0, row) = 0;
    tightening()(0, row) = static_cast<T>(tighter);
    deepening()(0, row) = static_cast<T>(deeper);
    for (int i = 0; i < columns_.count; ++i) {
      columns_.peaks(i, row) = peak;
      columns_.floors(i, row) = 0;
    }
  }

  /// Changes a row's rtol to the given one times `tighter`, but to no less than `least`.
  COSTATE_HD void retighten(int row, double tighter, double least) const {
    if (follows_sizes())
      tightening()(0, row) = static_cast<T>(larger(tighter, least / given_.usual.rtol));
  }

  /// Gives a column its first peak, and a floor if it starts at zero.
  COSTATE_HD void seed(int column, int row, T peak, bool from_zero) const {
    columns_.peaks(column, row) = peak;
    columns_.floors(column, row) = from_zero ? T(1e-9) * atol(TileIndex<T>{column, row}) : T(0);
  }

  /// Prepares the attempt that ends at `end`.
  template <class V>
  COSTATE_HD void prepare(TileIndex<V> at, const Controller& controller,
                          const ControllerValues<V>& control, const V& end) const {
    rows_.only(2).write(at, memory(controller, control, deepening().read(at) * depth_rtol()));
    rows_.only(3).write(at, where(is_shortest(control, end), fabs(end - control.t), V(0)));
  }

  /// Stops asking a column for more than the rounding error of its row.
  COSTATE_HD void mark_as_noise(int column, int row) const {
    columns_.floors(column, row) = smaller(1000 * epsilon<T>, T(1e-7));
  }

 private:
  static constexpr double all_memory = 1e20;

  [[nodiscard]] COSTATE_HD Tile<T> tightening() const { return rows_.only(1); }
  [[nodiscard]] COSTATE_HD Tile<T> deepening() const { return rows_.only(4); }
  [[nodiscard]] COSTATE_ONE_COPY COSTATE_HD Tolerance<T> at_peak(TileIndex<T> at) const {
    const RowScale<T> row{row_sums()[at] / static_cast<T>(columns_.count), T(all_memory), 0};
    return {rtol(at), allowed<T>(rtol(at), row, columns_.peaks[at], columns_.floors[at], 0, 0)};
  }

  Tolerances<T> given_;
  ColumnSizes<T> columns_;
  // The sum of magnitudes, the tightening, a RowScale's memory and waiver, and the deepening.
  Tile<T> rows_;
};

}  // namespace costate::detail
