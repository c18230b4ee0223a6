#pragma once

// A copy of a matrix that is laid out for products with one vector. A vector has no rows to share
// a weight between, so each weight is loaded once, and the loads must be whole, aligned packs.
//
// Usually a pack holds neighbouring outputs, and each input scales a column. With only a few
// outputs, a pack holds neighbouring inputs instead, and its lanes are added up last.

#include <costate/tile/aligned_values.hpp>
#include <costate/tile/cpu_team.hpp>
#include <costate/tile/host_unrolled.hpp>

#include <algorithm>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

template <class T>
class VectorMultiplier {
  using P = Pack<T>;
  static constexpr int width = P::width;
  // So many running sums hide the wait for each multiplication.
  static constexpr int most_sums = 8;

 public:
  explicit VectorMultiplier(MatrixView<const T> source)
      : source_(source),
        by_rows_(source.columns >= width && 2 * source.rows <= width),
        values_(by_rows_ ? source.rows : source.columns,
                round_up(by_rows_ ? source.columns : source.rows, width)) {
    refresh();
  }

  [[nodiscard]] const MatrixView<const T>& source() const { return source_; }

  /// Copies the source again.
  void refresh() {
    T* to = values_.data();
    if (by_rows_) {
      for (int row = 0; row < source_.rows; ++row) {
        // The last pack ends with the row, and has zeros where it overlaps the one before.
        for (int done = 0; done < source_.columns; done += width) {
          const int first = std::min(done, source_.columns - width);
          for (int i = first; i < first + width; ++i) *to++ = i < done ? 0 : source_(row, i);
        }
      }
      return;
    }
    for (int first = 0, count = 0; first < source_.rows; first += count) {
      count = width * block_from(first);
      const int filled = std::min(count, source_.rows - first);
      for (int column = 0; column < source_.columns; ++column, to += count) {
        for (int i = 0; i < filled; ++i) to[i] = source_(first + i, column);
      }
    }
  }

  /// result = this x. `result` is aligned, and has room for whole packs.
  COSTATE_ONE_COPY void multiply(T* result, const T* x) const {
    if (by_rows_) return multiply_rows(result, x);
    auto* out = reinterpret_cast<P*>(result);
    const auto* weights = reinterpret_cast<const P*>(values_.data());
    for (int first = 0, packs = 0; first < source_.rows; first += packs * width, out += packs) {
      packs = block_from(first);
      if (packs == 8) weights = multiply_block<8>(out, weights, x);
      if (packs == 4) weights = multiply_block<4>(out, weights, x);
      if (packs == 2) weights = multiply_block<2>(out, weights, x);
      if (packs == 1) weights = multiply_block<1>(out, weights, x);
    }
  }

 private:
  /// The packs of outputs that are summed together, from output `first` on.
  [[nodiscard]] int block_from(int first) const {
    const int rest = source_.rows - first;
    if (rest > 3 * width) return rest > 7 * width ? 8 : 4;
    return rest > width ? 2 : 1;
  }

  /// Returns the weights of the next block.
  template <int Count>
  COSTATE_INLINE const P* multiply_block(P* out, const P* weights, const T* x) const {
    constexpr int turns = std::min(4, most_sums / Count);  // Columns take turns at the sums.
    constexpr auto each = [](auto body) { host_unrolled<Count>(body); };
    P sums[turns][Count];
    host_unrolled<turns>([&](int turn) { each([&](int i) { sums[turn][i] = 0; }); });
    const auto add_column = [&](int turn) {
      const P factor = *x++;
      each([&](int i) { sums[turn][i] = multiply_add(factor, *weights++, sums[turn][i]); });
    };
    int rest = source_.columns;
    for (; rest >= turns; rest -= turns) host_unrolled<turns>(add_column);
    for (; rest > 0; --rest) add_column(0);
    each([&](int i) {
      host_unrolled<turns - 1>([&](int turn) { sums[0][i] += sums[turn + 1][i]; });
      out[i] = sums[0][i];
    });
    return weights;
  }

  void multiply_rows(T* out, const T* x) const {
    const auto* weights = reinterpret_cast<const P*>(values_.data());
    const int last = source_.columns - width;
    for (int row = 0; row < source_.rows; ++row) {
      P sum = 0;
      for (int i = 0; i < last; i += width) sum = multiply_add(*weights++, P::read(x + i), sum);
      sum = multiply_add(*weights++, P::read(x + last), sum);
      out[row] = add_lanes<1>(&sum).lanes[0];
    }
  }

  MatrixView<const T> source_;
  bool by_rows_;
  AlignedValues<T> values_;
};

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
