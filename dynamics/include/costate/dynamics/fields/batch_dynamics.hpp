#pragma once

// The arguments of hand-written dynamics, which work on several rows at once through Eigen:
//
//   void evaluate(const Batch<T>& in, Columns<T> dy) const;
//   void pull_back(const Batch<T>& in, ConstColumns<T> dy_bar, BatchCotangents<T>& bar) const;

#include <costate/errors.hpp>
#include <costate/matrix.hpp>
#include <costate/registry/param.hpp>

namespace costate {

/// Rows of a batch, stored column by column.
template <class T>
class Columns
    : public Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>, 0, Eigen::OuterStride<>> {
  using Base =
      Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>, 0, Eigen::OuterStride<>>;

 public:
  using Base::Base;

  /// Eigen itself checks the shape only in debug builds.
  template <class Derived>
  Columns& operator=(const Eigen::DenseBase<Derived>& values) {
    detail::require(values.rows() == this->rows() && values.cols() == this->cols(),
                    "The dynamics were to write ", this->rows(), " x ", this->cols(),
                    " values, but gave ", values.rows(), " x ", values.cols(), ".");
    Base::operator=(values);
    return *this;
  }
};

template <class T>
using ConstColumns =
    Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>, 0, Eigen::OuterStride<>>;

namespace detail {

template <class T>
void require_issued(const ParameterView<T>& parameters, Param handle) {
  const StatusText text = describe(Status::foreign_parameter);
  require(parameters.issued(handle), "solve: ", text.cause, ". ", text.remedy);
}

}  // namespace detail

/// Some rows of the batch, each at its own time.
template <class T>
class Batch {
 public:
  Eigen::Map<const Vector<double>> t;
  ConstColumns<T> y;
  ConstColumns<T> context;

  /// The values of a block, in row-major order.
  Eigen::Map<const Vector<T>> operator[](Param handle) const {
    detail::require_issued(parameters_, handle);
    return {parameters_[handle], handle.size};
  }

 private:
  friend detail::Access;

  Batch(const double* times, const ConstColumns<T>& states, const ConstColumns<T>& contexts,
        detail::ParameterView<T> parameters)
      : t(times, states.rows()), y(states), context(contexts), parameters_(parameters) {}

  detail::ParameterView<T> parameters_;
};

/// What `pull_back` must write: dy_bar times the derivative of dy by each input.
template <class T>
class BatchCotangents {
 public:
  Eigen::Map<Vector<T>> t;
  Columns<T> y;
  Columns<T> context;

  /// The cotangent of a block, summed over the rows. It starts at zero.
  Eigen::Map<Vector<T>> operator[](Param handle) {
    detail::require_issued(parameters_, handle);
    reads_[handle.block * reads_stride_] = 1;
    return {gradient_ + handle.offset, handle.size};
  }

 private:
  friend detail::Access;

  BatchCotangents(T* times, const Columns<T>& states, const Columns<T>& contexts,
                  detail::ParameterView<T> parameters, T* gradient, T* reads, int reads_stride)
      : t(times, states.rows()),
        y(states),
        context(contexts),
        parameters_(parameters),
        gradient_(gradient),
        reads_(reads),
        reads_stride_(reads_stride) {}

  detail::ParameterView<T> parameters_;
  T* gradient_;
  T* reads_;
  Index reads_stride_;
};

}  // namespace costate
