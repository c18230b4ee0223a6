#pragma once

// Large full matrices on the CPU. Eigen factors them one row of the batch at a time, with pivoting
// and in blocks that stay in the cache.

#include <costate/matrix.hpp>
#include <costate/tile/arena.hpp>

#if __has_include(<Eigen/LU>)
#include <Eigen/LU>
#else
#include <eigen3/Eigen/LU>
#endif

namespace costate::detail {

template <class T>
class BlockedLu {
 public:
  /// With size 0 it takes no memory.
  COSTATE_HD BlockedLu(Arena& arena, int size)
      : size_(size),
        factors_(arena.per_row<T>(size * size)),
        places_(arena.per_row<int>(size)),
        vector_(arena.array<T>(static_cast<std::size_t>(size))) {}

  /// Factors I - scale x `jacobian`, whose features are in row-major order. False if it is
  /// singular.
  [[nodiscard]] bool factor(int row, Tile<T> jacobian, T scale) const {
    auto matrix = factors(row);
    for (int i = 0; i < size_ * size_; ++i) matrix.data()[i] = -scale * jacobian(i, row);
    for (int i = 0; i < size_; ++i) matrix(i, i) += 1;
    const Eigen::PartialPivLU<Eigen::Ref<Matrix<T>>> lu(matrix);
    std::copy_n(lu.permutationP().indices().data(), size_, places_ + Index{row} * size_);
    return (matrix.diagonal().array() != 0).all();
  }

  void solve(int row, Tile<T> x, bool transposed) const {
    const auto lu = factors(row);
    const int* const places = places_ + Index{row} * size_;
    Eigen::Map<Vector<T>> vector(vector_, size_);
    for (int i = 0; i < size_; ++i) vector[transposed ? i : places[i]] = x(i, row);
    if (transposed) {
      lu.transpose().template triangularView<Eigen::Lower>().solveInPlace(vector);
      lu.transpose().template triangularView<Eigen::UnitUpper>().solveInPlace(vector);
    } else {
      lu.template triangularView<Eigen::UnitLower>().solveInPlace(vector);
      lu.template triangularView<Eigen::Upper>().solveInPlace(vector);
    }
    for (int i = 0; i < size_; ++i) x(i, row) = vector[transposed ? places[i] : i];
  }

 private:
  [[nodiscard]] Eigen::Map<Matrix<T>> factors(int row) const {
    return {factors_ + Index{row} * size_ * size_, size_, size_};
  }

  int size_;
  T* factors_;
  int* places_;  // Where pivoting moved each equation.
  T* vector_;
};

}  // namespace costate::detail
