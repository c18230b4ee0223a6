#pragma once

// Shares batches among the ranks of a caller's NCCL communicator, for programs without MPI.

#include <costate/cuda/nccl/nccl_calls.hpp>
#include <costate/sharding/workers/processes.hpp>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>

namespace costate {
namespace detail {

class NcclGroup final : public ProcessGroup {
 public:
  NcclGroup(ncclComm_t communicator, double timeout)
      : communicator_(communicator), timeout_(Deadline::checked(timeout, "nccl_processes")) {
    require(communicator != nullptr, "nccl_processes: the communicator is null.");
    check(ncclCommUserRank(communicator, &place_.rank), action);
    check(ncclCommCount(communicator, &place_.size), action);
    check(ncclCommCuDevice(communicator, &place_.gpu), action);
    staging_ = std::make_unique<Staging>(place_.gpu);
  }

  void all_reduce_max(std::span<std::int32_t> values) override {
    all_reduce(values, ncclInt32, ncclMax);
  }
  void all_reduce_sum(std::span<std::int64_t> values) override {
    all_reduce(values, ncclInt64, ncclSum);
  }

 private:
  static constexpr const char* action = "reach the other processes";

  struct Staging {
    static constexpr std::size_t bytes = 1 << 16;
    Stream stream;
    PinnedBuffer host;
    Buffer device;

    explicit Staging(int gpu) : stream(make_stream(gpu)), host(gpu, bytes), device(gpu, bytes) {}
  };

  template <class Word>
  void all_reduce(std::span<Word> values, ncclDataType_t type, ncclRedOp_t operation) {
    if (!staging_) throw DeviceError(failure_);
    const OnDevice on(place_.gpu);
    constexpr std::size_t longest = Staging::bytes / sizeof(Word);
    try {
      for (std::size_t done = 0; done < values.size(); done += longest)
        exchange(values.subspan(done, std::min(longest, values.size() - done)), type, operation);
    } catch (const DeviceError& error) {
      // Only its owner may abort the communicator. Until then, freeing this would wait for ever.
      [[maybe_unused]] const Staging* const abandoned = staging_.release();
      failure_ = error.what();
      throw;
    }
  }

  template <class Word>
  void exchange(std::span<Word> values, ncclDataType_t type, ncclRedOp_t operation) {
    cudaStream_t stream = staging_->stream.get();
    std::byte* const host = staging_->host.get();
    std::byte* const device = staging_->device.get();
    std::memcpy(host, values.data(), values.size_bytes());
    copy_async(device, host, values.size_bytes(), stream);
    check(ncclAllReduce(device, device, values.size(), type, operation, communicator_, stream),
          action);
    const auto settled = [&] { return is_settled(communicator_, action); };
    poll_until(settled, timeout_, action);
    copy_async(host, device, values.size_bytes(), stream);
    poll_until([&] { return settled() && is_done(cudaStreamQuery(stream)); }, timeout_, action);
    std::memcpy(values.data(), host, values.size_bytes());
  }

  ncclComm_t communicator_;
  double timeout_;
  std::unique_ptr<Staging> staging_;
  std::string failure_;
};

}  // namespace detail

namespace cuda {

/// The ranks of `communicator`, each with its GPU. The communicator stays the caller's, must
/// outlive the result, and must be idle during every call that uses it.
inline Processes nccl_processes(ncclComm_t communicator, double timeout = detail::default_timeout) {
  return detail::Access::make<Processes>(
      std::make_shared<detail::NcclGroup>(communicator, timeout));
}

}  // namespace cuda
}  // namespace costate
