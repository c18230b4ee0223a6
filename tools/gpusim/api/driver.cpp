// The little of the driver that a program needs beside the runtime.

#include "machine/counts.hpp"
#include "machine/stop.hpp"
#include "machine/streams.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): NVIDIA's name
extern "C" int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  using namespace gpusim;
  const ApiCall call;
  constexpr int invalid_device = 101;
  if (device < 0 || device >= settings().devices) return invalid_device;
  *flags = 0;
  *active = the<Counts>().on(device).has_context ? 1 : 0;
  return 0;
}
