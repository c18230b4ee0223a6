#pragma once

// A flow and a batch as their tiles see them, on whichever device they run.

#include <costate/models/flows/flow_field.hpp>
#include <costate/models/flows/moving_norm.hpp>
#include <costate/sharding/calls/task.hpp>
#include <costate/sharding/tiles/batch.hpp>

namespace costate::detail {

struct FlowBlock {
  NetworkShape network;
  Param sqrt_end_time;  // Training the root keeps the end time positive.
};

template <class T>
struct FlowTask : TaskBase<T> {
  int features;
  int conditions;
  Mirrored<FlowBlock> blocks;
  Mirrored<MovingNormBlocks> norms;  // None, or one more than there are blocks.
  const double* mean;
  const double* scale;
  FlowTerms terms;
  double kinetic_weight;
  double jacobian_weight;
  BatchView batch;
  RowsView<const double> given_noise;  // Null to draw it from `random`.
  Random random;
};

}  // namespace costate::detail
