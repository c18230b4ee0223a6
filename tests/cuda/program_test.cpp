// The program on the simulator, which can count its work and make its calls fail.

#include <csignal>

#include "support/program.hpp"

namespace costate::test {
namespace {

using Json = nlohmann::json;

class Simulated : public Program {
 protected:
  /// Expects nothing to be flagged, and no memory to be left.
  [[nodiscard]] Result simulate(const std::string& options, const std::string& arguments,
                                const std::string& launcher = "") const {
    Result result = shell("timeout 300 '" COSTATE_GPUSIM "' --pedantic " + options + ' ' +
                          launcher + program + arguments);
    EXPECT_FALSE(contains(result.err, "gpusim:")) << options << '\n' << result.err;
    return result;
  }

  [[nodiscard]] Json counts(int devices, const std::string& arguments) const {
    EXPECT_EQ(simulate(detail::message("--report report --devices ", devices), arguments).status,
              0);
    return Json::parse(file("report")).at("devices");
  }

  /// Runs one of the tests of dynamics that only the simulator can.
  void expect_to_pass(const char* test, const std::string& options) const {
    const Result result =
        shell("timeout 300 '" COSTATE_GPUSIM "' --pedantic " + options +
              " '" COSTATE_GPU_TESTS "/cuda_dynamics_test' --gtest_filter=" + test);
    EXPECT_EQ(result.status, 0) << options << '\n' << result.out << result.err;
    EXPECT_TRUE(contains(result.out, "PASSED  ] 1 test"));
  }

