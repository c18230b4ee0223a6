#pragma once

#include <costate/access.hpp>
#include <costate/errors.hpp>
#include <costate/matrix.hpp>

#include <cstddef>
#include <optional>

namespace costate {
namespace detail {

/// Row-major floats or doubles, on the host or on a GPU.
struct RowStorage {
  const void* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index stride = 0;
  bool single = false;
  int gpu = -1;            // -1 on the host.
  void* stream = nullptr;  // The values are ready once this CUDA stream has caught up.
  void (*copy_to_host)(const RowStorage& from, void* to) = nullptr;

  [[nodiscard]] std::size_t value_bytes() const { return single ? sizeof(float) : sizeof(double); }
  /// From the first value of a row to the last of the row `count - 1` further on.
  [[nodiscard]] std::size_t bytes_of(Index count) const {
    return count == 0 ? 0
                      : value_bytes() * static_cast<std::size_t>((count - 1) * stride + columns);
  }
  /// For rows that the caller gave as room for results.
  template <class T>
  [[nodiscard]] T* writable() const {
    return static_cast<T*>(const_cast<void*>(data));  // NOLINT(*-const-cast)
  }
  [[nodiscard]] const std::byte* row(Index index) const {
    return static_cast<const std::byte*>(data) +
           value_bytes() * static_cast<std::size_t>(index * stride);
  }
};

template <class T>
RowStorage storage_of(const Matrix<T>& rows) {
  return {rows.data(), rows.rows(), rows.cols(), rows.cols(), sizeof(T) == 4};
}

/// A solve's y0 and context in the caller's memory on a GPU, or room there for their gradients.
/// Either may have no columns.
struct GpuRows {
  RowStorage y0;
  RowStorage context;
};

}  // namespace detail

/// The rows that a call takes: any Eigen expression, or `cuda::rows(...)` for values on a GPU.
/// It refers to them, so make one only as an argument.
class Rows {
 public:
  template <class Derived>
  Rows(const Eigen::DenseBase<Derived>& values)  // NOLINT(*-explicit-*)
      : held_(std::in_place, values.derived().template cast<double>()),
        costate_inner_{held_->data(), held_->rows(), held_->cols(), held_->outerStride()} {}
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  ~Rows() = default;

  [[nodiscard]] Index rows() const { return costate_inner_.rows; }
  [[nodiscard]] Index cols() const { return costate_inner_.columns; }

 private:
  friend detail::Access;

  explicit Rows(const detail::RowStorage& storage) : costate_inner_(storage) {}

  std::optional<Eigen::Ref<const Matrix<double>>> held_;
  detail::RowStorage costate_inner_;
};

namespace detail {

template <class T>
Matrix<T> to_host(const Rows& rows) {
  const RowStorage& storage = Access::inner(rows);
  if (storage.copy_to_host == nullptr) {
    return Eigen::Map<const Matrix<double>, 0, Eigen::OuterStride<>>(
               static_cast<const double*>(storage.data), storage.rows, storage.columns,
               Eigen::OuterStride<>(storage.stride))
        .cast<T>();
  }
  const auto fetched = [&](auto values) -> Matrix<T> {
    values.resize(storage.rows, storage.columns);
    storage.copy_to_host(storage, values.data());
    return values.template cast<T>();
  };
  return storage.single ? fetched(Matrix<float>()) : fetched(Matrix<double>());
}

}  // namespace detail

/// Consecutive rows of a batch.
struct RowShare {
  Index first = 0;
  Index count = 0;
};

}  // namespace costate
