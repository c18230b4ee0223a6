#include <csignal>
#include <iostream>

#include "commands/images.hpp"
#include "commands/progress.hpp"
#include "commands/setup.hpp"
#include "commands/training_setup.hpp"
#include "commands/validation.hpp"
#include "data/split.hpp"
#include "data/table.hpp"
#include "instances/model_files.hpp"
#include "plot/training_plot.hpp"

namespace costate::program {
namespace {

// NOLINTNEXTLINE(*-avoid-non-const-global-variables): a signal handler can reach nothing else
volatile std::sig_atomic_t stop_signal = 0;

/// Lets the step in hand finish and the model be saved. A second signal ends the program at once.
void stop_after_this_step(int signal) {
  stop_signal = signal;
  static_cast<void>(std::signal(signal, SIG_DFL));
}

template <class T>
class Training {
 public:
  Training(const TrainArguments& arguments, Workers workers, const Table& table)
      : arguments_(arguments),
        workers_(std::move(workers)),
        model_(starting_model<T>(arguments, table)),
        images_(model_.flow.is_for_images()),
        split_(hold_out(table.values, arguments.validation, 8 * quick_rows(),
                        Random(~arguments.seed))),
        trainer_(workers_.trainer(
            model_.flow,
            Optimizer<T>(optimizer_config(arguments, model_.flow.config()),
                         model_.optimizer.value_or(typename Optimizer<T>::State{})),
            training_options(arguments, model_.flow.config()))) {}

  int run() {
    for (const int signal : {SIGINT, SIGTERM})
      static_cast<void>(std::signal(signal, stop_after_this_step));
    std::cerr << "Training " << model_.flow.parameters().size() << " parameters on "
              << split_.training.rows() << " x "
              << (images_ ? detail::shape_text(model_.flow.config().image.shape)
                          : std::to_string(split_.training.cols()))
              << " values, with " << split_.validation.rows() << " rows held out, on "
              << workers_.description();
    if (workers_.on_gpus())
      std::cerr << ", with the " << workers_.kernels(model_.flow) << " kernels";
    std::cerr << '\n';

    if (model_.flow.config().activation == Activation::relu) {
      std::cerr << "Warning: with relu the trace jumps, and the gradient does not see the jumps "
                   "move. A smooth --nonlinearity trains better.\n";
    }
    try {
      take_steps();
    } catch (const UsageError&) {
      throw;
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      throw Error(detail::message("training failed after step ", steps(),
                                  ", and nothing was written. A smaller --lr may help.\n  ",
                                  error.what()));
    }
    for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, SIG_DFL));

    if (steps() < arguments_.iters) {
      save(checkpoint());
      std::cerr << "Stopped after step " << steps() << " and wrote " << arguments_.out
                << ". Add --resume to go on.\n";
      return 128 + (stop_signal != 0 ? stop_signal : SIGTERM);
    }
    finish();
    return 0;
  }

 private:
  /// As many rows as are quick to score.
  [[nodiscard]] Index quick_rows() const { return images_ ? 16 : 256; }
  /// Progress is shown in bits a dimension for images, and otherwise in nats.
  [[nodiscard]] std::optional<double> shown(std::optional<double> loss) const {
    return images_ && loss ? bits_per_dimension(model_.flow, *loss) : loss;
  }
  [[nodiscard]] std::int64_t steps() const { return trainer_.steps(); }
  [[nodiscard]] FlowModel<T> checkpoint() const {
    return {model_.flow.copy(), model_.columns, trainer_.optimizer().state(), model_.notes};
  }

  void save(const FlowModel<T>& model) const {
    detail::together(workers_.processes(), [&] {
      if (workers_.processes().rank() == 0) save_model(arguments_.out, model);
    });
  }