  /// Two tiles in a step, and little else to do.
  std::string brief =
      "train few.csv --dims 2 --validation 0 --tile-rows 3 --batch-size 5 --transforms none --out "
      "m ";
  /// The columns go together, so that even one step gains on their Gaussian.
  void SetUp() override { write_file(directory_ / "few.csv", "1 2\n2 3\n4 4\n3 3\n7 8\n"); }
};

TEST_F(Simulated, TrainsOnFourGpusAModelThatTheCpuOpens) {
  const std::string command = "train data.csv --columns y,x --dims 8 --batch-size 100 --lr 0.1 ";
  const Result training = simulate("--devices 4", command + "--iters 25 --out m");
  EXPECT_TRUE(contains(training.err, "on 4 GPUs, with the resident kernels"));
  // The flow starts near the standardized normal, 1.6 nats above the entropy of these rows.
  const double untrained = std::log(2 * M_PI * M_E * 10 * std::sqrt(1.04));
  EXPECT_LT(-numbers(succeed("score m data.csv --devices cpu")).mean(), untrained - 0.8);
}

TEST_F(Simulated, AStepInARunKeepsItsBudget) {
  constexpr int steps = 3;
  for (const int devices : {1, 4}) {
    const Json before = counts(devices, brief + "--iters 2");
    const Json after = counts(devices, brief + detail::message("--iters ", 2 + steps));
    for (std::size_t device = 0; device < after.size(); ++device) {
      const auto each_step = [&](const char* count) {
        return (after[device].at(count).get<double>() - before[device].at(count).get<double>()) /
               steps;
      };
      EXPECT_GT(each_step("launches"), 0);
      EXPECT_LE(each_step("launches") + each_step("graph_launches"), 8);
      EXPECT_EQ(each_step("host_synchronisations"), 1);
      EXPECT_EQ(each_step("collective_calls"), devices > 1 ? 2 : 0);
      EXPECT_EQ(each_step("allocations"), 0);
      EXPECT_EQ(each_step("bytes_copied"), 0);
    }
  }
}

TEST_F(Simulated, TheLayeredPathReplaysGraphsAndSeldomPolls) {
  const std::string command = brief + "--kernels layered --solver rk4 --steps 16 --iters ";
  const Json before = counts(1, command + "3")[0];
  const Json after = counts(1, command + "4")[0];
  const auto each_tile = [&](const char* count) {
    return (after.at(count).get<double>() - before.at(count).get<double>()) / 2;
  };
  EXPECT_GE(each_tile("graph_launches"), 2 * 16);
  EXPECT_LE(each_tile("host_synchronisations"), 16 / 4);
  EXPECT_GT(before.at("cublas_calls"), 0);
  EXPECT_EQ(each_tile("cublas_calls"), 0);  // All are inside graphs by now.
  EXPECT_EQ(each_tile("allocations"), 0);
}

TEST_F(Simulated, RefusesTensorCoresThatMultiplyOtherwise) {
  const std::string command = brief + "--iters 1 ";
  EXPECT_TRUE(contains(simulate("--spoil-tensor-cores", command).err,
                       "differs from plain arithmetic. Choose the fused kernels."));
  EXPECT_TRUE(contains(simulate("--spoil-tensor-cores", command + "--kernels fused --tf32").err,
                       "differs from plain arithmetic. Switch TF32 off."));
  EXPECT_EQ(simulate("--spoil-tensor-cores", command + "--kernels fused").status, 0);
}

TEST_F(Simulated, TheFusedKernelHasNoBankConflicts) {
  succeed("import '" COSTATE_REFERENCE_DIR "/cnf2d/model.safetensors' --out m --nonlinearity tanh");
  const Json kernels = counts(1, "train '" COSTATE_REFERENCE_DIR
                                 "/cnf2d/x.npy' --out m --resume --iters 1 --validation 0 "
                                 "--solver euler --steps 1 --kernels fused")[0]
                           .at("kernels");
  int found = 0;
  for (const auto& [name, kernel] : kernels.items()) {
    if (!contains(name, "fused_network") || !contains(name, "FlowGradient")) continue;
    ++found;
    EXPECT_EQ(kernel.at("bank_conflicts"), 0);
  }
  EXPECT_EQ(found, 1);
}

TEST_F(Simulated, AFailedCollectiveEndsLockStep) {
  for (const char* fault : {"--fail-collective 1", "--fail-collective 2", "--fail-collective 7",
                            "--kill-rank 1 --at-collective 9"})
    expect_to_pass("Failing.*", std::string("--devices 3 ") + fault);
}

TEST_F(Simulated, LockStepDoesNotWaitForItsAllReduces) {
  expect_to_pass("Lagging.*", "--devices 2");
}

TEST_F(Simulated, EveryFailedAllocationSaysWhatItNeeded) {
  std::string all;
  for (const char* kernels : {"fused", "layered"}) {
    const std::string command = brief + "--iters 1 --solver euler --steps 1 --kernels " + kernels;
    int allocations = 0;
    for (const Json& device : counts(2, command))
      allocations += device.at("allocations").get<int>();
    std::filesystem::remove(directory_ / "m");
    // The paths share most of them, so the second takes a sample.
    for (int n = 1; n <= allocations; n += kernels[0] == 'f' ? 1 : 3) {
      const Result result = simulate(detail::message("--devices 2 --fail-allocation ", n), command);
      EXPECT_EQ(result.status, 1) << n;
      EXPECT_TRUE(contains(result.err, "memory: it needs ")) << n;
      EXPECT_FALSE(std::filesystem::exists(directory_ / "m"));
      all += result.err;
    }
  }
  EXPECT_TRUE(contains(all, "Lower memory_per_row or tile_rows"));
  EXPECT_TRUE(contains(all, "GPU 1 is out of memory"));
}

TEST_F(Simulated, AFailedCollectiveOrRankEndsTheRun) {
  for (const char* fault : {"--fail-collective 1", "--fail-collective 4",
                            "--kill-rank 0 --at-collective 2", "--kill-rank 2 --at-collective 3"}) {
    for (const char* kernels : {"fused", "layered"}) {
      const Result result =
          simulate(std::string("--devices 3 ") + fault, brief + "--iters 3 --kernels " + kernels);
      EXPECT_EQ(result.status, 1) << fault;
      EXPECT_TRUE(contains(result.err, "could not sum the gradient, because a rank"));
    }
  }
}

TEST_F(Simulated, TrainsAndScoresInTf32WithTheSameBytesOnTwoGpus) {
  const std::string command =
      "train few.csv --dims 9,9 --validation 0 --tile-rows 2 --batch-size 4 --iters 1 --out m "
      "--transforms none --kernels fused ";
  const auto model = [&](const char* devices, const char* flag) {
    EXPECT_EQ(simulate(devices, command + flag).status, 0);
    return trained("m");
  };
  const std::string in_float = model("--devices 1", "");
  const std::string rough = model("--devices 1", "--tf32");
  EXPECT_TRUE(rough != in_float);
  EXPECT_TRUE(rough == model("--devices 2", "--tf32"));
  EXPECT_TRUE(numbers(simulate("--devices 1", "score m few.csv --tf32 --kernels fused").out)
                  .isApprox(numbers(succeed("score m few.csv --devices cpu")), 1e-3));
  EXPECT_TRUE(contains(simulate("", "score m few.csv --tf32 --devices cpu").err, "needs GPUs"));
  EXPECT_TRUE(contains(simulate("", "score m few.csv --tf32 --precision double").err, "floats"));
}

TEST_F(Simulated, MakesNoContextOnAGpuThatItDoesNotUse) {
  for (const char* kernels : {"fused", "layered"}) {
    const Json devices = counts(3, brief + "--iters 2 --devices cuda:1,2 --kernels " + kernels);
    EXPECT_FALSE(devices[0].at("has_context")) << kernels;
    EXPECT_TRUE(devices[1].at("has_context"));
  }
}

TEST_F(Simulated, LeavesOutGpusThatCannotRunItsKernels) {
  const auto says = [&](const char* gpus, const char* flags, const char* reason, const char* end) {
    const std::string said = simulate(gpus, brief + "--iters 1 " + flags).err;
    EXPECT_TRUE(contains(said, reason));
    EXPECT_TRUE(contains(said, end));
  };
  says("--devices 2 --architectures 70,80", "", "GPU 0 is sm_70", "on 1 GPU");
  says("--devices 3 --architectures 80,61,80", "", "GPU 1 is sm_61", "on 2 GPUs");
  says("--devices 2 --busy 0", "", "busy or unavailable", "on 1 GPU");
  says("--architectures 70", "", "Using the CPU, because GPU 0 is sm_70", " thread");
  says("--devices 2 --architectures 70,80", "--devices cuda:0", "costate: Gpus:", "needs sm_75");
  if (!contains(simulate("--architectures 75", brief + "--iters 1").err, "Using the CPU"))
    GTEST_SKIP() << "These kernels are compiled for sm_75.";
  says("--devices 2 --architectures 80,75", "", "no kernel image", "on 1 GPU");
}

TEST_F(Simulated, TrainsOnTheCpuWithoutItsGpuHalf) {
  EXPECT_FALSE(contains(shell("ldd '" COSTATE_PROGRAM "'").out, "libcu"));
  std::filesystem::copy_file(COSTATE_PROGRAM, directory_ / "alone");
  program = "./alone ";
  const Result result = simulate("", brief + "--iters 1");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(contains(result.err, "Using the CPU, because its GPU half did not load"));
}

TEST_F(Simulated, SplitsItsLaunchesUnderAWatchdog) {
  const std::string command =
      train +
      "--iters 1 --tile-rows 1 --validation 0 --solver euler --steps 1 --transforms tails --out m";
  const auto launches = [&](const char* options) {
    std::filesystem::remove(directory_ / "m");
    EXPECT_EQ(simulate(std::string("--report report ") + options, command).status, 0);
    return Json::parse(file("report")).at("devices")[0].at("launches").get<int>();
  };
  const int whole = launches("");
  const std::string expected = trained("m");
  EXPECT_GT(launches("--watchdog"), whole);
  EXPECT_TRUE(file("m") == expected);
}

TEST_F(Simulated, LaunchesDirectlyIfCapturesAreSpoilt) {
  const std::string command = brief + "--kernels layered --iters 3";
  EXPECT_GT(counts(1, command)[0].at("graph_launches"), 0);
  const std::string expected = trained("m");
  EXPECT_EQ(simulate("--spoil-captures --report report", command).status, 0);
  EXPECT_EQ(Json::parse(file("report")).at("devices")[0].at("graph_launches"), 0);
  EXPECT_TRUE(file("m") == expected);
}

TEST_F(Simulated, EndsEvenIfNcclNeverLetsGo) {
  const std::string start = "timeout 60 '" COSTATE_GPUSIM "' --devices 2 --hang-on-release ";
  const std::string training = program + "train few.csv --dims 2 --validation 0 --iters 2 --out ";
  const Result result = shell(start + training + "m & " + start + "--fail-collective 2 " +
                              training + "failed; failed=$?; wait $!; echo statuses $failed $?");
  EXPECT_TRUE(contains(result.out, "statuses 1 0\n"));
  EXPECT_TRUE(contains(result.err, "could not sum the gradient"));
}

TEST_F(Simulated, RefusesBlockingLaunchesOnSeveralGpus) {
  EXPECT_TRUE(
      contains(simulate("--devices 2", brief, "env CUDA_LAUNCH_BLOCKING=1 ").err, "would hang"));
}

TEST_F(Simulated, ListsChecksAndBenchmarksItsGpus) {
  EXPECT_TRUE(contains(simulate("--devices 2", "devices").out, "cuda:1  gpusim"));
  succeed(brief + "--iters 1");
  EXPECT_TRUE(contains(simulate("--devices 2", "check m few.csv --rows 1 --tile-rows 2").out,
                       "PASS  2 workers against 1"));
  std::istringstream lines(
      simulate("--devices 3",
               "bench m few.csv --devices cuda:2,1 --json --solver tsit5 --adjoint discrete "
               "--rows 8 --scaling weak --repeat 1")
          .out);
  for (const int gpus : {1, 2}) {
    Json result;
    lines >> result;
    EXPECT_EQ(result.at("device"), "cuda");
    EXPECT_EQ(result.at("workers"), gpus);
    EXPECT_EQ(result.at("tiles"), gpus);
    EXPECT_LT(result.at("gradient_error"), 1e-3);
  }
}

#ifdef COSTATE_MPIRUN
TEST_F(Simulated, TwoProcessesWriteTheBytesOfOne) {
  for (const std::string kernels : {"automatic", "fused", "layered"}) {
    EXPECT_EQ(simulate("--devices 3", brief + "--iters 3 --kernels " + kernels).status, 0);
    const std::string alone = trained("m");
    const Result shared =
        simulate("--devices 2", brief + "--iters 3 --kernels " + kernels, COSTATE_MPIRUN " -n 2 ");
    EXPECT_TRUE(contains(shared.err, "on 2 GPUs in 2 processes"));
    EXPECT_TRUE(shared.status == 0 && file("m") == alone) << kernels;
  }
}

TEST_F(Simulated, EachProcessMakesOneContext) {
  const std::string two = COSTATE_MPIRUN " -n 2 ";
  EXPECT_EQ(simulate("--devices 2 --report report", brief + "--iters 2", two).status, 0);
  std::istringstream lines(file("report"));
  for (int process = 0; process < 2; ++process) {
    Json report;
    lines >> report;
    EXPECT_NE(report.at("devices")[0].at("has_context"), report.at("devices")[1].at("has_context"));
  }
}

TEST_F(Simulated, AFaultInOneProcessEndsBoth) {
  const auto run_two = [&](const std::string& options) {
    return simulate(options, brief + "--iters 3", COSTATE_MPIRUN " -n 2 ");
  };
  EXPECT_TRUE(contains(run_two("--devices 2 --fail-collective 3").err, "could not sum"));
  EXPECT_TRUE(contains(run_two("--devices 2 --fail-allocation 9").err, "memory: it needs"));
  EXPECT_TRUE(contains(run_two("--devices 2 --architectures 70").err, "because GPU 0 is sm_70"));
  EXPECT_TRUE(contains(run_two("--devices 1").err, "would share a GPU"));
  EXPECT_EQ(run_two("--devices 2 --kill-rank 1 --at-collective 3").status, 128 + SIGKILL);
  EXPECT_FALSE(std::filesystem::exists(directory_ / "m"));
}
#endif

}  // namespace
}  // namespace costate::test
