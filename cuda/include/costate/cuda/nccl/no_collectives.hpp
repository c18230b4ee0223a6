#pragma once

// What takes the place of collectives.hpp in a build without NCCL, which has one GPU and so nothing
// to all-reduce.

#include <costate/cuda/runtime/runtime.hpp>
#include <costate/sharding/workers/processes.hpp>

#include <vector>

namespace costate::detail {

class Collectives {
 public:
  static constexpr bool can_join_gpus = false;

  struct Member {
    int device;
    cudaStream_t stream;
  };

  Collectives(const std::vector<Member>& /*members*/, const Processes& processes,
              double /*timeout*/) {
    require(processes.size() == 1, "Gpus: several processes need NCCL, but this was built ",
            "without it. Install NCCL, and build again.");
  }

  static int ranks() { return 1; }
  static void connect() {}
  static void all_reduce_max(const auto&... /*arguments*/) {}
  static void all_reduce_sum(const auto&... /*arguments*/) {}
  static void wait(const auto&... /*arguments*/) {}
  static void abort() noexcept {}
};

}  // namespace costate::detail
