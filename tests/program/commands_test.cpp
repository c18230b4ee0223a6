#include "support/program.hpp"

namespace costate::test {
namespace {

TEST_F(Program, TrainsScoresAndSamplesInTheUnitsOfTheData) {
  const Result training = run(train + "--out m --iters 200 --lr 0.05");
  for (const char* part :
       {"200/200", "loss", "evals", "rows/s", "left", "Using the CPU, because", "20 rows held out"})
    EXPECT_TRUE(contains(training.err, part));
  // The entropy of the Gaussian that the rows were drawn from.
  EXPECT_NEAR(-numbers(succeed("score m data.csv")).mean(), std::log(2 * M_PI * M_E * 10 * 0.2),
              0.2);
  const std::string samples = succeed("sample m -n 500");
  EXPECT_TRUE(samples.starts_with("y,x\n"));
  EXPECT_NEAR(numbers(samples).col(1).mean(), 100, 3);
}

// Given x, y is Gaussian with mean (x - 100) / 10 and standard deviation 0.2.
TEST_F(Program, LearnsAConditionalDensity) {
  succeed(train + "--condition x --out m --iters 400 --lr 0.05 --plot plot.png");
  EXPECT_NEAR(-numbers(succeed("score m data.csv")).mean(), 0.5 * std::log(2 * M_PI * M_E * 0.04),
              0.15);
  const std::string samples = succeed("sample m -n 400 --condition x=110");
  EXPECT_TRUE(samples.starts_with("y,x\n"));
  EXPECT_NEAR(numbers(samples).col(0).mean(), 1, 0.1);
  EXPECT_EQ(succeed("sample m -n 400 --condition 110"), samples);
  const Matrix<double> given = numbers(succeed("sample m --given data.csv"));
  EXPECT_LT((given.col(0).array() - (given.col(1).array() - 100) / 10).abs().mean(), 0.25);
  succeed("check m data.csv --rows 3");
  EXPECT_TRUE(contains(run("sample m").err, "1 conditions: 'x'"));
  EXPECT_TRUE(contains(run("sample m --condition z=1").err, "no condition named 'z'"));
  EXPECT_TRUE(contains(run("sample m --condition x").err, "gives no number"));
  EXPECT_TRUE(contains(run(train + "--condition x,y --out n").err, "none is left"));

  succeed("train moons --condition 1 --out unnamed --dims 2 --iters 2");
  EXPECT_TRUE(contains(run("score unnamed moons").err, "with --condition"));
  succeed("train moons --columns 2,1 --out swapped --dims 2 --iters 2");
  EXPECT_TRUE(contains(run("score swapped moons --rtol 0.01").err, "--columns that have no names"));
  succeed("score unnamed moons --condition 1 --rtol 0.01");
}

TEST_F(Program, PlotsAnyNumberOfColumns) {
  for (const std::string data : {"data.csv --columns x", "moons", "case/x.npy"}) {
    std::filesystem::remove(directory_ / "plot.png");
    succeed("train " + data + " --out m --dims 2 --iters 2 --plot plot.png");
    EXPECT_TRUE(file("plot.png").starts_with("\x89PNG"));
  }
}

TEST_F(Program, WritesTheSameBytesOnAnyNumberOfThreads) {
  for (const std::string threads : {"1", "2", "3", "8"}) {
    succeed(detail::message(train, "--iters 50 --trace hutchinson --batch-norm --out m", threads,
                            " --devices cpu:", threads));
    EXPECT_TRUE(file("m" + threads) == file("m1")) << threads;
  }
}

TEST_F(Program, SaysWhichColumnsAreHardToModel) {
  std::string text = "label;flat;count;price;plain\n";
  const Matrix<double> rows = normal_rows(300, 3);
  for (const auto row : rows.rowwise())
    text +=
        detail::message("a;7;", std::round(row[0]), ";", std::exp(3 * row[1]), ";", row[2], "\n");
  write_file(directory_ / "mixed.csv", text + "a;7;1;NA;0.5\n");
  const std::string command = "train mixed.csv --out m --dims 2 --iters 2";
  EXPECT_TRUE(contains(run(command).err, "mixed.csv:302: column 'price' holds 'NA'"));
  const std::string said = run(command + " --drop-missing").err;
  for (const char* part : {"text: 'label'.", "no density: 'flat'.", "different values: 'count'.",
                           "from the median: 'price'.", "left out 1 of 301 rows"})
    EXPECT_TRUE(contains(said, part));
  EXPECT_TRUE(succeed("sample m -n 1").starts_with("count,price,plain\n"));
  EXPECT_EQ(numbers(succeed("score m mixed.csv --drop-missing")).rows(), 300);
}

TEST_F(Program, ImportsScoresAndChecksFfjordsModel) {
  import_case();
  EXPECT_TRUE(numbers(succeed("score m case/x.npy --precision double"))
                  .isApprox(expected("log_prob"), 1e-7));
  EXPECT_TRUE(contains(succeed("check m case/x.npy --rows 2 --devices cpu:2 --save-gradient g"),
                       "the same bits"));
  EXPECT_TRUE(read_safetensors(directory_ / "g")
                  .tensors.at("chain.0.weight")
                  .values.isApprox(expected("grad.chain.0.weight"), 1e-3));

  const Result failed =
      run("check m case/x.npy --rows 2 --solver euler --steps 2 --adjoint checkpointed "
          "--save-gradient bad");
  EXPECT_EQ(failed.status, 1);
  EXPECT_TRUE(contains(failed.out, "FAIL"));
  EXPECT_FALSE(file("bad").empty());
}

TEST_F(Program, BenchReportsEachWorkerCount) {
  import_case();
  std::istringstream lines(
      succeed("bench m case/x.npy --json --devices cpu:3 --solver tsit5 --adjoint discrete --rows "
              "20 --scaling weak --repeat 1 --plot plot.png"));
  EXPECT_TRUE(file("plot.png").starts_with("\x89PNG"));
  for (const auto& [workers, tiles] : {std::pair{1, 2}, {2, 3}, {3, 4}}) {
    nlohmann::json result;
    lines >> result;
    EXPECT_EQ(result.at("workers"), workers);
    EXPECT_EQ(result.at("rows"), 20 * workers);
    EXPECT_EQ(result.at("tiles"), tiles);
    EXPECT_LT(result.at("gradient_error"), 1e-2);
    for (const char* key :
         {"rtol", "evaluations", "median_ms", "spread_ms", "allreduce_ms", "allreduce_share"})
      EXPECT_TRUE(result.at(key).is_number()) << key;
  }
  EXPECT_TRUE(contains(succeed("devices"), "cores"));
}

TEST_F(Program, RefusesALauncherThatMpiDoesNotSee) {
  const Result result = shell("SLURM_STEP_NUM_TASKS=4 " + program + train + "--out m");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(contains(result.err, "4 tasks were started, but MPI sees 1"));
  EXPECT_FALSE(std::filesystem::exists(directory_ / "m"));
}

TEST_F(Program, RefusesBadInputAndWritesNothing) {
  write_file(directory_ / "flat.csv", "a,b\n1,2\n1,3\n");
  write_file(directory_ / "kept", "precious");
  const std::string before = file("data.csv");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"train data.csv --columns name --out kept", "data.csv:2: column 'name' holds 'a, b'"},
      {"train flat.csv --columns a,b --out kept", "column 'a' is 1 in every row"},
      {"train absent.csv --out kept", "absent.csv: cannot open"},
      {"train 9gaussians --out kept", "8gaussians"},
      {train + "--out absent/m", "absent/m: cannot write"},
      {train + "--out kept --metrics absent/log", "absent/log: cannot write"},
      {train + "--out ./data.csv", "would overwrite"},
      {"bench m case/x.npy --plot same --save-gradient same", "would overwrite"},
      {train + "--out kept --solver rk45", "Choose from dopri5"},
      {train + "--out kept --devices cpu:0", "cpu:N"},
      {train + "--out kept --devices cuda", "No GPU can be used: "},
      {train + "--out kept --devices cuda:0,", "cuda:0,1"},
      {train + "--out kept --lr nan", "not a positive number"},
      {train + "--out kept --resume", "not a safetensors file"},
      {train + "--out kept --lr 1e9 --max-steps 100", "nothing was written"},
      {"score case/model.safetensors data.csv", "costate import"},
      {"devices >/dev/full", "standard output"}};
  for (const auto& [arguments, part] : cases) {
    const Result result = run(arguments);
    EXPECT_NE(result.status, 0) << arguments;
    EXPECT_TRUE(contains(result.err, part));
    EXPECT_EQ(result.out, "");
  }
  EXPECT_EQ(file("kept"), "precious");
  EXPECT_EQ(file("data.csv"), before);
}

}  // namespace
}  // namespace costate::test
