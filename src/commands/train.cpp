#include <fmt/format.h>

#include <chrono>
#include <csignal>
#include <iostream>

#include "commands/check_scores.hpp"
#include "commands/checkpoint.hpp"
#include "commands/held_out.hpp"
#include "commands/interruption.hpp"
#include "commands/metrics.hpp"
#include "commands/picture.hpp"
#include "commands/progress.hpp"
#include "commands/setup.hpp"
#include "commands/training_setup.hpp"
#include "commands/validation.hpp"

namespace costate::program {
namespace {

/// Runs `action`, and returns why it failed if the numbers are to blame.
std::optional<std::string> numerical_failure(const auto& action) {
  try {
    action();
    return std::nullopt;
  } catch (const UsageError&) {
    throw;
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

bool is_matching(const Flags& flags) {
  const auto objective = flags.find("--objective");
  return objective != flags.end() && objective->second == std::vector<std::string>{"matching"};
}

constexpr int most_skips_in_a_row = 10;
constexpr int most_bad_checks_in_a_row = 3;

template <class T>
class Training {
 public:
  Training(const TrainArguments& arguments, Workers workers, FlowModel<T> model,
           Matrix<double> data, Metrics metrics)
      : arguments_(arguments),
        workers_(std::move(workers)),
        model_(std::move(model)),
        images_(model_.flow.is_for_images()),
        optimizer_(optimizer_config(arguments, model_.flow.config())),
        trainer_(workers_.trainer(
            model_.flow,
            Optimizer<T>(optimizer_, model_.optimizer.value_or(typename Optimizer<T>::State{})),
            training_options(arguments, model_.flow))),
        batch_size_(batch_size(arguments, model_.flow.config())),
        metrics_(std::move(metrics)),
        checkpoint_(leads() ? checkpoint_file(arguments.out, arguments.resume) : arguments.out) {
    detail::Fingerprint fingerprint;
    fingerprint.add_all(data.reshaped<Eigen::RowMajor>());
    run_ = {arguments.deciding_flags, fingerprint.value()};
    History history{detach_held_out(model_.attachments), {}};
    earlier_ = detach_run(resumed_file(arguments.out), model_);
    if (earlier_) history.unfinished = earlier_->state;
    Split split =
        split_rows(arguments, history, std::move(data), run_.data_fingerprint, 8 * quick_rows());
    training_rows_ = split.training.rows();
    some_training_ = random_rows(split.training, images_ ? quick_rows() : 20'000, Random(0));
    held_out_ = std::move(split.validation);
    trainer_.set_data(std::move(split.training), batch_size_, arguments.seed);
  }

  int run() {
    defer_interruptions();
    // A reader of the metrics or the progress who leaves must not cost the model.
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    announce();
    std::optional<std::string> divergence;
    {
      Progress progress(steps(), arguments_.iters, std::min<Index>(batch_size_, training_rows_));
      begin(progress);
      while (!divergence && steps() < arguments_.iters && !workers_.anywhere(stop_signal() != 0))
        divergence = advance(progress);
    }
    if (divergence) give_up(*divergence);
    if (steps() == arguments_.iters) return finish();

    save_checkpoint(current());
    std::cerr << fmt::format("Stopped after step {} and wrote {}.{}\n", steps(), checkpoint_,
                             detail::is_replaceable(checkpoint_) ? " Add --resume to go on." : "");
    return 128 + (stop_signal() != 0 ? stop_signal() : SIGTERM);
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool leads() const { return workers_.processes().rank() == 0; }
  /// As many rows as are quick to score.
  [[nodiscard]] Index quick_rows() const { return images_ ? 16 : 256; }
  /// The likelihood of images is shown in bits a dimension.
  [[nodiscard]] std::optional<double> shown(std::optional<double> loss) const {
    return images_ && !arguments_.matches() && loss ? bits_per_dimension(model_.flow, *loss) : loss;
  }
  [[nodiscard]] std::int64_t steps() const { return trainer_.steps(); }
  [[nodiscard]] FlowModel<T> current() const {
    return {model_.flow.copy(), model_.columns, trainer_.optimizer().state(), model_.notes,
            model_.attachments};
  }
  [[nodiscard]] Matrix<double> watched_rows() const {
    return some_training_.topRows(std::min(some_training_.rows(), quick_rows()));
  }
  [[nodiscard]] Vector<double> score(const Flow<T>& flow, const Matrix<double>& rows) const {
    return check_scores(arguments_, workers_, flow, rows);
  }

  void announce() const {
    const Flow<T>& flow = model_.flow;
    std::cerr << fmt::format(
        "Training {} parameters on {} x {} values, with {} rows held out, on {}{}\n",
        flow.parameters().size(), training_rows_,
        images_ ? detail::message(detail::shape_text(flow.config().image.shape))
                : fmt::to_string(flow.columns()),
        held_out_.rows(), workers_.description(),
        workers_.on_gpus() ? fmt::format(", with the {} kernels",
                                         workers_.kernels(flow, training_options(arguments_, flow)))
                           : "");
    if (checkpoint_ != arguments_.out) {
      std::cerr << fmt::format(
          "Checkpoints go to {}, and {} is written when the run has finished.\n", checkpoint_,
          arguments_.out);
    }
  }

  void begin(Progress& progress) {
    metrics_.write(arguments_.resume ? "resume" : "start", steps());
    const bool same_data = earlier_ && earlier_->state.data_fingerprint == run_.data_fingerprint;
    const bool same_loss = earlier_ && is_matching(earlier_->state.flags) == arguments_.matches();
    if (std::optional<UnfinishedRun<T>> earlier = std::exchange(earlier_, {})) {
      progress.say(fmt::format("Going on from step {} with that run's flags{}.", steps(),
                               same_data ? "" : ", but on other rows, or in another order"));
      earlier->state.flags = run_.flags;
      earlier->state.data_fingerprint = run_.data_fingerprint;
      run_ = std::move(earlier->state);
      if (!same_loss) run_.curves = {};
      trainer_.skip(run_.skipped);
      if (auto& best = earlier->best)
        best_.offer(score(best->flow, held_out_.rows() > 0 ? held_out_ : watched_rows()),
                    [&] { return std::move(*best); });
    }
    if (arguments_.matches()) run_.curves.quantity = "loss of flow matching";
    if (same_data && same_loss) return;
    run_.starting_loss = -score(model_.flow, watched_rows()).mean();
    // Going on must not replace a model by a worse one.
    if (arguments_.resume) check(progress);
  }

  [[nodiscard]] std::int64_t steps_between_checks() const {
    return std::max<std::int64_t>(25, arguments_.iters / 30);
  }

  /// GPUs take short steps several at a time, which spares them copying the weights.
  [[nodiscard]] std::int64_t steps_to_run() const {
    if (!workers_.on_gpus() || images_) return 1;
    return std::min({std::clamp<std::int64_t>(65'536 / batch_size_, 1, 50),
                     arguments_.iters - steps(),
                     steps_between_checks() - steps() % steps_between_checks()});
  }

  /// Takes some steps, and skips one that fails. Returns why the run cannot go on, if it cannot.
  std::optional<std::string> advance(Progress& progress) {
    std::vector<FlowLoss> losses;
    std::int64_t step = steps();
    const auto cause = numerical_failure([&] { trainer_.run(steps_to_run(), &losses); });
    for (const FlowLoss& loss : losses) note_step(++step, loss, progress);
    if (cause) {
      trainer_.skip();
      ++run_.skipped;
      metrics_.write("skip", steps() + 1, {{"cause", *cause}});
      progress.say(fmt::format("Skipped a batch at step {}. {}", steps() + 1, *cause));
      if (++run_.skipped_in_a_row < most_skips_in_a_row) return std::nullopt;
      return fmt::format("{} batches in a row failed", most_skips_in_a_row);
    }

    const bool last = steps() == arguments_.iters;
    if (run_.bad_checks_in_a_row >= (last ? 1 : most_bad_checks_in_a_row))
      return "the flow has diverged";
    if (!last) checkpoint_if_due(progress);
    return std::nullopt;
  }

  /// A check falls only on the last step of a run, whose weights the flow has.
  void note_step(std::int64_t step, const FlowLoss& loss, Progress& progress) {
    run_.skipped_in_a_row = 0;
    metrics_.write("step", step,
                   {{"loss", loss.loss},
                    {"nll", loss.nll},
                    {"evaluations", loss.evaluations},
                    {"learning_rate", detail::scheduled_rate(optimizer_, step - 1)}});
    if (arguments_.plot)
      run_.curves.training.push_back(
          {static_cast<double>(step), arguments_.matches() ? loss.loss : loss.nll});
    if (step == arguments_.iters || step % steps_between_checks() == 0) check(progress);
    progress.update(step, shown(loss.loss).value_or(0), loss.evaluations, shown(held_out_loss_),
                    step == steps());
  }

  /// Scores the flow accurately, and keeps it if it is the best so far.
  void check(Progress& progress) {
    held_out_loss_.reset();
    Vector<double> scores;
    std::optional<std::string> fault =
        numerical_failure([&] { scores = score(model_.flow, watched_rows()); });
    // Chance does not cost a nat a column, nor as much as the variance of the noise.
    const int slack = arguments_.matches() ? 1 : model_.flow.features();
    if (!fault && -scores.mean() > run_.starting_loss + slack)
      fault =
          fmt::format("The loss rose from {:.12g} to {:.12g}.", run_.starting_loss, -scores.mean());
    run_.bad_checks_in_a_row = fault ? run_.bad_checks_in_a_row + 1 : 0;
    if (!fault && held_out_.rows() > 0)
      fault = numerical_failure([&] { scores = score(model_.flow, held_out_); });
    if (fault) {
      metrics_.write("bad_check", steps(), {{"cause", *fault}});
      return progress.say(fmt::format("The check after step {} failed. {}", steps(), *fault));
    }
    if (held_out_.rows() > 0) {
      held_out_loss_ = -scores.mean();
      metrics_.write("validation", steps(),
                     {{arguments_.matches() ? "loss" : "nll", -scores.mean()}});
      run_.curves.validation.push_back({static_cast<double>(steps()), -scores.mean()});
    }
    best_.offer(std::move(scores), [&] { return current(); });
  }

  void save(const std::string& path, FlowModel<T>& model) const {
    attach_held_out(model.attachments, row_fingerprints(held_out_));
    detail::together(workers_.processes(), [&] {
      if (leads()) save_model(path, model);
    });
  }

  void save_checkpoint(FlowModel<T> model) {
    attach_run(model, run_, best_.get());
    save(checkpoint_, model);
    checkpointed_ = true;
    metrics_.write("checkpoint", steps_of(model));
  }

  void checkpoint_if_due(Progress& progress) {
    const std::chrono::duration<double> waited = Clock::now() - checkpointed_at_;
    const bool due = leads() && waited.count() >= arguments_.checkpoint_every &&
                     detail::is_replaceable(arguments_.out);
    if (run_.bad_checks_in_a_row > 0 || !workers_.anywhere(due)) return;
    try {
      save_checkpoint(current());
    } catch (const FileError& error) {
      progress.say(fmt::format("Warning: {} Training goes on, and will try again.", error.what()));
    } catch (const UsageError&) {
      // Weights that are not finite cannot be saved, and the next step will report them.
      return;
    }
    checkpointed_at_ = Clock::now();
  }

  [[noreturn]] void give_up(const std::string& cause) {
    std::string kept =
        checkpointed_ ? checkpoint_ + " holds its last checkpoint" : "nothing was written";
    if (const FlowModel<T>* const best = best_.get()) {
      rewind_run(run_, steps_of(*best));
      save_checkpoint(
          {best->flow.copy(), best->columns, best->optimizer, best->notes, best->attachments});
      kept = fmt::format("{} holds the best model, that of step {}", checkpoint_, steps_of(*best));
    }
    metrics_.write("diverged", steps(), {{"cause", cause}});
    throw Error(
        fmt::format("training stopped after step {} because {}, and {}. A smaller --lr may help.",
                    steps(), cause, kept));
  }

  /// Under flow matching no check has found a density, so a few rows are scored now.
  [[nodiscard]] std::string held_out_text(const Flow<T>& flow) const {
    const std::string label = ", held-out negative log density ";
    if (!arguments_.matches()) return label + density_text(flow, best_.loss());
    const Matrix<double> rows = random_rows(held_out_, quick_rows(), Random(0));
    double loss = 0;
    if (const auto fault = numerical_failure([&] {
          loss = -workers_.log_density(flow, rows, evaluation_options(arguments_, flow.config()))
                      .mean();
        }))
      return ", but held-out rows could not be scored. " + *fault;
    return fmt::format("{}{} on {} rows", label, density_text(flow, loss), rows.rows());
  }

  int finish() {
    // Where no row could be held out, the training rows still show a model that got worse.
    const bool compared = held_out_loss_ || (held_out_.rows() == 0 && arguments_.validation > 0);
    std::optional<FlowModel<T>> earlier = compared ? best_.take_if_clearly_better() : std::nullopt;
    FlowModel<T> kept = earlier ? std::move(*earlier) : current();
    note_finish(kept.notes, run_.flags, steps());
    save(arguments_.out, kept);
    std::error_code ignored;
    if (checkpoint_ != arguments_.out) std::filesystem::remove(checkpoint_, ignored);
    allow_interruptions();
    metrics_.write("end", steps(), {{"kept_step", steps_of(kept)}, {"skipped", run_.skipped}});
    if (run_.skipped > 0) std::cerr << fmt::format("Skipped {} of the batches.\n", run_.skipped);
    if (earlier)
      std::cerr << fmt::format("The {} rows got {} later on, so an earlier model is kept.\n",
                               held_out_loss_ ? "held-out" : "training",
                               arguments_.matches() ? "a higher loss" : "less likely");
    std::cout << fmt::format("Wrote {}: step {}{}\n", arguments_.out, steps_of(kept),
                             held_out_loss_ ? held_out_text(kept.flow) : "");
    if (!arguments_.plot) return 0;
    const std::string png =
        picture_of(workers_, kept, some_training_, run_.curves, arguments_.seed);
    if (leads()) detail::write_file(*arguments_.plot, png);
    std::cout << "Wrote " << *arguments_.plot << '\n';
    return 0;
  }

  const TrainArguments& arguments_;
  Workers workers_;
  FlowModel<T> model_;
  bool images_;
  OptimizerConfig optimizer_;
  Trainer<T> trainer_;
  int batch_size_;
  Metrics metrics_;
  std::string checkpoint_;
  std::optional<UnfinishedRun<T>> earlier_;  // Until the run begins.
  Index training_rows_ = 0;
  Matrix<double> some_training_;
  Matrix<double> held_out_;
  RunState run_;
  BestCheckpoint<FlowModel<T>> best_;
  std::optional<double> held_out_loss_;  // At the latest check.
  Clock::time_point checkpointed_at_ = Clock::now();
  bool checkpointed_ = false;
};

}  // namespace

int run_train(TrainArguments arguments, const Launch& launch) {
  arguments.iters = steps_in_all(arguments);
  const Workers workers = make_workers(arguments.solver, launch);
  const auto locks = claim_outputs(workers.processes(),
                                   {{arguments.out, FileKind::model},
                                    {side_checkpoint(arguments.out), FileKind::checkpoint},
                                    {arguments.plot, FileKind::picture},
                                    {arguments.metrics, FileKind::metrics}},
                                   {arguments.data}, arguments.force);
  const std::string resumed = resumed_file(arguments.out);
  const bool keeps_metrics = arguments.resume;
  // A job that is queued again can then always say --resume.
  if (arguments.resume && !workers.anywhere(std::filesystem::exists(resumed))) {
    std::cerr << "There is no " << arguments.out << " to go on from, so training starts afresh.\n";
    arguments.resume = false;
  }
  if (arguments.resume && resumed != arguments.out)
    std::cerr << "Resuming the unfinished run in " << resumed << ".\n";

  Table table = read_training_data(arguments);
  return in_precision(arguments.solver, [&]<class T>() {
    FlowModel<T> model = starting_model<T>(arguments, table);
    const std::int64_t done = detach_finish(resumed, model.notes).value_or(steps_of(model));
    if (done >= arguments.iters) {
      std::cerr << fmt::format(
          "{} has had {} steps already. Give a larger --iters to train it further.\n", resumed,
          done);
      if (arguments.plot && !std::filesystem::exists(*arguments.plot))
        std::cerr << "Warning: " << *arguments.plot << " is drawn only at the end of a run.\n";
      return 0;
    }
    const std::optional<std::string> log = launch.leads() ? arguments.metrics : std::nullopt;
    Metrics metrics(log, keeps_metrics && log && !holds_other_than(*log, FileKind::metrics));
    return Training<T>(arguments, workers, std::move(model), std::move(table.values),
                       std::move(metrics))
        .run();
  });
}

}  // namespace costate::program
