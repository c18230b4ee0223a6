#pragma once

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace costate::detail {

/// The process in which an object was made. `fork` copies objects, but none of their threads.
class Origin {
 public:
  [[nodiscard]] bool is_this_process() const { return process_ == this_process(); }

 private:
  static long this_process() {
#if __has_include(<unistd.h>)
    return getpid();
#else
    return 0;
#endif
  }

  long process_ = this_process();
};

}  // namespace costate::detail
