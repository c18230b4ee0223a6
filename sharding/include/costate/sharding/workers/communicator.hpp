#pragma once

#include <cstdint>
#include <span>

namespace costate::detail {

/// One worker's end of the collectives that join all workers. Both are over integers, so their
/// results do not depend on the order of reduction, whichever library carries them out. Every
/// worker makes the same calls with the same lengths, and every worker receives the result.
class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  virtual void all_reduce_max(std::span<std::int32_t> values) = 0;
  virtual void all_reduce_sum(std::span<std::int64_t> values) = 0;
};

/// A communicator whose other ends are processes. They can die, so every wait has a deadline.
class ProcessGroup : public Communicator {
 public:
  struct Place {
    int rank = 0;
    int size = 1;
    int rank_in_node = 0;
    /// The GPU that this process is bound to already, if any.
    int gpu = -1;
  };

  [[nodiscard]] const Place& place() const { return place_; }
  /// Lets the group's messages move while the caller waits for something else.
  virtual void progress() {}

 protected:
  Place place_;
};

}  // namespace costate::detail
