#pragma once

#include <costate/adjoint/detail/differentiable_solve.hpp>
#include <costate/sharding/cpu.hpp>
#include <costate/sharding/detail/problem.hpp>
#include <costate/sharding/gradient.hpp>

#include <span>

namespace costate::detail {

/// Carries each tile forward and straight back, while its steps are still in the cache.
template <class T, class F, class Seed, class SomeTeam = CpuTeam>
class GradientJob final : public TileJob {
 public:
  static LossGradient<T> run_on(const Cpu& devices, const Problem<T, F>& problem, Seed seed,
                                const char* operation) {
    GradientJob job(problem, seed, operation);
    engine_of(devices).run(job, problem.tiling());
    return std::move(job.result_);
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return measure<Work>(lanes_, *this);
  }
  [[nodiscard]] SumShape sum_shape() const override { return {live_at() + 1, bins_for<T>}; }

  void run(RowRange rows, std::byte* workspace, SharedSums& sums) const override {
    Arena arena(workspace, lanes_);
    Work work(arena, *this);
    const SomeTeam team(lanes_);
    work.tile.start(rows);
    problem_.load(rows, lanes_, work.setting, work.solve.outputs());
    work.tile.differentiate(
        [&] {
          work.solve.forward(team);
          seed(work, rows);
        },
        [&] {
          std::fill_n(work.gradient, times_at(), T(0));
          work.solve.backward(team, work.gradient);
        },
        problem_.options.keep_good_rows, operation_);
    store(work, sums);
  }

  void finish(const double* totals) override {
    result_.assign(problem_.parameters.layout, totals, 1, operation_);
    result_.times = Eigen::Map<const Vector<double>>(totals + times_at(), problem_.time_count());
    result_.loss = totals[loss_at()];
    if (problem_.rows() == 0) return;  // Nothing was solved, so nothing could have been read.
    if (totals[live_at()] == 0) throw SolveError(operation_, 0, result_.reports[0]);
    for (const ParameterBlock& block : result_.blocks()) {
      if (block.role != Role::trained || was_read(block, totals + reads_at())) continue;
      require(problem_.options.allow_unread, operation_, ": the dynamics never read parameter '",
              block.name,
              "', so its gradient would be zero. Read it through its Param, freeze it, "
              "or set allow_unread.");
      result_.unread.push_back(block.name);
    }
  }

 private:
  using Dynamics = decltype(std::declval<Problem<T, F>>().field(0));

  struct Work {
    TileRows tile;
    Setting<T> setting;
    T* gradient;
    Tile<double> losses;
    DifferentiableSolve<T, Dynamics> solve;

    Work(Arena& arena, const GradientJob& job)
        : tile(arena),
          setting(job.problem_.make_setting(arena, tile)),
          gradient(arena.array<T>(job.times_at())),
          losses(arena.row_values<double>()),
          solve(arena, job.field_, job.solver_, job.adjoint_, setting, job.problem_.time_count()) {}
  };

  GradientJob(const Problem<T, F>& problem, Seed seed, const char* operation)
      : problem_(problem),
        seed_(seed),
        operation_(operation),
        solver_(problem.checked_settings()),
        adjoint_(adjoint_settings(problem.options, operation)),
        lanes_(SomeTeam::template lanes_for<T>(problem.tiling().tile_rows)),
        field_(problem.field(lanes_)) {
    result_.y0.resize(problem.rows(), problem.state_size());
    result_.context.resize(problem.rows(), problem.context_size());
    result_.reports.resize(static_cast<std::size_t>(problem.rows()));
  }

  // The sums: the parameter gradient, the times' gradient, each block's reads, loss, live rows.
  [[nodiscard]] std::size_t times_at() const {
    return static_cast<std::size_t>(problem_.parameters.layout->size);
  }
  [[nodiscard]] std::size_t reads_at() const { return times_at() + problem_.times.size(); }
  [[nodiscard]] std::size_t loss_at() const {
    return reads_at() + problem_.parameters.layout->blocks.size();
  }
  [[nodiscard]] std::size_t live_at() const { return loss_at() + 1; }

  void seed(const Work& work, RowRange rows) const {
    const Outputs<T>& outputs = work.solve.outputs();
    const Tile<T> bars = work.solve.cotangents().outputs;
    fill(SomeTeam(lanes_), bars, outputs.count * outputs.size, 0);
    for (int row = 0; row < rows.count; ++row) {
      if (!work.tile.live(row)) continue;
      work.losses(0, row) = seed_(rows.first + row, row, outputs, bars, work.tile.outcomes()[row]);
    }
  }

  void store(const Work& work, SharedSums& sums) const {
    const Cotangents<T>& bars = work.solve.cotangents();
    work.tile.store(result_.y0, bars.y0, T(0));
    work.tile.store(result_.context, bars.context, T(0));
    work.tile.store(result_.reports);

    sums.add(std::span<const T>(work.gradient, times_at()));
    for (int j = 0; j < problem_.time_count(); ++j) {
      sums[times_at() + static_cast<std::size_t>(j)].add(work.tile.sum(bars.times, j));
    }
    for (int block = 0; block < work.setting.parameters.blocks; ++block) {
      const T* const reads = &work.setting.reads(block, 0);
      sums[reads_at() + static_cast<std::size_t>(block)].add(
          *std::max_element(reads, reads + lanes_));
    }
    sums[loss_at()].add(work.tile.sum(work.losses));
    sums[live_at()].add(work.tile.live_count());
  }

  [[nodiscard]] bool was_read(const ParameterBlock& block,
                              [[maybe_unused]] const double* reads) const {
    if constexpr (LayeredModel<F, T>) {
      const auto handles = problem_.dynamics.handles();
      return std::ranges::find(handles, block.handle.block, &Param::block) != handles.end();
    } else {
      return reads[block.handle.block] > 0;
    }
  }

  const Problem<T, F>& problem_;
  Seed seed_;
  const char* operation_;
  SolverSettings solver_;
  AdjointSettings adjoint_;
  int lanes_;
  Dynamics field_;
  mutable LossGradient<T> result_;  // Tiles write disjoint rows.
};

}  // namespace costate::detail
