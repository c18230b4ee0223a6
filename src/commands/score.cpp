#include <fmt/format.h>

#include <iostream>

#include "commands/activity.hpp"
#include "commands/inputs.hpp"
#include "commands/setup.hpp"
#include "data/cells.hpp"
#include "runtime/sweep.hpp"

namespace costate::program {
namespace {

/// The rows to score in one call: few enough to show progress, and enough to fill the workers.
Index rows_at_a_time(const Workers& workers, const FlowConfig& flow, const FlowOptions& options,
                     Index rows) {
  // The noise that is drawn for a row depends on its place in the call.
  if (!flow.image.shape.empty() || (options.trace == Trace::hutchinson && options.noise == nullptr))
    return rows;
  return std::max(rows / 100, workers.count() * (workers.on_gpus() ? rows_to_fill_gpus : 128));
}

/// The place among all of the source's rows of one that was not dropped.
Index place_in_source(Index row, const std::vector<Index>& dropped) {
  for (const Index place : dropped) row += place <= row ? 1 : 0;
  return row;
}

template <class T>
Vector<double> score_rows(const Workers& workers, const Flow<T>& flow, const Inputs& inputs,
                          const FlowOptions& options) {
  const Index rows = inputs.data.rows();
  const Index most = rows_at_a_time(workers, flow.config(), inputs.with_noise(options), rows);
  Activity activity(fmt::format("Scoring {} rows", rows));
  if (most >= rows && inputs.dropped.empty())
    return workers.log_density(flow, inputs.data, inputs.with_noise(options));
  Vector<double> scores(rows);
  for (Index first = 0; first < rows; first += most) {
    const Inputs part = inputs.part(first, std::min(most, rows - first));
    try {
      scores.segment(first, part.data.rows()) =
          workers.log_density(flow, part.data, part.with_noise(options));
    } catch (const SolveError& error) {
      throw SolveError("log_density", place_in_source(first + error.row(), inputs.dropped),
                       {error.status(), error.time()});
    }
    activity.set(fmt::format("Scored {} of {} rows", first + part.data.rows(), rows));
  }
  return scores;
}

/// A line for each row of the source, so that the two can be put side by side.
void print_scores(const Vector<double>& scores, const std::vector<Index>& dropped) {
  auto next_dropped = dropped.begin();
  for (Index place = 0, row = 0; place < scores.size() + std::ssize(dropped); ++place) {
    const bool missing = next_dropped != dropped.end() && *next_dropped == place;
    if (missing) ++next_dropped;
    std::cout << (missing ? "nan" : shortest(scores[row++])) << '\n';
  }
}

}  // namespace

int run_score(const ScoreArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() {
    const Workers workers = make_workers(arguments.solver, launch);
    const FlowModel<T> model = load_model<T>(arguments.model);
    const FlowOptions options =
        make_options(arguments.solver, fine_tolerance(arguments.solver), model.flow.config());
    const Inputs inputs = read_inputs(arguments, model.columns, model.flow.config(), model.notes);
    const Vector<double> scores = score_rows(workers, model.flow, inputs, options);
    print_scores(scores, inputs.dropped);
    std::cerr << fmt::format("Mean negative log density of {} rows: {}{}\n", scores.size(),
                             density_text(model.flow, -scores.mean()), trace_remark(options));
    return 0;
  });
}

}  // namespace costate::program
