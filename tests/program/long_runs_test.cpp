#include <csignal>

#include "support/program.hpp"

namespace costate::test {
namespace {

class LongRun : public Program {
 protected:
  /// Sends `signal` once the run has logged `lines` events. A pipe that is not read holds it back
  /// from finishing first.
  [[nodiscard]] Result interrupt(const std::string& arguments, const char* signal,
                                 int lines) const {
    return shell(detail::message("rm -f log; mkfifo log; env --default-signal=INT ", program,
                                 arguments, " --metrics log & { head -n ", lines, "; kill -",
                                 signal, " $!; cat; } <log >/dev/null; wait $!"));
  }

  [[nodiscard]] std::vector<nlohmann::json> events(const std::string& kind) const {
    std::vector<nlohmann::json> found;
    std::istringstream lines(file("metrics"));
    for (std::string line; std::getline(lines, line);) {
      const nlohmann::json event = nlohmann::json::parse(line);
      if (event.at("event") == kind) found.push_back(event);
    }
    return found;
  }

  std::string flags = "--iters 1000 --lr 0.05 --trace hutchinson --batch-norm --seed 3 ";
};

TEST_F(LongRun, ResumesToTheSameBytesOnOtherDevices) {
  succeed(train + flags + "--devices cpu:1 --out whole");
  const Result first = interrupt(train + flags + "--devices cpu:2 --out parts --resume", "INT", 40);
  EXPECT_EQ(first.status, 128 + SIGINT);
  EXPECT_TRUE(contains(first.err, "Add --resume"));
  // The checkpoint knows the other flags.
  const std::string resume = "train data.csv --out parts --resume ";
  const Result second = run(resume + "--devices cpu:3");
  EXPECT_TRUE(contains(second.err, "with that run's flags."));
  EXPECT_TRUE(file("parts") == file("whole"));
  EXPECT_TRUE(contains(run(resume).err, "1000 steps already"));
  EXPECT_TRUE(contains(run(resume + "--iters 1001 --dims 9").err, "another --dims"));
}

TEST_F(LongRun, RemembersAnEarlierBestModel) {
  // So few rows are soon learned by heart.
  const std::string command =
      "train few.csv --dims 32,32 --iters 1000 --lr 0.03 --validation 0.5 --out ";
  ASSERT_EQ(shell("head -n 25 data.csv >few.csv").status, 0);
  ASSERT_TRUE(contains(run(command + "whole --metrics metrics").err, "an earlier model is kept"));
  ASSERT_LT(events("end").at(0).at("kept_step"), 350);
  EXPECT_EQ(interrupt(command + "parts", "TERM", 400).status, 128 + SIGTERM);
  succeed(command + "parts --resume");
  EXPECT_TRUE(file("parts") == file("whole"));
  EXPECT_TRUE(contains(run(command + "parts --resume").err, "1000 steps already"));
}

TEST_F(LongRun, FinishesACheckpointOfVersion1) {
  std::filesystem::copy(COSTATE_REFERENCE_DIR "/version1/checkpoint.safetensors", directory_ / "m");
  const Result result =
      run("train '" COSTATE_REFERENCE_DIR "/../../data/airports.csv' --out m --resume");
  EXPECT_TRUE(contains(result.err, "Going on from step 59 with that run's flags."));
  EXPECT_TRUE(contains(result.err, "600/600"));
  EXPECT_EQ(result.status, 0);
}

TEST_F(LongRun, SurvivesKills) {
  succeed(train + flags + "--out whole");
  const std::string command = train + flags + "--out parts --resume ";
  for (const int lines : {4, 7, 30, 61}) {
    EXPECT_EQ(interrupt(command + "--checkpoint-every 0", "KILL", lines).status, 128 + SIGKILL);
    EXPECT_TRUE(load_model(directory_ / "parts").notes.contains("training"));
  }
  succeed(command);
  EXPECT_TRUE(file("parts") == file("whole"));
}

TEST_F(LongRun, AFullDiskKeepsTheLastGoodFile) {
  succeed(train + "--out m --iters 5");
  const std::string before = file("m");
  // The limit spares pipes, so the messages get out through one.
  const Result result =
      shell("(ulimit -f 2; " + program + train +
            "--out m --iters 8 --resume --checkpoint-every 0; echo status $?) 2>&1 | cat");
  for (const char* part : {"m: cannot write: File too large", "Training goes on", "status 1"})
    EXPECT_TRUE(contains(result.out, part));
  EXPECT_TRUE(file("m") == before);
  EXPECT_EQ(shell("ls | grep partial").out, "");

  const Result early = shell("(ulimit -f 0; " + program + train + "--out n) 2>&1 | cat");
  EXPECT_TRUE(contains(early.out, "n: cannot write"));
  EXPECT_FALSE(contains(early.out, "Training"));
}

TEST_F(LongRun, StandardOutputGetsTheFinalModelAndNothingElse) {
  succeed(train + "--iters 5 --out m");
  const std::string command = train + "--iters 5 --checkpoint-every 0 --out /dev/stdout ";
  for (const char* way : {">copy", "| cat >copy"}) {
    EXPECT_TRUE(contains(run(command + way).err, "Wrote /dev/stdout")) << way;
    EXPECT_TRUE(file("copy") == file("m")) << way;
  }
  EXPECT_TRUE(contains(run(command + "--resume | cat").err, "--resume reads --out back"));
}

TEST_F(LongRun, MetricsOnStandardOutputHarmNeitherLogNorModel) {
  write_file(directory_ / "metrics", "{\"event\":\"earlier\"}\n");
  succeed(train + "--iters 5 --out m --metrics /dev/stdout >>metrics");
  EXPECT_EQ(events("earlier").size(), 1);
  EXPECT_EQ(events("step").size(), 5);

  // These lines are more than a pipe holds.
  const Result result = shell("env --default-signal=PIPE " + program + train +
                              "--iters 1000 --out n --metrics /dev/stdout | head -n 1");
  EXPECT_TRUE(contains(result.err, "Training goes on without metrics"));
  EXPECT_TRUE(load_model(directory_ / "n").notes.contains("finished"));
}

TEST_F(LongRun, SkipsFailedBatchesAndKeepsTheBestModel) {
  const Result result =
      run(train + "--out m --iters 600 --lr 0.01 --max-steps 2 --metrics metrics");
  EXPECT_EQ(result.status, 1);
  for (const char* part :
       {"Skipped a batch at step", "10 batches in a row failed", "m holds the best model"})
    EXPECT_TRUE(contains(result.err, part));
  EXPECT_GE(events("skip").size(), 10);
  EXPECT_EQ(events("diverged").size(), 1);
  const nlohmann::json best = std::ranges::min(
      events("validation"), {}, [](const nlohmann::json& event) { return event.at("nll"); });
  const auto optimizer = load_model(directory_ / "m").optimizer;
  EXPECT_EQ(optimizer ? optimizer->steps : 0, best.at("step"));
}

TEST_F(LongRun, WritesMetricsAsJsonLines) {
  succeed(train + "--out m --iters 50 --lr 0.05 --metrics metrics");
  const std::vector<nlohmann::json> steps = events("step");
  ASSERT_EQ(steps.size(), 50);
  EXPECT_EQ(steps.back().at("step"), 50);
  EXPECT_LT(steps.back().at("loss"), steps.front().at("loss"));
  EXPECT_EQ(steps.front().at("learning_rate"), 0.05);
  EXPECT_EQ(events("validation").size(), 2);
  EXPECT_EQ(events("end").at(0).at("kept_step"), 50);
}

TEST_F(LongRun, ResumingNeverMakesAModelWorse) {
  succeed(train + "--out m --iters 200 --lr 0.05 --validation 0.5");
  const std::string before = succeed("score m data.csv");
  EXPECT_TRUE(
      contains(run(train + "--out m --iters 300 --resume --optimizer sgd").err, "that of adamw"));
  // These few steps shrink the weights, and the model with them.
  succeed(train + "--out m --iters 210 --lr 0.05 --validation 0.5 --resume --weight-decay 1000");
  EXPECT_TRUE(succeed("score m data.csv") == before);
}

}  // namespace
}  // namespace costate::test
