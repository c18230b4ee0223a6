#pragma once

// Many rows are taken in parts, between which a command shows its progress and can be stopped.

#include <algorithm>

#include "runtime/host.hpp"
#include "runtime/sweep.hpp"
#include "runtime/workers.hpp"

namespace costate::program {

/// About a hundredth of the `rows`, but enough to fill the workers, and not far more.
inline Index part_size(const Workers& workers, Index rows) {
  const Index least = workers.count() * (workers.on_gpus() ? rows_to_fill_gpus : 128);
  return std::clamp(rows / 100, least, 4 * least);
}

/// A signal ends the program itself at once, but a host must be asked.
inline void stop_if_asked() {
  if (current_host() != nullptr && current_host()->wants_stop()) throw Error("it was interrupted.");
}

}  // namespace costate::program
