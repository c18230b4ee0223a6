// A TF32 product that CUTLASS lays out, against the host's. NVIDIA's code is a witness of the
// layout of `mma` that shares nothing with the simulator. check-mma builds and runs it.

#include <cute/tensor.hpp>

#include "cases.hpp"

namespace {

constexpr int rows = 32;
constexpr int columns = 24;
constexpr int terms = 40;

/// c = a b^T, with all three stored column by column.
__global__ void multiply(const cute::tfloat32_t* a, const cute::tfloat32_t* b, float* c) {
  using namespace cute;
  const auto product = make_tiled_mma(SM80_16x8x8_F32TF32TF32F32_TN{});
  const auto own = product.get_slice(threadIdx.x);
  const auto left = make_tensor(a, Shape<Int<rows>, Int<terms>>{});
  const auto right = make_tensor(b, Shape<Int<columns>, Int<terms>>{});
  auto result = make_tensor(c, Shape<Int<rows>, Int<columns>>{});
  auto own_left = own.partition_fragment_A(left);
  auto own_right = own.partition_fragment_B(right);
  auto sums = own.partition_fragment_C(result);
  copy(own.partition_A(left), own_left);
  copy(own.partition_B(right), own_right);
  copy(own.partition_C(result), sums);
  gemm(product, own_left, own_right, sums);
  copy(sums, own.partition_C(result));
}

}  // namespace

int main() {
  using cases::Array;
  // Small whole numbers, whose product is exact.
  const auto entry = [](int i) { return static_cast<float>(i * i % 61 - 30); };
  std::vector<cute::tfloat32_t> a(rows * terms);
  std::vector<cute::tfloat32_t> b(columns * terms);
  std::vector<float> c(rows * columns);
  for (int i = 0; i < rows * terms; ++i) a[i] = cute::tfloat32_t(entry(i));
  for (int i = 0; i < columns * terms; ++i) b[i] = cute::tfloat32_t(entry(3 * i + 1));
  for (int i = 0; i < rows * columns; ++i) c[i] = entry(5 * i + 2);
  const Array<float> result(c);
  multiply<<<1, 32>>>(Array(a).data(), Array(b).data(), result.data());
  for (int i = 0; i < rows * columns; ++i) {
    for (int k = 0; k < terms; ++k)
      c[i] += entry(i % rows + k * rows) * entry(3 * (i / rows + k * columns) + 1);
  }
  cases::expect(result.read() == c);
  std::printf("ok\n");
}
