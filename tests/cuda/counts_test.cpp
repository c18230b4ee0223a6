// What the kernels do, as the simulator counts it. docs/performance.md has the figures.

#include "support/program.hpp"

namespace costate::test {
namespace {

class Counts : public Program {
 protected:
  struct Run {
    nlohmann::json device;
    nlohmann::json kernel;
    double units;  // The number that the test prints.

    [[nodiscard]] double operator[](const char* count) const { return kernel.at(count); }
    [[nodiscard]] double instructions(const char* type) const {
      return kernel.at("warp_instructions").at(type);
    }
    [[nodiscard]] double instructions() const {
      double all = 0;
      for (const double count : kernel.at("warp_instructions")) all += count;
      return all;
    }
  };

  /// Runs one test of a binary, and finds the kernel whose name holds `kernel`.
  [[nodiscard]] Run count(const char* binary, const char* test, const char* kernel,
                          const char* options = "") const {
    const Result result =
        shell(detail::message("'" COSTATE_GPUSIM "' --pedantic --report report ", options,
                              " '" COSTATE_GPU_TESTS "/", binary, "' --gtest_filter=", test));
    EXPECT_EQ(result.status, 0) << result.out << result.err;
    Run run{nlohmann::json::parse(file("report")).at("devices")[0],
            {},
            std::stod(result.out.substr(result.out.find("units ") + 6))};
    for (const auto& [name, counts] : run.device.at("kernels").items()) {
      if (contains(name, kernel)) run.kernel = counts;
    }
    return run;
  }

  /// Between the tests `test` + Short and Long, which leaves out what a call does only once.
  struct Difference {
    Run few;
    Run many;

    [[nodiscard]] double each(const char* name) const {
      return (many.device.at(name).get<double>() - few.device.at(name).get<double>()) / units();
    }
    [[nodiscard]] double instructions() const {
      return (many.instructions() - few.instructions()) / units();
    }
    [[nodiscard]] double units() const { return many.units - few.units; }
  };

  [[nodiscard]] Difference difference(const char* binary, const std::string& test,
                                      const char* kernel = "", const char* options = "") const {
    return {count(binary, (test + "Short").c_str(), kernel, options),
            count(binary, (test + "Long").c_str(), kernel, options)};
  }

  static double shown(const char* name, double figure) {
    std::cout << name << ": " << figure << '\n';
    return figure;
  }
};

// The units are evaluations of a tile of eight rows, each with its pull-back.
TEST_F(Counts, OfTheResidentKernelOnCnf2d) {
  const Run run = count("cuda_flows_test", "Counted.Cnf2d", "resident_network",
                        "--architectures 90 --ptxas '" COSTATE_PTXAS "'");
  const double rows = 8 * run.units;
  EXPECT_LE(shown("Barriers", run["barriers"] / run.units), 16);
  EXPECT_LE(shown("Global bytes", 32 * run["global_sectors"] / rows), 2000);
  EXPECT_LE(shown("Instructions", (run.instructions() - run.instructions("move")) / rows), 2500);
  EXPECT_EQ(run["blocks"], 4);
  EXPECT_EQ(shown("Blocks on a multiprocessor", run["resident_blocks"]), 2);
  EXPECT_LE(shown("Stack bytes", run["stack_bytes"]), 1600);
  EXPECT_LE(shown("Spilled bytes", run["spilled_bytes"]), 400);
}

// The units are attempted steps.
TEST_F(Counts, OfAStepInRegistersOnLorenz) {
  const Difference solve =
      difference("cuda_dynamics_test", "CountedOnDevice.Solve", "fused_functor");
  const auto& [few, many] = solve;
  EXPECT_GT(solve.instructions(), 0);
  EXPECT_LE(shown("Instructions", solve.instructions()), 450);
  shown("Instructions outside the steps", few.instructions() - solve.instructions() * few.units);
  EXPECT_EQ(many["barriers"], few["barriers"]);
  for (const char* type : {"global", "shared", "local"})
    EXPECT_EQ(many.instructions(type), few.instructions(type)) << type;
}

// The units are forward steps, each with its share of the backward pass.
TEST_F(Counts, OfAGradientInRegistersOnLorenz) {
  const auto instructions = [&](const char* test) {
    return shown(test, difference("cuda_dynamics_test", test, "GradientTask").instructions());
  };
  EXPECT_LE(instructions("CountedOnDevice.Discrete"), 9000);
  EXPECT_LE(instructions("CountedOnDevice.Checkpointed"), 14000);
}

// The units are evaluations, each with its pull-back. The host asks only whether the solve has
// ended, and at most once in a step of six evaluations.
TEST_F(Counts, OfTheLayeredPath) {
  for (const auto& [test, most] : {std::pair("Counted.Dense", 20), {"Counted.Image", 24}}) {
    // Products inside a graph are not counted.
    const Difference layered = difference("cuda_flows_test", test, "", "--spoil-captures");
    const double launches = shown(test, layered.each("launches") + layered.each("cublas_calls"));
    EXPECT_GT(launches, 9);
    EXPECT_LE(launches, most);
    EXPECT_LE(shown("Waits", layered.each("host_synchronisations")), 1.0 / 6);
  }
}

TEST_F(Counts, OfBytesCopiedInsideARunAreZero) {
  EXPECT_EQ(difference("cuda_flows_test", "Counted.Run").each("bytes_copied"), 0);
  EXPECT_EQ(difference("cuda_layers_test", "CountedSeries.").each("bytes_copied"), 0);
}

TEST_F(Counts, OfBytesCopiedDoNotGrowWithRowsOnTheDevice) {
  const Run few = count("cuda_dynamics_test", "CountedOnDevice.FewRows", "fused_functor");
  const Run many = count("cuda_dynamics_test", "CountedOnDevice.ManyRows", "fused_functor");
  EXPECT_GT(many["blocks"], few["blocks"]);
  EXPECT_EQ(many.device.at("bytes_copied"), few.device.at("bytes_copied"));
}

}  // namespace
}  // namespace costate::test
