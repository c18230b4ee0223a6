#include "runtime/launch.hpp"

#include <costate/sharding/workers/deadline.hpp>
#ifdef COSTATE_WITH_MPI
#include <costate/sharding/mpi.hpp>
#endif

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <span>
#include <string_view>

namespace costate::program {
namespace {

// SLURM_NTASKS is not among them: a batch script has it too, and may start just one process.
constexpr std::array task_count_variables{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                                          "SLURM_STEP_NUM_TASKS"};
// Some launchers tell a task only its rank.
constexpr std::array rank_variables{"PMIX_RANK", "PALS_RANKID"};
constexpr const char* alone_advice = "If each task is a run of its own, set COSTATE_ALONE=1.";

/// Empty if it is not set.
std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no threads yet
  return value == nullptr ? "" : value;
}

int number_in(const char* name) {
  return static_cast<int>(std::strtol(std::string(variable(name)).c_str(), nullptr, 10));
}

const char* first_set(std::span<const char* const> names) {
  const auto found = std::ranges::find_if_not(names, &std::string_view::empty, variable);
  return found == names.end() ? nullptr : *found;
}

std::streambuf* nowhere() {
  struct Discard : std::streambuf {
    int overflow(int /*character*/) override { return 0; }
  };
  static Discard discard;
  return &discard;
}

#ifdef COSTATE_WITH_MPI
int start_mpi() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}
void stop_mpi() { MPI_Finalize(); }
void end_all_tasks() { MPI_Abort(MPI_COMM_WORLD, 1); }
Processes mpi_world(double timeout) { return mpi_processes(MPI_COMM_WORLD, timeout); }

/// Whether all tasks get here within a moment. They compute on a duplicate of the communicator, so
/// this cannot be mistaken for another collective.
bool all_tasks_arrive() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  int done = 0;
  for (const detail::Deadline deadline(3); done == 0 && deadline.pause();)
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

constexpr const char* mpi_advice =
    "Use the mpirun of the MPI that costate was built with, or srun --mpi=pmix.";
#else
int start_mpi() { return 0; }
void stop_mpi() {}
void end_all_tasks() {}
Processes mpi_world(double /*timeout*/) { return {}; }
bool all_tasks_arrive() { return true; }

constexpr const char* mpi_advice = "This costate was built without MPI.";
#endif

}  // namespace

Launch::Launch() : output_(std::cout.rdbuf()), errors_(std::cerr.rdbuf()) {
  if (number_in("COSTATE_ALONE") != 0) return;
  if (const char* const count = first_set(task_count_variables)) {
    launcher_variable_ = count;
    tasks_ = number_in(count);
    uses_mpi_ = tasks_ > 1;
  } else if (const char* const rank = first_set(rank_variables)) {
    launcher_variable_ = rank;
    tasks_ = number_in(rank) + 1;
    uses_mpi_ = true;
  }
  if (!uses_mpi_) return;
  // A step may be a shell or a sweep. MPI then waits or aborts, and nothing can be said afterwards.
  if (launcher_variable_ == task_count_variables.back() && variable("SLURM_PROCID") == "0")
    std::cerr << "Joining the " << tasks_ << " tasks of this Slurm step. " << alone_advice << '\n';
  rank_ = start_mpi();
  if (leads()) return;
  std::cout.rdbuf(nowhere());
  std::cerr.rdbuf(nowhere());
}

Launch::~Launch() {
  if (output_ == nullptr) return;
  std::cout.rdbuf(output_);
  std::cerr.rdbuf(errors_);
  if (uses_mpi_) stop_mpi();
}

Processes Launch::connect(double timeout) const {
  if (!uses_mpi_) return {};
  Processes processes = mpi_world(timeout);
  detail::require(processes.size() >= tasks_, launcher_variable_, " says that at least ", tasks_,
                  " tasks were started, but MPI sees ", processes.size(),
                  ". Each would do all of the work, and overwrite the others' files. ", mpi_advice,
                  ' ', alone_advice);
  return processes;
}

void Launch::fail(const std::string& cause) const {
  if (!uses_mpi_ || all_tasks_arrive()) {
    std::cerr << "costate: " << cause << '\n';
    return;
  }
  std::ostream(errors_) << fmt::format("costate, rank {}: {}\n", rank_, cause) << std::flush;
  end_all_tasks();
}

}  // namespace costate::program
