#pragma once

#include <costate/sharding/calls/gradient_task.hpp>
#include <costate/sharding/calls/problem.hpp>
#include <costate/sharding/calls/seeds.hpp>
#include <costate/sharding/results/gradient.hpp>

#include <algorithm>
#include <optional>

namespace costate::detail {

template <class P, class Seed>
class GradientJob : public ProblemJob<P> {
  using T = typename P::Scalar;

 public:
  using Task = GradientTask<T, FieldOf<P>, typename Seed::Bound, P::traits.piecewise>;

  /// With `results`, the gradients by y0 and the context go there, and there are no reports.
  GradientJob(const P& problem, Seed seed, const char* operation,
              const std::optional<GpuRows>& results = {})
      : ProblemJob<P>(problem, operation), seed_(seed), results_(results) {
    const ParameterView<T> parameters = problem.parameters.view();
    const bool shared = problem.times.shared();
    at_.jumps = GradientStatistics::times + (shared ? problem.time_count() : 0);
    at_.reads = at_.jumps + this->schedule().discontinuities.jump_count;
    this->call.sums = {parameters.size, at_.reads + parameters.blocks};
    this->call.jump_stride = problem.options.allow_discontinuous ? 0 : 1;
    if constexpr (FieldOf<P>::traits.scans) {
      for (const ParameterBlock& block : problem.parameters.layout->blocks) {
        if (block.role == Role::trained && block.handle.size >= LargeBlocks::least_size)
          large_blocks_.push_back(block.handle);
      }
    }
    if (!shared) result_.row_times.resize(problem.rows(), problem.time_count());
    samples_.resize(problem.rows(), this->schedule().samples.cols());
    result_.change_times.resize(problem.rows(), this->schedule().discontinuities.changes);
    result_.change_inputs.resize(problem.rows(), this->schedule().change_inputs.cols());
    if (results) return;
    result_.y0.resize(problem.rows(), problem.state_size());
    result_.context.resize(problem.rows(), problem.context_size());
    result_.reports.resize(static_cast<std::size_t>(problem.rows()));
  }

  template <class Memory>
  Task bind(Memory& memory) {
    GradientRows<T, typename Seed::Bound> rows{
        bind_inputs(memory), seed_.bind(memory),
        parts_of(this->problem().dynamics).reach_beside(*this->problem().parameters.layout), at_};
    if (!large_blocks_.empty())
      rows.large_blocks = {memory.replicate(std::span<const Param>(large_blocks_)),
                           static_cast<int>(large_blocks_.size())};
    if (this->problem().rows() > 0) {
      rows.row_times_bar = output_to(memory, result_.row_times);
      rows.samples_bar = output_to(memory, samples_);
      rows.change_times_bar = output_to(memory, result_.change_times);
      rows.change_inputs_bar = output_to(memory, result_.change_inputs);
    }
    if (results_) {
      rows.y0_bar = memory.template output<T>(results_->y0);
      rows.context_bar = memory.template output<T>(results_->context);
    } else if (this->problem().rows() > 0) {
      rows.y0_bar = output_to(memory, result_.y0);
      rows.context_bar = output_to(memory, result_.context);
      rows.reports = memory.output(result_.reports.data(), 1);
    }
    const FieldOf<P> field = this->bind_field(memory, rows, /*differentiable=*/true);
    return {rows, field};
  }

  /// `scale` multiplies the gradient by the parameters.
  LossGradient<T> finish(const double* totals, const Tiling& tiling, double scale = 1) {
    const double* const statistics = totals + this->call.sums.gradient;
    std::vector<double> sums(totals, statistics);
    if constexpr (P::traits.piecewise) finish_discontinuities(sums, statistics + at_.jumps);
    this->conclude(
        {statistics[GradientStatistics::live_rows], sums.data(), &result_.edit_next_state()});
    result_.assign(this->problem().parameters.layout, sums.data(), scale, this->call.operation);
    result_.times = Eigen::Map<const Vector<double>>(statistics + GradientStatistics::times,
                                                     at_.jumps - GradientStatistics::times);
    result_.loss = statistics[GradientStatistics::loss];
    result_.failed_rows =
        tiling.batch_rows - static_cast<Index>(statistics[GradientStatistics::live_rows]);
    // Where nothing was solved, nothing could have been read.
    if (tiling.batch_rows > 0) check_reads(statistics, tiling);
    return std::move(result_);
  }

