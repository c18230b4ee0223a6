#pragma once

// From the arguments of `train` to its data, its first model and its settings.

#include "commands/arguments.hpp"
#include "data/table.hpp"
#include "runtime/model_files.hpp"

#include <costate/models/flows/flow_options.hpp>

namespace costate::program {

std::int64_t steps_in_all(const TrainArguments& arguments);
int batch_size(const TrainArguments& arguments, const FlowConfig& flow);

Table read_training_data(const TrainArguments& arguments);

template <class T>
FlowModel<T> starting_model(const TrainArguments& arguments, const Table& table);

template <class T>
FlowOptions training_options(const TrainArguments& arguments, const Flow<T>& flow);

/// Always adaptive and accurate, so that a flow which only exploits its solver's error is seen.
FlowOptions evaluation_options(const TrainArguments& arguments, const FlowConfig& flow);

OptimizerConfig optimizer_config(const TrainArguments& arguments, const FlowConfig& flow);

}  // namespace costate::program
