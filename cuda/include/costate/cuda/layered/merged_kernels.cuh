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

  template <class... More>
  using With = StepList<Steps..., More...>;

  template <class Visitor>
  __device__ static void visit(const MergedSteps& all, const MergedSteps::Step& step,
                               Visitor visitor) {
    int place = 0;
    static_cast<void>(
        ((place++ == step.kind && (visitor(all.argument<Steps>(step)), true)) || ...));
  }
};

// Operations in which a row depends on itself alone. A block takes 32 rows through all of them.

/// With more, one block would take longer than a launch of many.
inline constexpr int most_merged_features = 4 * features_of_block;

template <class T, class Op, class... Arguments>
struct ForEachStep {
  int features;
  Bound<Op, Arguments...> op;

  __device__ void operator()(int first_row, Vector4<T>* /*partial*/) const {
    const int row = first_row + 4 * (thread_index() % vectors_across);
#pragma unroll 1
    for (int feature = thread_index() / vectors_across; feature < features;
         feature += features_of_block)
      op(TileIndex<Vector4<T>>{feature, row});
  }
};

template <class T, class Op, class... Arguments>
struct SumStep {
  Tile<T> sums;
  int features;
  Bound<Op, Arguments...> op;

  __device__ void operator()(int first_row, Vector4<T>* partial) const {
    sum_features_of_rows(partial->lanes, first_row, sums, features, op);
  }
};

template <class Op, class... Arguments>
struct RowStep {
  Bound<Op, Arguments...> op;

  __device__ void operator()(int first_row, auto* /*partial*/) const {
    if (thread_index() < warp_size) op(first_row + thread_index());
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

  using OfSolver = StepList<
      Each<Fill, Rows, T>, Each<Copy, Rows, Rows>, Each<Add, Rows, Rows>, Each<Negate, Rows, Rows>,
      Each<ZeroUnless, Rows, Rows>, Each<AddWhere, Rows, Rows, Rows>,
      Each<CopyWhere, Rows, Rows, Rows>, Each<Multiply, Rows, Rows, Rows>,
      Each<CopyStart, Rows, Rows, Rows, Rows>, Each<CopyEnd, Rows, Rows, Rows, Rows, Rows>,
      Each<StageState, Rows, Rows, Rows, Rows, Rows, int, const Combination<T>*>,
      Each<SlopeBar, Rows, Rows, Rows, int, const Combination<T>*, Rows>,
      Each<SumStages, Rows, Rows, int, int, Rows>, RowStep<AtRow<RoundTime>, Rows, Tile<double>>,
      RowStep<AtRow<typename Control::Propose>, Control, ControllerStates, Step<T>>,
      SumStep<T, typename Control::SquaredError, Control, Step<T>, int, int>,
      SumStep<T, WeighError, Rows, Rows, Step<T>, Method<T>>>;

  using List = typename OfSolver::template With<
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
#pragma unroll 1
  for (int i = 0; i < all.count; ++i) {
    if (i > 0) __syncthreads();
    RowSteps<T>::List::visit(all, all.steps[i], [&](const auto& step) {
      step(static_cast<int>(blockIdx.x) * warp_size, partial);
    });
  }
}

// Operations that add to a gradient, or prepare a product that does.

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
    const T sum = warp_sum(weighted_row_sum(tile, feature, weights, lanes, lane, warp_size));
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
  auto block = static_cast<int>(blockIdx.x);
  int i = 0;
  for (; block >= all.steps[i].blocks; ++i) block -= all.steps[i].blocks;
  GradientSteps<T>::visit(all, all.steps[i],
                          [&](const auto& step) { step(static_cast<unsigned>(block)); });
}

}  // namespace costate::detail
