#pragma once

#include <costate/sharding/workers/processes.hpp>

#include <iosfwd>
#include <string>

#include "runtime/host.hpp"

namespace costate::program {

/// The program as one of the tasks that mpirun or srun has started, or else alone. Only the first
/// task prints.
class Launch {
 public:
  /// Starts MPI if a launcher says that there may be several tasks, unless COSTATE_ALONE is 1.
  Launch();
  /// Inside a host, which may use MPI for ends of its own.
  explicit Launch(const Host& /*host*/) {}
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  /// All tasks call this together. Throws if MPI does not see as many as the launcher started.
  [[nodiscard]] Processes connect(double timeout) const;
  /// Whether this is the task that writes files.
  [[nodiscard]] bool leads() const { return rank_ == 0; }

  /// Prints why the program fails: once if every task does, and otherwise with this one's rank,
  /// after which it ends them all.
  void fail(const std::string& cause) const;

 private:
  const char* launcher_variable_ = nullptr;
  int tasks_ = 1;  // Or more, if the launcher gave only a rank.
  bool uses_mpi_ = false;
  int rank_ = 0;
  std::streambuf* output_ = nullptr;
  std::streambuf* errors_ = nullptr;
};

}  // namespace costate::program
