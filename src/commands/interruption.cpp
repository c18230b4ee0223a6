#include "commands/interruption.hpp"

#include <atomic>
#include <csignal>
#include <ctime>

#include "runtime/host.hpp"

namespace costate::program {
namespace {

// NOLINTBEGIN(*-avoid-non-const-global-variables): a signal handler can reach nothing else
std::atomic<int> noted_signal = 0;
std::atomic<std::time_t> noted_at = 0;
// NOLINTEND(*-avoid-non-const-global-variables)

void on_interrupt(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, handler));
}

void note_signal(int signal) {
  const std::time_t now = std::time(nullptr);
  if (noted_signal == 0) {
    noted_at = now;
    noted_signal = signal;
  }
  // `timeout` signals the process and then its group, which is one request.
  if (now - noted_at < 2) return;
  on_interrupt(SIG_DFL);
  static_cast<void>(std::raise(signal));
}

}  // namespace

void defer_interruptions() {
  if (current_host() != nullptr) return;
  on_interrupt(note_signal);
  // A reader of the metrics or the progress who leaves must not cost the model.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
}

void allow_interruptions() {
  if (current_host() == nullptr) on_interrupt(SIG_DFL);
}

int stop_signal() {
  if (const Host* const host = current_host()) return host->wants_stop() ? SIGINT : 0;
  return noted_signal;
}

}  // namespace costate::program
