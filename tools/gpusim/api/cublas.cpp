// cuBLAS's matrix products, as host loops in stream order over checked memory.

#include <cublas_v2.h>

#include <bit>
#include <cmath>

#include "api/runtime.hpp"

using namespace gpusim;

namespace {

struct Blas {
  static constexpr const char* kind = "cuBLAS handle";
  int device;
  cudaStream_t stream = nullptr;
  bool tf32 = false;
};

/// Rounds to the ten bits of TF32's fraction. Double has no such mode.
void round_to_tf32(std::vector<std::vector<float>>& columns) {
  for (std::vector<float>& column : columns) {
    for (float& value : column) {
      if (std::isfinite(value))
        value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1FFFU);
    }
  }
}
void round_to_tf32(std::vector<std::vector<double>>& /*columns*/) {}

/// A column-major matrix as it is stored, and whether it is used transposed.
template <class T>
struct Stored {
  const T* data;
  int rows;
  int columns;
  int stride;
  bool transposed;
  long long batch_stride = 0;

  [[nodiscard]] T entry(const std::vector<std::vector<T>>& loaded, std::size_t i,
                        std::size_t j) const {
    return transposed ? loaded[i][j] : loaded[j][i];
  }

  [[nodiscard]] std::vector<std::vector<T>> load(int batch, int device) const {
    std::vector<std::vector<T>> values;
    values.reserve(static_cast<std::size_t>(columns));
    for (long long j = 0; j < columns; ++j)
      values.push_back(load_array<T>(data + batch * batch_stride + j * stride,
                                     static_cast<std::size_t>(rows), device));
    return values;
  }
};

template <class T>
Stored<T> operand(const T* data, cublasOperation_t operation, int rows, int columns, int stride,
                  long long batch_stride = 0) {
  const bool transposed = operation != CUBLAS_OP_N;
  if (transposed) std::swap(rows, columns);
  if (rows < 0 || columns < 0 || stride < std::max(1, rows)) {
    fault("invalid cuBLAS argument", "a stored matrix of ", rows, " x ", columns,
          " has leading dimension ", stride);
  }
  return {data, rows, columns, stride, transposed, batch_stride};
}

/// The real library picks its kernel, and so its order of summation, by the shape. This sums the
/// terms in interleaved runs, whose number changes with every extent.
template <class T>
void multiply(T alpha, const Stored<T>& a, const Stored<T>& b, T beta, const Stored<T>& c,
              int batch, const Blas& blas) {
  const int device = blas.device;
  const auto terms = static_cast<std::size_t>(a.transposed ? a.rows : a.columns);
  const std::size_t depth = alpha == 0 ? 0 : terms;
  auto left = depth > 0 ? a.load(batch, device) : std::vector<std::vector<T>>();
  auto right = depth > 0 ? b.load(batch, device) : std::vector<std::vector<T>>();
  if (blas.tf32) {
    round_to_tf32(left);
    round_to_tf32(right);
  }
  const auto old = beta != 0 ? c.load(batch, device) : std::vector<std::vector<T>>();
  const auto runs = static_cast<std::size_t>(1 + (3 * c.rows + c.columns) % 7);
  for (std::size_t j = 0; j < static_cast<std::size_t>(c.columns); ++j) {
    std::vector<T> column(static_cast<std::size_t>(c.rows));
    for (std::size_t i = 0; i < column.size(); ++i) {
      T total = 0;
      for (std::size_t run = 0; run < runs; ++run) {
        T sum = 0;
        for (std::size_t k = run; k < depth; k += runs)
          sum += a.entry(left, i, k) * b.entry(right, k, j);
        total += sum;
      }
      column[i] = alpha * total + (beta != 0 ? beta * old[j][i] : 0);
    }
    store_array(pointer_to(address_of(c.data + batch * c.batch_stride +
                                      static_cast<long long>(j) * c.stride)),
                column, device);
  }
}

template <class T>
cublasStatus_t gemm(cublasHandle_t handle, T alpha, Stored<T> a, Stored<T> b, T beta, Stored<T> c,
                    int batches) {
  const ApiCall call;
  const Blas& blas = *Handles<Blas>::get(handle);
  if (blas.device != current_device())
    fault("foreign handle", "a cuBLAS handle of device ", blas.device, " was used on device ",
          current_device());
  ++the<Counts>().on(blas.device).cublas_calls;
  Streams::submit(own_stream(blas.stream, blas.device, "a cuBLAS handle"),
                  Work{"a cuBLAS product", [=] {
                         for (int batch = 0; batch < batches; ++batch)
                           multiply(alpha, a, b, beta, c, batch, blas);
                       }});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t check_handle(cublasHandle_t handle) {
  const ApiCall call;
  Handles<Blas>::get(handle);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const ApiCall call;
  the<Streams>().check_blocking_call("cublasCreate");
  Handles<Blas>::issue(handle, {current_device()});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  const ApiCall call;
  the<Streams>().check_blocking_call("cublasDestroy");
  the<Streams>().synchronise_device(Handles<Blas>::get(handle)->device);
  Handles<Blas>::destroy(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  const ApiCall call;
  Handles<Blas>::get(handle)->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t /*bytes*/) {
  if (address_of(workspace) % 256 != 0)
    fault("misaligned access", "a cuBLAS workspace at ", workspace, " is not aligned to 256 bytes");
  return check_handle(handle);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  const ApiCall call;
  Handles<Blas>::get(handle)->tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  if (mode != CUBLAS_POINTER_MODE_HOST) unsupported("cuBLAS scalars in device memory");
  return check_handle(handle);
}

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "success" : "failure";
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define GPUSIM_PRODUCTS(T, gemm_name, batched_name, gemv_name)                                     \
  cublasStatus_t batched_name(                                                                     \
      cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,  \
      const T* alpha, const T* a, int lda, long long step_a, const T* b, int ldb,                  \
      long long step_b, const T* beta, T* c, int ldc, long long step_c, int batches) {             \
    return gemm(handle, *alpha, operand(a, op_a, m, k, lda, step_a),                               \
                operand(b, op_b, k, n, ldb, step_b), *beta,                                        \
                operand<T>(c, CUBLAS_OP_N, m, n, ldc, step_c), batches);                           \
  }                                                                                                \
  cublasStatus_t gemm_name(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,  \
                           int m, int n, int k, const T* alpha, const T* a, int lda, const T* b,   \
                           int ldb, const T* beta, T* c, int ldc) {                                \
    return batched_name(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, \
                        1);                                                                        \
  }                                                                                                \
  /* As row vectors, y = x op(A)', whose increments are leading dimensions. */                     \
  cublasStatus_t gemv_name(cublasHandle_t handle, cublasOperation_t op, int m, int n,              \
                           const T* alpha, const T* a, int lda, const T* x, int x_step,            \
                           const T* beta, T* y, int y_step) {                                      \
    const bool plain = op == CUBLAS_OP_N;                                                          \
    return gemm_name(handle, CUBLAS_OP_N, plain ? CUBLAS_OP_T : CUBLAS_OP_N, 1, plain ? m : n,     \
                     plain ? n : m, alpha, x, x_step, a, lda, beta, y, y_step);                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

GPUSIM_PRODUCTS(float, cublasSgemm, cublasSgemmStridedBatched, cublasSgemv)
GPUSIM_PRODUCTS(double, cublasDgemm, cublasDgemmStridedBatched, cublasDgemv)
