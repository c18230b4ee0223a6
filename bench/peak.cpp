// The rate of fused multiply-adds when nothing else is done.

#include <costate/simd/pack.hpp>

#include <chrono>
#include <numeric>
#include <thread>

#include "workloads.hpp"

namespace costate::bench {
namespace {

double peak_of_one_thread(double seconds) {
  using Floats = detail::Pack<float>;
  // Enough sums that none waits for its last term, and few enough for sixteen registers.
  constexpr int count = 12;
  constexpr int rounds = 1 << 16;
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{0};
  double done = 0;
  for (; elapsed.count() < seconds; elapsed = std::chrono::steady_clock::now() - start) {
    const Floats half = 0.5 + elapsed.count() * 1e-9;
    Floats sums[count];
#pragma GCC unroll 12
    for (int i = 0; i < count; ++i) sums[i] = i;
    for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (Floats& sum : sums) sum = multiply_add(sum, half, half);
    }
    Floats total = 0;
#pragma GCC unroll 12
    for (const Floats& sum : sums) total += sum;
    benchmark::DoNotOptimize(total);
    done += 1.0 * count * rounds * Floats::width;
  }
  return done / elapsed.count();
}

}  // namespace

double measure_peak(int threads, double seconds) {
  std::vector<double> rates(static_cast<std::size_t>(threads));
  {
    std::vector<std::jthread> running;
    running.reserve(rates.size());
    for (double& rate : rates) running.emplace_back([&] { rate = peak_of_one_thread(seconds); });
  }
  return std::reduce(rates.begin(), rates.end());
}

}  // namespace costate::bench
