#include "commands/plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

namespace costate::program {
namespace {

const char* first_given(const TrainArguments& arguments, std::initializer_list<const char*> flags) {
  for (const char* flag : flags) {
    if (arguments.deciding_flags.contains(flag)) return flag;
  }
  return nullptr;
}

FlowObjective choose_objective(const TrainArguments& arguments, const DataSize& data) {
  if (arguments.objective)
    return *arguments.objective == "matching" ? FlowObjective::matching : FlowObjective::likelihood;
  // These mean something only to a solve, or describe the model that was made for one.
  const bool wants_solves =
      layer_flag(arguments) != nullptr || arguments.network == "ffjord" ||
      arguments.solver.kernels == "fused" ||
      first_given(arguments, {"--num-blocks", "--batch-norm", "--end-time", "--train-end-time",
                              "--kinetic", "--jacobian", "--solver", "--adjoint", "--rtol",
                              "--atol", "--steps", "--max-steps", "--trace", "--rademacher"}) !=
          nullptr;
  // Every run notes its objective, so a model that has none was trained by likelihood.
  return wants_solves || arguments.resume || data.images ? FlowObjective::likelihood
                                                         : FlowObjective::matching;
}

bool is_residual(const TrainArguments& arguments, FlowObjective objective) {
  const char* const own = arguments.network == "residual"
                              ? "--network residual"
                              : first_given(arguments, {"--width", "--depth"});
  const char* const other =
      arguments.network == "ffjord" ? "--network ffjord" : layer_flag(arguments);
  detail::require(own == nullptr || other == nullptr, own != nullptr ? own : "",
                  " is for a residual network, and ", other != nullptr ? other : "",
                  " for FFJORD's. Leave one out.");
  return own != nullptr || (other == nullptr && objective == FlowObjective::matching);
}

}  // namespace

const char* name_of(FlowObjective objective) {
  return objective == FlowObjective::matching ? "matching" : "likelihood";
}

const char* layer_flag(const TrainArguments& arguments) {
  return first_given(arguments, {"--dims", "--layer-type", "--nonlinearity", "--strides"});
}

Plan choose_plan(const TrainArguments& arguments, const DataSize& data) {
  const FlowObjective objective = choose_objective(arguments, data);
  Plan plan{.objective = objective,
            .residual = is_residual(arguments, objective),
            // A layer must have room for every feature, and for what it makes of them.
            .width = data.images ? 16
                                 : std::clamp(static_cast<int>(std::bit_ceil(
                                                  2U * static_cast<unsigned>(data.features))),
                                              128, 2048),
            .depth = 2,
            .batch_size = data.images ? 200 : 128,
            .learning_rate = data.images ? 0.001 : 0.01,
            .weight_decay = 0,
            .steps = 3000,
            .stops_early = !arguments.iters};
  plan.width = arguments.width.value_or(plan.width);
  plan.depth = arguments.depth.value_or(plan.depth);
  if (plan.matches() && data.images) {
    plan.batch_size = 32;
    plan.learning_rate = 0.003;
    plan.steps = 20'000;
  } else if (plan.matches()) {
    plan.batch_size = data.rows >= 1024 ? 512 : 256;
    plan.learning_rate = 0.005 * std::min(1.0, 128.0 / plan.width);
    plan.weight_decay = 0.03;
    // A large table gets a fixed amount of work, and a small one would be learned by heart in that.
    plan.steps = std::clamp<std::int64_t>(6 * data.rows, 6000, 20'000);
  }
  plan.batch_size = arguments.batch_size.value_or(plan.batch_size);
  plan.learning_rate = arguments.lr.value_or(plan.learning_rate);
  plan.weight_decay = arguments.weight_decay.value_or(plan.weight_decay);
  plan.steps = arguments.iters.value_or(plan.steps);
  return plan;
}

std::string describe(const Plan& plan, const TrainArguments& arguments, const DataSize& data) {
  std::string network = fmt::format("FFJORD's, with the widths {} (--network, --dims)",
                                    fmt::join(arguments.dims, ","));
  if (plan.residual) {
    network = data.images
                  ? fmt::format("residual, of {} channels (--network, --width)", plan.width)
                  : fmt::format("residual, {} wide and {} deep (--network, --width, --depth)",
                                plan.width, plan.depth);
  }
  std::string length =
      arguments.seconds && !arguments.iters ? "" : fmt::format("{} steps", plan.steps);
  if (arguments.seconds)
    length +=
        fmt::format("{}{:g} seconds", length.empty() ? "" : ", or at most ", *arguments.seconds);
  return fmt::format(
      "Objective: {} (--objective).\n"
      "{}"
      "Batch: {} rows, at a learning rate of {:g} (--batch-size, --lr).\n"
      "Length: {}{} (--iters, --seconds).\n",
      plan.matches() ? "flow matching" : "likelihood",
      arguments.resume ? "" : "Network: " + network + ".\n", plan.batch_size, plan.learning_rate,
      length, plan.stops_early ? ", unless the held-out loss stops falling" : "");
}

}  // namespace costate::program
