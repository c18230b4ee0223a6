#pragma once

// The kernels that carry out several operations. Each knows a list of them, since a kernel cannot
// call code that is chosen at run time. Any other operation has a launch of its own.

#include <costate/adjoint/discrete_adjoint.hpp>
#include <costate/cuda/layered/operation_kernels.cuh>
#include <costate/models/flows/flow_field.hpp>

namespace costate::detail {

template <class... Steps>
struct StepList {
  /// The place of `Step`, or -1.
  template <class Step>
  static constexpr int kind = [] {
    int place = 0;
    return ((std::is_same_v<Step, Steps> || (++place, false)) || ...) ? place : -1;
  }();

  template <class Visitor>
  __device__ static void visit(const MergedSteps& all, const MergedSteps::Step& step,
                               Visitor visitor) {
    int place = 0;
    static_cast<void>(
        ((place++ == step.kind && (visitor(all.argument<Steps>(step)), true)) || ...));
  }
};

// Operations in which a row depends on itself alone. A block takes a few rows through all of them.

/// The blocks for an operation, or 0 if they would take longer than a launch of its own. A block
/// has 32 rows. If that is the whole tile, as it is for images, long rows are dealt in fours.
inline int blocks_for_rows(int features, int lanes) {
  constexpr int most_passes = 4;
  if (features <= most_passes * features_of_block) return lanes / warp_size;
  return lanes == warp_size && features <= most_passes * stream_threads ? vectors_across : 0;
}

template <class T, class Op, class... Arguments>
struct ForEachStep {
  int features;
  Bound<Op, Arguments...> op;

  __device__ void operator()(BlockRows rows, Vector4<T>* /*partial*/) const {
#pragma unroll 1
    for (int feature = rows.slice(); feature < features; feature += stream_threads / rows.vectors)
      op(TileIndex<Vector4<T>>{feature, rows.row()});
  }
};

template <class T, class Op, class... Arguments>
struct SumStep {
  Tile<T> sums;
  int features;
  Bound<Op, Arguments...> op;

  __device__ void operator()(BlockRows rows, Vector4<T>* partial) const {
    sum_features_of_rows(partial->lanes, rows, sums, features, op);
  }
};

template <class Op, class... Arguments>
struct RowStep {
  Bound<Op, Arguments...> op;

  __device__ void operator()(BlockRows rows, auto* /*partial*/) const {
    if (thread_index() < 4 * rows.vectors) op(rows.first + thread_index());
  }
};

/// Those between the products of one evaluation and the next.
template <class T>
struct RowSteps {
  using Rows = Tile<T>;
  using Parts = WithTangents<T>;
  using Control = ErrorControl<T>;
  using Layer = DenseLayer<T>;
  template <class Op, class... Arguments>
  using Each = ForEachStep<T, Op, Arguments...>;

  using List = StepList<
      Each<Fill, Rows, T>, Each<Copy, Rows, Rows>, Each<Add, Rows, Rows>, Each<Negate, Rows, Rows>,
      Each<ZeroUnless, Rows, Rows>, Each<AddWhere, Rows, Rows, Rows>,
      Each<CopyWhere, Rows, Rows, Rows>, Each<Multiply, Rows, Rows, Rows>,
      Each<CopyStart, Rows, Rows, Rows, Rows>, Each<CopyEnd, Rows, Rows, Rows, Rows, Rows>,
      Each<StageState, Rows, Rows, Rows, Rows, Rows, int, const Combination<T>*>,
      Each<SlopeBar, Rows, Rows, Rows, int, const Combination<T>*, Rows>,
      Each<SumStages, Rows, Rows, int, int, Rows>, RowStep<AtRow<RoundTime>, Rows, Tile<double>>,
      RowStep<AtRow<typename Control::Propose>, Control, ControllerStates, Step<T>>,
      SumStep<T, typename Control::SquaredError, Control, Step<T>, int, int>,
      SumStep<T, WeighError, Rows, Rows, Step<T>, Method<T>>,
      Each<typename Layer::GateAndActivate, Identity, Layer>,
      Each<typename Layer::Deactivate, Identity, Layer, Parts, typename Layer::Saved, Rows>,
      Each<typename FlowOperations<T>::Seed, Parts, Rows, typename FlowOperations<T>::Vectors>,
      Each<typename FlowOperations<T>::SeedBar, Parts, Parts, Rows,
           typename FlowOperations<T>::Vectors, int, bool>,
      SumStep<T, typename FlowOperations<T>::TraceTerm, Parts,
              typename FlowOperations<T>::Vectors>>;
};

template <class T>
__global__ __launch_bounds__(stream_threads,
                             1) void steps_on_rows(const __grid_constant__ MergedSteps all) {
  __shared__ Vector4<T> partial[stream_threads];
  const int count = all.area.lanes / static_cast<int>(gridDim.x);
  const BlockRows rows{static_cast<int>(blockIdx.x) * count, count / 4};
#pragma unroll 1
  for (int i = 0; i < all.count; ++i) {
    if (i > 0) __syncthreads();
    RowSteps<T>::List::visit(all, all.steps[i], [&](const auto& step) { step(rows, partial); });
  }
}

// Operations that add to a gradient, or prepare a product that does.

/// The step that a block belongs to, and its place among that step's blocks.
struct SideBySide {
  MergedSteps::Step step;
  int block = static_cast<int>(blockIdx.x);

  __device__ explicit SideBySide(const MergedSteps& all) : step(all.steps[0]) {
    for (int i = 1; block >= step.blocks; step = all.steps[i++]) block -= step.blocks;
  }
};

/// A warp a feature.
template <class T>
struct RowSumStep {
  MatrixView<T> sums;
  Tile<T> tile;
  Tile<T> weights;
  int lanes;

  __device__ void operator()(unsigned block) const {
    const int feature =
        static_cast<int>(block) * (stream_threads / warp_size) + thread_index() / warp_size;
    if (feature >= sums.rows) return;
    const int lane = thread_index() % warp_size;
    const T sum = over_warp(weighted_row_sum(tile, feature, weights, lanes, lane, warp_size),
                            [](T a, T b) { return a + b; });
    if (lane == 0) sums(feature, 0) += sum;
  }
};

template <class T>
struct WeighStep {
  WithTangents<T> to;
  WithTangents<T> from;
  Tile<T> weights;
  int features;
  int lanes;

  __device__ void operator()(unsigned block) const {
    const auto at = index_in_tile<T>(block, lanes);
    if (at.feature >= features) return;
    const Vector4<T> weight = weights[at];
    for (int c = 0; c < from.count; ++c) to[c][at] = where(weight != 0, weight * from[c][at], 0);
  }
};

template <class T>
using GradientSteps = StepList<RowSumStep<T>, WeighStep<T>>;

template <class T>
__global__ __launch_bounds__(stream_threads) void steps_of_gradient(
    const __grid_constant__ MergedSteps all) {
  const SideBySide own(all);
  GradientSteps<T>::visit(all, own.step,
                          [&](const auto& step) { step(static_cast<unsigned>(own.block)); });
}

}  // namespace costate::detail
