#pragma once

#include <costate/errors.hpp>
#include <costate/math.hpp>

#include <chrono>
#include <thread>

namespace costate::detail {

/// How long to wait for other processes, in seconds, unless the caller says otherwise.
inline constexpr double default_timeout = 600;

class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}

  static double checked(double seconds, const char* operation) {
    require(is_finite(seconds) && seconds > 0, operation, ": the timeout is ", seconds,
            " seconds; it must be positive and finite.");
    return seconds;
  }

  /// Yields the core, and after a millisecond sleeps instead. False once the time is up.
  [[nodiscard]] bool pause() const {
    const double waited = std::chrono::duration<double>(Time::now() - start_).count();
    if (waited < 1e-3) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    return waited < seconds_;
  }

 private:
  using Time = std::chrono::steady_clock;
  double seconds_;
  Time::time_point start_ = Time::now();
};

}  // namespace costate::detail
