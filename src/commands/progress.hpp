#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace costate::program {

/// Reports training on standard error: one line that rewrites itself on a terminal, and a line
/// every few seconds in a log.
class Progress {
 public:
  Progress(std::int64_t first_step, std::int64_t last_step, std::int64_t batch_rows);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  Progress(Progress&&) = delete;
  Progress& operator=(Progress&&) = delete;
  ~Progress();

  /// `step` counts the steps done, this one included.
  void update(std::int64_t step, double loss, double evaluations, std::optional<double> validation);
  /// Writes a line of its own.
  void say(const std::string& text);

 private:
  using Time = std::chrono::steady_clock;

  std::int64_t last_step_;
  std::int64_t batch_rows_;
  bool terminal_;
  bool line_open_ = false;
  std::int64_t shown_step_;
  Time::time_point shown_at_ = Time::now();
  double loss_sum_ = 0;
};

}  // namespace costate::program
