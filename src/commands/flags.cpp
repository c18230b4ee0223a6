#include "commands/flags.hpp"

#include <costate/nn/layer_kinds.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace costate::program {
namespace {

std::string nonlinearities() {
  return fmt::format("One of {}", fmt::join(detail::activation_names, ", "));
}

/// CLI11's own range messages print limits such as 1.79769e+308, and let NaN through.
CLI::Validator within(double lowest, double highest, const std::string& wanted) {
  return {[=](const std::string& text) {
            double value = 0;
            const bool valid =
                CLI::detail::lexical_cast(text, value) && value >= lowest && value <= highest;
            return valid ? std::string() : "'" + text + "' is not " + wanted;
          },
          ""};
}
CLI::Validator count() { return within(1, 2e9, "a whole number from 1 to 2000000000"); }
CLI::Validator positive() { return within(1e-300, 1e300, "a positive number"); }
CLI::Validator not_negative() { return within(0, 1e300, "a number of 0 or more"); }

void add_solver_flags(CLI::App& command, SolverArguments& to) {
  CLI::App& group = *command.add_option_group("Solver");
  group.add_option("--devices", to.devices,
                   "cpu, cpu:N, cuda or cuda:0,1; all GPUs, or else all cores, if left out");
  group.add_option("--kernels", to.kernels, "How GPUs run the network")
      ->check(CLI::IsMember({"automatic", "fused", "layered"}));
  group.add_flag("--tf32", to.tf32, "Multiply on GPUs' tensor cores, to three digits");
  group.add_option("--timeout", to.timeout, "Seconds to wait for other GPUs and processes")
      ->check(positive());
  group.add_option("--solver", to.solver,
                   "dopri5, tsit5, dop853, cash_karp, bosh3, heun, rk4, rk38, midpoint or euler");
  group.add_option("--adjoint", to.adjoint, "checkpointed, backsolve or discrete");
  group.add_option("--rtol", to.rtol, "Relative tolerance of a step")->check(positive());
  group.add_option("--atol", to.atol, "Absolute tolerance; --rtol if left out")->check(positive());
  group.add_option("--steps", to.steps, "Take this many equal steps in each block")->check(count());
  group.add_option("--max-steps", to.max_steps, "Adaptive steps before a row fails")
      ->check(count());
  group.add_option("--precision", to.precision, "Of the arithmetic")
      ->check(CLI::IsMember({"float", "double"}));
  group.add_option("--tile-rows", to.tile_rows, "Rows that a worker solves together; 0 chooses");
  group
      .add_option("--memory-per-row", to.memory_per_row,
                  "MiB of steps that a row may keep in a block; 4, or 256 for images")
      ->check(within(0, 1e6, "from 0 to 1000000"));
  group.add_option("--trace", to.trace, "exact or hutchinson")
      ->transform(CLI::Transformer({{"brute_force", "exact"}, {"approximate", "hutchinson"}})
                      .description(""));
  group.add_flag_function(
      "--rademacher",
      [](std::int64_t signs) {
        if (signs <= 0)
          throw CLI::ValidationError(
              "--rademacher",
              "Hutchinson's vectors are always signs, which vary less than Gaussians");
      },
      "Hutchinson's vectors are signs, as they always are");
}

template <class Element>
CLI::Option* add_list(CLI::App& command, const char* name, std::vector<Element>& to,
                      const char* help) {
  return command.add_option(name, to, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->default_str("");
}

void add_column_flags(CLI::App& command, std::vector<std::string>& columns,
                      std::vector<std::string>& conditions) {
  add_list(command, "--columns", columns, "Columns to read: names, or positions from 1");
  add_list(command, "--condition", conditions,
           "Columns that the density of the others is conditioned on");
}

void add_seed_flag(CLI::App& command, std::uint64_t& to) {
  command.add_option("--seed", to, "Of every random choice")->check(not_negative());
}

void add_force_flag(CLI::App& command, bool& to) {
  command.add_flag("--force", to, "Let an output replace a file of another kind");
}

void add_gradient_flags(CLI::App& command, SolverArguments& to) {
  command.add_flag(
      "--allow-discontinuous", to.allow_discontinuous,
      "Take the gradient of a flow with relu, which misses how the trace's jumps move");
}

void add_layer_type_flag(CLI::App& command, std::optional<std::string>& layer_type) {
  command.add_option("--layer-type", layer_type,
                     "plain, concat, squash or concatsquash, the default; concat for images");
}

void add_image_flags(CLI::App& command, ImageArguments& to) {
  CLI::App& group = *command.add_option_group("Images");
  add_list(group, "--image-shape", to.shape, "Channels,height,width, if the data does not say")
      ->check(count());
  group.add_flag("--multiscale", to.multiscale,
                 "Squeeze between blocks, and leave half behind at each scale");
  add_list(group, "--strides", to.strides,
           "For each layer: 1, 2 to halve the image, or -2 to double it");
  group.add_option("--alpha", to.alpha, "The logit's margin, or 0 for no logit; 1e-6 in train");
  group.add_option("--levels", to.levels,
                   "Of whole-number pixels, such as 256; 0 for reals from 0 to 1");
}

constexpr const char* data_help =
    "A CSV, TSV, .npy, .npz or IDX file, or a toy name such as 8gaussians";

void add_reading_flags(CLI::App& command, ReadOptions& to) {
  command.add_flag("--drop-missing", to.drop_missing,
                   "Leave out rows with missing values, and count them");
  const auto set_mark = [&to](const std::string& mark) {
    to.decimal = mark == "comma" ? Decimal::comma : Decimal::point;
  };
  command
      .add_option_function<std::string>("--decimal", set_mark,
                                        "The decimal mark, if the file does not show it")
      ->check(CLI::IsMember({"point", "comma"}));
  add_list(command, "--missing", to.missing_codes, "Numbers that stand for a missing value");
  add_list(command, "--arrays", to.arrays, "Those of a .npz file to read, side by side");
}

void add_input_flags(CLI::App& command, ScoreArguments& to) {
  command.add_option("MODEL", to.model, "A model file")->required();
  command.add_option("DATA", to.data, data_help)->required();
  add_column_flags(command, to.columns, to.conditions);
  add_reading_flags(command, to.reading);
  add_seed_flag(command, to.seed);
  add_solver_flags(command, to.solver);
}

void add_scoring_flags(CLI::App& command, ScoreArguments& to) {
  add_input_flags(command, to);
  command.add_option("--noise", to.solver.noise, "Hutchinson's vectors, a column a feature");
}

void add_rows_output_flags(CLI::App& command, std::optional<std::string>& out, bool& force) {
  command.add_option("--out", out, "A CSV or .npy file to write, in place of standard output");
  add_force_flag(command, force);
}

/// The options of `train`, without those that say where it runs and what it writes.
std::vector<CLI::Option*> deciding_options(CLI::App& command) {
  constexpr std::array<std::string_view, 14> others{
      "--help",    "DATA",      "--out",     "--resume", "--checkpoint-every", "--plot",
      "--metrics", "--devices", "--kernels", "--tf32",   "--timeout",          "--memory-per-row",
      "--force",   "--new-data"};
  std::vector<CLI::Option*> options = command.get_options();
  for (CLI::App* const group : command.get_subcommands(std::function<bool(CLI::App*)>()))
    std::ranges::copy(group->get_options(), std::back_inserter(options));
  std::erase_if(options, [&](const CLI::Option* option) {
    return std::ranges::count(others, option->get_name()) > 0;
  });
  return options;
}

}  // namespace

void add_flags(CLI::App& command, TrainArguments& to) {
  command.add_option("DATA", to.data, data_help)->required();
  command.add_option("--out", to.out, "The model file to write")->required();
  add_column_flags(command, to.columns, to.conditions);
  add_reading_flags(command, to.reading);
  add_list(command, "--categories", to.categories,
           "Conditions whose numbers are labels, as text always is");
  command.add_option("--weights", to.weights, "The column that holds each row's weight");
  add_list(command, "--bounds", to.bounds, "Limits of columns, as in a=0:1,b=0: or 0:1 for all");
  add_list(command, "--transforms", to.transforms, "Those that may be chosen; all if left out")
      ->check(CLI::IsMember({"powers", "whitening", "tails", "rounding", "none"}));
  command
      .add_option("--network", to.network,
                  "FFJORD's chain of layers, or residual blocks; chosen if left out")
      ->check(CLI::IsMember({"ffjord", "residual"}));
  command.add_option("--width", to.width, "Of a residual network, in channels for images")
      ->check(within(1, 65536, "a whole number from 1 to 65536"));
  command.add_option("--depth", to.depth, "The blocks of a residual network for tables")
      ->check(within(0, 1000, "a whole number from 0 to 1000"));
  command.add_option("--dims", to.dims, "Hidden widths, or channels for images")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(count());
  command.add_option("--num-blocks", to.num_blocks, "ODE blocks")->check(count());
  add_layer_type_flag(command, to.layer_type);
  command.add_option("--nonlinearity", to.nonlinearity,
                     nonlinearities() + "; tanh by default, and softplus for images");
  command.add_flag("--batch-norm", to.batch_norm, "Put moving batch norms around the blocks");
  command.add_option("--end-time", to.end_time, "Of each block")->check(positive());
  command.add_flag("--train-end-time", to.train_end_time, "Learn each block's end time");
  command
      .add_option("--objective", to.objective,
                  "Maximum likelihood, or flow matching; chosen if left out")
      ->check(CLI::IsMember({"likelihood", "matching"}));
  command.add_option("--iters", to.iters, "Training steps in all; chosen if left out")
      ->check(count());
  command.add_option("--seconds", to.seconds, "Train for this long, in place of a number of steps")
      ->check(within(1e-3, 1e9, "from 0.001 to 1000000000"));
  command.add_option("--batch-size", to.batch_size, "Rows a step; chosen if left out")
      ->check(count());
  command.add_option("--optimizer", to.optimizer, "The update rule")
      ->check(CLI::IsMember({"adamw", "sgd"}));
  command.add_option("--lr", to.lr, "Peak learning rate; chosen if left out")->check(positive());
  command
      .add_option("--weight-decay", to.weight_decay, "Decoupled weight decay; chosen if left out")
      ->check(not_negative());
  command.add_option("--clip", to.clip, "Largest gradient norm; 0 for none")->check(not_negative());
  command.add_option("--kinetic", to.kinetic, "Weight of the kinetic penalty")
      ->check(not_negative());
  command.add_option("--jacobian", to.jacobian, "Weight of the Jacobian penalty")
      ->check(not_negative());
  command.add_option("--validation", to.validation, "Share of the rows to hold out")
      ->check(within(0, 0.5, "from 0 to 0.5"));
  add_seed_flag(command, to.seed);
  command.add_flag("--resume", to.resume, "Go on from the checkpoint or model of --out");
  command.add_flag("--new-data", to.new_data,
                   "The model to resume has seen none of DATA, so any row may be held out");
  add_force_flag(command, to.force);
  command.add_option("--checkpoint-every", to.checkpoint_every, "Seconds between checkpoints")
      ->check(not_negative());
  command.add_option("--metrics", to.metrics,
                     "Write each step's figures to this file, as JSON lines");
  command.add_option("--plot", to.plot,
                     "Draw data, density, samples and loss, or sample images, in this PNG file");
  add_gradient_flags(command, to.solver);
  add_image_flags(command, to.image);
  add_solver_flags(command, to.solver);
}

void add_flags(CLI::App& command, MapArguments& to) {
  add_input_flags(command, to);
  add_rows_output_flags(command, to.out, to.force);
}

void add_flags(CLI::App& command, DensityArguments& to) {
  add_scoring_flags(command, to);
  command.add_option("--weights", to.weights, "The column with each row's weight in the mean");
  command.add_flag("--gradient", to.gradient, "Add the log density's gradient by each column");
  add_gradient_flags(command, to.solver);
  add_rows_output_flags(command, to.out, to.force);
}

void add_flags(CLI::App& command, PlotArguments& to) {
  add_input_flags(command, to);
  command.get_option("DATA")->required(false);
  command.add_option("--out", to.out, "The PNG file to write")->required();
  command.add_option("--weights", to.weights, "The column with each row's weight");
  add_list(command, "--show", to.shown, "Up to 10 of the model's columns; the first 6 if left out");
  add_force_flag(command, to.force);
}

void add_flags(CLI::App& command, SampleArguments& to) {
  command.add_option("MODEL", to.model, "A model file")->required();
  command.add_option("-n", to.count, "Rows to draw; 1000, 64 images, or 1 for each row of --given")
      ->check(count());
  CLI::Option* const values = add_list(command, "--condition", to.conditions,
                                       "The conditions' values: a=1,b=2, or 1,2 in order");
  command.add_option("--given", to.given, "Draw for the conditions in each row of this file")
      ->excludes(values);
  add_reading_flags(command, to.reading);
  CLI::Option* const density = command.add_flag("--log-density", to.log_density,
                                                "Add a last column with each row's log density");
  add_rows_output_flags(command, to.out, to.force);
  command.add_option("--plot", to.plot, "Write images to this PNG file, in place of CSV")
      ->excludes(density, "--out");
  add_seed_flag(command, to.seed);
  add_solver_flags(command, to.solver);
}

void add_flags(CLI::App& command, CheckArguments& to) {
  add_scoring_flags(command, to);
  command
      .add_option("--rows", to.rows,
                  "Rows to take finite differences on; 128, 2 images, or fewer for a large model")
      ->check(count());
  command.add_option("--tolerance", to.tolerance, "Largest relative error that passes")
      ->check(positive());
  command.add_option("--save-gradient", to.save_gradient, "Write the gradient as safetensors");
  add_force_flag(command, to.force);
  add_gradient_flags(command, to.solver);
}

void add_flags(CLI::App& command, BenchArguments& to) {
  add_scoring_flags(command, to);
  command.add_option("--rows", to.rows, "Rows in a batch; the data repeats if it is shorter")
      ->check(count());
  command.add_option("--scaling", to.scaling, "weak gives each worker --rows rows")
      ->check(CLI::IsMember({"strong", "weak"}));
  add_list(command, "--rtols", to.rtols, "Sweep these tolerances too")->check(positive());
  command.add_flag("--all-workers", to.all_workers, "Do not also time fewer workers");
  command.add_option("--save-gradient", to.save_gradient,
                     "Write the gradient that errors are measured against");
  command.add_option("--repeat", to.repeat, "Timed runs of each case")->check(count());
  command.add_flag("--json", to.json, "Print a JSON object a line");
  command.add_option("--plot", to.plot, "Draw speed, all-reduce and error in this PNG file");
  add_force_flag(command, to.force);
  add_gradient_flags(command, to.solver);
}

void add_flags(CLI::App& command, ImportArguments& to) {
  command.add_option("STATE_DICT", to.state_dict, "An FFJORD state dict as safetensors")
      ->required();
  command.add_option("--out", to.out, "The model file to write")->required();
  add_force_flag(command, to.force);
  add_layer_type_flag(command, to.layer_type);
  command
      .add_option("--nonlinearity", to.nonlinearity,
                  nonlinearities() + ", as the model was trained; a state dict does not record it")
      ->required();
  add_image_flags(command, to.image);
}

Flags complete_flags(CLI::App& train, const Flags& earlier) {
  Flags flags;
  for (CLI::Option* const option : deciding_options(train)) {
    const auto stored = earlier.find(option->get_name());
    if (option->count() == 0 && stored != earlier.end())
      option->add_result(stored->second)->run_callback();
    if (option->count() > 0) flags[option->get_name()] = option->results();
  }
  return flags;
}

}  // namespace costate::program
