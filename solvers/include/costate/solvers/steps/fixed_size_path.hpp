#pragma once

// The stepper passes over a tile for each part of a step, which costs more than a few cheap
// equations do. When their number is known at compile time, this path takes the steps that nobody
// looks into, with each stage in one pass and the dynamics inlined. It stops short of every output
// and of the step limit, and leaves those steps to the stepper.

#include <costate/simd/pack_pair.hpp>
#include <costate/solvers/control/error_control.hpp>

#include <span>
#include <utility>

namespace costate::detail {

/// Where the rows of a solve stand, and how far the path may take them.
template <class T>
struct StepRange {
  const ErrorControl<T>& error_control;
  const Progress<T>& progress;
  Tile<double> due;  // The time of the next output.
};

inline namespace COSTATE_VECTOR_ABI {

template <class T, int Size>
class FixedSizePath {
  using Time = Packs<double, 2>;
  using V = Packs<T, Time::width / Pack<T>::width>;

 public:
  /// The lanes of a tile must be a multiple of this.
  static constexpr int width = V::width;
  /// The most evaluations in a step.
  static constexpr int most_stages = 6;

  static bool serves(const Method<T>& method) {
    return method.last <= most_stages && method.stages == method.last + 1 && method.estimates == 1;
  }

  explicit FixedSizePath(const StepRange<T>& range)
      : controller_(range.error_control.controller()),
        progress_(range.progress),
        due_(range.due),
        last_(range.error_control.method().last),
        follows_sizes_(range.error_control.tolerances().follows_sizes()),
        rtol_(range.error_control.tolerances().given().usual.rtol) {
    const Scheme<T>& scheme = *range.error_control.method().scheme;
    for (int stage = 1; stage <= last_; ++stage) {
      scheme.earlier[stage].spread(couplings_[stage]);
      nodes_[stage] = scheme.node[stage];
    }
    if (controller_.adaptive()) scheme.estimates[0].spread(estimate_);
    for (int i = 0; i < Size; ++i) tolerances_[i] = range.error_control.tolerances().given()[i];
  }

  /// `slope(row, at, t, y, dy)` evaluates the dynamics at an index of small tiles that start at
  /// `row`.
  void run(int lanes, const auto& slope) const {
    LaneState lane_states[interleaved];
    for (int row = 0; row < lanes;) {
      std::size_t count = 0;
      for (; count < interleaved && row < lanes; row += width) start(lane_states[count++], row);
      const std::span group(lane_states, count);
      while (follows_sizes_ ? take_step<true>(group, slope) : take_step<false>(group, slope)) {
      }
      for (const LaneState& lane : group) finish(lane);
    }
  }

 private:
  /// Each part of a step waits for the one before, so several lane states take turns at it.
  static constexpr std::size_t interleaved = 2;

  struct LaneState {
    Time start;
    Time end;
    V h;
    V active;
    V squares;
    V memory;
    V y[Size];
    V state[Size];
    V slopes[most_stages + 1][Size];
    int row;
  };

  // Not a lambda with template parameters, which nvcc 12 cannot compile here.
  template <class Body, int... I>
  static void call_with_each(const Body& body, std::integer_sequence<int, I...> /*indices*/) {
    (body(I), ...);
  }
  template <int Count, class Body>
  static void unrolled(const Body& body) {
    call_with_each(body, std::make_integer_sequence<int, Count>{});
  }

  static Tile<T> as_tile(V* values) { return {reinterpret_cast<T*>(values), width}; }

  template <class To, class From>
  static To converted(const From& from) {
    if constexpr (std::is_same_v<To, From>) {
      return from;
    } else {
      T lanes[width];
      from.write(lanes);
      return To::read(lanes);
    }
  }

  void start(LaneState& lane, int row) const {
    lane.row = row;
    for (int i = 0; i < Size; ++i) {
      lane.y[i] = progress_.y[TileIndex<V>{i, row}];
      lane.slopes[0][i] = progress_.slope[TileIndex<V>{i, row}];
      for (int stage = last_ + 1; stage <= most_stages; ++stage) lane.slopes[stage][i] = 0;
    }
  }

  void finish(const LaneState& lane) const {
    for (int i = 0; i < Size; ++i) {
      progress_.y[TileIndex<V>{i, lane.row}] = lane.y[i];
      progress_.slope[TileIndex<V>{i, lane.row}] = lane.slopes[0][i];
    }
  }

  /// False if no row had a step to take.
  template <bool FollowsSizes>
  [[nodiscard]] __attribute__((flatten, noinline)) bool take_step(std::span<LaneState> group,
                                                                  const auto& slope) const {
    V moving = 0;
    for (LaneState& lane : group) moving += propose<FollowsSizes>(lane);
    if (!(moving != 0).any()) return false;
    unrolled<most_stages>([&](int before) {
      if (before >= last_) return;
      for (LaneState& lane : group) evaluate(lane, before + 1, slope);
    });
    for (LaneState& lane : group) {
      FollowsSizes ? measure_by_sizes(lane) : measure_by_atol(lane);
      accept(lane);
    }
    return true;
  }

  template <bool FollowsSizes>
  V propose(LaneState& lane) const {
    const TileIndex<Time> at{0, lane.row};
    const ControllerValues<Time> control = progress_.controls[at];
    const Time start = control.t;
    const Time end = controller_.propose(control);
    const auto stays = reaches(start, end, due_[at]) || controller_.nearly_out_of_steps(control, 1);
    Time active = where(stays, 0, control.running);
    if constexpr (FollowsSizes) {
      // The stepper has the rules for steps that are in trouble.
      const auto troubled = control.rejections >= ErrorScale<T>::rejections_for_noise - 1 ||
                            ErrorScale<T>::is_shortest(control, end);
      active = where(troubled, 0, active);
      lane.memory = converted<V>(ErrorScale<T>::memory(controller_, control, Time(rtol_)));
    }
    lane.active = converted<V>(active);
    lane.start = start;
    lane.end = end;
    lane.h = converted<V>(end - start);
    return lane.active;
  }

  void evaluate(LaneState& lane, int stage, const auto& slope) const {
    V state[Size];
    V dy[Size];
    unrolled<Size>([&](int i) {
      state[i] =
          stage_state(lane.y[i], lane.h, lane.active, sum(couplings_[stage], stage, lane, i));
    });
    V t = converted<V>(time_at(nodes_[stage], lane.start, lane.end));
    unrolled<width / Pack<T>::width>([&](int pack) {
      const TileIndex<Pack<T>> at{0, pack * Pack<T>::width};
      slope(lane.row, at, as_tile(&t), as_tile(state), as_tile(dy));
    });
    unrolled<Size>([&](int i) { lane.slopes[stage][i] = dy[i]; });
    if (stage == last_) unrolled<Size>([&](int i) { lane.state[i] = state[i]; });
  }

  void measure_by_atol(LaneState& lane) const {
    measure_error(lane, [&](int i) { return tolerances_[i](lane.y[i], lane.state[i]); });
  }

  void measure_by_sizes(LaneState& lane) const {
    const auto magnitude = [&](int i) { return larger(fabs(lane.y[i]), fabs(lane.state[i])); };
    RowScale<V> row{0, lane.memory, 0};
    unrolled<Size>([&](int i) { row.size += magnitude(i) * (T(1) / Size); });
    measure_error(lane, [&](int i) {
      const TileIndex<V> at{i, lane.row};
      V& peak = progress_.columns.peaks[at];
      peak = larger(peak, fabs(lane.y[i]));
      return ErrorScale<T>::allowed(V(tolerances_[i].rtol), row, peak, progress_.columns.floors[at],
                                    magnitude(i), V(0));
    });
  }

  void measure_error(LaneState& lane, const auto& allowed) const {
    V squares = 0;
    unrolled<Size>([&](int i) {
      const V ratio = lane.h * sum(estimate_, most_stages + 1, lane, i) / allowed(i);
      squares += square_if_finite<T>(ratio, lane.state[i], lane.slopes[last_][i]);
    });
    lane.squares = squares;
  }

  void accept(LaneState& lane) const {
    const auto active = converted<Time>(lane.active) != 0;
    const Time mean = converted<Time>(lane.squares) * (1.0 / Size);
    const auto accepted = controller_.accept(progress_.controls[TileIndex<Time>{0, lane.row}],
                                             active, lane.end, mean);
    const V taken = converted<V>(where(accepted, 1, 0));
    if ((taken != lane.active).any()) examine(lane, taken);
    const V* const slope = lane.slopes[last_];
    unrolled<Size>([&](int i) {
      lane.y[i] = where(taken != 0, lane.state[i], lane.y[i]);
      lane.slopes[0][i] = where(taken != 0, slope[i], lane.slopes[0][i]);
    });
  }

  COSTATE_RARE void examine(LaneState& lane, V taken) const {
    for (int i = 0; i < width; ++i) {
      if (as_tile(&taken)(0, i) == as_tile(&lane.active)(0, i)) continue;
      controller_.examine(progress_.controls[lane.row + i], /*accepted=*/false,
                          reinterpret_cast<const double*>(&lane.end)[i],
                          as_tile(&lane.squares)(0, i));
    }
  }

  static V sum(const T* weights, int count, const LaneState& lane, int i) {
    V total = weights[0] * lane.slopes[0][i];
    unrolled<most_stages + 1>([&](int stage) {
      if (stage > 0 && stage < count)
        total = multiply_add(weights[stage], lane.slopes[stage][i], total);
    });
    return total;
  }

  Controller controller_;
  Progress<T> progress_;
  Tile<double> due_;
  int last_;
  bool follows_sizes_;
  T rtol_;
  T couplings_[most_stages + 1][most_stages + 1] = {};
  T estimate_[most_stages + 1] = {};
  double nodes_[most_stages + 1] = {};
  Tolerance<T> tolerances_[Size];
};

}  // namespace COSTATE_VECTOR_ABI
}  // namespace costate::detail
