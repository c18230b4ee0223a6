#include <csignal>

#include "support/program.hpp"

namespace costate::test {
namespace {

/// The flow needs more steps as it learns, until its batches fail.
constexpr const char* outgrowing = "--iters 600 --transforms none --rtol 1e-6 --max-steps 5";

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

  /// The rows of `name`, sorted by their fourth field, in sorted.csv.
  void sort_rows(const std::string& name) const {
    ASSERT_EQ(
        shell("(head -n 1 " + name + "; tail -n +2 " + name + " | sort -r -t, -k4) >sorted.csv")
            .status,
        0);
  }

  // So few rows are soon learned by heart.
  std::string overfit = " --dims 32,32 --iters 1000 --lr 0.03 --validation 0.5 --out ";
  // Whitening would leave nothing to learn.
  std::string flags =
      "--transforms tails --iters 1000 --lr 0.05 --trace hutchinson --batch-norm --seed 3 ";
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
  EXPECT_TRUE(file("parts") == trained("whole"));
  EXPECT_TRUE(contains(run(resume).err, "1000 steps already"));
  EXPECT_TRUE(contains(run(resume + "--iters 1001 --dims 9").err, "another --dims"));
}

TEST_F(LongRun, RemembersAnEarlierBestModel) {
  const std::string command = "train few.csv" + overfit;
  ASSERT_EQ(shell("head -n 25 data.csv >few.csv").status, 0);
  ASSERT_TRUE(contains(run(command + "whole --metrics metrics").err, "an earlier model is kept"));
  ASSERT_LT(events("end").at(0).at("kept_step"), 350);
  EXPECT_EQ(interrupt(command + "parts", "TERM", 400).status, 128 + SIGTERM);
  std::filesystem::copy(directory_ / "parts", directory_ / "reordered");
  succeed(command + "parts --resume");
  EXPECT_TRUE(file("parts") == trained("whole"));
  EXPECT_TRUE(contains(run(command + "parts --resume").err, "1000 steps already"));

  // With the same rows held out, the same model is best.
  sort_rows("few.csv");
  const nlohmann::json best = std::ranges::min(
      events("validation"), {}, [](const nlohmann::json& event) { return event.at("nll"); });
  std::ostringstream report;
  report << "step " << best.at("step") << ", held-out negative log density "
         << best.at("nll").get<double>();
  EXPECT_TRUE(contains(succeed("train sorted.csv --resume --out reordered"), report.str()));
  EXPECT_EQ(succeed("score reordered few.csv"), succeed("score whole few.csv"));
}

TEST_F(LongRun, HoldsOutOnlyRowsThatTheModelHasNotSeen) {
  ASSERT_EQ(shell("head -n 101 data.csv >old.csv; sed 2,101d data.csv >new.csv").status, 0);
  succeed("train old.csv --dims 4 --iters 25 --out start --metrics metrics");
  const double before = events("validation").back().at("nll");
  const auto resume = [&](const std::string& arguments) {
    return shell("cp start m; rm metrics; " + program +
                 "train --out m --resume --iters 26 --metrics metrics " + arguments);
  };
  sort_rows("old.csv");
  for (const char* change :
       {"sorted.csv", "data.csv", "old.csv --seed 5", "old.csv --validation 0.5"}) {
    EXPECT_TRUE(contains(resume(change).err, "with 10 rows held out")) << change;
    EXPECT_NEAR(events("validation").front().at("nll"), before, 1e-9) << change;
  }
  EXPECT_TRUE(contains(resume("new.csv").err, "with 0 rows held out"));
  EXPECT_TRUE(contains(resume("new.csv --new-data").err, "with 10 rows held out"));
}

TEST_F(LongRun, AnImportedModelMayHaveSeenAnyRow) {
  import_case();
  const std::string command = "train case/x.npy --out m --resume --steps 1 --batch-size 4 ";
  std::filesystem::copy(directory_ / "m", directory_ / "imported");
  EXPECT_TRUE(contains(run(command + "--iters 1").err, "with 0 rows held out"));
  const Result vouched =
      shell("cp imported m; " + program + command + "--iters 1 --new-data --validation 0.5");
  EXPECT_TRUE(contains(vouched.out, "held-out negative log density"));
}

TEST_F(LongRun, RefusesRowsOnWhichItCannotTellTheBestModel) {
  std::filesystem::copy(COSTATE_REFERENCE_DIR "/version1/checkpoint.safetensors", directory_ / "m");
  const std::string before = file("m");
  sort_rows("'" COSTATE_REFERENCE_DIR "/../../data/airports.csv'");
  const std::string command = "train sorted.csv --out m --resume --iters 60 ";
  EXPECT_TRUE(contains(run(command).err, "hold out nothing with --validation 0"));
  EXPECT_TRUE(file("m") == before);
  succeed(command + "--validation 0");
}

TEST_F(LongRun, OnlyAFinishedRunReplacesAFinishedModel) {
  succeed(train + flags + "--out whole");
  succeed(train + "--iters 5 --out m");
  const std::string finished = file("m");
  EXPECT_TRUE(contains(
      run("import case/model.safetensors --out m --layer-type concat --nonlinearity softplus").err,
      "is not an imported model"));
  EXPECT_TRUE(
      contains(run(train + "--out m " + outgrowing).err, "m.checkpoint holds the best model"));
  EXPECT_TRUE(file("m") == finished);
  for (const char* signal : {"KILL", "INT"}) {
    EXPECT_GT(interrupt(train + flags + "--out m --checkpoint-every 0", signal, 9).status, 128);
    EXPECT_TRUE(file("m") == finished) << signal;
  }
  EXPECT_TRUE(contains(run("train data.csv --out m --resume").err, "Going on from step"));
  EXPECT_TRUE(file("m") == trained("whole"));
  EXPECT_FALSE(std::filesystem::exists(directory_ / "m.checkpoint"));
}

TEST_F(LongRun, TwoRunsCannotShareAnOutput) {
  const std::string second = program + train + "--iters 1 --out ";
  const Result result =
      shell("ln -s . link; mkfifo log; " + program + train +
            "--iters 100000000 --out m --metrics log & { read line; " + second +
            "m --force; echo $?; " + second + "link/m; echo $?; kill -KILL $!; } <log; wait");
  EXPECT_EQ(result.out, "1\n1\n");
  EXPECT_TRUE(contains(result.err, "m: another run is writing it"));
  EXPECT_EQ(shell(second + "m").status, 0);
  EXPECT_EQ(shell("ls -A | grep lock").out, "");
}

TEST_F(LongRun, ClearsThePartialFilesOfKilledRunsAndNoOthers) {
  for (const char* name :
       {"m.41-7.partial", "m.checkpoint.41-7.partial", "m.notes.partial", "n.41-7.partial"})
    write_file(directory_ / name, "x");
  succeed(train + "--iters 1 --out m");
  EXPECT_EQ(shell("ls *.partial").out, "m.notes.partial\nn.41-7.partial\n");
}

TEST_F(LongRun, FinishesACheckpointOfVersion1) {
  std::filesystem::copy(COSTATE_REFERENCE_DIR "/version1/checkpoint.safetensors", directory_ / "m");
  const Result result =
      run("train '" COSTATE_REFERENCE_DIR "/../../data/airports.csv' --out m --resume");
  EXPECT_TRUE(contains(result.err, "Going on from step 59 with that run's flags."));
  EXPECT_TRUE(contains(result.err, "600/600"));
  EXPECT_EQ(result.status, 0);
}

TEST_F(LongRun, ACheckpointOfVersion1KeepsItsHeldOutRowsAndBestModel) {
  std::filesystem::copy(COSTATE_REFERENCE_DIR "/version1/checkpoint.safetensors", directory_ / "m");
  const Vector<double> curve =
      load_model(directory_ / "m").attachments.at("training.validation").values;
  // The one step that is left shrinks the weights, so the model of step 50 stays the best.
  succeed("train '" COSTATE_REFERENCE_DIR
          "/../../data/airports.csv' --out m --resume --iters 60 --weight-decay 1e5 --metrics "
          "metrics");
  EXPECT_EQ(events("end").at(0).at("kept_step"), 50);
  // Going on from a model starts by scoring the rows that it holds out.
  succeed("train '" COSTATE_REFERENCE_DIR
          "/../../data/airports.csv' --out m --resume --iters 61 --weight-decay 0 --metrics "
          "metrics");
  ASSERT_EQ(curve[2], 50);
  EXPECT_NEAR(events("validation").at(1).at("nll"), curve[3], 1e-4);
}

TEST_F(LongRun, TrainsAFinishedModelOfVersion1Further) {
  std::filesystem::copy(COSTATE_REFERENCE_DIR "/version1/images.safetensors", directory_ / "m");
  const std::string command = "train '" COSTATE_REFERENCE_DIR "/ffjord_image/x.npy' --out m ";
  EXPECT_TRUE(contains(run(command + "--resume").err, "has had 3 steps already"));
  EXPECT_TRUE(contains(succeed(command + "--resume --iters 4"), "Wrote m: step 4"));
}

TEST_F(LongRun, ASignalThatComesTwiceStillLeavesACheckpoint) {
  // As from `timeout`. The pipe fills up, which holds the step in hand until both have come.
  const Result result =
      shell("mkfifo log; " + program + train + flags +
            "--out m --metrics log & { read line; sleep 0.4; kill $!; sleep 0.1; kill $!; cat; } "
            "<log >/dev/null; wait $!");
  EXPECT_EQ(result.status, 128 + SIGTERM);
  EXPECT_TRUE(load_model(directory_ / "m").notes.contains("training"));
}

TEST_F(LongRun, SurvivesKills) {
  succeed(train + flags + "--out whole");
  const std::string command = train + flags + "--out parts --resume ";
  for (const int lines : {4, 7, 30, 61}) {
    EXPECT_EQ(interrupt(command + "--checkpoint-every 0", "KILL", lines).status, 128 + SIGKILL);
    EXPECT_TRUE(load_model(directory_ / "parts").notes.contains("training"));
  }
  succeed(command);
  EXPECT_TRUE(file("parts") == trained("whole"));
}

TEST_F(LongRun, AFullDiskKeepsTheLastGoodFile) {
  succeed(train + "--out m --iters 5");
  const std::string before = file("m");
  // The limit spares pipes, so the messages get out through one.
  const Result result =
      shell("(ulimit -f 2; " + program + train +
            "--out m --iters 8 --resume --checkpoint-every 0; echo status $?) 2>&1 | cat");
  for (const char* part : {"m.checkpoint: cannot write: File too large", "Training goes on",
                           "m: cannot write", "status 1"})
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
  const Result result = run(train + "--out m --metrics metrics " + outgrowing);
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
  succeed(train + "--out m --iters 50 --lr 0.05 --metrics metrics --transforms none");
  const std::vector<nlohmann::json> steps = events("step");
  ASSERT_EQ(steps.size(), 50);
  EXPECT_EQ(steps.back().at("step"), 50);
  EXPECT_LT(steps.back().at("loss"), steps.front().at("loss"));
  EXPECT_EQ(steps.front().at("learning_rate"), 0.05);
  EXPECT_EQ(events("validation").size(), 2);
  EXPECT_EQ(events("end").at(0).at("kept_step"), 50);
}

TEST_F(LongRun, ResumingNeverMakesAModelWorse) {
  succeed(train + "--out m --iters 200 --lr 0.05 --validation 0.5 --transforms none");
  const std::string before = succeed("score m data.csv");
  EXPECT_TRUE(
      contains(run(train + "--out m --iters 300 --resume --optimizer sgd").err, "that of adamw"));
  // These few steps shrink the weights, and the model with them.
  succeed(train + "--out m --iters 210 --lr 0.05 --validation 0.5 --resume --weight-decay 1000");
  EXPECT_TRUE(succeed("score m data.csv") == before);
}

}  // namespace
}  // namespace costate::test
