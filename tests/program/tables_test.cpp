// What `train` chooses for a table, and what the other commands then do with the model.

#include <fmt/format.h>

#include "commands/budget.hpp"
#include "commands/flow_weights.hpp"
#include "commands/plan.hpp"
#include "support/program.hpp"

namespace costate::test {
namespace {

class Tables : public Program {
 protected:
  /// `line(row, normal, uniform)` makes a row's text from three random numbers of each kind.
  void write_table(const std::string& name, const std::string& header, Index rows, const auto& line,
                   std::uint64_t seed = 0) const {
    std::string text = header + "\n";
    for (Index row = 0; row < rows; ++row) {
      const auto normal = [&](int i) { return Random(seed).normal(row, i); };
      const auto uniform = [&](int i) { return Random(seed).uniform(row, 3 + i); };
      text += line(row, normal, uniform) + "\n";
    }
    write_file(directory_ / name, text);
  }

  std::string brief_ = " --width 8 --iters 10 ";
};

// x has a deviation of 10, and y one of 0.2 once x is known.
TEST_F(Tables, DefaultsAreSaidAndNeverEndWorseThanTheGaussian) {
  const Result result = run("train data.csv --out m --metrics log --width 16");
  for (const char* part : {"Objective: flow matching", "Network: residual",
                           "Batch: ", "Length: ", "Transforms: ", "whitening"})
    EXPECT_TRUE(contains(result.err, part));
  EXPECT_TRUE(contains(file("log"), "\"nll\":null"));
  const auto after = [&](const std::string& words) {
    return std::stod(result.out.substr(result.out.find(words) + words.size()));
  };
  EXPECT_LE(after("negative log density "), after("Gaussian baseline has "));
  EXPECT_NEAR(-numbers(succeed("score m data.csv")).mean(), std::log(2 * M_PI * M_E * 10 * 0.2),
              0.2);
  EXPECT_TRUE(contains(run("train data.csv --out m --resume").err, "steps already"));

  // The data is Gaussian, so such steps can only do harm.
  const Result harmed =
      run("train data.csv --out n --width 8 --iters 3 --lr 0.2 --batch-size 1 --validation 0.5 "
          "--transforms whitening");
  EXPECT_TRUE(contains(harmed.err, "did not beat the Gaussian"));
  EXPECT_TRUE(contains(harmed.out, "step 0,"));
}

TEST_F(Tables, NamedArchitecturesAndObjectivesAreKept) {
  const std::string command = "train data.csv --iters 30 --dims 4 --transforms tails ";
  EXPECT_TRUE(contains(run(command + "--out m").err, "Objective: likelihood"));
  succeed(command + "--objective matching --out one --devices cpu:1 --plot m.png");
  succeed(command + "--objective matching --out two --devices cpu:2");
  EXPECT_TRUE(file("one") == trained("two"));
  EXPECT_TRUE(file("m.png").starts_with("\x89PNG"));
  EXPECT_EQ(load_model<float>(directory_ / "one").flow.config().hidden, std::vector{4});
  EXPECT_TRUE(contains(
      succeed("train data.csv --out one --resume --objective likelihood --iters 32"), "Wrote one"));
  EXPECT_TRUE(contains(run(command + "--out m --width 8").err, "Leave one out"));
  EXPECT_TRUE(contains(run(command + "--out m --objective matching --kinetic 0.1").err,
                       "flow matching cannot train with the kinetic"));
}

// theta is uniform on the unit square, and x is theta plus noise of 0.1.
TEST_F(Tables, APosteriorStaysInItsPriorAndIsNearTheTrueOne) {
  const auto line = [](Index, const auto& normal, const auto& uniform) {
    return detail::message(uniform(0), ",", uniform(1), ",", uniform(0) + 0.1 * normal(0), ",",
                           uniform(1) + 0.1 * normal(1));
  };
  write_table("pairs.csv", "a,b,x,y", 10'000, line);
  write_table("fresh.csv", "a,b,x,y", 6000, line, 1);
  // The default network takes ten times as long.
  succeed("train pairs.csv --condition x,y --bounds 0:1 --out m --width 32 --iters 6000");
  const Eigen::ArrayXXd rows = numbers(file("fresh.csv"));
  const Eigen::ArrayXXd x = rows.rightCols(2);
  const auto cdf = [](double value) { return std::erfc(-value / 0.1 / M_SQRT2) / 2; };
  const Eigen::ArrayXXd truth =
      -(rows.leftCols(2) - x).square() / 0.02 -
      (0.1 * std::sqrt(2 * M_PI) * ((1 - x).unaryExpr(cdf) - (-x).unaryExpr(cdf))).log();
  EXPECT_LT(truth.rowwise().sum().mean() - numbers(succeed("score m fresh.csv --rtol 1e-5")).mean(),
            0.02);

  const Result far = run("sample m --condition x=-0.3,y=3 -n 2000");
  EXPECT_TRUE(contains(far.err, "condition 'y' lies far outside"));
  EXPECT_FALSE(contains(far.err, "condition 'x'"));
  const Eigen::ArrayXXd samples = numbers(far.out).leftCols(2);
  EXPECT_TRUE((samples >= 0 && samples <= 1).all());

  write_file(directory_ / "out.csv", "a,b,x,y\n0.5,1.5,0.5,0.5\n");
  const Result outside = run("score m out.csv");
  EXPECT_EQ(outside.out, "-inf\n");
  EXPECT_TRUE(contains(outside.err, "column 'b' lies outside"));
  for (const auto& [bounds, part] : {std::pair{"a=0.5:", "column 'a' runs from"},
                                     {"x=-1:2", "none of the columns"},
                                     {"1:0", "must come first"},
                                     {"a=0", "is not like"},
                                     {"-1:q", "not a number"}})
    EXPECT_TRUE(contains(
        run("train pairs.csv --condition x,y --out n --bounds " + std::string(bounds)).err, part));
}

TEST_F(Tables, SamplesHaveTheFormOfTheData) {
  write_table(
      "shop.csv", "price,count,sold,size", 600, [](Index, const auto& normal, const auto& uniform) {
        return detail::message(std::exp(2 * normal(0)), ",", std::floor(-std::log(uniform(0))), ",",
                               uniform(1) < 0.3 ? 1 : 0, ",", std::round(4 * normal(1)) / 2);
      });
  succeed("train shop.csv --out m" + brief_);
  const Eigen::ArrayXXd rows = numbers(succeed("sample m -n 2000"));
  EXPECT_GT(rows.col(0).minCoeff(), 0);
  EXPECT_TRUE((rows.col(1) == rows.col(1).round().abs()).all());
  EXPECT_TRUE((rows.col(2) == 0 || rows.col(2) == 1).all());
  EXPECT_NEAR(rows.col(2).mean(), 0.3, 0.07);
  EXPECT_TRUE((2 * rows.col(3) == (2 * rows.col(3)).round()).all());
  EXPECT_FALSE((rows.col(3) == rows.col(3).round()).all());
  write_table("survey.csv", "stars,debt,owed,half", 600,
              [](Index row, const auto& normal, const auto&) {
                const double debt = row == 0 ? 0 : std::exp(normal(0));
                return fmt::format("{},{},{},{}", 1 + row % 5, debt, normal(1), normal(1) / 2 + 3);
              });
  EXPECT_TRUE(contains(run("train survey.csv --out s" + brief_).err, "before them: 'half'."));
  const Eigen::ArrayXXd answers = numbers(succeed("sample s -n 2000"));
  EXPECT_TRUE((answers.col(0) >= 1 && answers.col(0) <= 5 && answers.col(1) >= 0).all());
  // A float lies just beside the bound that it stands for.
  write_table("floats.csv", "x", 3000, [](Index row, const auto&, const auto&) {
    return std::array{"100.09999847412109", "100.19999694824219", "100.30000305175781"}.at(
               static_cast<std::size_t>(row % 3)) +
           std::string();
  });
  succeed("train floats.csv --bounds 100.1:100.3 --out f" + brief_);
  const Result plain = run("train shop.csv --out n --transforms none" + brief_);
  EXPECT_TRUE(contains(plain.err, "Transforms: none"));
  EXPECT_TRUE(contains(plain.err, "very same value: 'count', 'sold', 'size'."));
}

// The mistyped rows give the model long tails, which the logarithm would blow up.
TEST_F(Tables, MistypedRowsDoNotMakeSamplesAbsurd) {
  write_table("typos.csv", "price,weight", 2000, [](Index row, const auto& normal, const auto&) {
    const double weight = std::exp(0.5 * normal(0));
    return detail::message(weight * std::exp(0.01 * normal(1)), ",",
                           row % 10 == 0 ? 3 * std::exp(normal(2)) : weight);
  });
  succeed("train typos.csv --out m" + brief_);
  const Matrix<double> samples = numbers(succeed("sample m -n 5000 --rtol 1e-3"));
  EXPECT_GT(samples.minCoeff(), 0);
  EXPECT_LT(samples.maxCoeff(), 4 * numbers(file("typos.csv")).maxCoeff());
}

TEST_F(Tables, ColumnsThatSpoilAFitAreLeftOutOrRefused) {
  write_table("log.csv", "n,day,at,userId,candidate,v,w", 200,
              [](Index row, const auto& normal, const auto& uniform) {
                return detail::message(
                    row * 37 % 200, ",", 20240101 + row % 28, ",", 1700000000 + 61 * row * row, ",",
                    std::floor(1e6 * uniform(0)), ",", std::floor(1e6 * uniform(1)), ",", normal(0),
                    ",", row % 50 == 7 ? -9999 : 20 + normal(1));
              });
  const std::string command = "train log.csv --out m" + brief_;
  EXPECT_TRUE(contains(run(command).err, "column 'w' is -9999 in 4 of its rows"));
  const std::string said = run(command + "--missing -9999 --drop-missing").err;
  for (const char* part :
       {"a date: 'day', 'at'.", "an identifier: 'n', 'userId'.", "left out 4 of 200"})
    EXPECT_TRUE(contains(said, part));
  EXPECT_TRUE(contains(run("score m log.csv").err, "'-9999', a missing value"));
  EXPECT_TRUE(succeed("sample m -n 1").starts_with("candidate,v,w\n"));
  EXPECT_TRUE(contains(run(command + "--columns n,w").err, "Warning: column 'w' is -9999"));
  EXPECT_TRUE(succeed("sample m -n 1").starts_with("n,w\n"));
  ASSERT_EQ(shell("tail -n +2 log.csv >bare.csv").status, 0);
  EXPECT_TRUE(contains(run("train bare.csv --out m").err, "column 1 looks like a row number"));
}

// x is 10 times the place of its kind, and 100 more at site 7.
TEST_F(Tables, ConditionsMayBeCategories) {
  write_table("kinds.csv", "x,kind,site", 900, [](Index row, const auto& normal, const auto&) {
    const std::array kinds{"\"very, good\"", "NA", "=1+1"};
    return detail::message(
        static_cast<double>(10 * (row % 3) + (row % 7 == 0 ? 100 : 0)) + normal(0), ",",
        kinds.at(static_cast<std::size_t>(row % 3)), ",", row % 7 == 0 ? 7 : row % 2 * 9);
  });
  succeed("train kinds.csv --condition kind,site --categories site --out m" + brief_);
  EXPECT_NEAR(-numbers(succeed("score m kinds.csv")).mean(), std::log(2 * M_PI * M_E) / 2, 0.1);
  EXPECT_NEAR(numbers(succeed("sample m --condition site=7,kind==1+1")).col(0).mean(), 120, 0.5);
  write_file(directory_ / "given.csv", "site,kind\n9,\"very, good\"\n0,=1+1\n");
  succeed("sample m --given given.csv -n 2 --log-density --out drawn.csv");
  EXPECT_TRUE(file("drawn.csv").starts_with("x,kind,site,log_density\n"));
  EXPECT_TRUE(contains(file("drawn.csv"), ",'=1+1,0,"));
  const Matrix<double> drawn = numbers(file("drawn.csv"));
  EXPECT_LT((drawn.col(0) - Eigen::Vector4d(0, 0, 20, 20)).norm(), 7);
  EXPECT_EQ(numbers(succeed("score m drawn.csv")), drawn.rightCols(1));
  EXPECT_TRUE(contains(run("sample m --condition poor,7").err,
                       "'poor', but the model knows only '=1+1', 'NA'"));
  succeed("train kinds.csv --out m --resume --iters 12");
}

// Weights of x^2 turn the standard normal density into one with two modes. It has 3.1% of its mass
// within 0.5 of zero, where the Gaussian of the same variance has 23%.
TEST_F(Tables, RowsMayHaveWeights) {
  write_table("tilted.csv", "w,x", 4000, [](Index, const auto& normal, const auto&) {
    return detail::message(normal(0) * normal(0), ",", normal(0));
  });
  succeed("train tilted.csv --weights w --width 16 --iters 1500 --out kept");
  const Eigen::ArrayXXd samples = numbers(succeed("sample kept -n 4000"));
  ASSERT_EQ(samples.cols(), 1);
  EXPECT_NEAR(samples.square().mean(), 3, 0.3);
  EXPECT_NEAR((samples.abs() < 0.5).cast<double>().mean(), 0.031, 0.025);
  succeed("check kept tilted.csv --rows 2");
  // The entropy of that density is 1.69 nats.
  const std::string mean = run("score kept tilted.csv --weights w").err;
  EXPECT_NEAR(std::stod(mean.substr(mean.find(": ") + 2)), 1.69, 0.1);
  EXPECT_TRUE(contains(run("plot kept tilted.csv --out m.png").err, "Give --weights"));
  succeed("plot kept tilted.csv --weights w --out m.png");
  EXPECT_TRUE(contains(run("train tilted.csv --weights x --out m").err, "cannot be negative"));
  write_file(directory_ / "tilted.csv", file("tilted.csv") + "1e9,0\n");
  EXPECT_TRUE(contains(run("train tilted.csv --weights w --out m" + brief_).err, "as much as 1.0"));

  // The Gaussian suits these rows better, but must not take the place of the trained model.
  write_table(
      "even.csv", "w,x", 4000,
      [](Index, const auto& normal, const auto&) {
        return detail::message("1,", std::sqrt(3) * normal(0));
      },
      1);
  const Result further = run("train even.csv --out kept --resume --new-data --iters 1510");
  EXPECT_TRUE(contains(further.err, "worse than a Gaussian"));
  EXPECT_FALSE(contains(further.out, "step 0,"));
}

// Poisson's distribution with a mean of 2, at the centres of bins.
TEST_F(Tables, FrequenciesAreNotHeldOutWhole) {
  const auto share = [](double k) { return std::exp(-2) * std::pow(2, k) / std::tgamma(k + 1); };
  write_table("bins.csv", "k,share", 9, [&](Index row, const auto&, const auto&) {
    return detail::message(row, ".5,", share(static_cast<double>(row)));
  });
  succeed("train bins.csv --weights share --width 16 --iters 600 --out m");
  const Eigen::ArrayXXd samples = numbers(succeed("sample m -n 8000")).array() - 0.5;
  EXPECT_TRUE((samples == samples.round().abs()).all());
  for (const double k : {0, 1, 2, 3, 4})
    EXPECT_NEAR((samples == k).cast<double>().mean(), share(k), 0.025) << k;
}

// As in a Markov chain that often stays where it is. The entropy of these rows is 4.26 nats.
TEST_F(Tables, CopiesOfARowAreHeldOutTogether) {
  write_table("chain.csv", "a,b,c", 600, [](Index row, const auto&, const auto&) {
    const auto value = [&](int i) { return Random(5).normal(row / 10, i); };
    return detail::message(value(0), ",", value(1), ",", value(2));
  });
  write_table("fresh.csv", "a,b,c", 300, [](Index, const auto& normal, const auto&) {
    return detail::message(normal(0), ",", normal(1), ",", normal(2));
  });
  EXPECT_TRUE(contains(run("train chain.csv --width 32 --out m").err, "has stopped falling"));
  EXPECT_LT(-numbers(succeed("score m fresh.csv --rtol 1e-4")).mean(), 4.26 + 0.5);

  ASSERT_EQ(shell("head -9 fresh.csv >few.csv").status, 0);
  EXPECT_TRUE(contains(succeed("train few.csv --width 8 --out m"), "step 0"));
}

TEST_F(Tables, LabelsThatAreNumbersSurviveAnArray) {
  write_table("hours.csv", "x,hour,rooms", 240, [](Index row, const auto& normal, const auto&) {
    return detail::message(static_cast<double>(row % 12) + normal(0), ",", row % 12, ".0,",
                           row % 5 > 1 ? "1" : "2+");
  });
  const std::string command = "train hours.csv --columns x --out m --categories hour" + brief_;
  EXPECT_TRUE(contains(run(command + "--condition hour").err, "'hour' is a category of 12 labels"));
  succeed("sample m --condition 2 -n 5 --out drawn.npy");
  EXPECT_TRUE((numbers(file("drawn.npy")).col(1).array() == 2).all());
  succeed("sample m --condition 2 -n 5 --out drawn.csv");
  EXPECT_EQ(succeed("score m drawn.npy --condition 2"), succeed("score m drawn.csv"));
  succeed(command + "--condition hour,rooms --categories rooms");
  EXPECT_TRUE(contains(run("sample m --condition 2,1 --out mixed.npy").err, "Write CSV"));
}

TEST_F(Tables, EncodesDecodesDifferentiatesAndPlots) {
  succeed("train data.csv --condition x --transforms whitening --out m" + brief_);
  const Matrix<double> data = numbers(file("data.csv"));
  succeed("encode m data.csv --out z.csv");
  EXPECT_TRUE(file("z.csv").starts_with("z_y,x\n"));
  const Vector<double> z = (data.col(1).array() - (data.col(0).array() - 100) / 10) / 0.2;
  EXPECT_TRUE(numbers(file("z.csv")).col(0).isApprox(z, 0.2));
  succeed("decode m z.csv --out back.npy");
  EXPECT_TRUE(numbers(file("back.npy")).col(0).isApprox(data.col(1), 1e-5));
  EXPECT_TRUE(contains(run("decode m z.csv --out back.npy").err, "give --force"));
  EXPECT_TRUE(contains(run("decode m data.csv").err, "no column 'z_y'"));

  const std::string gradient = succeed("score m data.csv --gradient");
  EXPECT_TRUE(gradient.starts_with("log_density,d_y\n"));
  EXPECT_TRUE(numbers(gradient).col(1).isApprox(-z / 0.2, 0.3));

  EXPECT_TRUE(contains(run("plot m --out m.png").err, "give DATA"));
  std::filesystem::remove(directory_ / "m");
  import_case();
  for (const std::string data_name : {"", "case/x.npy --show 3,1"}) {
    std::filesystem::remove(directory_ / "m.png");
    succeed("plot m " + data_name + " --out m.png");
    EXPECT_TRUE(file("m.png").starts_with("\x89PNG"));
  }
}

TEST_F(Tables, ABudgetEndsTheRunAndIsNotSpentTwice) {
  const std::string command =
      "train data.csv --out m --width 8 --iters 2000000000 --resume --seconds ";
  succeed("train data.csv --out m" + brief_);
  succeed(command + "0.2");
  EXPECT_TRUE(contains(run(command + "0.2").err, "seconds already"));
  EXPECT_TRUE(contains(succeed(command + "0.4"), "Wrote m"));
}

TEST(Budget, ShortensTheWarmUp) {
  program::Plan plan{};
  plan.steps = 1'000'000;
  EXPECT_EQ(plan.warmup_steps(500), 10);
}

TEST(Budget, EndsOnTimeThoughStepsGetSlower) {
  program::Budget budget(100, 0, {});
  double now = 3;
  std::int64_t last = 1000;
  for (std::int64_t steps = 0; steps < last; ++steps) {
    if (const std::int64_t estimate = budget.last_step(steps, now)) last = estimate;
    now += 0.01 + now / 3000 + (steps % 100 == 99 ? 0.2 : 0);
  }
  EXPECT_GT(now, 97);
  EXPECT_LT(now, 100);
}

// With a share of 10 / k at update k, the average of a ramp lags by an eleventh.
TEST(WeightAverage, CoversTheLastTenthOfTheSteps) {
  Flow<double> flow({.features = 1, .hidden = {}});
  Vector<double> average = program::flat_weights(flow);
  const Param weight = flow.network(0).handles()[0];
  for (std::int64_t step = 5; step <= 5000; step += 5) {
    flow.parameters().edit(weight)[0] = static_cast<double>(step);
    program::update_average(average, flow, step, 5);
  }
  EXPECT_NEAR(average[weight.offset], 5005 * 10 / 11.0, 1e-6);
}

}  // namespace
}  // namespace costate::test
