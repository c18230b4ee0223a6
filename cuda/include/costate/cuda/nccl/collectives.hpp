#pragma once

// The NCCL communicators of a process's GPUs. One thread drives them all, in groups, and never
// blocks inside NCCL, so that it can give up on a rank that has died.

#include <costate/cuda/nccl/nccl_calls.hpp>
#include <costate/sharding/workers/agreement.hpp>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <thread>
#include <vector>

namespace costate::detail {

class Collectives {
 public:
  static constexpr bool can_join_gpus = true;

  struct Member {
    int device;
    cudaStream_t stream;
    ncclComm_t communicator = nullptr;
  };

  Collectives(std::vector<Member> members, Processes processes, double timeout)
      : members_(std::move(members)), processes_(std::move(processes)), timeout_(timeout) {}
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  ~Collectives() {
    if (!connected()) return;
    try {
      call_timeout_ = longest_shutdown;
      in_group([](Member& member, int /*index*/) { return ncclCommFinalize(member.communicator); },
               "shut down");
      release(/*abort=*/false);
    } catch (...) {
      abort();
    }
  }

  [[nodiscard]] int ranks() const { return static_cast<int>(members_.size()) * processes_.size(); }
  [[nodiscard]] bool connected() const { return members_[0].communicator != nullptr; }

  /// Does nothing the second time. It takes seconds, so it waits until it is needed.
  void connect() {
    if (connected()) return;
    constexpr const char* action = "connect the GPUs";
    // NOLINTNEXTLINE(concurrency-mt-unsafe): CUDA has read the environment in the same way
    const char* const blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
    require(members_.size() == 1 || blocking == nullptr || *blocking != '1',
            "Gpus: with CUDA_LAUNCH_BLOCKING=1, one process that drives several GPUs would hang. "
            "Unset it, or use one GPU a process.");
    ncclUniqueId id{};
    together(processes_, [&] {
      if (processes_.rank() == 0) check(ncclGetUniqueId(&id), action);
    });
    if (ProcessGroup* const group = group_of(processes_)) broadcast(*group, 0, id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const int first_rank = processes_.rank() * static_cast<int>(members_.size());
    in_group(
        [&](Member& member, int index) {
          return ncclCommInitRankConfig(&member.communicator, ranks(), id, first_rank + index,
                                        &config);
        },
        action);
  }

  /// These queue an all-reduce, in place, of `count` words at `buffer_of(index)` on each GPU: of
  /// int32 for the maximum, and of int64 for the sum.
  void all_reduce_max(std::size_t count, const auto& buffer_of, const char* action = reducing) {
    all_reduce(ncclInt32, ncclMax, count, buffer_of, action);
  }
  void all_reduce_sum(std::size_t count, const auto& buffer_of, const char* action = reducing) {
    all_reduce(ncclInt64, ncclSum, count, buffer_of, action);
  }

  /// Waits for `done(index)` on every GPU, while watching for a failure.
  template <class Done>
  void wait(const Done& done, double timeout, const char* action = reducing) const {
    poll_until(
        [&] {
          if (ProcessGroup* const group = group_of(processes_)) group->progress();
          bool all = true;
          for (std::size_t i = 0; i < members_.size(); ++i)
            all = is_settled(members_[i].communicator, action) && done(i) && all;
          return all;
        },
        timeout, action);
  }

  /// Releases the streams from their collectives. The other ranks may not notice.
  void abort() noexcept { release(/*abort=*/true); }

 private:
  static constexpr const char* reducing = "sum the gradient";
  /// In seconds. Nothing is lost by not waiting longer for a dead rank.
  static constexpr double longest_shutdown = 10;

  template <class BufferOf>
  void all_reduce(ncclDataType_t type, ncclRedOp_t operation, std::size_t count,
                  const BufferOf& buffer_of, const char* action) {
    in_group(
        [&](Member& member, int index) {
          void* const buffer = buffer_of(static_cast<std::size_t>(index));
          return ncclAllReduce(buffer, buffer, count, type, operation, member.communicator,
                               member.stream);
        },
        action);
    call_timeout_ = timeout_;
  }

  /// Aborting and destroying block even a non-blocking communicator, perhaps for ever. So they run
  /// on a thread that can be left behind.
  void release(bool abort) noexcept {
    std::packaged_task<void()> task([members = members_, abort] {
      if (abort) static_cast<void>(ncclGroupStart());
      for (const Member& member : members) {
        if (member.communicator == nullptr) continue;
        static_cast<void>(cudaSetDevice(member.device));
        static_cast<void>((abort ? ncclCommAbort : ncclCommDestroy)(member.communicator));
      }
      if (abort) static_cast<void>(ncclGroupEnd());
    });
    for (Member& member : members_) member.communicator = nullptr;
    const std::future<void> done = task.get_future();
    std::thread thread(std::move(task));
    if (done.wait_for(std::chrono::duration<double>(longest_shutdown)) == std::future_status::ready)
      return thread.join();
    thread.detach();
    collective_is_stuck() = true;
  }

  /// No stream may be given more work until the calls have been carried out.
  template <class Call>
  void in_group(const Call& call, const char* action) {
    check(ncclGroupStart(), action);
    ncclResult_t failure = ncclSuccess;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const OnDevice on(members_[i].device);
      const ncclResult_t result = call(members_[i], static_cast<int>(i));
      if (result != ncclSuccess && result != ncclInProgress) failure = result;
    }
    check(ncclGroupEnd(), action);
    check(failure, action);
    wait([](std::size_t /*index*/) { return true; }, call_timeout_, action);
  }

  std::vector<Member> members_;
  Processes processes_;
  double timeout_;
  // Connecting, which goes on into the first all-reduce, takes seconds even when all is well.
  double call_timeout_ = std::max(timeout_, 60.0);
};

}  // namespace costate::detail
