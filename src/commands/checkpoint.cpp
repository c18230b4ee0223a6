#include "commands/checkpoint.hpp"

#include "commands/flow_weights.hpp"
#include "commands/outputs.hpp"

namespace costate::program {
namespace {

constexpr const char* run_note = "training";
constexpr const char* finish_note = "finished";
constexpr const char* average_attachment = "training.average";
constexpr const char* held_out_attachment = "training.held_out";

std::string note_text(const nlohmann::json& note) {
  return note.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Tensor curve_tensor(const std::vector<CurvePoint>& curve) {
  Tensor tensor{{std::ssize(curve), 2}, Vector<double>(2 * std::ssize(curve))};
  Index at = 0;
  for (const auto& [step, loss] : curve) {
    tensor.values[at++] = step;
    tensor.values[at++] = loss;
  }
  return tensor;
}

std::vector<CurvePoint> curve_in(const Tensor& tensor) {
  std::vector<CurvePoint> curve;
  for (Index at = 0; at + 1 < tensor.values.size(); at += 2)
    curve.push_back({tensor.values[at], tensor.values[at + 1]});
  return curve;
}

/// A row each for the values, the velocity and the variance.
template <class T>
Tensor weights_tensor(const FlowModel<T>& model) {
  Matrix<T> rows = Matrix<T>::Zero(3, model.flow.parameters().size());
  rows.row(0) = flat_weights(model.flow);
  if (model.optimizer && model.optimizer->steps > 0) {
    rows.row(1) = model.optimizer->velocity;
    rows.row(2) = model.optimizer->variance;
  }
  return {{3, rows.cols()},
          rows.template reshaped<Eigen::RowMajor>().template cast<double>(),
          sizeof(T) == 4};
}

template <class T>
FlowModel<T> best_model(const FlowModel<T>& like, const Tensor& weights, std::int64_t steps) {
  const Index size = like.flow.parameters().size();
  detail::require(
      weights.shape == std::vector<Index>{3, size} && weights.values.allFinite() && steps >= 0,
      "its best model does not fit the flow.");
  const auto row = [&](Index i) -> Vector<T> {
    return weights.values.segment(i * size, size).template cast<T>();
  };
  FlowModel<T> model = model_like(like, with_weights(like.flow, row(0)), {});
  if (like.optimizer) model.optimizer = {like.optimizer->rule, steps, row(1), row(2)};
  return model;
}

/// Calls `read` with the note, and words what goes wrong.
auto read_note(const std::string& path, const std::string& note, const auto& read) {
  try {
    return read(detail::parse_json(path, note));
  } catch (const nlohmann::json::exception& error) {
    detail::fail_file(path, "its checkpoint is damaged: ", error.what());
  } catch (const UsageError& error) {
    detail::fail_file(path, "its checkpoint is damaged: ", error.what());
  }
}

}  // namespace

void rewind_run(RunState& state, std::int64_t step) {
  state.skipped_in_a_row = 0;
  state.bad_checks_in_a_row = 0;
  if (state.took_over_at > step) state.took_over_at = step;
  for (std::vector<CurvePoint>* const curve : {&state.curves.training, &state.curves.validation})
    std::erase_if(*curve,
                  [&](const CurvePoint& point) { return point.x > static_cast<double>(step); });
}

template <class T>
void attach_run(FlowModel<T>& model, const RunState& state, const Vector<T>& average,
                const FlowModel<T>* best) {
  nlohmann::json note{{"flags", state.flags},
                      {"data_fingerprint", state.data_fingerprint},
                      {"starting_loss", state.starting_loss},
                      {"skipped", state.skipped},
                      {"skipped_in_a_row", state.skipped_in_a_row},
                      {"bad_checks_in_a_row", state.bad_checks_in_a_row}};
  if (state.seconds > 0) note["seconds"] = state.seconds;
  if (state.took_over_at) note["took_over_at"] = *state.took_over_at;
  model.attachments[average_attachment] =
      detail::finite_tensor("train", average_attachment, {average.size()}, average);
  if (best != nullptr) {
    note["best_steps"] = steps_of(*best);
    model.attachments["training.best"] = weights_tensor(*best);
  }
  model.notes[run_note] = note_text(note);
  model.attachments["training.losses"] = curve_tensor(state.curves.training);
  model.attachments["training.validation"] = curve_tensor(state.curves.validation);
}

template <class T>
std::optional<UnfinishedRun<T>> detach_run(const std::string& path, FlowModel<T>& model) {
  const auto entry = model.notes.extract(run_note);
  if (entry.empty()) return std::nullopt;
  const auto take = [&](const char* name) {
    auto attachment = model.attachments.extract(name);
    detail::require(!attachment.empty(), "it lacks '", name, "'.");
    return std::move(attachment.mapped());
  };
  return read_note(path, entry.mapped(), [&](const nlohmann::json& note) {
    UnfinishedRun<T> run;
    RunState& state = run.state;
    note.at("flags").get_to(state.flags);
    state.data_fingerprint = detail::integer_in<std::int64_t>(note.at("data_fingerprint"));
    note.at("starting_loss").get_to(state.starting_loss);
    state.skipped = detail::integer_in<std::int64_t>(note.at("skipped"));
    state.skipped_in_a_row = detail::integer_in<int>(note.at("skipped_in_a_row"));
    state.bad_checks_in_a_row = detail::integer_in<int>(note.at("bad_checks_in_a_row"));
    detail::require(state.skipped >= 0 && state.skipped < std::int64_t{1} << 40, "it has skipped ",
                    state.skipped, " batches.");
    state.curves = {curve_in(take("training.losses")), curve_in(take("training.validation"))};
    state.seconds = note.value("seconds", 0.0);
    run.average = flat_weights(model.flow);
    if (model.attachments.contains(average_attachment)) {
      const Vector<double> average = take(average_attachment).values;
      detail::require(average.size() == run.average.size() && average.allFinite(),
                      "its average does not fit the flow.");
      run.average = average.cast<T>();
    } else {
      state.took_over_at = steps_of(model);
    }
    if (note.contains("took_over_at")) {
      state.took_over_at = detail::integer_in<std::int64_t>(note.at("took_over_at"));
      detail::require(state.took_over_at >= 0 && state.took_over_at <= steps_of(model),
                      "its run begins after its last step.");
    }
    if (note.contains("best_steps")) {
      const Tensor weights = take("training.best");
      run.best =
          best_model(model, weights, detail::integer_in<std::int64_t>(note.at("best_steps")));
    }
    return run;
  });
}

template void attach_run(FlowModel<float>&, const RunState&, const Vector<float>&,
                         const FlowModel<float>*);
template void attach_run(FlowModel<double>&, const RunState&, const Vector<double>&,
                         const FlowModel<double>*);
template std::optional<UnfinishedRun<float>> detach_run(const std::string&, FlowModel<float>&);
template std::optional<UnfinishedRun<double>> detach_run(const std::string&, FlowModel<double>&);

void note_finish(Notes& notes, const Flags& flags, Finish finish) {
  nlohmann::json note{{"flags", flags}, {"steps", finish.steps}};
  if (finish.seconds > 0) note["seconds"] = finish.seconds;
  notes[finish_note] = note_text(note);
}

std::optional<Finish> detach_finish(const std::string& path, Notes& notes) {
  const auto entry = notes.extract(finish_note);
  if (entry.empty()) return std::nullopt;
  return read_note(path, entry.mapped(), [](const nlohmann::json& note) {
    return Finish{detail::integer_in<std::int64_t>(note.at("steps")), note.value("seconds", 0.0)};
  });
}

bool is_checkpoint(const Notes& notes) { return notes.contains(run_note); }

Flags flags_in(const std::string& path, const Notes& notes) {
  const auto entry = notes.find(is_checkpoint(notes) ? run_note : finish_note);
  if (entry == notes.end()) return {};
  return read_note(path, entry->second,
                   [](const nlohmann::json& note) { return note.at("flags").get<Flags>(); });
}

void attach_held_out(Attachments& attachments, const Vector<double>& fingerprints) {
  attachments[held_out_attachment] = {{fingerprints.size()}, fingerprints};
}

std::optional<Vector<double>> detach_held_out(Attachments& attachments) {
  const auto entry = attachments.extract(held_out_attachment);
  if (entry.empty()) return std::nullopt;
  return entry.mapped().values;
}

std::optional<std::string> side_checkpoint(const std::string& out) {
  if (!detail::is_replaceable(out)) return std::nullopt;
  std::error_code ignored;
  return (std::filesystem::is_symlink(out, ignored) ? detail::target_of(out).string() : out) +
         ".checkpoint";
}

std::string checkpoint_file(const std::string& out, bool resumes) {
  const bool occupied = resumes ? holds_other_than(out, FileKind::checkpoint) : holds_anything(out);
  return occupied ? side_checkpoint(out).value_or(out) : resumed_file(out);
}

std::string resumed_file(const std::string& out) {
  std::error_code ignored;
  const std::optional<std::string> side = side_checkpoint(out);
  return side && std::filesystem::exists(*side, ignored) ? *side : out;
}

Flags flags_to_resume(const std::string& out) {
  const std::string path = resumed_file(out);
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return {};
  if (!detail::is_replaceable(path))
    detail::fail_file(
        path,
        "--resume reads --out back, so it must be an ordinary file, and not standard output.");
  const Notes notes = load_model<double>(path).notes;
  Flags flags = flags_in(path, notes);
  // A finished run has used up its length, which must not cut short a new one of the other kind.
  if (!is_checkpoint(notes)) {
    for (const char* length : {"--iters", "--seconds"}) flags.erase(length);
  }
  return flags;
}

}  // namespace costate::program
