#pragma once

#include <costate/models/flows/flow_call.hpp>

#include <costate/registry/parameter_gradient.hpp>
#include <costate/sharding/cpu.hpp>

namespace costate {
namespace detail {
template <class T, class Chain>
class FlowGradientJob;
}  // namespace detail

/// Means over the rows of a batch that did not fail.
struct FlowLoss {
  /// `nll` plus the weighted penalties, or the mean squared error of flow matching.
  double loss = 0;
  /// The negative log-likelihood, in nats and in the units of the data. NaN under flow matching.
  double nll = 0;
  /// The penalties without their weights; 0 if both weights are.
  double kinetic = 0;
  double jacobian = 0;
  /// Evaluations of the network in a row's forward solves.
  double evaluations = 0;
  Index failed_rows = 0;
};

/// The mean loss of a batch and its gradient.
template <class T>
class FlowGradient : public ParameterGradient<T>, public FlowLoss {
 public:
  using ParameterGradient<T>::add;
  /// Adds `weight` times another `loss` and its gradient by the parameters, and nothing else.
  void add(const FlowGradient& other, double weight = 1) {
    ParameterGradient<T>::add(other, weight);
    loss += weight * other.loss;
  }

 private:
  template <class, class>
  friend class detail::FlowGradientJob;

  detail::Snapshot<T> values_;
};

namespace detail {

/// The sums that follow the gradient. The first three are a tile's `totals`.
struct FlowStatistics {
  static constexpr int log_density = 0;
  static constexpr int kinetic = 1;
  static constexpr int jacobian = 2;
  static constexpr int evaluations = 3;
  static constexpr int live_rows = 4;
  static constexpr int count = 5;
};

template <class Chain>
struct FlowGradientTask : Chain::Task {
  struct Work : Chain::GradientTile {
    COSTATE_HD Work(Arena& arena, const FlowGradientTask& task)
        : Chain::GradientTile(arena, task) {}

    COSTATE_HD bool run(Team auto team, RowRange range) {
      if (!this->rows.differentiate(team, range, *this)) return false;
      team.for_each_index(FlowStatistics::count, Summarise{}, this->statistics, this->rows,
                          this->totals());
      return true;
    }
  };

  struct Summarise {
    COSTATE_HD void operator()(int i, double* statistics, const TileRows& rows,
                               Tile<double> totals) const {
      if (i < FlowStatistics::evaluations) {
        statistics[i] = rows.sum(totals, i);
      } else {
        statistics[i] = i == FlowStatistics::evaluations ? rows.evaluations() : rows.live_count();
      }
    }
  };
};

template <class T, class Chain>
class FlowGradientJob : public FlowJob<T, Chain> {
 public:
  using Task = FlowGradientTask<Chain>;
  static constexpr int live_rows = FlowStatistics::live_rows;

  /// Reuses the memory of `result`, so that a steady training step allocates nothing.
  FlowGradientJob(const char* operation, const Flow<T>& flow, const BatchSource& batch,
                  const FlowOptions& options, Random noise, FlowGradient<T>& result)
      : FlowJob<T, Chain>(operation, flow, result.values_, batch, options, noise,
                          /*differentiable=*/true),
        result_(result),
        norms_(Access::inner(flow).norms) {
    this->call.sums = {result.values_.layout->size, FlowStatistics::count};
  }

  template <class Memory>
  Task bind(Memory& memory) {
    return {this->bind_flow(memory)};
  }

  /// Makes this a step of training, which moves the running statistics toward the batch's.
  void train_on(const Tiling& tiling) {
    require(tiling.batch_rows != 1 || norms_.empty(), this->call.operation,
            ": a batch of one row has no variance for the flow's batch norm to follow. Use at "
            "least 2 rows a batch, or a flow without batch_norm.");
    trains_ = true;
  }

