#include <costate/registry/parameters.hpp>

#include "support/helpers.hpp"

namespace costate::test {
namespace {

TEST(Parameters, StoreMatricesRowByRow) {
  Parameters<float> parameters;
  const Param scalar = parameters.add("scalar", 0.5);
  const Param matrix = parameters.add("matrix", Eigen::Matrix2d{{1, 2}, {3, 4}});
  EXPECT_EQ(parameters[scalar].value(), 0.5F);
  EXPECT_EQ(parameters[matrix], Eigen::Vector4f(1, 2, 3, 4));
  EXPECT_EQ(parameters.block(parameters.find("matrix")).shape, (std::vector<Index>{2, 2}));
  EXPECT_EQ(parameters.size(), 5);
}

TEST(Parameters, BoundArraysStayTheCallers) {
  std::array<double, 2> array{1, 2};
  Parameters<double> parameters;
  const Param bound = parameters.bind("bound", array.data(), 2);
  array[1] = 5;
  EXPECT_EQ(parameters[bound][1], 5);
  parameters.set(bound, Eigen::Vector2d(7, 8));
  EXPECT_EQ(array[0], 7);
}

TEST(Parameters, RefuseANameTwice) {
  Parameters<double> parameters;
  parameters.add("w", 1);
  EXPECT_TRUE(
      throws<UsageError>("'w' is registered already", [&] { return parameters.add("w", 2); }));
  EXPECT_EQ(parameters.size(), 1);
}

TEST(Parameters, RefuseOverlapButNotNeighbours) {
  std::array<double, 6> array{};
  Parameters<double> parameters;
  parameters.bind("middle", &array[2], 2);
  EXPECT_TRUE(throws<UsageError>("'left' overlaps 'middle'",
                                 [&] { return parameters.bind("left", array.data(), 3); }));
  EXPECT_TRUE(
      throws<UsageError>("overlaps", [&] { return parameters.bind("right", &array[3], 1); }));
  parameters.bind("left", array.data(), 2);
  parameters.bind("right", &array[4], 2);
  EXPECT_EQ(parameters.size(), 6);
}

TEST(Parameters, RefuseHandlesOfOthers) {
  Parameters<double> mine;
  Parameters<double> theirs;
  mine.add("w", 1);
  const Param foreign = theirs.add("w", 1);
  EXPECT_TRUE(throws<UsageError>("did not issue", [&] { return mine[foreign]; }));
  EXPECT_TRUE(throws<UsageError>("did not issue", [&] { return mine[Param{}]; }));
}

TEST(Parameters, RefuseWrongSizesAndRoles) {
  Parameters<double> parameters;
  const Param state = parameters.add("mean", Eigen::Vector2d(0, 0), Role::state);
  EXPECT_TRUE(throws<UsageError>("holds 2 values, but 1", [&] { parameters.set(state, 1.0); }));
  EXPECT_TRUE(throws<UsageError>("is state", [&] { parameters.thaw(state); }));
  EXPECT_TRUE(
      throws<UsageError>("at least one", [&] { return parameters.add("none", Vector<double>()); }));
  EXPECT_TRUE(throws<UsageError>("is null", [&] { return parameters.bind("null", nullptr, 1); }));
  EXPECT_TRUE(throws<UsageError>("no block is named 'x'", [&] { return parameters.find("x"); }));
}

}  // namespace
}  // namespace costate::test
