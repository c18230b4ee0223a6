#pragma once

// Eigen stays on the host: its device support is switched off wherever nvcc sees it.
#if defined(__CUDACC__) && !defined(EIGEN_NO_CUDA)
#define EIGEN_NO_CUDA
#endif

#include <costate/simd/intrinsics.hpp>

// Systems put Eigen in a folder of its own, which then needs no -I.
#if __has_include(<Eigen/Core>) || !__has_include(<eigen3/Eigen/Core>)
#include <Eigen/Core>
#else
#include <eigen3/Eigen/Core>
#endif

namespace costate {

using Index = Eigen::Index;

/// A batch: one row a sample.
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;

}  // namespace costate
