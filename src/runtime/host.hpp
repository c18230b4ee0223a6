#pragma once

// Where the commands write, and whom they ask whether to stop. That is the process's own streams
// and signals, unless they run inside another program, such as Python.

#include <cstdint>
#include <functional>
#include <ostream>

namespace costate::program {

struct Table;

enum class ProgressStyle : std::uint8_t { hidden, lines, rewritten };

struct Host {
  std::ostream* messages = nullptr;  // Several threads may write to it.
  ProgressStyle progress = ProgressStyle::hidden;
  std::function<bool()> wants_stop = {};
  Table* data = nullptr;  // Stands for whatever rows a command reads, which it moves from.
};

/// While it lives, the commands on this thread run inside `host`.
class HostScope {
 public:
  explicit HostScope(const Host& host);
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;
  ~HostScope();

 private:
  const Host* outer_;
};

/// Null in the program itself.
const Host* current_host();

/// Standard error and standard output. A host gets both as its messages.
std::ostream& messages();
std::ostream& results();

}  // namespace costate::program
