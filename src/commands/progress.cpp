#include "commands/progress.hpp"

#include <fmt/format.h>

#include <unistd.h>
#include <algorithm>
#include <cmath>

namespace costate::program {

StatusLine::StatusLine()
    : style_(isatty(STDERR_FILENO) != 0 ? ProgressStyle::rewritten : ProgressStyle::lines) {
  if (const Host* const host = current_host()) style_ = host->progress;
}

StatusLine::~StatusLine() {
  if (open_) out_ << '\n';
}

void StatusLine::show(const std::string& text) {
  if (style_ == ProgressStyle::hidden) return;
  open_ = style_ == ProgressStyle::rewritten;
  out_ << (open_ ? "\r" + text + "\x1b[K" : text + "\n");
}

void StatusLine::erase() {
  if (open_) out_ << "\r\x1b[K";
  open_ = false;
}

void StatusLine::say(const std::string& text) {
  out_ << (open_ ? "\n" : "") + text + '\n';
  open_ = false;
}

std::string clock_text(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

Progress::Progress(std::int64_t first_step, std::int64_t last_step, std::int64_t batch_rows)
    : last_step_(last_step), batch_rows_(batch_rows), shown_step_(first_step) {}

void Progress::update(std::int64_t step, double loss, double evaluations,
                      std::optional<double> validation, bool is_latest) {
  loss_sum_ += loss;
  if (!is_latest) return;
  const double seconds = std::chrono::duration<double>(Time::now() - shown_at_).count();
  if (step < last_step_ && seconds < line_.interval()) return;

  const auto steps = static_cast<double>(step - shown_step_);
  // The pace of about the last quarter of the run, so that one check does not throw it off.
  const double kept = std::max(0.0, 1 - 4 * steps / static_cast<double>(step));
  recent_steps_ = kept * recent_steps_ + steps;
  recent_seconds_ = kept * recent_seconds_ + seconds;
  const double left = recent_seconds_ / recent_steps_ * static_cast<double>(last_step_ - step);
  line_.show(fmt::format("{}/{}  loss {:.3f}{}  {:.0f} evals  {:.0f} rows/s  {} left", step,
                         last_step_, loss_sum_ / steps,
                         validation ? fmt::format("  valid {:.3f}", *validation) : "", evaluations,
                         steps * static_cast<double>(batch_rows_) / seconds, clock_text(left)));

  shown_step_ = step;
  shown_at_ = Time::now();
  loss_sum_ = 0;
}

}  // namespace costate::program
