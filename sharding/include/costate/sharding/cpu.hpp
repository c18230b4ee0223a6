#pragma once

#include <costate/sharding/workers/cpu_engine.hpp>
#include <costate/sharding/workers/origin.hpp>

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>

#ifdef __linux__
#include <sched.h>
#endif

namespace costate {

/// CPU threads and their memory, kept between solves. Copies share them. One solve runs at a time.
/// The child of a `fork` must make its own.
class Cpu {
 public:
  /// A thread for each core that this process may use.
  Cpu() : Cpu(available_cores()) {}

  /// The calling thread and `threads - 1` others, so `Cpu{1}` starts none. With `processes`, each
  /// of them has as many as it asks for.
  explicit Cpu(int threads, Processes processes = {}) {
    detail::require(threads >= 1 && threads <= 4096, "Cpu: the number of threads is ", threads,
                    ", but it must be from 1 to 4096.");
    engine_ = {new detail::CpuEngine(threads, std::move(processes)), Release()};
  }

  /// The threads of this process.
  [[nodiscard]] int workers() const { return engine_->threads(); }

  static int available_cores() {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  }

 private:
  friend detail::CpuEngine& engine_of(const Cpu& devices) { return *devices.engine_; }

  /// The child of a fork abandons the engine, whose destructor would wait for absent threads.
  struct Release {
    detail::Origin origin;

    void operator()(const detail::CpuEngine* engine) const {
      if (origin.is_this_process()) delete engine;
    }
  };

  std::shared_ptr<detail::CpuEngine> engine_;
};

}  // namespace costate
