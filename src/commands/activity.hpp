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
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  Activity(Activity&&) = delete;
  Activity& operator=(Activity&&) = delete;
  ~Activity();

  void set(std::string doing);
  /// Calls `print` while the terminal's line is empty.
  void print(const std::function<void()>& print);

 private:
  void report();

  std::mutex mutex_;
  std::condition_variable ending_;
  bool ended_ = false;
  std::string doing_;
  StatusLine line_;
  std::thread thread_;
};

}  // namespace costate::program
