#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <ostream>
#include <streambuf>

#include "bindings.hpp"
#include "data/table.hpp"
#include "runtime/host.hpp"

namespace costate::python {

/// Lets the program's commands run without the GIL. Their messages go to a Python function. An
/// exception of that function or of a signal handler asks them to stop, and is raised afterwards.
class PythonHost final : private std::streambuf {
 public:
  PythonHost(nb::callable write, program::ProgressStyle progress, program::Table* data)
      : write_(std::move(write)),
        stream_(this),
        host_{&stream_, progress, [this] { return wants_stop(); }, data} {}

  /// Returns `command()`, which must release the GIL.
  auto run(const auto& command) {
    const program::HostScope scope(host_);
    try {
      auto result = command();
      if (!raised_) return result;
    } catch (const Error&) {
      if (!raised_) throw;
    }
    std::rethrow_exception(raised_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void in_python(const auto& call) {
    const nb::gil_scoped_acquire acquire;
    try {
      call();
    } catch (const nb::python_error&) {
      if (!raised_) raised_ = std::current_exception();
      stopping_ = true;
    }
  }

  bool wants_stop() {
    // Taking the GIL from a busy thread costs 5 ms, which is several steps of training.
    if (Clock::now() - asked_at_ < std::chrono::milliseconds(100)) return stopping_;
    in_python([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
    asked_at_ = Clock::now();
    return stopping_;
  }

  std::streamsize xsputn(const char* text, std::streamsize count) override {
    in_python([&] { write_(nb::bytes(text, static_cast<std::size_t>(count))); });
    return count;
  }
  int overflow(int character) override {
    const char letter = static_cast<char>(character);
    xsputn(&letter, 1);
    return 0;
  }

  nb::callable write_;
  std::ostream stream_;
  program::Host host_;
  std::exception_ptr raised_;  // The GIL guards it.
  std::atomic<bool> stopping_ = false;
  Clock::time_point asked_at_ = Clock::now();
};

}  // namespace costate::python
