#pragma once

#include <costate/models/detail/flow_tile.hpp>
#include <costate/parameter_gradient.hpp>
#include <costate/sharding/cpu.hpp>

#include <cstdint>
#include <span>

namespace costate {
namespace detail {
template <class T, class SomeTeam>
class FlowGradientJob;
}  // namespace detail

/// Means over the rows of a batch that did not fail.
struct FlowLoss {
  /// `nll` plus the weighted penalties.
  double loss = 0;
  /// The negative log-likelihood, in nats and in the units of the data.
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
 private:
  template <class, class>
  friend class detail::FlowGradientJob;

  detail::Snapshot<T> values_;
  Vector<double> sums_;  // Laid out like the parameters; the norms' statistics are in it.
  double rows_ = 0;
};

namespace detail {

template <class T, class SomeTeam = CpuTeam>
class FlowGradientJob final : public TileJob {
 public:
  /// Reuses the memory of `result`, so that a steady training step allocates nothing.
  static void run_on(const Cpu& devices, const Flow<T>& flow,
                     const Eigen::Ref<const Matrix<double>>& data, const FlowOptions& options,
                     Random noise, FlowGradient<T>& result, const char* operation);

  /// Moves the running statistics of the flow's norms toward those of the batch behind `result`.
  static void update_norms(Flow<T>& flow, const FlowGradient<T>& result) {
    const double rows = result.rows_;
    if (rows < 2) return;  // One row has no variance.
    for (const MovingNormBlocks& norm : flow.norms()) {
      auto mean = flow.parameters().edit(norm.mean);
      auto variance = flow.parameters().edit(norm.variance);
      for (int i = 0; i < flow.features(); ++i) {
        const double shift = result.sums_[norm.mean.offset + i] / rows;
        const double squares = result.sums_[norm.variance.offset + i] - rows * shift * shift;
        const double batch_variance = std::max(squares, 0.0) / (rows - 1);
        mean[i] += static_cast<T>(MovingNorm<T>::momentum * shift);
        variance[i] += static_cast<T>(MovingNorm<T>::momentum * (batch_variance - variance[i]));
      }
    }
  }

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return measure<Work>(lanes_, call_);
  }
  [[nodiscard]] SumShape sum_shape() const override {
    return {size() + statistic_count, bins_for<T>};
  }

  void run(RowRange range, std::byte* workspace, SharedSums& sums) const override {
    Arena arena(workspace, lanes_);
    Work work(arena, call_);
    TileRows& rows = work.tile.rows();
    rows.start(range);
    rows.differentiate([&] { work.tile.forward(data_, range); },
                       [&] {
                         std::fill_n(work.gradient, size(), T(0));
                         work.tile.backward(work.gradient);
                       },
                       call_.options.solver.keep_good_rows, call_.operation);

    sums.add(std::span<const T>(work.gradient, size()));
    sums[size() + log_density].add(rows.sum(work.tile.log_density()));
    sums[size() + kinetic].add(rows.sum(work.tile.kinetic()));
    sums[size() + jacobian].add(rows.sum(work.tile.jacobian()));
    sums[size() + evaluations].add(rows.evaluations());
    sums[size() + live_rows].add(rows.live_count());
  }

  void finish(const double* totals) override {
    const double* const statistics = totals + size();
    const double rows = statistics[live_rows];
    if (rows == 0) {
      throw Error(message(call_.operation,
                          ": every row of the batch failed. Run it without "
                          "keep_good_rows to learn why."));
    }
    result_.assign(call_.values.layout, totals, 1 / rows, call_.operation);
    result_.sums_ = Eigen::Map<const Vector<double>>(totals, call_.values.layout->size);
    result_.rows_ = rows;
    result_.nll = -statistics[log_density] / rows;
    result_.kinetic = statistics[kinetic] / rows;
    result_.jacobian = statistics[jacobian] / rows;
    result_.loss = result_.nll + call_.options.kinetic_weight * result_.kinetic +
                   call_.options.jacobian_weight * result_.jacobian;
    result_.evaluations = statistics[evaluations] / rows;
    result_.failed_rows = data_.rows() - static_cast<Index>(rows);
  }

 private:
  // The sums that follow the gradient.
  enum Statistic : std::uint8_t {
    log_density,
    kinetic,
    jacobian,
    evaluations,
    live_rows,
    statistic_count
  };

  struct Work {
    T* gradient;
    FlowTile<T, DifferentiableSolve, SomeTeam> tile;

    Work(Arena& arena, const FlowCall<T>& call)
        : gradient(arena.array<T>(static_cast<std::size_t>(call.values.layout->size))),
          tile(arena, call) {}
  };

  FlowGradientJob(const FlowCall<T>& call, const Eigen::Ref<const Matrix<double>>& data,
                  FlowGradient<T>& result)
      : call_(call),
        data_(data),
        result_(result),
        lanes_(SomeTeam::template lanes_for<T>(call.tiling.tile_rows)) {}

  [[nodiscard]] std::size_t size() const {
    return static_cast<std::size_t>(call_.values.layout->size);
  }

  const FlowCall<T>& call_;
  const Eigen::Ref<const Matrix<double>>& data_;
  FlowGradient<T>& result_;
  int lanes_;
};

// Out of line, so that `extern template` can keep a program to one instantiation.
template <class T, class SomeTeam>
void FlowGradientJob<T, SomeTeam>::run_on(const Cpu& devices, const Flow<T>& flow,
                                          const Eigen::Ref<const Matrix<double>>& data,
                                          const FlowOptions& options, Random noise,
                                          FlowGradient<T>& result, const char* operation) {
  require(data.rows() > 0, operation, ": the batch has no rows.");
  result.values_.take(flow.parameters(), operation);
  FlowCall<T> call(operation, flow, result.values_, options, data.rows(), data.cols(), true);
  call.noise = noise;
  FlowGradientJob job(call, data, result);
  engine_of(devices).run(job, call.tiling);
}

}  // namespace detail

/// The mean loss of the rows of `data`, and its gradient. The flow is left as it is.
template <class T>
FlowGradient<T> loss_gradient(const Cpu& devices, const Flow<T>& flow,
                              const Eigen::Ref<const Matrix<double>>& data,
                              const FlowOptions& options = {}) {
  FlowGradient<T> result;
  detail::FlowGradientJob<T>::run_on(devices, flow, data, options, Random(options.noise_seed),
                                     result, "loss_gradient");
  return result;
}

}  // namespace costate
