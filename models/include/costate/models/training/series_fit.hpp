#pragma once

// The objective of dynamics: a loss between their states and observed series.

#include <costate/models/flows/moving_norm.hpp>
#include <costate/nn/series/series_seed.hpp>
#include <costate/sharding/calls/gradient_job.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace costate {

struct SeriesLoss {
  /// The mean over the rows of a batch that did not fail.
  double loss = 0;
  Index failed_rows = 0;
};

namespace detail {

/// Rows of a SeriesTable, with the problem that they were taken out of. That has no rows left, so
/// a step neither checks nor copies the data set.
template <class T, class F>
struct SeriesBatch : BatchSource {
  std::shared_ptr<Problem<T, F>> problem = nullptr;
  SeriesColumns columns = {};
};

/// Its task is that of `loss_gradient`, so the two share their kernels.
template <class T, class F, class Loss>
class SeriesStepJob : public GradientJob<Problem<T, F>, SeriesSeed<T, Loss>> {
  using Base = GradientJob<Problem<T, F>, SeriesSeed<T, Loss>>;

 public:
  static constexpr int live_rows = GradientStatistics::live_rows;

  SeriesStepJob(const SeriesBatch<T, F>& batch, const Parameters<T>& parameters, const Loss& loss,
                std::int64_t number, ParameterGradient<T>& result)
      : Base(with_values(*batch.problem, parameters), {loss, batch, batch.columns},
             batch.problem->operation),
        number_(number),
        required_(this->required_reads()),
        gradient_(result) {
    this->call.rows = batch.rows.rows;
    this->call.particulars.add_each(number);
  }

  template <class Memory>
  typename Base::Task bind(Memory& memory) {
    typename Base::Task task = Base::bind(memory);
    // Each batch drops other units.
    task.dropout.random = task.dropout.random.stream(static_cast<std::uint64_t>(number_));
    return task;
  }

  SeriesLoss finish(const double* totals, const Tiling& tiling) {
    const double* const statistics = totals + this->call.sums.gradient;
    const SeriesLoss result = loss(statistics, tiling);
    const LossGradient<T> mean = Base::finish(totals, tiling, 1 / statistics[live_rows]);
    gradient_ = static_cast<const ParameterGradient<T>&>(mean);
    return result;
  }

  [[nodiscard]] SeriesLoss loss(const double* statistics, const Tiling& tiling) const {
    const double rows = live_rows_of(statistics[live_rows], tiling, this->call.operation);
    return {statistics[GradientStatistics::loss] / rows,
            tiling.batch_rows - static_cast<Index>(rows)};
  }
  [[nodiscard]] std::span<const int> required() const { return required_; }
  [[nodiscard]] static std::span<const MovingNormBlocks> norms() { return {}; }

 private:
  static Problem<T, F>& with_values(Problem<T, F>& problem, const Parameters<T>& parameters) {
    problem.parameters.take(parameters, problem.operation);
    return problem;
  }

  std::int64_t number_;
  std::vector<int> required_;
  ParameterGradient<T>& gradient_;
};

template <class T, class F, class RowLoss>
class SeriesFit {
 public:
  using Scalar = T;
  using Batch = SeriesBatch<T, F>;
  using Loss = SeriesLoss;

  SeriesFit(F dynamics, Parameters<T>& parameters, RowLoss loss, Options options)
      : dynamics_(std::move(dynamics)),
        parameters_(&parameters),
        loss_(std::move(loss)),
        options_(std::move(options)) {}

  [[nodiscard]] Parameters<T>& parameters() const { return *parameters_; }
  [[nodiscard]] Workload workload() const { return workload_of<T>(dynamics_); }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const ParameterGradient<T>& gradient() const { return gradient_; }

  /// Checks series, and lays them out in `rows`. The result does not yet say where those are. If
  /// one process refuses its series, all do.
  Batch tabulate(const Processes& processes, const char* operation, InitialValues<T> initial,
                 Times times, const Targets& targets, Matrix<double>& rows) const {
    const int longest = longest_list(processes, Access::inner(times));
    Batch batch;
    together(processes, [&] {
      batch.problem = std::make_shared<Problem<T, F>>(make_problem(
          operation, dynamics_, *parameters_, std::move(initial), std::move(times), options_));
      SeriesTable table = detail::tabulate(*batch.problem, loss_, Access::inner(targets), longest);
      rows = std::move(table.values);
      batch.columns = table.columns;
    });
    batch.problem->repeat_rows(0);
    batch.problem->operation = "Trainer::step";
    return batch;
  }

  template <DeviceSet Devices, class Run>
  SeriesLoss with_step(const Devices& devices, const Run& run, const Batch& batch,
                       std::int64_t number) {
    return with_job<SeriesStepJob<T, F, RowLoss>>(devices, run, batch, *parameters_, loss_, number,
                                                  gradient_);
  }

 private:
  F dynamics_;
  Parameters<T>* parameters_;
  RowLoss loss_;
  Options options_;
  ParameterGradient<T> gradient_;
};

}  // namespace detail
}  // namespace costate
