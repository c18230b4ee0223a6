#pragma once

// A checkpoint is a model file that also holds what its run needs in order to go on exactly.
// docs/files.md defines the format.

#include <cstdint>
#include <optional>
#include <string>

#include "commands/arguments.hpp"
#include "plot/training_plot.hpp"
#include "runtime/model_files.hpp"

namespace costate::program {

template <class T>
std::int64_t steps_of(const FlowModel<T>& model) {
  return model.optimizer ? model.optimizer->steps : 0;
}

struct RunState {
  Flags flags;
  std::int64_t data_fingerprint = 0;
  double starting_loss = 0;
  std::int64_t skipped = 0;
  int skipped_in_a_row = 0;
  int bad_checks_in_a_row = 0;
  double seconds = 0;  // Those spent so far, if there is a budget.
  /// The step at which the run took over weights that it had not made from this data and loss.
  std::optional<std::int64_t> took_over_at = {};
  LossCurves curves = {};
};

/// Takes a run that has failed back to an earlier step, to go on from there.
void rewind_run(RunState& state, std::int64_t step);

template <class T>
struct UnfinishedRun {
  RunState state;
  Vector<T> average;  // Of the weights.
  std::optional<FlowModel<T>> best;
};

/// A model like another, but for its flow and its optimiser.
template <class T>
FlowModel<T> model_like(const FlowModel<T>& like, Flow<T> flow,
                        std::optional<typename Optimizer<T>::State> optimizer) {
  return {std::move(flow), like.columns,     std::move(optimizer),
          like.notes,      like.attachments, like.categories};
}

/// `best` may be null.
template <class T>
void attach_run(FlowModel<T>& model, const RunState& state, const Vector<T>& average,
                const FlowModel<T>* best);

/// Takes the run out of a model that was read from `path`, if it holds one.
template <class T>
std::optional<UnfinishedRun<T>> detach_run(const std::string& path, FlowModel<T>& model);

using Notes = std::map<std::string, std::string>;

/// Whether a model's notes are those of a run that has not finished.
bool is_checkpoint(const Notes& notes);

/// The deciding flags of the run that wrote the model at `path`, if its notes have them.
Flags flags_in(const std::string& path, const Notes& notes);

/// What a finished run leaves in its model, which may be that of an earlier step.
struct Finish {
  std::int64_t steps = 0;
  double seconds = 0;  // Of its budget, if it has used one up.
};

void note_finish(Notes& notes, const Flags& flags, Finish finish);

/// Takes that out of the notes of a model that was read from `path`.
std::optional<Finish> detach_finish(const std::string& path, Notes& notes);

using Attachments = std::map<std::string, Tensor>;

/// The fingerprints of the rows that the model has never been trained on.
void attach_held_out(Attachments& attachments, const Vector<double>& fingerprints);
std::optional<Vector<double>> detach_held_out(Attachments& attachments);

/// Where checkpoints go while `out` holds what only a finished run may replace. Empty for a pipe.
std::optional<std::string> side_checkpoint(const std::string& out);

/// The file that a run which writes `out` keeps its checkpoints in. That is `out` only if it
/// is new, or the run `resumes` a checkpoint there.
std::string checkpoint_file(const std::string& out, bool resumes);

/// The file that --resume goes on from, if it exists.
std::string resumed_file(const std::string& out);

}  // namespace costate::program