  void take_steps() {
    const int batch_size = arguments_.batch_size.value_or(images_ ? 200 : 128);
    trainer_.set_data(split_.training, batch_size, arguments_.seed);
    Progress progress(steps(), arguments_.iters,
                      std::min<Index>(batch_size, split_.training.rows()));
    const std::int64_t between_validations = std::max<std::int64_t>(25, arguments_.iters / 30);
    const double loss_before = fitted_loss();
    if (arguments_.resume) validate();  // Going on must not replace a model by a worse one.
    while (steps() < arguments_.iters && !workers_.anywhere(stop_signal != 0)) {
      const FlowLoss loss = trainer_.step();
      if (arguments_.plot) curves_.training.push_back({static_cast<double>(steps()), loss.nll});
      if (steps() % between_validations == 0 || steps() == arguments_.iters) validate();
      progress.update(steps(), shown(loss.loss).value_or(0), loss.evaluations, shown(best_.loss()));
    }
    // Chance does not cost a nat a column.
    const double loss_after = fitted_loss();
    if (loss_after > loss_before + model_.flow.features()) {
      throw Error(detail::message("The loss rose from ", loss_before, " to ", loss_after, "."));
    }
  }

  [[nodiscard]] double fitted_loss() const {
    const auto rows =
        split_.training.topRows(std::min<Index>(split_.training.rows(), quick_rows()));
    return -workers_
                .log_density(model_.flow, rows,
                             evaluation_options(arguments_, model_.flow.config()))
                .mean();
  }

  void validate() {
    if (split_.validation.rows() == 0) return;
    Vector<double> scores = workers_.log_density(
        model_.flow, split_.validation, evaluation_options(arguments_, model_.flow.config()));
    curves_.validation.push_back({static_cast<double>(steps()), -scores.mean()});
    best_.offer(std::move(scores), [&] { return checkpoint(); });
  }

  void finish() {
    std::optional<FlowModel<T>> earlier = best_.take_if_clearly_better();
    const FlowModel<T> kept = earlier ? std::move(*earlier) : checkpoint();
    save(kept);
    if (earlier)
      std::cerr << "The held-out rows got less likely later on, so an earlier model is kept.\n";
    std::cout << "Wrote " << arguments_.out << ": step "
              << (kept.optimizer ? kept.optimizer->steps : 0);
    if (const auto loss = best_.loss())
      std::cout << ", held-out negative log density " << density_text(model_.flow, *loss);
    std::cout << '\n';
    if (!arguments_.plot) return;
    const std::string png = plot(kept.flow);
    if (workers_.processes().rank() == 0) detail::write_file(*arguments_.plot, png);
    std::cout << "Wrote " << *arguments_.plot << '\n';
  }

  [[nodiscard]] std::string plot(const Flow<T>& flow) const {
    // A picture is worth having even if a point far from the data fails.
    const Options loose{.rtol = 1e-4, .atol = 1e-4, .max_steps = 1000, .keep_good_rows = true};
    if (images_)
      return plot_samples(workers_.sample(flow, Matrix<double>(64, 0), arguments_.seed, loose),
                          flow.config().image);
    const Matrix<double> data = split_.training.leftCols(flow.features());
    // Samples take the conditions of the data's rows in turn, so the two can be compared.
    Matrix<double> given(20'000, flow.conditions());
    for (Index row = 0; row < given.rows(); ++row)
      given.row(row) = split_.training.row(row % data.rows()).tail(flow.conditions());
    TrainingResults results{data, model_.columns,
                            workers_.sample(flow, given, arguments_.seed, loose), nullptr, curves_};
    if (flow.conditions() == 0) {
      results.log_density = [&](const Matrix<double>& points) {
        return workers_.log_density(flow, points, {.solver = loose});
      };
    }
    return plot_training(results);
  }

  const TrainArguments& arguments_;
  Workers workers_;
  FlowModel<T> model_;
  bool images_;
  Split split_;
  Trainer<T> trainer_;
  BestCheckpoint<FlowModel<T>> best_;
  LossCurves curves_;
};

}  // namespace

int run_train(const TrainArguments& arguments, const Launch& launch) {
  const Workers workers = make_workers(arguments.solver, launch);
  require_writable(workers.processes(), arguments.out, {arguments.data});
  if (arguments.plot)
    require_writable(workers.processes(), *arguments.plot, {arguments.data, arguments.out});
  const Table table = read_training_data(arguments);
  return in_precision(arguments.solver,
                      [&]<class T>() { return Training<T>(arguments, workers, table).run(); });
}

}  // namespace costate::program
