#include <costate/sharding/sums/shared_sums.hpp>
#include <costate/sharding/sums/tile_terms.hpp>
#include <costate/sharding/workers/thread_group.hpp>

#include <rapidcheck.h>

#include "support/helpers.hpp"

namespace costate::detail {
namespace {

double sum_on(int workers, const std::vector<double>& terms, std::uint64_t seed, int bins = 2) {
  ThreadGroup group(workers);
  std::vector<SharedSums> sums(static_cast<std::size_t>(workers));
  for (SharedSums& own : sums) own.reset({1, bins});
  for (std::size_t i = 0; i < terms.size(); ++i) {
    sums[static_cast<std::size_t>(workers * Random(seed).uniform(static_cast<Index>(i)))][0].add(
        terms[i]);
  }
  group.run([&](int rank, Communicator& communicator) {
    sums[static_cast<std::size_t>(rank)].all_reduce(communicator);
  });
  return sums.back()[0].value();
}

/// Terms whose exponents cluster anywhere in a range, which by default is that of double.
std::vector<double> any_terms(int lowest = -1060, int highest = 900) {
  const int centre = *rc::gen::resize(100, rc::gen::inRange(lowest, highest));
  const auto term = rc::gen::apply(
      [=](std::int64_t digits, int offset) {
        return std::ldexp(static_cast<double>(digits), centre + offset - 63);
      },
      rc::gen::resize(100, rc::gen::arbitrary<std::int64_t>()), rc::gen::inRange(0, 100));
  return *rc::gen::container<std::vector<double>>(term);
}

TEST(SharedSums, IgnoreOrderAndGrouping) {
  EXPECT_TRUE(rc::check([](std::uint64_t seed) {
    std::vector<double> terms = any_terms();
    const int bins = *rc::gen::element(2, 3);
    const double alone = sum_on(1, terms, 0, bins);
    std::ranges::sort(terms);
    RC_ASSERT(sum_on(*rc::gen::inRange(1, 9), terms, seed, bins) == alone);
  }));
}

TEST(SharedSums, KeepFortyBitsOfTheLargestTerm) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<double> terms = any_terms();
    long double sum = 0;
    double largest = 0x1p-1000;
    for (const double term : terms) {
      sum += term;
      largest = std::max(largest, std::abs(term));
    }
    RC_ASSERT(fabsl(sum_on(3, terms, 0) - sum) <=
              static_cast<double>(terms.size()) * std::ldexp(largest, -40));
  }));
}

TEST(SharedSums, AddManyTermsAsTheyAddOne) {
  EXPECT_TRUE(rc::check([] {
    constexpr std::size_t count = 83;
    std::vector<double> terms = any_terms();
    terms.push_back(*rc::gen::element(0.0, HUGE_VAL, 1e300));
    std::array<SharedSums, 2> sums;
    const int bins = *rc::gen::element(2, 3);
    for (SharedSums& own : sums) own.reset({count, bins});
    // Each sum meets every term, in an order of its own.
    for (std::size_t round = 0; round < 2 * terms.size(); ++round) {
      std::array<double, count> row{};
      for (std::size_t i = 0; i < count; ++i) {
        row.at(i) = terms[(round + i / 8) % terms.size()];
        sums[0][i].add(row.at(i));
      }
      sums[1].view().add(row.data(), count);
    }
    RC_ASSERT(std::equal(sums[0].view().totals, sums[0][count].totals, sums[1].view().totals));
    RC_ASSERT(std::equal(sums[0].view().leading, sums[0][count].leading, sums[1].view().leading));
  }));
}

template <class T>
void kept_terms_give_the_same_bits() {
  constexpr std::size_t count = 19;
  std::vector<double> terms = any_terms(sizeof(T) == 4 ? -170 : -1060, sizeof(T) == 4 ? 20 : 900);
  terms.push_back(*rc::gen::element(0.0, HUGE_VAL, -1e30));
  const Index tiles = *rc::gen::inRange(1, 9);
  SharedSums sums;
  sums.reset({count, bins_for<T>});
  TileTerms kept;
  kept.reset(tiles, count, bins_for<T>);
  for (std::size_t tile = 0; std::cmp_less(tile, tiles); ++tile) {
    T* const own = static_cast<T*>(kept.of(static_cast<Index>(tile)));
    for (std::size_t i = 0; i < count; ++i) {
      own[i] = static_cast<T>(terms[(tile + 3 * i) % terms.size()]);
      sums[i].add(own[i]);
    }
  }
  std::array<double, count> totals{};
  for (std::size_t slice = 0; slice < 3; ++slice) kept.sum(slice, 3, totals.data());
  for (std::size_t i = 0; i < count; ++i)
    RC_ASSERT(word_of(totals.at(i)) == word_of(sums[i].value()));
}

TEST(TileTerms, AddUpToTheBitsOfBinnedSums) {
  EXPECT_TRUE(rc::check([] {
    kept_terms_give_the_same_bits<double>();
    kept_terms_give_the_same_bits<float>();
  }));
}

TEST(SharedSums, SurviveCancellationAndShowNaN) {
  EXPECT_EQ(sum_on(2, {0x1p30, 0.25, -0x1p30}, 0), 0.25);
  EXPECT_EQ(sum_on(2, {0x1p26, 1.1, -0x1p26}, 0, 3), 1.1);
  EXPECT_EQ(sum_on(2, {1.7e308, 1.7e308, -1.7e308}, 0), sum_on(1, {1.7e308}, 0));
  EXPECT_TRUE(std::isnan(sum_on(3, {1, HUGE_VAL, 2}, 0)));
}

TEST(SharedSums, TellEveryWorkerOfAFailure) {
  ThreadGroup group(3);
  std::array<SharedSums, 3> sums;
  group.run([&](int rank, Communicator& communicator) {
    SharedSums& own = sums.at(static_cast<std::size_t>(rank));
    own.reset({2, 2});
    if (rank == 1) own.fail();
    own.all_reduce(communicator);
  });
  EXPECT_TRUE(std::ranges::all_of(sums, &SharedSums::failed));
}

}  // namespace
}  // namespace costate::detail
