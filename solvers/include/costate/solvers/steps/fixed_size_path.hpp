#pragma once

// The stepper passes over a tile for each part of a step, which costs more than a few cheap
// equations do. When their number is known at compile time, a sprint takes the steps that nobody
// looks into, with each stage in one pass and the dynamics inlined. It stops short of every output
// and of the step limit, and leaves those steps to the stepper.

#include <costate/simd/pack_pair.hpp>
#include <costate/solvers/steps/stepper.hpp>

#include <span>
#include <utility>

namespace costate::detail {

/// Where the rows of a solve stand, and how far they may sprint.
template <class T>
struct Track {
  const Stepper<T>& stepper;
  const Progress<T>& progress;
  Tile<double> due;  // The time of the next output.
};

inline namespace COSTATE_VECTOR_ABI {

template <class T, int Size>
class Sprint {
  using Time = Packs<double, 2>;
  using V = Packs<T, Time::width / Pack<T>::width>;

 public:
  /// The lanes of a tile must be a multiple of this.
  static constexpr int width = V::width;
  /// The most evaluations in a step.
  static constexpr int stages = 6;

  static bool serves(const Method<T>& method) {
    return method.last <= stages && method.points == method.last + 1 && method.estimates == 1;
  }

  explicit Sprint(const Track<T>& track)
      : controller_(track.stepper.controller()),
        progress_(track.progress),
        due_(track.due),
        last_(track.stepper.method().last),
        follows_sizes_(track.stepper.tolerances().follows_sizes()),
        rtol_(track.stepper.tolerances().given().usual.rtol) {
    const Scheme<T>& scheme = *track.stepper.method().scheme;
    for (int point = 1; point <= last_; ++point) {
      scheme.earlier[point].spread(couplings_[point]);
      nodes_[point] = scheme.node[point];
    }
    if (controller_.adaptive()) scheme.estimates[0].spread(estimate_);
    for (int i = 0; i < Size; ++i) tolerances_[i] = track.stepper.tolerances().given()[i];
  }

  /// `slope(row, site, t, y, dy)` evaluates the dynamics at a site of small tiles that start at
  /// `row`.
  void run(int lanes, const auto& slope) const {
    Runner runners[abreast];
    for (int row = 0; row < lanes;) {
      std::size_t count = 0;
      for (; count < abreast && row < lanes; row += width) start(runners[count++], row);
      const std::span heat(runners, count);
      while (follows_sizes_ ? take_step<true>(heat, slope) : take_step<false>(heat, slope)) {
      }
      for (const Runner& runner : heat) finish(runner);
    }
  }

 private:
  /// Each part of a step waits for the one before, so several runners take turns at it.
  static constexpr std::size_t abreast = 2;

  struct Runner {
    Time start;
    Time end;
    V h;
    V active;
    V squares;
    V memory;
    V y[Size];
    V state[Size];
    V slopes[stages + 1][Size];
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

  void start(Runner& runner, int row) const {
    runner.row = row;
    for (int i = 0; i < Size; ++i) {
      runner.y[i] = progress_.y[Site<V>{i, row}];
      runner.slopes[0][i] = progress_.slope[Site<V>{i, row}];
      for (int point = last_ + 1; point <= stages; ++point) runner.slopes[point][i] = 0;
    }
  }

  void finish(const Runner& runner) const {
    for (int i = 0; i < Size; ++i) {
      progress_.y[Site<V>{i, runner.row}] = runner.y[i];
      progress_.slope[Site<V>{i, runner.row}] = runner.slopes[0][i];
    }
  }

  /// False if no row had a step to take.
  template <bool FollowsSizes>
  [[nodiscard]] __attribute__((flatten, noinline)) bool take_step(std::span<Runner> heat,
                                                                  const auto& slope) const {
    V moving = 0;
    for (Runner& runner : heat) moving += plan<FollowsSizes>(runner);
    if (!(moving != 0).any()) return false;
    unrolled<stages>([&](int before) {
      if (before >= last_) return;
      for (Runner& runner : heat) evaluate(runner, before + 1, slope);
    });
    for (Runner& runner : heat) {
      FollowsSizes ? measure_by_sizes(runner) : measure_by_atol(runner);
      judge(runner);
    }
    return true;
  }

  template <bool FollowsSizes>
  V plan(Runner& runner) const {
    const Site<Time> at{0, runner.row};
    const Hands<Time> clock = progress_.clocks[at];
    const Time start = clock.t;
    const Time end = controller_.plan(clock);
    const auto stays = reaches(start, end, due_[at]) || controller_.nearly_out_of_steps(clock, 1);
    Time active = where(stays, 0, clock.running);
    if constexpr (FollowsSizes) {
      // The stepper has the rules for steps that are in trouble.
      const auto troubled = clock.rejections >= ErrorScale<T>::rejections_for_noise - 1 ||
                            ErrorScale<T>::is_shortest(clock, end);
      active = where(troubled, 0, active);
      runner.memory = converted<V>(ErrorScale<T>::memory(controller_, clock, Time(rtol_)));
    }
    runner.active = converted<V>(active);
    runner.start = start;
    runner.end = end;
    runner.h = converted<V>(end - start);
    return runner.active;
  }

  void evaluate(Runner& runner, int point, const auto& slope) const {
    V state[Size];
    V dy[Size];
    unrolled<Size>([&](int i) {
      state[i] = stage_state(runner.y[i], runner.h, runner.active,
                             sum(couplings_[point], point, runner, i));
    });
    V t = converted<V>(time_at(nodes_[point], runner.start, runner.end));
    unrolled<width / Pack<T>::width>([&](int pack) {
      const Site<Pack<T>> at{0, pack * Pack<T>::width};
      slope(runner.row, at, as_tile(&t), as_tile(state), as_tile(dy));
    });
    unrolled<Size>([&](int i) { runner.slopes[point][i] = dy[i]; });
    if (point == last_) unrolled<Size>([&](int i) { runner.state[i] = state[i]; });
  }

  void measure_by_atol(Runner& runner) const {
    measure_error(runner, [&](int i) { return tolerances_[i](runner.y[i], runner.state[i]); });
  }

  void measure_by_sizes(Runner& runner) const {
    const auto magnitude = [&](int i) { return larger(fabs(runner.y[i]), fabs(runner.state[i])); };
    RowScale<V> row{0, runner.memory, 0};
    unrolled<Size>([&](int i) { row.size += magnitude(i) * (T(1) / Size); });
    measure_error(runner, [&](int i) {
      const Site<V> at{i, runner.row};
      V& peak = progress_.columns.peaks[at];
      peak = larger(peak, fabs(runner.y[i]));
      return ErrorScale<T>::allowed(V(tolerances_[i].rtol), row, peak, progress_.columns.floors[at],
                                    magnitude(i), V(0));
    });
  }

  void measure_error(Runner& runner, const auto& allowed) const {
    V squares = 0;
    unrolled<Size>([&](int i) {
      const V ratio = runner.h * sum(estimate_, stages + 1, runner, i) / allowed(i);
      squares += square_if_finite<T>(ratio, runner.state[i], runner.slopes[last_][i]);
    });
    runner.squares = squares;
  }

  void judge(Runner& runner) const {
    const auto active = converted<Time>(runner.active) != 0;
    const Time mean = converted<Time>(runner.squares) * (1.0 / Size);
    const auto accepted =
        controller_.judge(progress_.clocks[Site<Time>{0, runner.row}], active, runner.end, mean);
    const V taken = converted<V>(where(accepted, 1, 0));
    if ((taken != runner.active).any()) examine(runner, taken);
    const V* const slope = runner.slopes[last_];
    unrolled<Size>([&](int i) {
      runner.y[i] = where(taken != 0, runner.state[i], runner.y[i]);
      runner.slopes[0][i] = where(taken != 0, slope[i], runner.slopes[0][i]);
    });
  }

  COSTATE_RARE void examine(Runner& runner, V taken) const {
    for (int i = 0; i < width; ++i) {
      if (as_tile(&taken)(0, i) == as_tile(&runner.active)(0, i)) continue;
      controller_.examine(progress_.clocks[runner.row + i], /*accepted=*/false,
                          reinterpret_cast<const double*>(&runner.end)[i],
                          as_tile(&runner.squares)(0, i));
    }
  }

  static V sum(const T* weights, int count, const Runner& runner, int i) {
    V total = weights[0] * runner.slopes[0][i];
    unrolled<stages + 1>([&](int point) {
      if (point > 0 && point < count)
        total = multiply_add(weights[point], runner.slopes[point][i], total);
    });
    return total;
  }

  Controller controller_;
  Progress<T> progress_;
  Tile<double> due_;
  int last_;
  bool follows_sizes_;
  T rtol_;
  T couplings_[stages + 1][stages + 1] = {};
  T estimate_[stages + 1] = {};
  double nodes_[stages + 1] = {};
  Tolerance<T> tolerances_[Size];
};

}  // namespace COSTATE_VECTOR_ABI
}  // namespace costate::detail