  FlowLoss finish(const double* totals, const Tiling& tiling) {
    const double* const statistics = totals + this->call.sums.gradient;
    static_cast<FlowLoss&>(result_) = loss(statistics, tiling);
    const double rows = statistics[live_rows];
    if constexpr (Chain::traits.streamed) {
      std::vector<double> sums(totals, statistics);
      this->chain().conclude({rows, sums.data(), &result_.edit_next_state()});
      result_.assign(this->call.parameters.layout, sums.data(), 1 / rows, this->call.operation);
    } else {
      result_.assign(this->call.parameters.layout, totals, 1 / rows, this->call.operation);
    }
    for (std::size_t n = 0; trains_ && n < norms_.size(); ++n) {
      const MovingNormBlocks& norm = norms_[n];
      Vector<T>& mean = next_state(norm.mean);
      Vector<T>& variance = next_state(norm.variance);
      for (int i = 0; i < norm.mean.size; ++i) {
        MovingNorm<T>::follow(mean[i], variance[i], totals[norm.mean.offset + i],
                              totals[norm.variance.offset + i], rows);
      }
    }
    return static_cast<const FlowLoss&>(result_);
  }

  [[nodiscard]] FlowLoss loss(const double* statistics, const Tiling& tiling) const {
    const double rows = live_rows_of(statistics[live_rows], tiling, this->call.operation);
    FlowLoss result{.nll = -statistics[FlowStatistics::log_density] / rows,
                    .kinetic = statistics[FlowStatistics::kinetic] / rows,
                    .jacobian = statistics[FlowStatistics::jacobian] / rows,
                    .evaluations = statistics[FlowStatistics::evaluations] / rows,
                    .failed_rows = tiling.batch_rows - static_cast<Index>(rows)};
    result.loss = result.nll + this->options().kinetic_weight * result.kinetic +
                  this->options().jacobian_weight * result.jacobian;
    if (this->options().objective == FlowObjective::matching) result.nll = not_a_number<double>();
    return result;
  }

  [[nodiscard]] bool completes_on_host() const {
    if constexpr (Chain::traits.streamed) {
      return this->chain().concludes();
    } else {
      return false;
    }
  }
  [[nodiscard]] static std::span<const int> required() { return {}; }
  [[nodiscard]] std::span<const MovingNormBlocks> norms() const { return norms_; }

 private:
  /// It starts as the block's present values.
  Vector<T>& next_state(Param block) {
    return result_.edit_next_state()[block.block] =
               this->call.parameters.values.segment(block.offset, block.size);
  }

  FlowGradient<T>& result_;
  std::span<const MovingNormBlocks> norms_;
  bool trains_ = false;
};

/// Returns `run(job, tiling)`, with the gradient's job for the kind of flow that this is.
template <class T, DeviceSet Devices, class Run>
FlowLoss with_gradient_job(const Devices& devices, const Run& run, const char* operation,
                           const Flow<T>& flow, const BatchSource& batch,
                           const FlowOptions& options, Random noise, FlowGradient<T>& result) {
  const auto with = [&]<class Chain>(std::type_identity<Chain>) {
    return with_job<FlowGradientJob<T, Chain>>(devices, run, operation, flow, batch, options, noise,
                                               result);
  };
  if (options.objective == FlowObjective::matching)
    return with(std::type_identity<MatchingChain<T, HostTeamOf<Devices>>>());
  return with_chain<HostTeamOf<Devices>>(flow, with);
}

}  // namespace detail

/// The mean loss of the rows of `data`, and its gradient. The flow is left as it is.
template <class T, detail::DeviceSet Devices>
FlowGradient<T> loss_gradient(const Devices& devices, const Flow<T>& flow, const Rows& data,
                              const FlowOptions& options = {}) {
  FlowGradient<T> result;
  const auto run = [&](auto& job, const detail::Tiling& tiling) {
    return detail::run_tiles(devices, job, tiling);
  };
  detail::with_gradient_job(devices, run, "loss_gradient", flow, {detail::Access::inner(data)},
                            options, Random(options.noise_seed), result);
  return result;
}

}  // namespace costate
