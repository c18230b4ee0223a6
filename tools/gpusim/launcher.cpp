// Starts a program with the stand-in libraries loaded in place of NVIDIA's.

#include <CLI/CLI.hpp>

#include <unistd.h>
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <system_error>

#include "machine/settings.hpp"

int main(int argc, char** argv) try {
  namespace fs = std::filesystem;
  gpusim::Settings settings;
  CLI::App app("Runs a CUDA program on simulated GPUs: gpusim [OPTIONS] PROGRAM ARGS...", "gpusim");
  app.prefix_command();
  app.add_option("--devices", settings.devices, "Devices to simulate")
      ->check(CLI::Range(1, gpusim::max_devices));
  app.add_flag("--pedantic", settings.pedantic,
               "Forbid blocking calls while a collective is half posted");
  app.add_option("--report", settings.report, "Write counts to this file, as JSON");
  app.add_option("--ptxas", settings.ptxas,
                 "Ask this assembler for the registers that limit a kernel's resident blocks");
  app.add_option("--patience", settings.patience, "Idle seconds after which a rank is absent")
      ->check(CLI::Range(0.1, 1e6));
  app.add_option("--fail-allocation", settings.fail_allocation, "Make the N-th allocation fail");
  app.add_option("--fail-collective", settings.fail_collective,
                 "Make the N-th collective report an error");
  CLI::Option* const kill = app.add_option("--kill-rank", settings.kill_rank, "Make this rank die");
  app.add_option("--at-collective", settings.kill_at_collective,
                 "... at its N-th collective; 1 if left out")
      ->needs(kill);
  std::vector<int> architectures;
  app.add_option("--architectures", architectures, "Those of the first devices, such as 70,90")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(50, 200));
  app.add_option("--busy", settings.busy_device, "Another process has this device to itself");
  app.add_flag("--watchdog", settings.watchdog, "The devices say that they drive a display");
  app.add_flag("--spoil-captures", settings.spoil_captures,
               "Every capture is invalidated, as if by another thread");
  app.add_flag("--spoil-tensor-cores", settings.spoil_tensor_cores,
               "Tensor cores exchange some results, as if their layout were another");
  app.add_flag("--hang-on-release", settings.hang_on_release,
               "ncclCommAbort and ncclCommDestroy never return");
  CLI11_PARSE(app, argc, argv);
  std::copy_n(architectures.begin(), std::min(architectures.size(), settings.architectures.size()),
              settings.architectures.begin());
  if (kill->count() > 0) settings.kill_at_collective = std::max(settings.kill_at_collective, 1);

  std::vector<std::string> command = app.remaining();
  if (command.empty() || command[0].starts_with('-')) {
    std::cerr << app.help();
    return 2;
  }
  if (!settings.report.empty()) {
    settings.report = fs::absolute(settings.report);
    if (!std::ofstream(settings.report))
      throw std::system_error(errno, std::generic_category(), settings.report);
  }

  // A preloaded library answers to its soname, whatever search path the program was linked with.
  // LD_PRELOAD cannot hold a path with a space, so the directory goes in the search path.
  const fs::path libraries =
      fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "gpusim";
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const auto prepend = [](const char* variable, const std::string& value) {
    const char* const old = std::getenv(variable);
    setenv(variable, (old == nullptr ? value : value + ":" + old).c_str(), 1);
  };
  prepend("LD_LIBRARY_PATH", libraries);
  prepend("LD_PRELOAD", "libgpusim_driver.so:libgpusim_cudart.so:libgpusim_cublas.so");
  if (fs::exists(libraries / "libgpusim_nccl.so")) prepend("LD_PRELOAD", "libgpusim_nccl.so");
  setenv(gpusim::settings_variable, settings.encode().c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)

  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments[0], arguments.data());
  throw std::system_error(errno, std::generic_category(), command[0]);
} catch (const std::exception& error) {
  std::cerr << "gpusim: " << error.what() << '\n';
  return 2;
}