 protected:
  /// The statistics that count the reads of a block which must be read.
  [[nodiscard]] std::vector<int> required_reads() const {
    std::vector<int> places;
    if (this->problem().options.allow_unread) return places;
    for (const ParameterBlock& block : this->problem().parameters.layout->blocks) {
      if (counts_on_reads(block)) places.push_back(at_.reads + block.handle.block);
    }
    return places;
  }

  /// A jump that was declared by the value of a parameter would leave that a gradient of zero.
  void refuse_copied_time(double time, const auto* totals) const {
    const Snapshot<T>& parameters = this->problem().parameters;
    for (const ParameterBlock& block : parameters.layout->blocks) {
      for (int i = block.handle.offset; i < block.handle.offset + block.handle.size; ++i) {
        require(block.role != Role::trained || parameters.values[i] != static_cast<T>(time) ||
                    totals[i] != 0,
                this->call.operation, ": the jump at t = ", time, " has the value of parameter '",
                block.name,
                "', whose gradient would be zero. Pass its Param to jump_at, or freeze it.");
      }
    }
  }

 private:
  template <class Memory>
  ProblemTask<T> bind_inputs(Memory& memory) const {
    if constexpr (LoadsRows<typename Seed::Bound>) {
      const WidthsOnly widths;
      return this->bind_problem(memory, widths);
    } else {
      return this->bind_problem(memory);
    }
  }

  void finish_discontinuities(std::vector<double>& sums, const double* jump_bars) {
    const Schedule& schedule = this->schedule();
    const std::vector<double> totals = sums;
    result_.jumps.resize(std::ssize(Access::declared(this->problem().dynamics).jumps));
    for (const Schedule::Jump& jump : schedule.jumps) {
      const double bar = *jump_bars++;
      if (jump.is_parameter) {
        const auto place = static_cast<std::size_t>(jump.place);
        require(is_finite(bar) || this->problem().parameters.trainable[place] == 0,
                this->call.operation, ": the jump at t = ", jump.time,
                " falls on a scheduled change or a knot of a held signal, so its time has no "
                "derivative of its own. Move it, or freeze it.");
        sums[place] += bar;
      } else {
        result_.jumps[jump.place] = bar;
        if (bar != 0) refuse_copied_time(jump.time, totals.data());
      }
    }
    const int channels = schedule.discontinuities.channels;
    for (int k = 0; k < schedule.discontinuities.knots; ++k)
      result_.signal.emplace_back(samples_.middleCols(k * channels, channels));
  }

  void check_reads(const double* statistics, const Tiling& tiling) {
    const char* const operation = this->call.operation;
    if (statistics[GradientStatistics::live_rows] == 0) {
      if (result_.reports.empty()) throw Error(message(operation, ": every row failed."));
      throw SolveError(operation, tiling.first, result_.reports[0]);
    }
    for (const ParameterBlock& block : result_.blocks()) {
      if (!counts_on_reads(block) || statistics[at_.reads + block.handle.block] > 0) continue;
      if (!this->problem().options.allow_unread) refuse_unread(operation, block);
      result_.unread.push_back(block.name);
    }
  }

  [[nodiscard]] bool counts_on_reads(const ParameterBlock& block) const {
    return block.role == Role::trained && this->problem().must_read(block.handle);
  }

  Seed seed_;
  std::optional<GpuRows> results_;
  GradientStatistics at_{};
  std::vector<Param> large_blocks_;
  LossGradient<T> result_;
  Matrix<T> samples_;
};

template <DeviceSet Devices, class T, class F, bool Tangent, class Loss>
LossGradient<T> differentiate(const Devices& devices, const Problem<T, F, Tangent>& problem,
                              const Loss& loss, const Matrix<T>* units = nullptr) {
  using Seed = LossSeed<T, Loss, Tangent>;
  return run_job<GradientJob<Problem<T, F, Tangent>, Seed>>(devices, problem, Seed{loss, units},
                                                            problem.operation);
}

}  // namespace costate::detail
