#pragma once

#include <costate/config.hpp>

namespace costate::detail {

/// An array that a driver can read wherever it runs: on the host, or in a kernel.
template <class T>
struct Mirrored {
  const T* on_host = nullptr;
  const T* on_device = nullptr;
  int size = 0;

  COSTATE_HD const T& operator[](int index) const {
#ifdef __CUDA_ARCH__
    return on_device[index];
#else
    return on_host[index];
#endif
  }
};

}  // namespace costate::detail
