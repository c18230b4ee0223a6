#pragma once

// Which thread holds which element of a tensor core's product is a matter of hardware. So before a
// GPU first runs a tensor path, that path's own routines make one small product, which is compared
// with plain arithmetic.

#include <costate/cuda/fused/tensor_products.cuh>
#include <costate/cuda/resident/split_products.cuh>
#include <costate/cuda/runtime/gpu.hpp>

namespace costate::detail {

/// The factors are 16 x 8 and 8 x 8, or 8 x 16. Their elements need all of a float's digits.
struct CheckedProduct {
  static constexpr int shared_bytes = 4096;

  __device__ static float left(int row, int term) { return hashed_weight(8 * row + term); }
  __device__ static float right(int term, int column) {
    return hashed_weight(128 + 16 * term + column);
  }
  __device__ static bool is_near(float value, int row, int column, float tolerance) {
    float sum = 0;
    for (int term = 0; term < tensor_depth; ++term) sum += left(row, term) * right(term, column);
    return fabs(value - sum) < tolerance;
  }
};

template <class = void>
__global__ void check_split_product(bool* is_right) {
  constexpr ResidentLayout::Layer layer{.input_squares = 1,
                                        .output_squares = 2,
                                        .matrix_at = 0,
                                        .inputs_at = 2 * ResidentLayout::square_bytes,
                                        .outputs_at = 0,
                                        .units_at = 0};
  for (int i = thread_index(); i < 16 * 8; i += warp_size) {
    const int at = element_in_matrix(static_cast<unsigned>(i / 8), static_cast<unsigned>(i % 8), 1);
    *shared_at<float>(layer.matrix_at + at) = CheckedProduct::left(i / 8, i % 8);
    *shared_at<float>(layer.inputs_at + at) = CheckedProduct::right(i / 8, i % 8);
  }
  __syncwarp();
  const QuadPlace place;
  const Quad product = multiply_panel<1, 1, false>(place, layer).parts[0];
  bool near = true;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    near = near && CheckedProduct::is_near(product.lanes[i], place.feature() + i % 2,
                                           2 * place.across + i / 2, 1e-5F);
  }
  near = __all_sync(~0U, near ? 1 : 0) != 0;
  if (thread_index() == 0) *is_right = near;
}

template <class = void>
__global__ void check_tf32_product([[maybe_unused]] bool* is_right) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  namespace wmma = nvcuda::wmma;
  constexpr int size = tensor_side * tensor_depth;
  auto* const left = shared_at<float>(0);
  float* const right = left + size;
  for (int i = thread_index(); i < size; i += warp_size) {
    left[i] = CheckedProduct::left(i / tensor_depth, i % tensor_depth);
    right[i] = CheckedProduct::right(i / tensor_side, i % tensor_side);
  }
  if (thread_index() == 0) block_facts().squares_at = 2 * size * sizeof(float);
  __syncwarp();
  TensorSquare square;
  square.add(TensorFactor<wmma::matrix_a, wmma::row_major>(left, tensor_depth),
             TensorFactor<wmma::matrix_b, wmma::row_major>(right, tensor_side));
  bool near = true;
  square.visit<float>([&](int row, int column, float value) {
    near = near && CheckedProduct::is_near(value, row, column, 0.02F);
  });
  near = __all_sync(~0U, near ? 1 : 0) != 0;
  if (thread_index() == 0) *is_right = near;
#endif
}

/// Runs one of the kernels above, unless `gpu`, which is current, has passed it before.
inline void check_tensor_cores(Gpu& gpu, void (*kernel)(bool*), const char* remedy) {
  const auto* const function = reinterpret_cast<const void*>(kernel);
  if (std::ranges::count(gpu.checks_passed, function) > 0) return;
  const int architecture = load_kernel(function).ptxVersion;
  require(architecture >= 80,
          "Tensor cores need kernels that are compiled for sm_80 or later, but these are for sm_",
          architecture, ". ", remedy);
  bool* is_right = &gpu.verdict.get<Verdict>()->product_is_right;
  void* arguments[] = {static_cast<void*>(&is_right)};
  check(cudaLaunchKernel(function, 1, warp_size, arguments, CheckedProduct::shared_bytes,
                         gpu.stream.get()),
        "launch a kernel");
  check(cudaStreamSynchronize(gpu.stream.get()), "check its tensor cores");
  if (!*is_right) {
    throw DeviceError(message("On GPU ", gpu.device,
                              ", a product on tensor cores differs from plain arithmetic. ",
                              remedy));
  }
  gpu.checks_passed.push_back(function);
}

}  // namespace costate::detail
