#pragma once

// Dynamics that launch kernels of their own, on several rows at once, and bring their own
// derivative:
//
//   void evaluate(const cuda::Batch<T>& in, cuda::Columns<T> dy) const;
//   void pull_back(const cuda::Batch<T>& in, cuda::Columns<const T> dy_bar,
//                  const cuda::BatchCotangents<T>& bar) const;
//
// Both run on the host, and queue their work on `in.stream`. The arguments can be passed to
// kernels.

#include <costate/cuda/layered/stream_team.cuh>
#include <costate/sharding/arguments/dynamics.hpp>

namespace costate {
namespace cuda {

/// Rows on a GPU, stored column by column. Columns are `stride` values apart.
template <class T>
struct Columns {
  T* data;
  int columns;
  int stride;

  COSTATE_HD T& operator()(int row, int column) const {
    return data[static_cast<std::ptrdiff_t>(column) * stride + row];
  }
};

/// Some rows of the batch, each at its own time. Some are idle and may hold anything, NaN included;
/// what is written for those is ignored.
template <class T>
struct Batch {
  cudaStream_t stream;
  int rows;
  const double* t;
  Columns<const T> y;
  Columns<const T> context;
  detail::ParameterView<T> detail_parameters;

  /// The values of a block on the GPU, in row-major order. Call it on the host.
  const T* operator[](Param handle) const {
    detail::require_issued(detail_parameters, handle);
    return detail_parameters[handle];
  }
};

/// What `pull_back` must write: dy_bar times the derivative of dy by each input.
template <class T>
struct BatchCotangents {
  T* t;
  Columns<T> y;
  Columns<T> context;
  Columns<T> detail_all;
  detail::ParameterView<T> detail_parameters;
  std::vector<int>* detail_written;

  /// Each row's own cotangent of a block, which starts at zero. Call it on the host.
  Columns<T> operator[](Param handle) const {
    detail::require_issued(detail_parameters, handle);
    detail_written->push_back(handle.block);
    return {&detail_all(0, handle.offset), handle.size, detail_all.stride};
  }
};

}  // namespace cuda

namespace detail {

template <class F>
concept EvaluatesDoubles = requires(const F& functor, const cuda::Batch<double>& in,
                                    cuda::Columns<double> dy) { functor.evaluate(in, dy); };

/// Every row keeps its own parameter cotangent, as a functor's does, so the library can sum them in
/// a fixed order and control their error.
template <class T, class F>
class KernelField {
 public:
  static constexpr Traits traits{.user_code = true, .opaque = true};

  KernelField(const F& functor, const FieldShape& shape, int parameters)
      : functor_(functor), shape_(shape), parameters_(parameters) {}

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    return {.state = shape_.state,
            .context = shape_.context,
            .pullback = parameters_,
            .scratch = 1,
            .probes = parameters_,
            .probed = {parameters_}};
  }

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void evaluate(StreamTeam team, const Setting<T>& setting, const Stage<T>& stage,
                           Tile<T> dy) const {
    launch_evaluate(team, setting, stage, dy);
  }

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void pull_back(StreamTeam team, const Setting<T>& setting, const Stage<T>& stage,
                            const Pullback<T>& pullback) const {
    launch_pull_back(team, setting, stage, pullback);
  }

  COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                             Tile<T> saved, Tile<T> weights, T* gradient) const {
    team.for_each_row(CheckSaved{}, setting.outcomes, stage.t, saved, parameters_);
    const MatrixView<T> sums{gradient, parameters_, 1, 1, 1};
    team.add_row_sums(sums, saved, weights);
  }

  COSTATE_HD void probe(Team auto team, const Setting<T>& /*setting*/, const Stage<T>& /*stage*/,
                        Tile<T> saved, Tile<T> probes) const {
    copy(team, probes, saved, parameters_);
  }

 private:
  /// Outputs start as NaN, so that one left unwritten fails the row.
  static cuda::Columns<T> poisoned(StreamTeam team, Tile<T> tile, int columns) {
    fill(team, tile, columns, not_a_number<T>());
    return {tile.data, columns, team.lanes()};
  }

  [[nodiscard]] cuda::Batch<T> inputs(StreamTeam team, const Setting<T>& setting,
                                      const Stage<T>& stage) const {
    const cuda::Columns<const T> y{stage.y.data, shape_.state, team.lanes()};
    const cuda::Columns<const T> context{setting.context.data, shape_.context, team.lanes()};
    return {team.lend_stream(),           team.lanes(), stage.t.data, y, context,
            setting.parameters_for_user()};
  }

  void launch_evaluate(StreamTeam team, const Setting<T>& setting, const Stage<T>& stage,
                       Tile<T> dy) const {
    const cuda::Columns<T> result = poisoned(team, dy, shape_.state);
    functor_.evaluate(inputs(team, setting, stage), result);
    check(cudaGetLastError(), "launch the dynamics' kernels");
  }

  void launch_pull_back(StreamTeam team, const Setting<T>& setting, const Stage<T>& stage,
                        const Pullback<T>& pullback) const {
    fill(team, pullback.saved, parameters_, 0);
    std::vector<int> written;
    const bool wants_time = pullback.t.data != nullptr;
    const cuda::Columns<T> all{pullback.saved.data, parameters_, team.lanes()};
    const cuda::BatchCotangents<T> bars{
        poisoned(team, wants_time ? pullback.t : setting.scratch, 1).data,
        poisoned(team, pullback.y, shape_.state),
        poisoned(team, pullback.context, shape_.context),
        all,
        setting.parameters,
        &written};
    const cuda::Columns<const T> dy_bar{pullback.cotangent.data, shape_.state, team.lanes()};
    functor_.pull_back(inputs(team, setting, stage), dy_bar, bars);
    check(cudaGetLastError(), "launch the dynamics' kernels");
    team.for_each<T>(parameters_, ZeroUnless{}, pullback.saved, stage.active);
    for (const int block : written) fill(team, setting.reads.from(block), 1, 1);
    if (!wants_time) return;
    team.for_each<T>(1, ZeroUnless{}, pullback.t, stage.active);
    team.for_each_row(CheckSaved{}, setting.outcomes, stage.t, pullback.t, 1);
  }

  F functor_;
  FieldShape shape_;
  int parameters_;
};

}  // namespace detail

namespace cuda {

/// Makes dynamics, for `Gpus`, of a class with `evaluate` and `pull_back`.
template <class F>
class HandWritten {
 public:
  explicit HandWritten(F functor) : functor_(std::move(functor)) {}

 private:
  friend detail::Access;

  static constexpr detail::Traits traits = {
      .hand_written = true, .float_only = !detail::EvaluatesDoubles<F>, .streamed = true};

  [[nodiscard]] static detail::Parts parts() { return {}; }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    static_assert(!Tangent, "Hand-written dynamics bring only their first derivative");
    return detail::KernelField<T, F>(functor_, request.shape, request.layout.size);
  }

  F functor_;
};

}  // namespace cuda
}  // namespace costate
