#pragma once

// The jumps, the signal and the scheduled changes of a System, checked and laid out for one call.

#include <costate/dynamics/systems/segment_schedule.hpp>
#include <costate/registry/snapshot.hpp>
#include <costate/sharding/arguments/declared.hpp>
#include <costate/sharding/arguments/settings.hpp>

#include <algorithm>
#include <vector>

namespace costate::detail {

class Schedule {
 public:
  struct Jump {
    double time;
    int place;  // Among the declared numbers, or else among the parameters' values.
    bool is_parameter;
  };

  std::vector<Jump> jumps;  // Ascending.
  std::vector<double> jump_times;
  std::vector<int> jump_offsets;
  Matrix<double> samples;  // A row holds its channels at each knot, one after another.
  Matrix<double> change_inputs;
  Discontinuities discontinuities;

  Schedule() = default;

  /// In a tangent solve, each channel and input has two `parts`, of which the second is zero.
  template <class T>
  Schedule(const Declared& declared, const Snapshot<T>& parameters, const TimeLists& times,
           Index rows, int parts, const char* operation) {
    sort_jumps(declared, parameters, operation);
    discontinuities.jump_count = static_cast<int>(jumps.size());
    discontinuities.changes_at_start = declared.changes_at_start;
    if (declared.changes) lay_out(*declared.changes, rows, parts, operation);
    if (!declared.signal) return;
    const Signal& signal = *declared.signal;
    check(signal, times, rows, declared.channels(), operation);
    discontinuities.knots = static_cast<int>(Access::inner(signal.knots).size());
    discontinuities.channels = parts * declared.channels();
    discontinuities.interpolation = signal.interpolation;
    samples.setZero(rows, Index{discontinuities.knots} * discontinuities.channels);
    for (Index k = 0; k < discontinuities.knots; ++k) {
      for (Index i = 0; i < declared.channels(); ++i)
        samples.col(k * discontinuities.channels + parts * i) =
            signal.samples[static_cast<std::size_t>(k)].col(i);
    }
  }

 private:
  void lay_out(const ScheduledChanges& changes, Index rows, int parts, const char* operation) {
    const TimeLists& times = changes.times;
    require(times.shared() || times.values().rows() == rows, operation, ": y0 has ", rows,
            " rows, but change_at has ", times.values().rows(), " lists of times.");
    require(changes.inputs.cols() == 0 || changes.inputs.rows() == rows, operation, ": y0 has ",
            rows, " rows, but the inputs of change_at have ", changes.inputs.rows(), ".");
    discontinuities.changes = static_cast<int>(changes.room());
    discontinuities.inputs = parts * changes.count;
    change_inputs.setZero(rows, changes.room() * discontinuities.inputs);
    for (Index row = 0; row < rows; ++row) {
      for (int i = 0; i < (times.last_of(row) + 1) * changes.count; ++i)
        change_inputs(row, Index{parts} * i) = changes.inputs(row, i);
    }
  }

  template <class T>
  void sort_jumps(const Declared& declared, const Snapshot<T>& parameters, const char* operation) {
    for (const double time : declared.jumps) {
      require(is_finite(time), operation, ": the time of jump ", jumps.size(), " is not finite.");
      jumps.push_back({time, static_cast<int>(jumps.size()), false});
    }
    for (const Param block : declared.jump_blocks) {
      static_cast<void>(parameters.layout->at(block, "System::jump_at"));
      for (int i = block.offset; i < block.offset + block.size; ++i)
        jumps.push_back({parameters.values[i], i, true});
    }
    std::ranges::sort(jumps, {}, &Jump::time);
    for (const Jump& jump : jumps) {
      require(jump_times.empty() || jump_times.back() != jump.time, operation,
              ": two jumps are at t = ", jump.time,
              ", so neither time has a derivative. Declare one.");
      jump_times.push_back(jump.time);
      const bool moves = jump.is_parameter && parameters.view().moves(jump.place);
      jump_offsets.push_back(moves ? jump.place : -1);
    }
  }

 public:
  static void check(const Signal& signal, const TimeLists& times, Index rows, int channels,
                    const char* operation) {
    const TimeLists& knots = Access::inner(signal.knots);
    check_times(knots, rows, "knots", 0, operation);
    require(std::ssize(signal.samples) == knots.size(), operation, ": the signal has ",
            knots.size(), " knots, but ", signal.samples.size(), " samples.");
    for (const Matrix<double>& sample : signal.samples) {
      require(sample.rows() == rows && sample.cols() == channels && channels > 0, operation,
              ": sample ", &sample - signal.samples.data(), " of the signal is ", sample.rows(),
              " x ", sample.cols(), ", but it needs y0's ", rows,
              " rows, and the same channels as the rest.");
    }
    const bool holds = signal.interpolation == Interpolation::hold;
    const Index lists = knots.shared() && times.shared() ? 1 : rows;
    for (Index row = 0; row < lists; ++row) {
      const int last = knots.last_of(row);
      require(holds || last > 0, operation, ": the signal of row ", row, " needs two knots.");
      for (int k = 1; k <= last; ++k) {
        require(knots.at(row, k) > knots.at(row, k - 1), operation, ": the knots of row ", row,
                " must ascend, but ", knots.at(row, k), " follows ", knots.at(row, k - 1), ".");
      }
      const double start = times.at(row, 0);
      const double end = times.at(row, times.last_of(row));
      require(std::min(start, end) >= knots.at(row, 0) &&
                  (holds || std::max(start, end) <= knots.at(row, last)),
              operation, ": row ", row, " is solved from ", start, " to ", end,
              ", but its signal is known only from ", knots.at(row, 0), " to ", knots.at(row, last),
              ".");
    }
  }
};

}  // namespace costate::detail
