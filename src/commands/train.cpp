#include <csignal>
#include <iostream>

#include "commands/progress.hpp"
#include "commands/setup.hpp"
#include "commands/validation.hpp"
#include "data/split.hpp"
#include "data/table.hpp"
#include "instances/model_files.hpp"
#include "plot/training_plot.hpp"

namespace costate::program {
namespace {

using detail::fail_file;

// NOLINTNEXTLINE(*-avoid-non-const-global-variables): a signal handler can reach nothing else
volatile std::sig_atomic_t stop_signal = 0;

/// Lets the step in hand finish and the model be saved. A second signal ends the program at once.
void stop_after_this_step(int signal) {
  stop_signal = signal;
  static_cast<void>(std::signal(signal, SIG_DFL));
}

Table read_training_data(const TrainArguments& arguments) {
  Table table = read_table(arguments.data, {arguments.columns, false, arguments.conditions},
                           {500'000, arguments.seed});
  if (table.values.cols() == std::ssize(arguments.conditions))
    fail_file(arguments.data, "every column is a condition, so none is left to model.");
  if (table.values.rows() < 2) fail_file(arguments.data, "training takes at least two rows.");
  try {
    static_cast<void>(nlohmann::json(table.columns).dump());
  } catch (const nlohmann::json::exception&) {
    fail_file(arguments.data + ":1", "a column's name is not UTF-8. Save the file as UTF-8.");
  }
  if (std::ranges::count(table.columns, "") > 0) {
    fail_file(arguments.data + ":1",
              "a column has no name, as a saved index has. Name the ones to use with --columns.");
  }
  for (Index i = 0; i < table.values.cols(); ++i) {
    if (table.values.col(i).minCoeff() < table.values.col(i).maxCoeff()) continue;
    fail_file(arguments.data, "column ",
              table.columns.empty() ? std::to_string(i + 1)
                                    : quote(table.columns[static_cast<std::size_t>(i)]),
              " is ", table.values(0, i),
              " in every row, so it has no density, and tells nothing as a condition. Leave it out "
              "with --columns.");
  }
  return table;
}

template <class T>
FlowModel<T> starting_model(const TrainArguments& arguments, const Table& table) {
  const auto conditions = static_cast<int>(arguments.conditions.size());
  const auto features = static_cast<int>(table.values.cols()) - conditions;
  if (arguments.resume) {
    FlowModel<T> model = load_model<T>(arguments.out);
    if (sizeof(T) == 4 && !read_safetensors(arguments.out).tensors.begin()->second.single) {
      fail_file(arguments.out, "it is in double. Add --precision double, or digits would be lost.");
    }
    const bool named = !model.columns.empty() && !table.columns.empty();
    if (model.flow.features() != features || model.flow.conditions() != conditions ||
        (named && model.columns != table.columns)) {
      fail_file(arguments.out,
                "it was trained on other columns than these. Give the same DATA, --columns and "
                "--condition.");
    }
    const std::int64_t done = model.optimizer ? model.optimizer->steps : 0;
    if (done >= arguments.iters) {
      fail_file(arguments.out, "it has had ", done, " steps already. Give a larger --iters.");
    }
    return model;
  }
  Flow<T> flow({.features = features,
                .conditions = conditions,
                .hidden = arguments.dims,
                .blocks = arguments.num_blocks,
                .layer_type = parse_layer_type(arguments.layer_type),
                .activation = parse_activation(arguments.nonlinearity),
                .batch_norm = arguments.batch_norm,
                .train_end_time = arguments.train_end_time,
                .seed = arguments.seed});
  flow.set_standardization(Standardization::of(table.values));
  return {std::move(flow), table.columns};
}

FlowOptions training_options(const TrainArguments& arguments, Index features) {
  FlowOptions options = make_options(arguments.solver, 1e-3);
  // The exact trace costs a tangent a feature, and Hutchinson's one.
  if (!arguments.solver.trace && features > 4) options.trace = Trace::hutchinson;
  options.noise_seed = arguments.seed;
  options.kinetic_weight = arguments.kinetic;
  options.jacobian_weight = arguments.jacobian;
  return options;
}

/// Always adaptive and accurate, so that a flow which only exploits its solver's error is seen.
FlowOptions evaluation_options(Index features) {
  return {.solver = {.rtol = 1e-5, .atol = 1e-5, .max_steps = 10'000},
          .trace = features > 64 ? Trace::hutchinson : Trace::exact};
}

OptimizerConfig optimizer_config(const TrainArguments& arguments) {
  return {.rule = arguments.optimizer == "sgd" ? OptimizerRule::sgd : OptimizerRule::adamw,
          .learning_rate = arguments.lr,
          .variance_decay = 0.99,
          .weight_decay = arguments.weight_decay,
          .clip_norm = arguments.clip,
          .warmup_steps = arguments.iters / 50,
          .total_steps = arguments.iters};
}

template <class T>
class Training {
 public:
  Training(const TrainArguments& arguments, Workers workers, const Table& table)
      : arguments_(arguments),
        workers_(std::move(workers)),
        split_(hold_out(table.values, arguments.validation, Random(~arguments.seed))),
        model_(starting_model<T>(arguments, table)),
        trainer_(workers_.trainer(
            model_.flow,
            Optimizer<T>(optimizer_config(arguments),
                         model_.optimizer.value_or(typename Optimizer<T>::State{})),
            training_options(arguments, model_.flow.features()))) {}

  int run() {
    for (const int signal : {SIGINT, SIGTERM})
      static_cast<void>(std::signal(signal, stop_after_this_step));
    std::cerr << "Training " << model_.flow.parameters().size() << " parameters on "
              << split_.training.rows() << " x " << split_.training.cols() << " values, with "
              << split_.validation.rows() << " rows held out, on " << workers_.description();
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
    trainer_.set_data(split_.training, arguments_.batch_size, arguments_.seed);
    Progress progress(steps(), arguments_.iters,
                      std::min<Index>(arguments_.batch_size, split_.training.rows()));
    const std::int64_t between_validations = std::max<std::int64_t>(25, arguments_.iters / 30);
    const double loss_before = fitted_loss();
    if (arguments_.resume) validate();  // Going on must not replace a model by a worse one.
    while (steps() < arguments_.iters && !workers_.anywhere(stop_signal != 0)) {
      const FlowLoss loss = trainer_.step();
      if (arguments_.plot) curves_.training.push_back({static_cast<double>(steps()), loss.nll});
      if (steps() % between_validations == 0 || steps() == arguments_.iters) validate();
      progress.update(steps(), loss.loss, loss.evaluations, best_.loss());
    }
    // Chance does not cost a nat a column.
    const double loss_after = fitted_loss();
    if (loss_after > loss_before + model_.flow.features()) {
      throw Error(detail::message("The loss rose from ", loss_before, " to ", loss_after, "."));
    }
  }

  [[nodiscard]] double fitted_loss() const {
    const auto rows = split_.training.topRows(std::min<Index>(split_.training.rows(), 256));
    return -workers_.log_density(model_.flow, rows, evaluation_options(model_.flow.features()))
                .mean();
  }

  void validate() {
    if (split_.validation.rows() == 0) return;
    Vector<double> scores = workers_.log_density(model_.flow, split_.validation,
                                                 evaluation_options(model_.flow.features()));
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
      std::cout << ", held-out negative log density " << *loss << " nats";
    std::cout << '\n';
    if (arguments_.plot) plot(*arguments_.plot, kept.flow);
  }

  void plot(const std::string& path, const Flow<T>& flow) const {
    // A picture is worth having even if a point far from the data fails.
    const Options loose{.rtol = 1e-4, .atol = 1e-4, .max_steps = 1000, .keep_good_rows = true};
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
    const std::string png = plot_training(results);
    if (workers_.processes().rank() == 0) detail::write_file(path, png);
    std::cout << "Wrote " << path << '\n';
  }

  const TrainArguments& arguments_;
  Workers workers_;
  Split split_;
  FlowModel<T> model_;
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
