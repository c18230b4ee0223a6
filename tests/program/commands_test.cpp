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
  const Result unordered = run("score swapped moons --rtol 0.01");
  EXPECT_EQ(unordered.status, 1);
  EXPECT_TRUE(contains(unordered.err, "Give --columns 2,1 again"));
  succeed("score swapped moons --rtol 0.01 --columns 2,1");
  succeed("score unnamed moons --condition 1 --rtol 0.01");
}

TEST_F(Program, PlotsAnyNumberOfColumns) {
  // One name is cut inside a character, and Cairo refuses the other.
  write_file(directory_ / "names.csv",
             std::string(59, 'a') + "é,\uFFFF\n1.5,2.5\n3.5,1e30\n0.5,1.5\n");
  for (const std::string data : {"data.csv --columns x", "moons", "case/x.npy", "names.csv"}) {
    std::filesystem::remove(directory_ / "plot.png");
    succeed("train " + data + " --out m --dims 2 --iters 2 --plot plot.png");
    EXPECT_TRUE(file("plot.png").starts_with("\x89PNG"));
  }
}

TEST_F(Program, WritesTheSameBytesOnAnyNumberOfThreads) {
  for (const std::string threads : {"1", "2", "3", "8"}) {
    succeed(detail::message(train, "--iters 50 --trace hutchinson --batch-norm --out m", threads,
                            " --devices cpu:", threads));
    EXPECT_TRUE(file("m" + threads) == trained("m1")) << threads;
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
  for (const char* part : {"text: 'label'.", "no density: 'flat'.", "noise of 1 on 'count';",
                           "logarithms of 'price';", "left out 1 of 301 rows"})
    EXPECT_TRUE(contains(said, part));
  EXPECT_TRUE(succeed("sample m -n 1").starts_with("count,price,plain\n"));
  EXPECT_EQ(std::ranges::count(succeed("score m mixed.csv --drop-missing"), '\n'), 301);
}

TEST_F(Program, MatchesTheModelsColumnsByName) {
  const std::string rows = "1,20,300,4.5\n2,10,500,4.25\n4,40,100,5\n";
  write_file(directory_ / "four.csv", "a,b,c,d\n" + rows);
  write_file(directory_ / "renamed.csv", "A,other,C,more\n" + rows);
  succeed("train four.csv --condition c,d --out m --dims 4 --iters 2");
  const std::string right = succeed("score m four.csv");
  for (const std::string choice : {"four.csv --columns b,a", "four.csv --condition d,c",
                                   "four.csv --columns 2,1 --condition 4,3",
                                   "renamed.csv --columns other,a --condition more,c"})
    EXPECT_EQ(succeed("score m " + choice), right) << choice;
  EXPECT_TRUE(contains(run("score m four.csv --columns a,c --condition b,d").err,
                       "'c' is a condition of the model"));
  write_file(directory_ / "bare.csv", rows);
  EXPECT_TRUE(contains(run("score m bare.csv --columns 1,2 --condition 3,4").err,
                       "were taken to be 'a', 'b', 'c', 'd'"));
  EXPECT_EQ(succeed("sample m -n 2 --condition D=5,c=100"),
            succeed("sample m -n 2 --condition 100,5"));
}

TEST_F(Program, ScoresEachRowOnItsOwnLine) {
  succeed(train + "--out m --iters 2");
  write_file(directory_ / "whole.csv", "name,x,y\nb,90,-1\ne,110,1\n");
  write_file(directory_ / "gaps.csv",
             "name,x,y\na,,\nb,90,-1\n,,\nd,NA,2\ne,110,1\nf,7,\nTotal,207,2\n");
  const std::string scores = succeed("score m whole.csv");
  const std::size_t second = scores.find('\n') + 1;
  EXPECT_EQ(succeed("score m gaps.csv --drop-missing"),
            "nan\n" + scores.substr(0, second) + "nan\nnan\n" + scores.substr(second) + "nan\n");
  EXPECT_TRUE(contains(run("score m gaps.csv").err, "gaps.csv:2: column 'y' is empty"));

  // One thread takes these rows in two parts, and two threads in one.
  EXPECT_EQ(succeed("score m data.csv --devices cpu:1"),
            succeed("score m data.csv --devices cpu:2"));
  write_file(directory_ / "far.csv", file("data.csv") + "a,,\nb,1e300,0\n");
  EXPECT_TRUE(
      contains(run("score m far.csv --drop-missing --devices cpu:1").err, "row 201 failed"));
}

TEST_F(Program, AnOutputReplacesOnlyItsOwnKindUnlessForced) {
  import_case();
  const std::string brief = train + "--iters 1 ";
  const std::string bench =
      "bench m case/x.npy --rows 2 --solver euler --steps 1 --adjoint discrete --repeat 1 "
      "--devices cpu:1 ";
  const std::string table = file("data.csv");
  const std::string state_dict = file("case/model.safetensors");
  for (const std::string& command :
       {brief + "--out x", brief + "--out n --metrics x", brief + "--dims 2 --out n --plot x",
        bench + "--plot x", bench + "--save-gradient x",
        std::string("check m case/x.npy --rows 1 --solver euler --steps 1 --save-gradient x"),
        std::string(
            "import case/model.safetensors --layer-type concat --nonlinearity elu --out x")}) {
    for (const std::string& precious : {table, state_dict}) {
      write_file(directory_ / "x", precious);
      EXPECT_TRUE(contains(run(command).err, "give --force")) << command;
      EXPECT_TRUE(file("x") == precious) << command;
    }
    succeed(command + " --force");
    EXPECT_FALSE(file("x") == state_dict) << command;
    succeed(command);
  }
  EXPECT_TRUE(contains(run(brief + "--out n --metrics m").err, "not a file of metrics"));
  write_file(directory_ / "x", table);
  succeed(brief + "--out fresh --resume --metrics x --force");
  EXPECT_TRUE(file("x").starts_with("{"));
  write_file(directory_ / "empty", "");
  succeed(brief + "--out empty");
}

TEST_F(Program, TakesTheGradientOfReluOnlyIfAllowed) {
  const std::string command = train + "--out m --nonlinearity relu --iters 2 ";
  EXPECT_TRUE(contains(run(command).err, "give --allow-discontinuous"));
  succeed(command + "--allow-discontinuous");
  succeed("train data.csv --out m --resume --iters 3");
  for (const std::string use : {"check", "bench --adjoint discrete --repeat 1"}) {
    const std::string rest = " m data.csv --rows 2 --solver rk4 --steps 1 ";
    EXPECT_TRUE(contains(run(use + rest).err, "give --allow-discontinuous"));
    succeed(use + rest + "--allow-discontinuous");
  }
}

TEST_F(Program, SlowCommandsShowProgress) {
  succeed(train + "--out m --iters 1");
  // Each would run for hours, and is ended once it has said something.
  const Result result = shell(
      "for use in score check 'bench --repeat 1000000'; do (name=${use%% *}; mkfifo $name; timeout "
      "60 " +
      program +
      "$use m data.csv --devices cpu:1 --solver rk4 --steps 100000000 >/dev/null 2>$name & "
      "grep -m 1 elapsed <$name; kill $!; wait) & done; wait");
  for (const char* part :
       {"Scoring 200 rows", "Computing the gradient of 200 rows", "Timing case 1 of 3"})
    EXPECT_TRUE(contains(result.out, part));
}

TEST_F(Program, ChecksALargeModelOnFewerRowsAndCanStillFailIt) {
  save_model(directory_ / "m",
             FlowModel<float>{
                 Flow<float>({.features = 100, .hidden = {200}, .layer_type = LayerType::plain})});
  std::ostringstream rows;
  rows << normal_rows(200, 100);
  write_file(directory_ / "wide.txt", rows.str());
  const std::string command = "check m wide.txt --solver euler --steps 1 ";
  const std::string passed = succeed(command);
  EXPECT_TRUE(contains(passed, "by Hutchinson's estimate"));
  EXPECT_TRUE(contains(passed, "PASS  finite differences"));
  EXPECT_TRUE(contains(run(command + "--adjoint checkpointed").out, "FAIL  finite differences"));
  EXPECT_TRUE(contains(succeed(command + "--trace exact"), "PASS  finite differences on 3 rows"));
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
  EXPECT_TRUE(contains(result.err, "COSTATE_ALONE=1"));
  // This launcher gives a rank and no size.
  EXPECT_TRUE(contains(shell("PALS_RANKID=2 " + program + train + "--out m").err,
                       "at least 3 tasks were started, but MPI sees 1"));
  EXPECT_FALSE(std::filesystem::exists(directory_ / "m"));
}

TEST_F(Program, RunsAloneInASlurmStepIfToldTo) {
  const std::string step = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 PMIX_RANK=0 ";
  EXPECT_EQ(shell(step + "COSTATE_ALONE=1 " + program + train + "--iters 1 --out m").status, 0);
  EXPECT_TRUE(std::filesystem::exists(directory_ / "m"));
}

TEST_F(Program, TheBatchScriptGivesSrunItsCores) {
  const Result result = shell(
      "ln -s /bin/echo srun; PATH=.:$PATH SLURM_CPUS_PER_TASK=4 bash "
      "'" COSTATE_REFERENCE_DIR "/../../examples/train.sbatch' data model");
  EXPECT_TRUE(contains(result.out, "--cpus-per-task=4"));
}

TEST_F(Program, RefusesBadInputAndWritesNothing) {
  write_file(directory_ / "flat.csv", "a,b\n1,2\n1,3\n");
  write_file(directory_ / "commas.csv", "1,5\n2,25\n3,75\n");
  write_file(directory_ / "kept", "precious");
  const std::string before = file("data.csv");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"train data.csv --columns name --out kept --force",
       "data.csv:2: column 'name' holds 'a, b'"},
      {"train flat.csv --columns a,b --out kept --force", "column 'a' is 1 in every row"},
      {"train absent.csv --out kept --force", "absent.csv: cannot open"},
      {"train 9gaussians --out kept --force", "8gaussians"},
      {train + "--out absent/m", "absent/m: cannot write"},
      {train + "--out kept --force --metrics absent/log", "absent/log: cannot write"},
      {train + "--out ./data.csv", "would overwrite"},
      {"bench m case/x.npy --plot same --save-gradient same", "would overwrite"},
      {train + "--out kept --force --solver rk45", "Choose from dopri5"},
      {train + "--out kept --force --devices cpu:0", "cpu:N"},
      {train + "--out kept --force --devices cuda", "No GPU can be used: "},
      {train + "--out kept --force --devices cuda:0,", "cuda:0,1"},
      {train + "--out kept --force --lr nan", "not a positive number"},
      {train + "--out kept --force --resume", "not a safetensors file"},
      {train + "--out kept --force --lr 1e9 --max-steps 100", "nothing was written"},
      {"score case/model.safetensors data.csv", "costate import"},
      {train + "--out ./data.csv --force", "would overwrite"},
      {"train commas.csv --out m", "Give --decimal comma for one"},
      {"import case/model.safetensors --out m --layer-type concat", "--nonlinearity is required"},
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
