#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace costate::program {

/// Turns the seconds that a run may take into the step at which it must end.
class Budget {
 public:
  using Clock = std::chrono::steady_clock;

  /// `spent` are the seconds of a stopped run, and this one began at `start`.
  Budget(double seconds, double spent, Clock::time_point start)
      : seconds_(seconds), spent_(spent), start_(start) {}

  [[nodiscard]] double spent() const {
    return spent_ + std::chrono::duration<double>(Clock::now() - start_).count();
  }

  /// The last step, at the recent pace, if `steps` are done at the time `now`. It is 0 unless the
  /// estimate is due, which it is a hundred times, and more often toward the end.
  std::int64_t last_step(std::int64_t steps, double now) {
    // The end of a run scores the model and writes it.
    const double left = 0.98 * seconds_ - now;
    if (left > 0 && now < due_) return 0;
    due_ = now + std::min(seconds_ / 100, left / 4);
    if (marked_steps_ >= 0) {
      // It remembers about a tenth of the run, so that a check does not throw it off.
      const double kept = std::max(0.0, 1 - 10 * (now - marked_at_) / seconds_);
      recent_steps_ = kept * recent_steps_ + static_cast<double>(steps - marked_steps_);
      recent_seconds_ = kept * recent_seconds_ + (now - marked_at_);
    }
    marked_steps_ = steps;
    marked_at_ = now;
    if (left <= 0) return steps + 1;
    if (recent_steps_ == 0 || recent_seconds_ <= 0) return 0;
    return steps + std::max<std::int64_t>(
                       1, static_cast<std::int64_t>(left * recent_steps_ / recent_seconds_));
  }

 private:
  double seconds_;
  double spent_;
  Clock::time_point start_;
  double due_ = 0;
  std::int64_t marked_steps_ = -1;
  double marked_at_ = 0;
  double recent_steps_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace costate::program
