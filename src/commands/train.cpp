#include <fmt/format.h>

#include <csignal>

#include "commands/budget.hpp"
#include "commands/interruption.hpp"
#include "commands/metrics.hpp"
#include "commands/model_columns.hpp"
#include "commands/numerical_failure.hpp"
#include "commands/picture.hpp"
#include "commands/progress.hpp"
#include "commands/training_setup.hpp"
#include "commands/transforms.hpp"
#include "commands/validation.hpp"
#include "commands/verdict.hpp"
#include "runtime/host.hpp"

namespace costate::program {
namespace {

constexpr int most_skips_in_a_row = 10;
constexpr int most_bad_checks_in_a_row = 3;

/// How the loss of an objective is named and judged.
struct LossTerms {
  const char* quantity;
  const char* metric;
  const char* got_worse;
  /// What chance does not cost: a nat a column, or the variance of the noise.
  int slack;
  double sure_lead;  // Of one check over another.
};

LossTerms loss_terms(const Plan& plan, int features) {
  if (plan.matches()) return {"loss of flow matching", "loss", "got a higher loss", 1, 0.01};
  return {LossCurves().quantity, "nll", "got less likely", features, 1};
}

FlowObjective objective_in(Flags flags) {
  return flags["--objective"] == std::vector<std::string>{name_of(FlowObjective::matching)}
             ? FlowObjective::matching
             : FlowObjective::likelihood;
}

/// The flow would gain by spikes at rounded values, so the rows that judge it get noise too.
template <class T>
Matrix<double> with_rounding_noise(const Flow<T>& flow, Matrix<double> rows) {
  for (Index row = 0; row < rows.rows(); ++row)
    detail::Access::inner(flow).transform.add_noise(&rows(row, 0), Random(0), row);
  return rows;
}

template <class T>
class Training {
 public:
  Training(const TrainArguments& arguments, const Plan& plan, Workers workers, Start<T> start,
           Metrics metrics, std::optional<Budget> budget)
      : arguments_(arguments),
        plan_(plan),
        workers_(std::move(workers)),
        model_(std::move(start.model)),
        images_(model_.flow.is_for_images()),
        terms_(loss_terms(plan, model_.flow.features())),
        optimizer_(optimizer_config(arguments, plan)),
        trainer_(workers_.trainer(
            model_.flow,
            Optimizer<T>(optimizer_, model_.optimizer.value_or(typename Optimizer<T>::State{})),
            training_options(arguments, plan, model_.flow))),
        metrics_(std::move(metrics)),
        budget_(budget),
        checkpoint_(leads() ? checkpoint_file(arguments.out, arguments.resume) : arguments.out),
        earlier_(std::move(start.earlier)),
        training_rows_(start.rows.training.rows()),
        some_training_(start.rows.some(images_ ? 16 : 20'000)),
        watched_(with_rounding_noise(
            model_.flow, some_training_.topRows(std::min<Index>(some_training_.rows(), 256)))),
        held_out_(with_rounding_noise(model_.flow, std::move(start.rows.held_out))),
        held_out_fingerprints_(std::move(start.rows.held_out_fingerprints)),
        run_{arguments.deciding_flags, start.rows.fingerprint},
        average_(flat_weights(model_.flow)) {
    if (const auto& weights = start.rows.weights) {
      trainer_.set_data(start.rows.training, *weights, plan.batch_size, arguments.seed);
    } else {
      trainer_.set_data(std::move(start.rows.training), plan.batch_size, arguments.seed);
    }
    // Until the pace is known, only the clock ends such a run.
    if (budget_ && !arguments.iters) set_last_step(std::max(plan.steps, 2 * steps()));
  }

  int run() {
    defer_interruptions();
    announce();
    std::optional<std::string> divergence;
    {
      Progress progress(steps(), last_step(), std::min<Index>(plan_.batch_size, training_rows_));
      begin(progress);
      while (!divergence && !is_finished() && !workers_.anywhere(stop_signal() != 0)) {
        keep_to_budget(progress);
        divergence = advance(progress);
      }
    }
    if (divergence) give_up(*divergence);
    if (is_finished()) return finish();

    save_checkpoint(latest(), average_);
    messages() << fmt::format("Stopped after step {} and wrote {}.{}\n", steps(), checkpoint_,
                              detail::is_replaceable(checkpoint_) ? " Add --resume to go on." : "");
    return 128 + (stop_signal() != 0 ? stop_signal() : SIGTERM);
  }

 private:
  using Clock = Budget::Clock;

  [[nodiscard]] bool leads() const { return workers_.processes().rank() == 0; }
  /// The likelihood of images is shown in bits a dimension.
  [[nodiscard]] std::optional<double> shown(std::optional<double> loss) const {
    return images_ && !plan_.matches() && loss ? bits_per_dimension(model_.flow, *loss) : loss;
  }
  [[nodiscard]] std::int64_t steps() const { return trainer_.steps(); }
  [[nodiscard]] std::int64_t last_step() const { return optimizer_.total_steps; }
  [[nodiscard]] bool is_finished() const { return stalled_ || steps() == last_step(); }
  [[nodiscard]] FlowModel<T> latest() const {
    return model_like(model_, model_.flow.copy(), trainer_.optimizer().state());
  }
  [[nodiscard]] FlowModel<T> averaged() const {
    return model_like(model_, with_weights(model_.flow, average_), trainer_.optimizer().state());
  }
  /// Where no row could be held out, the training rows still show a model that got worse.
  [[nodiscard]] const Matrix<double>& judges() const {
    return held_out_.rows() > 0 ? held_out_ : watched_;
  }
  [[nodiscard]] Vector<double> score(const Flow<T>& flow, const Matrix<double>& rows) const {
    return check_scores(arguments_, plan_, workers_, flow, rows, draws_for(plan_, images_));
  }
  /// Few draws show a divergence, which is all that these rows are for beside held-out ones.
  [[nodiscard]] Vector<double> watched_scores(const Flow<T>& flow) const {
    return held_out_.rows() == 0 ? score(flow, watched_)
                                 : check_scores(arguments_, plan_, workers_, flow, watched_, 16);
  }

  void announce() const {
    const Flow<T>& flow = model_.flow;
    if (!images_) messages() << describe(flow.transform(), model_.columns, flow.features());
    messages() << ModelColumns(model_).describe_categories();
    messages() << fmt::format(
        "Training {} parameters on {} x {} values, with {} rows held out, on {}{}\n",
        flow.parameters().size(), training_rows_,
        images_ ? detail::message(detail::shape_text(flow.config().image.shape))
                : fmt::to_string(flow.columns()),
        held_out_.rows(), workers_.description(),
        workers_.on_gpus()
            ? fmt::format(", with the {} kernels",
                          workers_.kernels(flow, training_options(arguments_, plan_, flow)))
            : "");
    if (checkpoint_ != arguments_.out) {
      messages() << fmt::format(
          "Checkpoints go to {}, and {} is written when the run has finished.\n", checkpoint_,
          arguments_.out);
    }
  }

  void begin(Progress& progress) {
    metrics_.write(arguments_.resume ? "resume" : "start", steps());
    const bool same_data = earlier_ && earlier_->state.data_fingerprint == run_.data_fingerprint;
    const bool same_loss = earlier_ && objective_in(earlier_->state.flags) == plan_.objective;
    if (std::optional<UnfinishedRun<T>> earlier = std::exchange(earlier_, {})) {
      progress.say(fmt::format("Going on from step {} with that run's flags{}.", steps(),
                               same_data ? "" : ", but on other rows, or in another order"));
      earlier->state.flags = run_.flags;
      earlier->state.data_fingerprint = run_.data_fingerprint;
      run_ = std::move(earlier->state);
      average_ = std::move(earlier->average);
      if (!same_loss) run_.curves = {};
      trainer_.skip(run_.skipped);
      if (auto& best = earlier->best)
        best_.offer(score(best->flow, judges()), [&] { return std::move(*best); });
    }
    run_.curves.quantity = terms_.quantity;
    if (same_data && same_loss) return;
    run_.starting_loss = -watched_scores(model_.flow).mean();
    if (!arguments_.resume) return;
    run_.took_over_at = steps();
    // Going on must not replace a model by a worse one.
    check(progress);
  }

  void set_last_step(std::int64_t step) {
    optimizer_.warmup_steps = plan_.warmup_steps(step);
    optimizer_.total_steps = step;
    trainer_.set_schedule(optimizer_.warmup_steps, step);
  }

  void keep_to_budget(Progress& progress) {
    if (!budget_) return;
    const std::int64_t step = workers_.from_leader(budget_->last_step(steps(), budget_->spent()));
    if (step == 0) return;
    set_last_step(std::min(step, arguments_.iters.value_or(step)));
    progress.set_last_step(last_step());
  }

  [[nodiscard]] std::int64_t steps_between_averages() const {
    return std::max<std::int64_t>(5, std::min(plan_.steps, last_step()) / 750);
  }
  /// A multiple of those.
  [[nodiscard]] std::int64_t steps_between_checks() const {
    const std::int64_t wanted = std::max<std::int64_t>(25, std::min(plan_.steps, last_step()) / 30);
    return wanted - wanted % steps_between_averages();
  }

  /// GPUs take short steps several at a time, which spares them copying the weights.
  [[nodiscard]] std::int64_t steps_to_run() const {
    if (!workers_.on_gpus() || images_) return 1;
    return std::min({std::clamp<std::int64_t>(65'536 / plan_.batch_size, 1, 50),
                     last_step() - steps(),
                     steps_between_averages() - steps() % steps_between_averages()});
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

    if (run_.bad_checks_in_a_row >= (is_finished() ? 1 : most_bad_checks_in_a_row))
      return "the flow has diverged";
    if (!is_finished()) checkpoint_if_due(progress);
    return std::nullopt;
  }

  /// An average or a check falls only on the last step of a run, whose weights the flow has.
  void note_step(std::int64_t step, const FlowLoss& loss, Progress& progress) {
    run_.skipped_in_a_row = 0;
    metrics_.write("step", step,
                   {{"loss", loss.loss},
                    {"nll", loss.nll},
                    {"evaluations", loss.evaluations},
                    {"learning_rate", detail::scheduled_rate(optimizer_, step - 1)}});
    if (arguments_.plot)
      run_.curves.training.push_back(
          {static_cast<double>(step), plan_.matches() ? loss.loss : loss.nll});
    const bool last = step == last_step();
    if (last || step % steps_between_averages() == 0)
      update_average(average_, model_.flow, step - run_.took_over_at.value_or(0),
                     steps_between_averages());
    if (last || step % steps_between_checks() == 0) {
      check(progress);
      stalled_ = !last && has_stalled();
    }
    progress.update(step, shown(loss.loss).value_or(0), loss.evaluations, shown(held_out_loss_),
                    step == steps());
  }

  /// Scores the average of the weights, and keeps it if it is the best so far.
  void check(Progress& progress) {
    held_out_loss_.reset();
    const Flow<T> flow = with_weights(model_.flow, average_);
    Vector<double> scores;
    std::optional<std::string> fault = numerical_failure([&] { scores = watched_scores(flow); });
    if (!fault && -scores.mean() > run_.starting_loss + terms_.slack)
      fault =
          fmt::format("The loss rose from {:.12g} to {:.12g}.", run_.starting_loss, -scores.mean());
    run_.bad_checks_in_a_row = fault ? run_.bad_checks_in_a_row + 1 : 0;
    if (!fault && held_out_.rows() > 0)
      fault = numerical_failure([&] { scores = score(flow, held_out_); });
    if (fault) {
      metrics_.write("bad_check", steps(), {{"cause", *fault}});
      return progress.say(fmt::format("The check after step {} failed. {}", steps(), *fault));
    }
    if (held_out_.rows() > 0) {
      held_out_loss_ = -scores.mean();
      metrics_.write("validation", steps(), {{terms_.metric, -scores.mean()}});
      run_.curves.validation.push_back({static_cast<double>(steps()), -scores.mean()});
    }
    best_.offer(std::move(scores), [&] { return averaged(); });
  }

  /// Whether the held-out loss has gone without a gain for longer than it took to reach its best.
  [[nodiscard]] bool has_stalled() const {
    const FlowModel<T>* const best = best_.get();
    return plan_.stops_early && held_out_loss_ && best != nullptr &&
           steps() >= 2 * steps_of(*best) + 5 * steps_between_checks();
  }

  void save(const std::string& path, FlowModel<T>& model) const {
    attach_held_out(model.attachments, held_out_fingerprints_);
    detail::together(workers_.processes(), [&] {
      if (leads()) save_model(path, model);
    });
  }

  void save_checkpoint(FlowModel<T> model, const Vector<T>& average) {
    run_.seconds = budget_ ? budget_->spent() : 0;
    attach_run(model, run_, average, best_.get());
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
      save_checkpoint(latest(), average_);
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
      save_checkpoint(model_like(*best, best->flow.copy(), best->optimizer),
                      flat_weights(best->flow));
      kept = fmt::format("{} holds the best model, that of step {}", checkpoint_, steps_of(*best));
    }
    metrics_.write("diverged", steps(), {{"cause", cause}});
    throw Error(
        fmt::format("training stopped after step {} because {}, and {}. A smaller --lr may help.",
                    steps(), cause, kept));
  }

  int finish() {
    if (stalled_)
      messages() << fmt::format("The held-out loss has stopped falling, so step {} is the last.\n",
                                steps());
    const bool compared = held_out_loss_ || (held_out_.rows() == 0 && arguments_.validation > 0);
    std::optional<FlowModel<T>> earlier =
        compared ? best_.take_if_clearly_better(stalled_ ? 0 : terms_.sure_lead) : std::nullopt;
    FlowModel<T> kept = earlier ? std::move(*earlier) : averaged();
    const FinalScore score(arguments_, plan_, kept.flow, judges());
    const Verdict verdict(workers_, score, kept.flow);
    // Weights that an earlier run made are not this one's to throw away.
    const bool unjudged = held_out_.rows() == 0 && arguments_.validation > 0 &&
                          verdict.gaussian_loss && !arguments_.iters;
    const bool falls_back = (verdict.is_worse() || unjudged) && !run_.took_over_at;
    if (falls_back) {
      make_gaussian(kept.flow);
      kept.optimizer.reset();
    }
    const bool out_of_time = budget_ && steps() != arguments_.iters;
    note_finish(kept.notes, run_.flags,
                {steps(), out_of_time ? arguments_.seconds.value_or(0) : 0});
    save(arguments_.out, kept);
    std::error_code ignored;
    if (checkpoint_ != arguments_.out) std::filesystem::remove(checkpoint_, ignored);
    allow_interruptions();
    metrics_.write("end", steps(), {{"kept_step", steps_of(kept)}, {"skipped", run_.skipped}});
    if (run_.skipped > 0) messages() << fmt::format("Skipped {} of the batches.\n", run_.skipped);
    const char* const rows = held_out_.rows() > 0 ? "held-out" : "training";
    if (falls_back && unjudged) {
      messages() << "With no row held out, nothing shows that the flow beats the Gaussian that it "
                    "began as, so that is kept. Give --validation 0 to keep the flow.\n";
    } else if (falls_back) {
      messages() << fmt::format(
          "On the {} rows the flow did not beat the Gaussian that it began as, so that is kept.\n",
          rows);
    } else if (earlier) {
      messages() << fmt::format("The {} rows {} later on, so an earlier model is kept.\n", rows,
                                terms_.got_worse);
    }
    if (verdict.is_worse() && !falls_back)
      messages() << fmt::format(
          "Warning: on the {} rows the flow is worse than a Gaussian. Train it further, or "
          "afresh.\n",
          rows);
    results() << fmt::format("Wrote {}: step {}{}\n", arguments_.out, steps_of(kept),
                             verdict.text(kept.flow, falls_back, score.rows(), held_out_.rows()));
    if (!arguments_.plot) return 0;
    const std::string png =
        picture_of(workers_, kept, some_training_, run_.curves, arguments_.seed);
    if (leads()) detail::write_file(*arguments_.plot, png);
    results() << "Wrote " << *arguments_.plot << '\n';
    return 0;
  }

  const TrainArguments& arguments_;
  Plan plan_;
  Workers workers_;
  FlowModel<T> model_;
  bool images_;
  LossTerms terms_;
  OptimizerConfig optimizer_;
  Trainer<T> trainer_;
  Metrics metrics_;
  std::optional<Budget> budget_;
  std::string checkpoint_;
  std::optional<UnfinishedRun<T>> earlier_;  // Until the run begins.
  Index training_rows_;
  Matrix<double> some_training_;
  Matrix<double> watched_;  // The training rows on which a check looks for divergence.
  Matrix<double> held_out_;
  Vector<double> held_out_fingerprints_;
  RunState run_;
  Vector<T> average_;
  BestCheckpoint<FlowModel<T>> best_;
  std::optional<double> held_out_loss_;  // At the latest check.
  bool stalled_ = false;
  Clock::time_point checkpointed_at_ = Clock::now();
  bool checkpointed_ = false;
};

/// Says why there is nothing left to do, if so.
bool is_done(const TrainArguments& arguments, const Plan& plan, std::int64_t steps,
             const std::optional<Finish>& finish) {
  const std::string path = resumed_file(arguments.out);
  if (finish && arguments.seconds && finish->seconds >= *arguments.seconds) {
    messages() << fmt::format(
        "{} has had its {:g} seconds already. Give a larger --seconds to train it further.\n", path,
        finish->seconds);
    return true;
  }
  if (finish) steps = finish->steps;
  // A finished run that chose its own length may have stopped early.
  const bool done =
      arguments.iters ? steps >= plan.steps : !arguments.seconds && (finish || steps >= plan.steps);
  if (done)
    messages() << fmt::format(
        "{} has had {} steps already. Give a larger --iters to train it further.\n", path, steps);
  return done;
}

}  // namespace

int run_train(TrainArguments arguments, const Launch& launch) {
  const Budget::Clock::time_point started = Budget::Clock::now();
  const Workers workers = make_workers(arguments.solver, launch);
  const auto locks = claim_outputs(workers.processes(),
                                   {{arguments.out, FileKind::model},
                                    {side_checkpoint(arguments.out), FileKind::checkpoint},
                                    {arguments.plot, FileKind::picture},
                                    {arguments.metrics, FileKind::metrics}},
                                   {arguments.data}, arguments.force);
  const std::string path = resumed_file(arguments.out);
  const bool keeps_metrics = arguments.resume;
  // A job that is queued again can then always say --resume.
  if (arguments.resume && !workers.anywhere(std::filesystem::exists(path))) {
    messages() << "There is no " << arguments.out << " to go on from, so training starts afresh.\n";
    arguments.resume = false;
  }
  if (arguments.resume && path != arguments.out)
    messages() << "Resuming the unfinished run in " << path << ".\n";

  return in_precision(arguments.solver, [&]<class T>() {
    std::optional<FlowModel<T>> resumed;
    if (arguments.resume) resumed = load_model<T>(path);
    Table table =
        read_training_data(arguments, resumed ? std::optional(resumed->columns) : std::nullopt);
    const DataSize size = size_of(arguments, table);
    const Plan plan = choose_plan(arguments, size);
    arguments.deciding_flags["--objective"] = {name_of(plan.objective)};
    Start<T> start = make_start(arguments, plan, std::move(table), std::move(resumed));
    const std::optional<Finish> finish = detach_finish(path, start.model.notes);
    if (is_done(arguments, plan, steps_of(start.model), finish)) {
      if (arguments.plot && !std::filesystem::exists(*arguments.plot))
        messages() << "Warning: " << *arguments.plot << " is drawn only at the end of a run.\n";
      return 0;
    }
    messages() << describe(plan, arguments, size);
    std::optional<Budget> budget;
    if (arguments.seconds) {
      budget.emplace(
          *arguments.seconds,
          start.earlier ? start.earlier->state.seconds : finish.value_or(Finish()).seconds,
          started);
    }
    const std::optional<std::string> log = launch.leads() ? arguments.metrics : std::nullopt;
    Metrics metrics(log, keeps_metrics && log && !holds_other_than(*log, FileKind::metrics));
    return Training<T>(arguments, plan, workers, std::move(start), std::move(metrics), budget)
        .run();
  });
}

}  // namespace costate::program
