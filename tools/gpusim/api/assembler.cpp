#include "api/assembler.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <fstream>

#include "machine/stop.hpp"

namespace gpusim {
namespace {

/// The sum of the numbers that stand before `unit` in ptxas's log.
int total_of(const std::string& log, const std::string& unit) {
  int total = 0;
  for (std::size_t at = log.find(unit); at != std::string::npos; at = log.find(unit, at + 1))
    total += std::stoi(log.substr(log.rfind(' ', at - 1), at));
  return total;
}

}  // namespace

Resources assemble(std::string_view ptx, const std::string& kernel, int architecture) {
  const std::array files{memfd_create("ptx", 0), memfd_create("log", 0)};
  std::string source = text("/proc/self/fd/", files[0]);
  std::ofstream(source) << ptx;
  std::array<std::string, 6> words{settings().ptxas,          text("-arch=sm_", architecture),
                                   "--entry=" + kernel,       "--verbose",
                                   "--output-file=/dev/null", source};
  std::array<char*, words.size() + 1> arguments{};
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, files[1], STDERR_FILENO);
  pid_t child = 0;
  int status = 1;
  if (posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), nullptr) == 0)
    waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&actions);
  const std::string log = text(std::ifstream(text("/proc/self/fd/", files[1])).rdbuf());
  for (const int file : files) close(file);
  if (status != 0) stop(1, text("cannot assemble ", kernel, " with ", settings().ptxas, ". ", log));
  return {total_of(log, " registers"), total_of(log, " bytes stack frame"),
          total_of(log, " bytes spill stores")};
}

}  // namespace gpusim
