#include "commands/activity.hpp"

#include <fmt/format.h>

namespace costate::program {

Activity::Activity(std::string doing)
    : doing_(std::move(doing)), thread_([this](const std::stop_token& stop) { report(stop); }) {}

void Activity::set(std::string doing) {
  const std::scoped_lock lock(mutex_);
  doing_ = std::move(doing);
}

void Activity::print(const std::function<void()>& print) {
  const std::scoped_lock lock(mutex_);
  line_.erase();
  print();
}

void Activity::report(const std::stop_token& stop) {
  using Seconds = std::chrono::duration<double>;
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  for (Seconds pause(2);
       !ending_.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });
       pause = Seconds(line_.interval())) {
    const Seconds elapsed = std::chrono::steady_clock::now() - start;
    line_.show(fmt::format("{}  {} elapsed", doing_, clock_text(elapsed.count())));
  }
  line_.erase();
}

}  // namespace costate::program
