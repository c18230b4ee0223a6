// Counts calls of glibc's allocator, which Eigen and operator new both end in.

#include <atomic>

#include "instances/flows.hpp"
#include "support/helpers.hpp"

namespace {
std::atomic<int> allocations{0};  // NOLINT(*-avoid-non-const-global-variables)
}  // namespace

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*, *-identifier-naming)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);
// NOLINTEND(*-reserved-identifier, cert-dcl*, *-identifier-naming)

extern "C" void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}
extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}

namespace costate::test {
namespace {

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
