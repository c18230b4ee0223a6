#pragma once

#include <costate/errors.hpp>
#include <costate/sharding/workers/origin.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

namespace costate::detail {

/// Lets one call at a time use a set of devices, and refuses the others instead of waiting: a
/// nested call would wait for ever, and so would one in the child of a fork.
class Exclusive {
  struct Leave {
    void operator()(std::atomic<bool>* taken) const { *taken = false; }
  };

 public:
  /// The devices are taken until this is destroyed or reset.
  using Entry = std::unique_ptr<std::atomic<bool>, Leave>;

  [[nodiscard]] Entry enter(const char* devices) {
    require(origin_.is_this_process(), devices,
            ": these devices were inherited through fork, which does not copy their threads. "
            "Make new ones in the child process.");
    const std::scoped_lock lock(mutex_);
    require((!reserved_ || holder_ == std::this_thread::get_id()) && !busy_.exchange(true), devices,
            ": these devices are in the middle of another solve. Give each calling thread, and "
            "each nested solve, devices of its own.");
    return Entry(&busy_);
  }

  /// Keeps other threads out between this thread's calls too. The caller must have entered.
  [[nodiscard]] Entry reserve() {
    const std::scoped_lock lock(mutex_);
    holder_ = std::this_thread::get_id();
    reserved_ = true;
    return Entry(&reserved_);
  }

 private:
  Origin origin_;
  std::mutex mutex_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> reserved_{false};
  std::thread::id holder_;
};

/// The sums over the tiles of all processes. They lie in the devices' memory, so the devices stay
/// taken for as long as they are held.
struct Totals {
  const double* values;
  Exclusive::Entry entry;
};

}  // namespace costate::detail
