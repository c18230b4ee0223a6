#include "commands/progress.hpp"

#include <unistd.h>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace costate::program {

Progress::Progress(std::int64_t first_step, std::int64_t last_step, std::int64_t batch_rows)
    : last_step_(last_step),
      batch_rows_(batch_rows),
      terminal_(isatty(STDERR_FILENO) != 0),
      shown_step_(first_step) {}

Progress::~Progress() {
  if (line_open_) std::cerr << '\n';
}

void Progress::say(const std::string& text) {
  std::cerr << (line_open_ ? "\n" : "") + text + '\n';
  line_open_ = false;
}

void Progress::update(std::int64_t step, double loss, double evaluations,
                      std::optional<double> validation) {
  loss_sum_ += loss;
  const double seconds = std::chrono::duration<double>(Time::now() - shown_at_).count();
  if (step < last_step_ && seconds < (terminal_ ? 0.5 : 5)) return;

  const auto steps = static_cast<double>(step - shown_step_);
  const std::int64_t left = std::llround(seconds / steps * static_cast<double>(last_step_ - step));
  std::ostringstream line;
  line << std::fixed << std::setprecision(3) << step << '/' << last_step_ << "  loss "
       << loss_sum_ / steps;
  if (validation) line << "  valid " << *validation;
  line << std::setprecision(0) << "  " << evaluations << " evals  "
       << steps * static_cast<double>(batch_rows_) / seconds << " rows/s  " << left / 60 << ':'
       << std::setfill('0') << std::setw(2) << left % 60 << " left";
  std::cerr << (terminal_ ? "\r" + line.str() + "\x1b[K" : line.str() + "\n");

  line_open_ = terminal_;
  shown_step_ = step;
  shown_at_ = Time::now();
  loss_sum_ = 0;
}

}  // namespace costate::program
