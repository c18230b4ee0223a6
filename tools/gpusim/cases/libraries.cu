// Thrust and cuBLAS against the host.

#include <cublas_v2.h>
#include <thrust/execution_policy.h>
#include <thrust/extrema.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <algorithm>
#include <numeric>

#include "cases.hpp"

namespace cases {
namespace {

void thrust_algorithms(bool /*faulty*/) {
  for (const int size : {100, 12'345}) {
    std::vector<int> host(size);
    for (int i = 0; i < size; ++i) host[i] = i * 7919 % 1013 - 500;
    const Array<int> device(host);
    int* const end = device.data() + size;
    expect(thrust::max_element(thrust::device, device.data(), end) - device.data() ==
           std::ranges::max_element(host) - host.begin());
    thrust::sort(thrust::device, device.data(), end);
    thrust::inclusive_scan(thrust::device, device.data(), end, device.data());
    std::ranges::sort(host);
    std::partial_sum(host.begin(), host.end(), host.begin());
    expect(device.read() == host);
  }
}

void cublas_products(bool /*faulty*/) {
  cublasHandle_t blas = nullptr;
  ok(cublasCreate(&blas));
  const Array<double> a(std::vector<double>{1, 2, 3, 4, 5, 6, 7, 8});
  const Array<double> c(std::vector<double>(8, 1));
  const double one = 1;
  const double two = 2;
  ok(cublasDgemmStridedBatched(blas, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 2, &one, a.data(), 2, 4,
                               a.data(), 2, 0, &two, c.data(), 2, 4, 2));
  expect(c.read() == std::vector<double>{7, 13, 13, 27, 19, 25, 41, 55});
  ok(cublasDgemv(blas, CUBLAS_OP_N, 2, 3, &one, a.data(), 2, a.data(), 2, &one, c.data(), 1));
  expect(c.read()[0] == 7 + 35 && c.read()[1] == 13 + 44);
  ok(cublasDestroy(blas));
}

void product_order_varies(bool /*faulty*/) {
  cublasHandle_t blas = nullptr;
  ok(cublasCreate(&blas));
  std::vector<float> terms(200);
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = 1 / static_cast<float>(i + 3);
  const Array<float> a(terms);
  const Array<float> c(4);
  const float one = 1;
  const float zero = 0;
  std::vector<float> firsts;
  for (int columns = 1; columns <= 4; ++columns) {
    ok(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, columns, 50, &one, a.data(), 1, a.data(), 50,
                   &zero, c.data(), 1));
    firsts.push_back(c.read()[0]);
  }
  expect(std::ranges::min(firsts) < std::ranges::max(firsts));
  ok(cublasDestroy(blas));
}

}  // namespace

Cases libraries() {
  return {{"thrust_algorithms", thrust_algorithms},
          {"cublas_products", cublas_products},
          {"product_order_varies", product_order_varies}};
}

}  // namespace cases
