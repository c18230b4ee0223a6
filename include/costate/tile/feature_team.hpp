#pragma once

// One CPU thread on a tile of one row. Its features lie side by side, so the vector lanes of a
// dense layer run across them.

#include <costate/tile/row_products.hpp>
#include <costate/tile/serial_team.hpp>

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// The features from `first` on, as a V: one, or a pack of them. Only a pack that is not `Whole`
/// has fewer than its width.
template <class T, class V, bool Whole = true>
struct Features {
  int first;
  int count = 0;

  [[nodiscard]] COSTATE_INLINE V read(const T* values, std::ptrdiff_t stride = 1) const {
    if constexpr (Arithmetic<V>) {
      return values[first * stride];
    } else {
      if (Whole && stride == 1) return V::read(values + first);
      V pack = 0;
      for (int i = 0; i < count; ++i) pack.lanes[i] = values[(first + i) * stride];
      return pack;
    }
  }

  COSTATE_INLINE void write(T* values, const V& value) const {
    if constexpr (Arithmetic<V>) {
      values[first] = value;
    } else if constexpr (Whole) {
      value.write(values + first);
    } else {
      for (int i = 0; i < count; ++i) values[first + i] = value.lanes[i];
    }
  }
};

template <class T>
class FeatureTeam : public SerialTeam {
  using P = Pack<T>;
  using Sums = typename RowProducts<T>::Sums;

 public:
  static constexpr bool has_one_row = true;

  explicit FeatureTeam(RowProducts<T>& products) : products_(&products) {}

  // It is in lock-step with nobody.
  COSTATE_HD static double* reduce_buffer() { return nullptr; }
  COSTATE_HD static void all_reduce(Reduction /*reduction*/, int /*count*/) {}

  /// op(Features, arguments...) over `count` features. The last pack may overlap the one before,
  /// so op must not read what it writes. A `Cheap` op is not worth filling a pack lane by lane.
  template <bool Cheap>
  static void across_features(int count, auto op, auto... arguments) {
    if (count >= P::width) {
      for (int i = 0; i < count; i += P::width)
        op(Features<T, P>{std::min(i, count - P::width), P::width}, arguments...);
    } else if constexpr (Cheap) {
      for (int i = 0; i < count; ++i) op(Features<T, T>{i}, arguments...);
    } else {
      op(Features<T, P, false>{0, count}, arguments...);
    }
  }

  [[nodiscard]] RowProducts<T>& products() const { return *products_; }

  [[nodiscard]] const T* product(MatrixView<const T> weights, const T* x) const {
    return products_->product(weights, x);
  }

  // The operations of a NetworkTeam, for values without tangents.

  COSTATE_HD void multiply([[maybe_unused]] WithTangents<T> out,
                           [[maybe_unused]] MatrixView<const T> weights,
                           [[maybe_unused]] WithTangents<T> in) const {
#ifndef __CUDA_ARCH__
    const auto copy = [](auto at, T* to, const T* from) { at.write(to, at.read(from)); };
    across_features<true>(weights.rows, copy, out.data, product(weights, in.data));
#endif
  }

  COSTATE_HD void add_outer_products([[maybe_unused]] MatrixView<T> sums,
                                     [[maybe_unused]] WithTangents<T> left,
                                     [[maybe_unused]] WithTangents<T> right,
                                     [[maybe_unused]] Tile<T> weights) const {
#ifndef __CUDA_ARCH__
    const T weight = weights(0, 0);
    if (weight == 0 || products_->sums == Sums::unwanted) return;
    if (products_->sums == Sums::held)
      return products_->hold(sums.data, weight, left.data, right.data);
    for (int i = 0; i < sums.rows; ++i)
      add_scaled(&sums(i, 0), weight * left.data[i], right.data, sums.columns);
#endif
  }

  template <class U>
  COSTATE_HD void add_row_sums(MatrixView<U> sums, Tile<U> tile, Tile<U> weights) const {
    if (products_->sums == Sums::unwanted) return;
#ifndef __CUDA_ARCH__
    if (sums.row_stride == 1 && tile.stride == 1 && weights(0, 0) != 0)
      return add_scaled(sums.data, weights(0, 0), tile.data, sums.rows);
#endif
    SerialTeam::add_row_sums(sums, tile, weights);
  }

 private:
  RowProducts<T>* products_;
};

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
