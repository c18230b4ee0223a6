#pragma once

#include <costate/access.hpp>
#include <costate/sharding/workers/communicator.hpp>

#include <memory>
#include <utility>

namespace costate {

/// The processes that share every batch. `mpi_processes` and `cuda::nccl_processes` make one; the
/// default is this process alone. Copies share one connection.
class Processes {
 public:
  Processes() = default;

  [[nodiscard]] int rank() const { return group_ ? group_->place().rank : 0; }
  [[nodiscard]] int size() const { return group_ ? group_->place().size : 1; }

 private:
  friend detail::Access;

  explicit Processes(std::shared_ptr<detail::ProcessGroup> group) : group_(std::move(group)) {}

  /// Null if there is nobody to talk to.
  friend detail::ProcessGroup* group_of(const Processes& processes) {
    return processes.size() > 1 ? processes.group_.get() : nullptr;
  }

  std::shared_ptr<detail::ProcessGroup> group_;
};

}  // namespace costate
