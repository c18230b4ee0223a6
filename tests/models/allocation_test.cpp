// Counts calls of glibc's allocator, which Eigen and operator new both end in.

#include <costate/models/layers.hpp>

#include "runtime/flows.hpp"
#include "support/allocations.hpp"
#include "support/helpers.hpp"
#include "support/problems.hpp"

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*, *-identifier-naming)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __libc_calloc(std::size_t nmemb, std::size_t size);
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);
// NOLINTEND(*-reserved-identifier, cert-dcl*, *-identifier-naming)

extern "C" void* malloc(std::size_t size) noexcept {
  costate::test::note_allocation(size);
  return __libc_malloc(size);
}
extern "C" void* calloc(std::size_t nmemb, std::size_t size) noexcept {
  costate::test::note_allocation(nmemb * size);
  return __libc_calloc(nmemb, size);
}

extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  costate::test::note_allocation(size);
  return __libc_memalign(alignment, size);
}

namespace costate::test {
namespace {

// All the bytes that a solve and its gradient ask for, which no peak can exceed.
TEST(HardCase, memory) {
  const Matrix<double> y0 = Matrix<double>::Ones(500, 2);
  for (const Adjoint adjoint : {Adjoint::automatic, Adjoint::discrete}) {
    const auto bytes = [&](double horizon) {
      const Case problem(Equation::rotation, 1);
      allocated_bytes = 0;
      const auto gradient = problem.gradient_of_sum(
          y0, {0, horizon}, {.rtol = 1e-6, .atol = 1e-8, .adjoint = adjoint});
      const std::size_t total = allocated_bytes;
      EXPECT_NEAR(gradient.flat().value() / (-1000 * horizon * std::sin(horizon)), 1, 1e-4);
      return total;
    };
    const std::size_t usual = bytes(5);
    EXPECT_GT(usual, sizeof(double) * 1000);
    EXPECT_LE(bytes(50), usual);
  }
}

// The weights dwarf all else here. A call copies them once; a gradient is another copy, and its
// exact sums are five more.
TEST(Inference, AllocatesNoGradientMemory) {
  Parameters<float> parameters;
  const Sequential model({3, 256}, Lstm(parameters, "", {256, 256, /*bidirectional=*/true}));
  const Matrix<double> x = normal_rows(1, 3 * 256);
  const auto copies = [&] {
    return static_cast<double>(allocated_bytes.exchange(0)) /
           (4.0 * static_cast<double>(parameters.size()));
  };
  copies();
  infer(Cpu(1), model, parameters, x);
  EXPECT_LT(copies(), 2);
  loss_gradient(Cpu(1), model, parameters, x, GradientPenalty{});
  EXPECT_GT(copies(), 7);
}

TEST(Trainer, AllocatesOnlyInItsFirstStep) {
  const Matrix<double> data = normal_rows(100, 2);
  for (const Adjoint adjoint : strategies) {
    Flow<float> flow({.features = 2, .hidden = {8}, .blocks = 2, .batch_norm = true});
    Trainer trainer(Cpu(3), flow, Optimizer<float>({.clip_norm = 1}),
                    {.solver = {.adjoint = adjoint}, .trace = Trace::hutchinson});
    allocations = 0;
    trainer.step(data.topRows(70));
    EXPECT_GT(allocations.exchange(0), 0);
    for (int first = 1; first < 5; ++first) trainer.step(data.middleRows(first, 70));
    EXPECT_EQ(allocations.load(), 0);
  }
}

}  // namespace
}  // namespace costate::test
