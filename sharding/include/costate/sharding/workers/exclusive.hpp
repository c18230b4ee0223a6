#pragma once

#include <costate/errors.hpp>
#include <costate/sharding/workers/origin.hpp>

#include <atomic>
#include <memory>

namespace costate::detail {

/// Lets one call at a time use a set of devices, and refuses the others instead of waiting: a
/// nested call would wait for ever, and so would one in the child of a fork.
class Exclusive {
  struct Leave {
    void operator()(std::atomic<bool>* busy) const { *busy = false; }
  };

 public:
  /// The devices are taken until this is destroyed or reset.
  using Entry = std::unique_ptr<std::atomic<bool>, Leave>;

  [[nodiscard]] Entry enter(const char* devices) {
    require(origin_.is_this_process(), devices,
            ": these devices were inherited through fork, which does not copy their threads. "
            "Make new ones in the child process.");
    require(!busy_.exchange(true), devices,
            ": these devices are in the middle of another solve. Give each calling thread, and "
            "each nested solve, devices of its own.");
    return Entry(&busy_);
  }

 private:
  Origin origin_;
  std::atomic<bool> busy_{false};
};

/// The sums over the tiles of all processes. They lie in the devices' memory, so the devices stay
/// taken for as long as they are held.
struct Totals {
  const double* values;
  Exclusive::Entry entry;
};

}  // namespace costate::detail
