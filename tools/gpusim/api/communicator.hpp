#pragma once

// One rank of a communicator. The ranks meet in shared memory, whether they are threads or
// processes. A collective is two operations on a rank's stream: one puts the rank's data there,
// and the other, once every rank's has arrived, computes the rank's result.

#include <nccl.h>

#include <deque>

#include "api/runtime.hpp"

namespace gpusim {

enum class Collective : std::uint8_t { all_reduce, reduce, reduce_scatter, broadcast, all_gather };

/// What every rank must agree on.
struct Signature {
  Collective collective;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t operation = ncclSum;
  int root = 0;

  bool operator==(const Signature&) const = default;
};

std::size_t element_size(ncclDataType_t type);

/// Combines `signature.count` elements from `first` on, out of the `total` that each rank gave.
std::vector<std::byte> reduce(const Signature& signature,
                              const std::vector<const std::byte*>& inputs, std::size_t first,
                              std::size_t total);

struct Clique;

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  static constexpr const char* kind = "communicator";

  const int ranks;
  const int rank;
  const int device;
  const bool blocking;
  /// Whether a non-blocking call has yet to be seen to succeed.
  bool in_progress = false;

  Communicator(const ncclUniqueId& id, int rank_count, int own_rank, int own_device, bool blocks);

  /// Lets other ranks count on this one.
  void join();
  void post(Stream& stream, const Signature& signature, const void* send, void* receive);
  /// ncclInProgress until every rank has joined, and has posted all that this one has.
  ncclResult_t poll();
  /// Blocks until `poll` has an answer.
  ncclResult_t await();
  /// Keeps the streams of unanswered calls from being used.
  void hold(Stream& stream);
  /// Waits for the rank's collectives, unless it aborts them.
  void close(bool abort);

  static void install_hooks();

 private:
  [[nodiscard]] ncclResult_t failure() const;
  [[nodiscard]] std::byte* slot(int of_rank, std::uint64_t sequence) const;
  [[nodiscard]] std::string laggards() const;
  [[nodiscard]] bool is_remote(int other) const;
  /// Whether `test(own, rank, state)` holds for any rank of any communicator of this process.
  template <class Test>
  static bool any_peer(Test test);
  bool inject_fault(std::uint64_t sequence);
  void compare_signatures();
  void contribute(const Signature& signature, const void* send, std::uint64_t sequence);
  void collect(const Signature& signature, void* receive, std::uint64_t sequence);
  void serve();
  void release_streams();

  std::string name_;
  Clique* clique_;
  std::uint64_t compared_ = 0;
  bool aborted_ = false;
  OperationPointer last_;
  std::deque<std::pair<std::uint64_t, OperationPointer>> contributions_;
  std::vector<Stream*> held_;
};

}  // namespace gpusim
