#pragma once

#include <mutex>

#include "bindings.hpp"
#include "runtime/workers.hpp"

namespace costate::python {

/// Workers that Python's threads take turns on.
class Devices {
 public:
  explicit Devices(const program::DeviceRequest& request) : workers_(request) {}

  /// Returns `call(workers)`, during which Python's other threads run.
  auto run(const auto& call) {
    const nb::gil_scoped_release release;
    const std::scoped_lock lock(mutex_);
    return call(workers_);
  }

 private:
  program::Workers workers_;
  std::mutex mutex_;
};

}  // namespace costate::python
