#pragma once

// How training scores some rows. Higher is better.

#include "commands/plan.hpp"
#include "commands/setup.hpp"

namespace costate::program {

/// The least draws of noise in one group of rows. Enough keep several workers busy, and tell small
/// gains from the noise. A short run takes fewer, so that checks stay near a tenth of its time.
inline Index draws_for(const Plan& plan, bool images) {
  if (images) return 16;
  return static_cast<Index>(std::clamp(
      static_cast<double>(plan.steps) * static_cast<double>(plan.batch_size) / 4500, 128.0, 512.0));
}

/// Minus the loss of flow matching, for each of a few groups of the rows. A log density would take
/// a thousand times as long. The noise is the same at every check, so checks can be compared.
template <class T>
Vector<double> matching_scores(const Workers& workers, const Flow<T>& flow,
                               const Matrix<double>& rows, Index draws) {
  Vector<double> scores(std::min<Index>(rows.rows(), flow.is_for_images() ? 4 : 12));
  for (Index group = 0; group < scores.size(); ++group) {
    const Index first = group * rows.rows() / scores.size();
    const Index count = (group + 1) * rows.rows() / scores.size() - first;
    const FlowOptions options{.noise_seed = static_cast<std::uint64_t>(group),
                              .objective = FlowObjective::matching};
    const Matrix<double> repeated =
        rows.middleRows(first, count).replicate((draws - 1) / count + 1, 1);
    scores[group] = -workers.loss_gradient(flow, repeated, options).loss;
  }
  return scores;
}

/// Always adaptive and accurate, so that a flow which only exploits its solver's error is seen.
/// Flow matching has no solver to exploit.
inline FlowOptions evaluation_options(const TrainArguments& arguments, const Plan& plan,
                                      Trace trace) {
  double tolerance = plan.matches() ? 1e-4 : 1e-5;
  if (arguments.solver.tf32) tolerance = detail::finest_tf32_rtol;
  return {.solver = {.rtol = tolerance, .atol = tolerance, .max_steps = 10'000}, .trace = trace};
}

/// Hutchinson's vectors are the same at every check, so most of their noise cancels between two.
template <class T>
Vector<double> check_scores(const TrainArguments& arguments, const Plan& plan,
                            const Workers& workers, const Flow<T>& flow, const Matrix<double>& rows,
                            Index draws) {
  if (plan.matches()) return matching_scores(workers, flow, rows, draws);
  const Trace trace = flow.features() > 4 ? Trace::hutchinson : Trace::exact;
  return workers.log_density(flow, rows, evaluation_options(arguments, plan, trace));
}

/// Scores the end of a run by its log density, on as many of some rows as take about a second.
class FinalScore {
 public:
  template <class T>
  FinalScore(const TrainArguments& arguments, const Plan& plan, const Flow<T>& flow,
             const Matrix<double>& rows)
      : options_(evaluation_options(
            arguments, plan,
            flow.features() > 64 || flow.is_for_images() ? Trace::hutchinson : Trace::exact)) {
    const auto affordable = static_cast<Index>(1e9 / cost_of_row(flow, options_.trace));
    rows_ = rows.topRows(
        std::min(rows.rows(), std::max<Index>(affordable, flow.is_for_images() ? 16 : 128)));
  }

  [[nodiscard]] Index rows() const { return rows_.rows(); }

  /// The mean negative log density.
  template <class T>
  [[nodiscard]] double loss(const Workers& workers, const Flow<T>& flow) const {
    return -workers.log_density(flow, rows_, options_).mean();
  }

 private:
  FlowOptions options_;
  Matrix<double> rows_;
};

}  // namespace costate::program
