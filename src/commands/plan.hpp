#pragma once

// What `train` does where its flags are silent. It follows from the size of the table alone.

#include <algorithm>
#include <costate/models/flows/flow_options.hpp>

#include <cstdint>
#include <string>

#include "commands/arguments.hpp"

namespace costate::program {

struct DataSize {
  Index rows;
  int features;
  bool images;
};

struct Plan {
  FlowObjective objective;
  bool residual;  // Otherwise the network is FFJORD's.
  int width;      // This and the next are those of a residual network.
  int depth;
  int batch_size;
  double learning_rate;
  double weight_decay;
  /// Under --seconds this only spaces the checks, unless --iters has set it.
  std::int64_t steps;
  bool stops_early;

  /// For a run that ends at `last_step`, which a budget may move.
  [[nodiscard]] std::int64_t warmup_steps(std::int64_t last_step) const {
    return std::min(steps, last_step) / 50;
  }
  [[nodiscard]] bool matches() const { return objective == FlowObjective::matching; }
};

Plan choose_plan(const TrainArguments& arguments, const DataSize& data);

/// As --objective takes it.
const char* name_of(FlowObjective objective);

/// One of the flags that describe FFJORD's layers, or null if none was given.
const char* layer_flag(const TrainArguments& arguments);

/// A line for each choice, with the flags that change it.
std::string describe(const Plan& plan, const TrainArguments& arguments, const DataSize& data);

}  // namespace costate::program
