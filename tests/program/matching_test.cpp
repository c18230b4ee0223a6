#include "support/program.hpp"

namespace costate::test {
namespace {

class MatchingRuns : public Program {
 protected:
  std::string command_ = "train data.csv --columns x,y --objective matching --batch-size 150 ";
};

// x has a deviation of 10, and y one of 0.2 once x is known.
TEST_F(MatchingRuns, FitAFlowThatLikelihoodCanTrainFurther) {
  const double entropy = std::log(2 * M_PI * M_E * 10 * 0.2);
  const std::string said = succeed(command_ + "--iters 400 --out m --metrics log");
  EXPECT_TRUE(contains(said, "held-out negative log density"));
  EXPECT_TRUE(contains(file("log"), "\"nll\":null"));
  EXPECT_TRUE(contains(file("m"), "blocks.1.1.weight"));
  EXPECT_NEAR(-numbers(succeed("score m data.csv")).mean(), entropy, 0.2);
  EXPECT_EQ(numbers(succeed("sample m -n 3")).rows(), 3);
  EXPECT_TRUE(contains(
      succeed("train data.csv --out m --resume --objective likelihood --iters 402 --batch-size 8"),
      "Wrote m"));
}

TEST_F(MatchingRuns, GiveTheSameBytesOnAnyThreadsWithTheNetworkThatIsNamed) {
  succeed(command_ + "--iters 30 --dims 4 --out one --devices cpu:1 --plot m.png");
  succeed(command_ + "--iters 30 --dims 4 --out two --devices cpu:2");
  EXPECT_TRUE(file("one") == file("two"));
  EXPECT_TRUE(file("m.png").starts_with("\x89PNG"));
  EXPECT_EQ(load_model<float>(directory_ / "one").flow.config().hidden, std::vector{4});
}

TEST_F(MatchingRuns, RefuseAPenaltyByName) {
  const Result result = run(command_ + "--out m --kinetic 0.1");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(contains(result.err, "flow matching cannot train with the kinetic"));
}

}  // namespace
}  // namespace costate::test
