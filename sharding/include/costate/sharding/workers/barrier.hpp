#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace costate::detail {

/// A reusable barrier that polls briefly before it sleeps. Waking a thread takes about as long as
/// a small solve, and std::barrier offers no say in when it sleeps.
class Barrier {
 public:
  explicit Barrier(int parties) : parties_(parties) {}

  void arrive_and_wait() {
    const unsigned phase = phase_.load();
    if (arrive(1)) return;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (std::chrono::steady_clock::now() < deadline) {
      if (phase_.load() != phase) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    released_.wait(lock, [&] { return phase_.load() != phase; });
  }

  /// Counts `count` parties in without waiting. True if they were the last.
  bool arrive(int count) {
    if (arrived_.fetch_add(count) + count < parties_) return false;
    arrived_.store(0);
    const std::scoped_lock lock(mutex_);
    ++phase_;
    released_.notify_all();
    return true;
  }

 private:
  int parties_;
  std::atomic<int> arrived_{0};
  std::atomic<unsigned> phase_{0};
  std::mutex mutex_;
  std::condition_variable released_;
};

}  // namespace costate::detail
