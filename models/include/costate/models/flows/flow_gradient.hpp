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

/// A failed row is NaN in both. One outside the bounds of the flow's transform has a log density of
/// minus infinity, and a gradient of NaN.
struct DensityGradient {
  Vector<double> log_density;
  Matrix<double> gradient;  ///< A column for each feature.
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
  // Neither has columns unless each row's results are wanted.
  RowsView<double> log_densities = {};
  RowsView<double> cotangents = {};

  struct Work : Chain::GradientTile {
    const FlowGradientTask& task;

    COSTATE_HD Work(Arena& arena, const FlowGradientTask& given)
        : Chain::GradientTile(arena, given), task(given) {}

    COSTATE_HD bool run(Team auto team, RowRange range) {
      if (!this->rows.differentiate(team, range, *this)) return false;
      team.for_each_index(FlowStatistics::count, Summarise{}, this->statistics, this->rows,
                          this->totals());
      this->rows.store(team, range, task.log_densities, this->totals(), not_a_number<double>());
      this->rows.store(team, range, task.cotangents, this->cotangents(), not_a_number<double>());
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

  /// Reuses the memory of `result`, so that a steady training step allocates nothing. `by_row` is
  /// null, or has room for each row's results.
  FlowGradientJob(const char* operation, const Flow<T>& flow, const BatchSource& batch,
                  const FlowOptions& options, Random noise, FlowGradient<T>& result,
                  DensityGradient* by_row)
      : FlowJob<T, Chain>(operation, flow, result.values_, batch, options, noise,
                          /*differentiable=*/true),
        result_(result),
        by_row_(by_row),
        norms_(Access::inner(flow).norms) {
    this->call.sums = {result.values_.layout->size, FlowStatistics::count};
    if (!this->transforms_rows()) return;
    const Matrix<double>& rows = this->take_rows();
    this->transform_rows();
    if (by_row == nullptr)
      require_within_bounds(operation, this->transform(), rows, this->rows_outside());
  }

  template <class Memory>
  Task bind(Memory& memory) {
    if (by_row_ == nullptr) return {this->bind_flow(memory)};
    return {this->bind_flow(memory), memory.output(by_row_->log_density.data(), 1),
            output_to(memory, by_row_->gradient)};
  }

  /// Makes this a step of training, which moves the running statistics toward the batch's.
  void train_on(const Tiling& tiling) {
    require(tiling.batch_rows != 1 || norms_.empty(), this->call.operation,
            ": a batch of one row has no variance for the flow's batch norm to follow. Use at "
            "least 2 rows a batch, or a flow without batch_norm.");
    trains_ = true;
    if (this->transforms_rows() && this->transform().rounds())
      this->transform_rows(this->noise().stream(rounding_stream), tiling.first);
  }

  FlowLoss finish(const double* totals, const Tiling& tiling) {
    if (by_row_ != nullptr) {
      finish_rows();
      return {};
    }
    const double* const statistics = totals + this->call.sums.gradient;
    static_cast<FlowLoss&>(result_) = loss(statistics, tiling);
    const double rows = statistics[live_rows];
    std::vector<double> concluded;
    if constexpr (Chain::traits.streamed) {
      if (completes_on_host()) {
        concluded.assign(totals, statistics);
        this->chain().conclude({rows, concluded.data(), &result_.edit_next_state()});
      }
    }
    result_.assign(this->call.parameters.layout, concluded.empty() ? totals : concluded.data(),
                   1 / rows, this->call.operation);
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
  /// The blocks have the low numbers.
  static constexpr std::uint64_t rounding_stream = ~std::uint64_t{0};

  void finish_rows() {
    Matrix<double>& gradient = by_row_->gradient;
    gradient.array().rowwise() /=
        -this->flow().standardization().scale.head(gradient.cols()).transpose().array();
    Matrix<double>& rows = this->given_rows();
    for (Index row = 0; row < rows.rows(); ++row)
      this->transform().pull_back(&rows(row, 0), &gradient(row, 0));
    for (const Index row : this->rows_outside()) {
      gradient.row(row).setConstant(not_a_number<double>());
      by_row_->log_density[row] = minus_infinity();
    }
  }

  /// It starts as the block's present values.
  Vector<T>& next_state(Param block) {
    return result_.edit_next_state()[block.block] =
               this->call.parameters.values.segment(block.offset, block.size);
  }

  FlowGradient<T>& result_;
  DensityGradient* by_row_;
  std::span<const MovingNormBlocks> norms_;
  bool trains_ = false;
};

/// Returns `run(job, tiling)`, with the gradient's job for the kind of flow that this is.
template <class T, DeviceSet Devices, class Run>
FlowLoss with_gradient_job(const Devices& devices, const Run& run, const char* operation,
                           const Flow<T>& flow, const BatchSource& batch,
                           const FlowOptions& options, Random noise, FlowGradient<T>& result,
                           DensityGradient* by_row = nullptr) {
  const auto with = [&]<class Chain>(std::type_identity<Chain>) {
    return with_job<FlowGradientJob<T, Chain>>(devices, run, operation, flow, batch, options, noise,
                                               result, by_row);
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
