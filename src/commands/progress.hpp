#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "runtime/host.hpp"

namespace costate::program {

/// Among the messages: one line that rewrites itself on a terminal, and a line each time in a log.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();

  /// The seconds to leave between two showings.
  [[nodiscard]] double interval() const { return style_ == ProgressStyle::rewritten ? 0.5 : 5; }
  void show(const std::string& text);
  void erase();
  /// Writes a line that stays.
  void say(const std::string& text);

 private:
  std::ostream& out_ = messages();
  ProgressStyle style_;
  bool open_ = false;
};

/// Such as 2:05.
std::string clock_text(double seconds);

/// Reports the steps of training.
class Progress {
 public:
  Progress(std::int64_t first_step, std::int64_t last_step, std::int64_t batch_rows);

  /// `step` counts the steps done, this one included. Unless it `is_latest`, later ones are done
  /// too.
  void update(std::int64_t step, double loss, double evaluations, std::optional<double> validation,
              bool is_latest);
  void set_last_step(std::int64_t step) { last_step_ = step; }
  /// Writes a line of its own.
  void say(const std::string& text) { line_.say(text); }

 private:
  using Time = std::chrono::steady_clock;

  std::int64_t last_step_;
  std::int64_t batch_rows_;
  StatusLine line_;
  std::int64_t shown_step_;
  Time::time_point shown_at_ = Time::now();
  double loss_sum_ = 0;
  double recent_steps_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace costate::program
