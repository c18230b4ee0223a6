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

  struct Layered {
    double launches;
    double waits;
  };

  /// For an evaluation and its pull-back, with a share of the step's own work.
  [[nodiscard]] Layered count_layered(const std::string& test) const {
    // Products inside a graph are not counted.
    const Run few = count("cuda_flows_test", (test + "Short").c_str(), "", "--spoil-captures");
    const Run many = count("cuda_flows_test", (test + "Long").c_str(), "", "--spoil-captures");
    const auto each = [&](const char* name) {
      return (many.device.at(name).get<double>() - few.device.at(name).get<double>()) /
             (many.units - few.units);
    };
    return {shown("Launches", each("launches") + each("cublas_calls")),
            shown("Waits", each("host_synchronisations"))};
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

// The units are attempted steps, and the difference leaves out what a solve does only once.
TEST_F(Counts, OfAStepInRegistersOnLorenz) {
  const Run few = count("cuda_dynamics_test", "CountedOnDevice.ShortSolve", "fused_functor");
  const Run many = count("cuda_dynamics_test", "CountedOnDevice.LongSolve", "fused_functor");
  const double each = (many.instructions() - few.instructions()) / (many.units - few.units);
  EXPECT_GT(each, 0);
  EXPECT_LE(shown("Instructions", each), 450);
  shown("Instructions outside the steps", few.instructions() - each * few.units);
  EXPECT_EQ(many["barriers"], few["barriers"]);
  for (const char* type : {"global", "shared", "local"})
    EXPECT_EQ(many.instructions(type), few.instructions(type)) << type;
}

// The host asks only whether the solve has ended, and at most once in a step of six evaluations.
TEST_F(Counts, OfTheLayeredPath) {
  const Layered dense = count_layered("Counted.Dense");
  EXPECT_GT(dense.launches, 9);
  EXPECT_LE(dense.launches, 20);
  EXPECT_LE(dense.waits, 1.0 / 6);
  const Layered image = count_layered("Counted.Image");
  EXPECT_LE(image.launches, 84);
  EXPECT_LE(image.waits, 1.0 / 6);
}

TEST_F(Counts, OfBytesCopiedDoNotGrowWithRowsOnTheDevice) {
  const Run few = count("cuda_dynamics_test", "CountedOnDevice.FewRows", "fused_functor");
  const Run many = count("cuda_dynamics_test", "CountedOnDevice.ManyRows", "fused_functor");
  EXPECT_GT(many["blocks"], few["blocks"]);
  EXPECT_EQ(many.device.at("bytes_copied"), few.device.at("bytes_copied"));
}

}  // namespace
}  // namespace costate::test
