// Device results against the host's, or against values worked out from the PTX ISA.

#include <cuda_fp16.h>
#include <mma.h>
#include <cmath>
#include <cstdint>

#include "cases.hpp"

namespace cases {
namespace {

using u64 = unsigned long long;
constexpr int inputs = 256;
constexpr int results = 12;

template <class T>
__host__ __device__ __noinline__ u64 mix(T a, T b) {
  const auto wide = static_cast<u64>(a);  // NOLINT(*-signed-char-misuse, cert-str34-c)
  const int by = static_cast<int>(b & (8 * sizeof(T) - 1));
  return (b == 0 || b == T(-1) ? 0 : static_cast<u64>(a / b) * 3 + static_cast<u64>(a % b)) ^
         static_cast<u64>(a >> by) ^ (wide << by) ^ (wide * static_cast<u64>(b)) ^
         static_cast<u64>(a < b ? a : b) ^ static_cast<u64>(a / 7);
}

__host__ __device__ void exact(u64 a, u64 b, u64* out) {
  *out++ = mix<std::int8_t>(a, b) + mix<std::uint16_t>(a, b);
  *out++ = mix<int>(a, b);
  *out++ = mix<unsigned>(a, b);
  *out++ = mix<long long>(a, b >> 20);
  *out++ = mix<u64>(a, b >> 30);
  const unsigned __int128 wide =
      static_cast<unsigned __int128>(a) * b + (static_cast<unsigned __int128>(b) << 64 | a);
  *out++ = static_cast<u64>(wide >> 64);
  *out++ = static_cast<u64>((wide - (static_cast<unsigned __int128>(a) << 40)) >> 50);
  *out++ = (a << 13 | a >> 51) ^ (static_cast<unsigned>(a) >> 5 & 0x7FF);
  *out++ = static_cast<u64>(static_cast<float>(a >> 1));
  *out++ =
      static_cast<u64>(static_cast<long long>(rint(static_cast<double>(static_cast<int>(a)) / 8)));
  *out++ = static_cast<u64>(
      static_cast<long long>(floorf(static_cast<float>(static_cast<short>(b)) / 3)));
  switch (a % 7) {
    case 0:
      *out = b;
      break;
    case 1:
      *out = b / 3;
      break;
    case 2:
      *out = ~b;
      break;
    case 3:
      *out = b % 1001;
      break;
    case 4:
      *out = a ^ b;
      break;
    default:
      *out = 5;
  }
}

template <class T>
__host__ __device__ void approximate(T x, T* out) {
  const T all[results] = {std::sin(x * 1e6F),
                          std::cos(x),
                          std::tan(x),
                          std::atan2(x, T(2)),
                          std::exp(x),
                          std::log(x * x + 2),
                          std::cbrt(x),
                          std::erf(x),
                          std::tanh(x),
                          std::pow(x * x + 1, T(0.3)),
                          std::fmod(x * 64, T(3)),
                          std::hypot(x, T(1))};
  for (int i = 0; i < results; ++i) out[i] = all[i];
}

__host__ __device__ u64 scrambled(unsigned i) { return (i + 1) * 0x9E3779B97F4A7C15ULL; }
template <class T>
__host__ __device__ T sample(unsigned i) {
  return (static_cast<T>(i) - 127.5F) / 32;
}

__global__ void run_exact(u64* out) {
  exact(scrambled(threadIdx.x), scrambled(threadIdx.x + 999), out + threadIdx.x * results);
}
template <class T>
__global__ void run_approximate(T* out) {
  approximate(sample<T>(threadIdx.x), out + threadIdx.x * results);
}

template <class T>
void compare_approximate(T tolerance) {
  const Array<T> device(inputs * results);
  run_approximate<<<1, inputs>>>(device.data());
  std::vector<T> host(inputs * results);
  for (unsigned i = 0; i < inputs; ++i) approximate(sample<T>(i), &host[i * results]);
  const std::vector<T> got = device.read();
  for (std::size_t i = 0; i < host.size(); ++i)
    expect(std::abs(got[i] - host[i]) <= tolerance * std::abs(host[i]));
}

void arithmetic(bool /*faulty*/) {
  const Array<u64> device(inputs * results);
  run_exact<<<1, inputs>>>(device.data());
  std::vector<u64> host(inputs * results);
  for (unsigned i = 0; i < inputs; ++i) exact(scrambled(i), scrambled(i + 999), &host[i * results]);
  expect(device.read() == host);
  compare_approximate(1e-6F);
  compare_approximate(2e-15);
}

__constant__ int table[3] = {10, 20, 30};  // NOLINT(*-avoid-non-const-global-variables)

// NOLINTBEGIN(readability-implicit-bool-conversion): CUDA takes its predicates as int
/// `one` is 1, which the compiler must not know.
__global__ void intrinsics(int* wrong_line, unsigned one) {
  const auto check = [&](bool holds, int line) {
    if (!holds) atomicMax(wrong_line, line);
  };
  const unsigned lane = threadIdx.x % 32;
  const auto real = static_cast<float>(one);
  check(__brev(one) == 0x80000000 && __clzll(one) == 63 && __ffs(static_cast<int>(8 * one)) == 4 &&
            __popc(7 * one) == 3,
        __LINE__);
  check(__byte_perm(0x33221100 * one, 0x77665544, 0x2571) == 0x22557711 &&
            __funnelshift_l(0x80000000 * one, one, 33 * one) == 3,
        __LINE__);
  check(__mulhi(-static_cast<int>(one), 5) == -1 && __sad(-static_cast<int>(one), 4, 2) == 7 &&
            table[one] == 21,
        __LINE__);
  check(__fadd_ru(real, 1e-20F) > 1 && __fadd_rz(real, -1e-20F) < 1 &&
            __fmaf_rd(real, real, 1e-20F) == 1,
        __LINE__);
  check(__float2int_rn(2.5F * real) == 2 && __float2int_rz(1e20F * real) == INT32_MAX &&
            __float2uint_rd(-real) == 0,
        __LINE__);
  check(__saturatef(3 * real) == 1 && fminf(nanf("") * real, 2) == 2 &&
            __half2float(__float2half(2049 * real)) == 2048,
        __LINE__);
  check(__shfl_up_sync(~0U, lane, 2, 8) == (lane % 8 < 2 ? lane : lane - 2) &&
            __shfl_xor_sync(~0U, lane, 5) == (lane ^ 5),
        __LINE__);
  check(__shfl_sync(~0U, lane, 3, 16) == lane / 16 * 16 + 3 && __ballot_sync(~0U, lane < 3) == 7 &&
            __all_sync(~0U, lane < 31) == 0,
        __LINE__);
#if __CUDA_ARCH__ >= 800
  check(__reduce_add_sync(0xFFFFU << (lane & 16), lane) == (lane < 16 ? 120 : 376), __LINE__);
#endif
  check(__match_any_sync(~0U, lane / 4) == 0xFU << lane / 4 * 4, __LINE__);
  check(__syncthreads_count(lane < 5) == 10 && __syncthreads_or(threadIdx.x == 40) != 0 &&
            __syncthreads_and(threadIdx.x != 40) == 0,
        __LINE__);

  unsigned partner = 0;
  if (lane < 16 * one) {
    partner = __shfl_xor_sync(~0U, lane + 100, 16);
    check(partner == lane + 16, __LINE__);
  } else {
    check(__shfl_xor_sync(~0U, lane, 16) == lane + 84, __LINE__);
  }

  // A lock that the lanes of a warp contend for.
  __shared__ int lock;
  __shared__ int entered;
  if (threadIdx.x == 0) lock = entered = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1) != 0) {
  }
  __threadfence_block();
  ++entered;
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  check(entered == 64, __LINE__);
  if (threadIdx.x == 0)
    printf("%s %d %.1f %llu%%\n", "printed", -static_cast<int>(one), 2.5 * real, 1ULL << 40);
}

