#include "commands/validation.hpp"

#include <gtest/gtest.h>

namespace costate::program {
namespace {

std::optional<int> kept_after(const Eigen::Vector4d& first, const Eigen::Vector4d& second) {
  BestCheckpoint<int> best;
  best.offer(first, [] { return 1; });
  best.offer(second, [] { return 2; });
  return best.take_if_clearly_better(1);
}

TEST(Validation, KeepsAnEarlierModelOnlyForAClearLead) {
  EXPECT_EQ(kept_after({0, 0, 0, 0}, {-0.1, -0.12, -0.09, -0.1}), 1);
  EXPECT_EQ(kept_after({0, 0, 0, 0}, {0, 0, 0, -100}), 1);
  EXPECT_EQ(kept_after({0, 0, 0, 0}, {0.5, -0.6, 0.4, -0.7}), std::nullopt);
  EXPECT_EQ(kept_after({0, 0, 0, 0}, {1, 1, 1, 1}), std::nullopt);
}

}  // namespace
}  // namespace costate::program
