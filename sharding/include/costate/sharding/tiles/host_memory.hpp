#pragma once

#include <costate/sharding/arguments/rows.hpp>
#include <costate/sharding/tiles/views.hpp>
#include <costate/tile/cpu_team.hpp>

#include <span>

namespace costate::detail {

/// How a job's arguments reach a task on the CPU: they stay where they are. A GPU's memory has the
/// same members, and copies.
class HostMemory {
 public:
  using HostTeam = CpuTeam;

  /// The matrices of this process begin at row `first` of the batch.
  HostMemory(Index first, int tile_rows, int lanes)
      : first_(first), tile_rows_(tile_rows), lanes_(lanes) {}

  [[nodiscard]] int tile_rows() const { return tile_rows_; }
  [[nodiscard]] int lanes() const { return lanes_; }
  /// Which of the process's copies of resident data to use.
  [[nodiscard]] static std::size_t replica() { return 0; }

  /// Values that every device needs whole, inside a team's operations.
  template <class U>
  static const U* replicate(std::span<const U> values) {
    return values.data();
  }
  /// Values that the driver of a team reads.
  template <class U>
  static Mirrored<U> describe(std::span<const U> values) {
    return {values.data(), nullptr, static_cast<int>(values.size())};
  }

  template <class U>
  [[nodiscard]] RowsView<const U> input(const Matrix<U>& rows) const {
    return {rows.data(), rows.cols(), first_, static_cast<int>(rows.cols())};
  }
  [[nodiscard]] AnyRowsView input(const RowStorage& rows) const {
    require_on_host(rows);
    return {rows.data, rows.stride, first_, rows.single};
  }
  template <class U>
  RowsView<U> output(U* rows, int columns) const {
    return {rows, columns, first_, columns};
  }
  /// The caller's own room for rows of U.
  template <class U>
  [[nodiscard]] RowsView<U> output(const RowStorage& rows) const {
    require_on_host(rows);
    return output(rows.writable<U>(), static_cast<int>(rows.columns));
  }

  static void require_on_host(const RowStorage& rows) {
    require(rows.gpu < 0, "The rows are on GPU ", rows.gpu,
            ", but the devices are CPU threads. Pass cuda::Gpus, or copy the rows to the host.");
  }

 private:
  Index first_;
  int tile_rows_;
  int lanes_;
};

}  // namespace costate::detail