// NOLINTEND(readability-implicit-bool-conversion)

void run_intrinsics(bool /*faulty*/) {
  const int changed = 21;
  ok(cudaMemcpyToSymbol(table, &changed, sizeof changed, sizeof changed));
  const Array<int> wrong_line(1);
  intrinsics<<<1, 64>>>(wrong_line.data(), 1);
  std::printf("wrong at line %d\n", wrong_line.read()[0]);
  expect(wrong_line.read()[0] == 0);
}

__global__ void half_product(const __half* a, float* c, unsigned stride) {
  namespace wmma = nvcuda::wmma;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::col_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 1);
  wmma::load_matrix_sync(left, a, stride);
  wmma::load_matrix_sync(right, a + 256, 16);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(c, sum, 16, wmma::mem_row_major);
}

void multiply_halves(unsigned threads, unsigned stride) {
  const auto entry = [](int i) { return static_cast<float>(i * 7 % 11); };
  std::vector<__half> values(512);
  for (int i = 0; i < 512; ++i) values[i] = entry(i);
  const Array<float> product(256);
  half_product<<<1, threads>>>(Array<__half>(values).data(), product.data(), stride);
  const std::vector<float> got = product.read();
  for (int i = 0; i < 256; ++i) {
    float sum = 1;
    for (int k = 0; k < 16; ++k) sum += entry(k * 16 + i / 16) * entry(256 + k * 16 + i % 16);
    expect(got[i] == sum);
  }
}

/// One load of a sector a lane, one store of four sectors, and two shared accesses to one bank.
__global__ void strided(const int* from, int* to) {
  __shared__ int words[32 * 32];
  words[32 * threadIdx.x] = from[8 * threadIdx.x];
  __syncwarp();
  to[threadIdx.x] = words[32 * (threadIdx.x ^ 1)];
}

}  // namespace

Cases instructions() {
  return {{"arithmetic", arithmetic},
          {"intrinsics", run_intrinsics},
          {"warp_matrices", [](bool faulty) { multiply_halves(faulty ? 16 : 32, 16); }},
          {"matrix_stride", [](bool faulty) { multiply_halves(32, faulty ? 8 : 16); }},
          {"counted", [](bool /*faulty*/) {
             strided<<<1, 32>>>(Array<int>(256).data(), Array<int>(32).data());
           }}};
}

}  // namespace cases
