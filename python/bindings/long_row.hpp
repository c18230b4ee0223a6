#pragma once

// Devices for a batch of one long row, which the calling thread solves. A tile then has one lane,
// so every state lies in memory as a tensor does.

#include <costate/sharding/cpu.hpp>
#include <costate/tile/serial_team.hpp>

namespace costate::python {

struct LongRowTeam : detail::SerialTeam {
  LongRowTeam(int /*lanes*/, detail::ProductState& /*products*/, detail::TileRank* /*rank*/) {}

  template <class T>
  static int lanes_for(int /*rows*/) {
    return 1;
  }

  // It is in lock-step with nobody.
  static double* reduce_buffer() { return nullptr; }
  static void all_reduce(detail::Reduction /*reduction*/, int /*count*/) {}

  /// A sum of millions of floats would stop growing.
  template <class T>
  static void sum_features(detail::Tile<T> sums, int features, auto op, const auto&... arguments) {
    double sum = 0;
    for (int feature = 0; feature < features; ++feature)
      sum += op(detail::TileIndex<T>{feature, 0}, arguments...);
    sums(0, 0) = static_cast<T>(sum);
  }
};

class LongRowDevices {
 public:
  using HostTeam = LongRowTeam;

  [[nodiscard]] const Processes& processes() const { return engine_of(cpu_).processes(); }
  static int tile_rows(const detail::Workload& /*workload*/, Index /*rows*/) { return 1; }

  template <class Job>
  detail::Totals run(Job& job, const detail::Tiling& tiling) const {
    // The columns are different samples, so one that decays must not be measured against the rest.
    job.call.follow_decay = true;
    return engine_of(cpu_).template run<Job, LongRowTeam>(job, tiling);
  }

 private:
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): no caller has a temporary
  friend const LongRowDevices& engine_of(const LongRowDevices& devices) { return devices; }

  Cpu cpu_{1};
};

}  // namespace costate::python
