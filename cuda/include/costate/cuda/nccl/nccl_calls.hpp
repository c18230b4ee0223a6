#pragma once

#include <costate/cuda/runtime/runtime.hpp>
#include <costate/sharding/workers/deadline.hpp>

#if !__has_include(<nccl.h>)
#error "nccl.h was not found. Add its folder with -I, or define COSTATE_NO_NCCL to use one GPU."
#endif
#include <nccl.h>

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0), "costate needs NCCL 2.14 or later");

namespace costate::detail {

/// A non-blocking communicator answers `ncclInProgress`, which is no failure.
inline void check(ncclResult_t result, const char* action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw DeviceError(message("NCCL could not ", action,
                            ", because a rank or a link has failed: ", ncclGetErrorString(result),
                            ". Run with NCCL_DEBUG=WARN to learn more."));
}

/// Whether the communicator's last call has been carried out. Throws if anything has failed.
inline bool is_settled(ncclComm_t communicator, const char* action) {
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(communicator, &state), action);
  check(state, action);
  return state == ncclSuccess;
}

/// NCCL has no timeout of its own.
template <class Condition>
void poll_until(const Condition& holds, double timeout, const char* action) {
  for (const Deadline deadline(timeout); !holds();) {
    if (deadline.pause()) continue;
    throw DeviceError(message("NCCL could not ", action, ": a rank did not answer within ", timeout,
                              " s. It has died, or is not making the same calls."));
  }
}

}  // namespace costate::detail
