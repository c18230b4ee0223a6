#pragma once

// From the arguments of `train` to its data, its first model and its settings.

#include "commands/plan.hpp"
#include "commands/training_rows.hpp"
#include "data/table.hpp"
#include "runtime/model_files.hpp"

namespace costate::program {

/// The features, then the conditions, and then any weights. The columns of a `resumed` model, which
/// may have no names, count as chosen.
Table read_training_data(const TrainArguments& arguments,
                         const std::optional<std::vector<std::string>>& resumed);

DataSize size_of(const TrainArguments& arguments, const Table& table);

/// Where a run begins.
template <class T>
struct Start {
  FlowModel<T> model;
  TrainingRows rows;
  std::optional<UnfinishedRun<T>> earlier;
};

/// Goes on from `resumed`, or else makes a model that is the Gaussian of its transform.
template <class T>
Start<T> make_start(const TrainArguments& arguments, const Plan& plan, Table table,
                    std::optional<FlowModel<T>> resumed);

template <class T>
FlowOptions training_options(const TrainArguments& arguments, const Plan& plan,
                             const Flow<T>& flow);

OptimizerConfig optimizer_config(const TrainArguments& arguments, const Plan& plan);

}  // namespace costate::program
