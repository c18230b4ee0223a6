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

/// The rows of a batch of a table, as the first block sees them.
struct Standardized {
  BatchView batch;
  const double* mean;
  const double* scale;
  int first;  // Earlier columns are left as they are.

  struct Row {
    AnyRowsView::Row values;
    const Standardized& units;
    COSTATE_HD double operator[](int i) const {
      return i < units.first ? values[i] : (values[i] - units.mean[i]) / units.scale[i];
    }
  };
  [[nodiscard]] COSTATE_HD Row row(Index index) const { return {batch.row(index), *this}; }
};

/// The column after those of transformed rows.
struct LogDeterminants {
  BatchView batch;
  int column;

  struct Row {
    double value;
    COSTATE_HD double operator[](int /*i*/) const { return value; }
  };
  [[nodiscard]] COSTATE_HD Row row(Index index) const { return {batch.row(index)[column]}; }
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
  bool is_transformed;
  RowsView<const double> given_noise;  // Null to draw it from `random`.
  Random random;
};

}  // namespace costate::detail
