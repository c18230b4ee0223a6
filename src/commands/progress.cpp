#include "commands/progress.hpp"

#include <unistd.h>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace costate::program {

StatusLine::StatusLine() : terminal_(isatty(STDERR_FILENO) != 0) {}

StatusLine::~StatusLine() {
  if (open_) std::cerr << '\n';
}

void StatusLine::show(const std::string& text) {
  std::cerr << (terminal_ ? "\r" + text + "\x1b[K" : text + "\n");
  open_ = terminal_;
}

void StatusLine::erase() {
  if (open_) std::cerr << "\r\x1b[K";
  open_ = false;
}

void StatusLine::say(const std::string& text) {
  std::cerr << (open_ ? "\n" : "") + text + '\n';
  open_ = false;
}

std::string clock_text(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  return std::to_string(whole / 60) + (whole % 60 < 10 ? ":0" : ":") + std::to_string(whole % 60);
}

Progress::Progress(std::int64_t first_step, std::int64_t last_step, std::int64_t batch_rows)
    : last_step_(last_step), batch_rows_(batch_rows), shown_step_(first_step) {}

void Progress::update(std::int64_t step, double loss, double evaluations,
                      std::optional<double> validation) {
  loss_sum_ += loss;
  const double seconds = std::chrono::duration<double>(Time::now() - shown_at_).count();
  if (step < last_step_ && seconds < line_.interval()) return;

  const auto steps = static_cast<double>(step - shown_step_);
  const double left = seconds / steps * static_cast<double>(last_step_ - step);
  std::ostringstream line;
  line << std::fixed << std::setprecision(3) << step << '/' << last_step_ << "  loss "
       << loss_sum_ / steps;
  if (validation) line << "  valid " << *validation;
  line << std::setprecision(0) << "  " << evaluations << " evals  "
       << steps * static_cast<double>(batch_rows_) / seconds << " rows/s  " << clock_text(left)
       << " left";
  line_.show(line.str());

  shown_step_ = step;
  shown_at_ = Time::now();
  loss_sum_ = 0;
}

}  // namespace costate::program
