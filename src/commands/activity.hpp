#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "commands/progress.hpp"

namespace costate::program {

/// Says on standard error what a command is doing, once that has taken a few seconds. It has its
/// own thread, because one call of the library can take minutes.
class Activity {
 public:
  explicit Activity(std::string doing = {});

  void set(std::string doing);
  /// Calls `print` while the terminal's line is empty.
  void print(const std::function<void()>& print);

 private:
  void report(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any ending_;
  std::string doing_;
  StatusLine line_;
  std::jthread thread_;  // It comes last, so that it ends before the rest.
};

}  // namespace costate::program
