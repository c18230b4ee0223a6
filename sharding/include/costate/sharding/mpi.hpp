#pragma once

// Shares batches among MPI processes. This is the only header that needs MPI.

#include <costate/sharding/workers/deadline.hpp>
#include <costate/sharding/workers/processes.hpp>

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace costate {
namespace detail {

/// Talks on a duplicate of the caller's communicator, so that no message of theirs is disturbed.
class MpiGroup final : public ProcessGroup {
 public:
  MpiGroup(MPI_Comm given, double timeout) : timeout_(Deadline::checked(timeout, "mpi_processes")) {
    require(running(), "mpi_processes: MPI is not running. Call MPI_Init first.");
    require(given != MPI_COMM_NULL, "mpi_processes: the communicator is MPI_COMM_NULL.");
    check(MPI_Comm_idup(given, &shared_->communicator, &shared_->request));
    wait();
    check(MPI_Comm_set_errhandler(communicator(), MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(communicator(), &place_.rank));
    check(MPI_Comm_size(communicator(), &place_.size));
    MPI_Comm node = MPI_COMM_NULL;
    check(MPI_Comm_split_type(communicator(), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    check(MPI_Comm_rank(node, &place_.rank_in_node));
    check(MPI_Comm_free(&node));
  }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  ~MpiGroup() override {
    if (shared_ && running()) MPI_Comm_free(&shared_->communicator);
  }

  void all_reduce_max(std::span<std::int32_t> values) override {
    all_reduce(values, MPI_INT32_T, MPI_MAX);
  }
  void all_reduce_sum(std::span<std::int64_t> values) override {
    all_reduce(values, MPI_INT64_T, MPI_SUM);
  }

  void progress() override {
    if (!running()) return;  // Gpus may outlive MPI, and wait for NCCL as they end.
    int arrived = 0;
    check(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator(), &arrived, MPI_STATUS_IGNORE));
  }

 private:
  /// All that a pending request may write to.
  struct Shared {
    MPI_Comm communicator = MPI_COMM_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    std::vector<std::int64_t> buffer;
  };

  static bool running() {
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started != 0 && ended == 0;
  }

  [[nodiscard]] MPI_Comm communicator() const {
    if (!shared_) throw DeviceError(failure_);
    return shared_->communicator;
  }

  template <class Word>
  void all_reduce(std::span<Word> values, MPI_Datatype type, MPI_Op operation) {
    require(running(), "MPI has been finalized, so these processes can share no more work.");
    MPI_Comm all = communicator();
    constexpr std::size_t longest = std::size_t{1} << 26;  // MPI counts in int.
    for (std::size_t done = 0; done < values.size(); done += longest) {
      const std::span<Word> part = values.subspan(done, std::min(longest, values.size() - done));
      std::vector<std::int64_t>& buffer = shared_->buffer;
      buffer.resize(std::max(buffer.size(), part.size()));
      std::memcpy(buffer.data(), part.data(), part.size_bytes());
      check(MPI_Iallreduce(MPI_IN_PLACE, buffer.data(), static_cast<int>(part.size()), type,
                           operation, all, &shared_->request));
      wait();
      std::memcpy(part.data(), buffer.data(), part.size_bytes());
    }
  }

  void wait() {
    for (const Deadline deadline(timeout_);;) {
      int done = 0;
      check(MPI_Test(&shared_->request, &done, MPI_STATUS_IGNORE));
      if (done != 0) return;
      if (!deadline.pause()) {
        fail(message("another process did not answer within ", timeout_,
                     " s. It has died, or is not making the same calls."));
      }
    }
  }

  void check(int result) {
    if (result == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(result, text.data(), &length);
    fail(text.data());
  }

  [[noreturn]] void fail(const std::string& cause) {
    // A collective cannot be cancelled, so its memory must outlive the program's use of MPI.
    [[maybe_unused]] const Shared* const abandoned = shared_.release();
    failure_ = "MPI: " + cause;
    throw DeviceError(failure_);
  }

  double timeout_;
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
  std::string failure_;
};

}  // namespace detail

/// The processes of `communicator`, all of which must call this. A process that keeps the others
/// waiting for `timeout` seconds makes them throw DeviceError.
inline Processes mpi_processes(MPI_Comm communicator = MPI_COMM_WORLD,
                               double timeout = detail::default_timeout) {
  return detail::Access::make<Processes>(std::make_shared<detail::MpiGroup>(communicator, timeout));
}

}  // namespace costate
