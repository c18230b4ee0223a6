#pragma once

#include <costate/sharding/cpu.hpp>
#include <costate/sharding/detail/problem.hpp>

#include <vector>

namespace costate::detail {

template <class T>
struct Solution {
  Matrix<T> states;  // A row holds its state at each time, one after another.
  std::vector<RowReport> reports;
};

/// Solves forward, and keeps nothing but the outputs.
template <class T, class F, class SomeTeam = CpuTeam>
class SolveJob final : public TileJob {
 public:
  static Solution<T> run_on(const Cpu& devices, const Problem<T, F>& problem) {
    SolveJob job(problem);
    engine_of(devices).run(job, problem.tiling());
    return std::move(job.solution_);
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return measure<Work>(lanes_, *this);
  }
  [[nodiscard]] SumShape sum_shape() const override { return {}; }

  void run(RowRange rows, std::byte* workspace, SharedSums& /*sums*/) const override {
    Arena arena(workspace, lanes_);
    Work work(arena, *this);
    work.tile.start(rows);
    problem_.load(rows, lanes_, work.solve.setting(), work.solve.outputs());
    work.solve.run(SomeTeam(lanes_), work.step);
    work.tile.check(problem_.options.keep_good_rows, problem_.operation);
    work.tile.store(solution_.states, work.solve.outputs().states, not_a_number<T>());
    work.tile.store(solution_.reports);
  }

  void finish(const double* /*totals*/) override {}

 private:
  using Dynamics = decltype(std::declval<Problem<T, F>>().field(0));

  struct Work {
    TileRows tile;
    ForwardSolve<T, Dynamics> solve;
    Step<T> step;

    Work(Arena& arena, const SolveJob& job)
        : tile(arena),
          solve(arena, job.field_, job.settings_, job.problem_.make_setting(arena, tile),
                job.problem_.time_count()),
          step(solve.make_step(arena, /*keep_tapes=*/false)) {}
  };

  explicit SolveJob(const Problem<T, F>& problem)
      : problem_(problem),
        settings_(problem.checked_settings()),
        lanes_(SomeTeam::template lanes_for<T>(problem.tiling().tile_rows)),
        field_(problem.field(lanes_)),
        solution_{Matrix<T>(problem.rows(), problem.time_count() * problem.state_size()),
                  std::vector<RowReport>(static_cast<std::size_t>(problem.rows()))} {}

  const Problem<T, F>& problem_;
  SolverSettings settings_;
  int lanes_;
  Dynamics field_;
  mutable Solution<T> solution_;  // Tiles write disjoint rows.
};

}  // namespace costate::detail
