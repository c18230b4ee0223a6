#pragma once

// Makes a field of hand-written dynamics. They are shown only the rows that count, packed
// together, and their outputs start as NaN so that one left unwritten fails the row. They sum the
// parameter cotangent over rows, so `accumulate` pulls back a second time with the weights folded
// into the cotangent, and `probe` pulls back one row at a time.

#include <costate/dynamics/fields/batch_dynamics.hpp>
#include <costate/dynamics/fields/gradient_probes.hpp>
#include <costate/dynamics/fields/row_field.hpp>
#include <costate/registry/parameters.hpp>

#include <algorithm>

namespace costate::detail {

template <class F, class T>
concept BatchFunctor =
    requires(const F f, const Batch<T>& in, Columns<T> dy) { f.evaluate(in, dy); };

template <class F, class T>
concept HasPullBack = requires(const F f, const Batch<T>& in, ConstColumns<T> dy_bar,
                               BatchCotangents<T>& bars) { f.pull_back(in, dy_bar, bars); };

template <class T, class F>
class BatchField {
 public:
  static constexpr Traits traits{
      .user_code = true, .opaque = true, .lacks_derivative = !HasPullBack<F, T>};

  BatchField(const F& functor, const FieldShape& shape, const Layout& layout, int lanes)
      : functor_(functor),
        state_(shape.state),
        context_(shape.context),
        parameters_(layout.size),
        lanes_(lanes),
        probes_(layout, shape.reach.network) {}

  [[nodiscard]] FieldSizes sizes() const {
    const int packed = time_features + 3 * state_ + 2 * context_ + 1;
    return {.state = state_,
            .context = context_,
            .pullback = state_,
            .scratch = packed + round_up(parameters_, lanes_) / lanes_,
            .probes = probes_.count(),
            .probed = probes_.singles()};
  }

  void evaluate(Team auto /*team*/, const Setting<T>& setting, const Stage<T>& stage,
                Tile<T> dy) const {
    const Packed packed = pack(setting, stage, all(stage.active));
    if (packed.rows == 0) return;
    functor_.evaluate(inputs(setting, packed), poisoned(packed.slope, packed.rows, state_));
    scatter(dy, packed.slope, state_, stage.active);
  }

  void pull_back(Team auto team, const Setting<T>& setting, const Stage<T>& stage,
                 const Pullback<T>& pullback) const {
    copy(team, pullback.saved, pullback.cotangent, state_);
    const Packed packed = call_pull_back(setting, stage, pullback.cotangent, all(stage.active));
    scatter(pullback.y, packed.y_bar, state_, stage.active);
    scatter(pullback.context, packed.context_bar, context_, stage.active);
    if (pullback.t.data == nullptr) return;
    scatter(pullback.t, packed.t_bar, 1, stage.active);
    for (int row = 0; row < lanes_; ++row) {
      if (stage.active(0, row) != 0 && !is_finite(pullback.t(0, row))) {
        setting.outcomes[row].fail(Status::non_finite_gradient, stage.t(0, row));
      }
    }
  }

  void accumulate(Team auto /*team*/, const Setting<T>& setting, const Stage<T>& stage,
                  Tile<T> saved, Tile<T> weights, T* gradient) const {
    const Packed packed = call_pull_back(setting, stage, saved, all(weights));
    for (int i = 0; i < parameters_; ++i) gradient[i] += packed.gradient[i];
  }

  void probe(Team auto team, const Setting<T>& setting, const Stage<T>& stage, Tile<T> saved,
             Tile<T> probes) const {
    fill(team, probes, probes_.count(), 0);
    for (int row = 0; row < lanes_; ++row) {
      if (stage.active(0, row) == 0) continue;
      const Packed packed = call_pull_back(setting, stage, saved, {stage.active, row, row + 1});
      probes_.write(setting.parameters, packed.gradient, probes, row);
    }
  }

 private:
  static constexpr int time_features = features_of_double<T>;

  /// The rows from `begin` up to `end` whose weight is not zero.
  struct Chosen {
    Tile<T> weights;
    int begin;
    int end;
  };

  [[nodiscard]] Chosen all(Tile<T> weights) const { return {weights, 0, lanes_}; }

  struct Packed {
    int rows;
    double* t;
    Tile<T> y, context, slope, y_bar, context_bar, t_bar;
    T* gradient;
  };

  [[nodiscard]] Packed pack(const Setting<T>& setting, const Stage<T>& stage, Chosen mask) const {
    Packed packed{};
    packed.t = as_doubles(setting.scratch).data;
    packed.y = setting.scratch.from(time_features);
    packed.context = packed.y.from(state_);
    packed.slope = packed.context.from(context_);
    packed.y_bar = packed.slope.from(state_);
    packed.context_bar = packed.y_bar.from(state_);
    packed.t_bar = packed.context_bar.from(context_);
    packed.gradient = packed.t_bar.from(1).data;
    packed.rows = gather(Tile<double>{packed.t, 0}, stage.t, 1, mask);
    gather(packed.y, stage.y, state_, mask);
    gather(packed.context, setting.context, context_, mask);
    return packed;
  }

  template <class U>
  static int gather(Tile<U> to, Tile<U> from, int features, Chosen mask) {
    int rows = 0;
    for (int row = mask.begin; row < mask.end; ++row) {
      if (mask.weights(0, row) == 0) continue;
      for (int i = 0; i < features; ++i) to(i, rows) = from(i, row);
      ++rows;
    }
    return rows;
  }

  void scatter(Tile<T> to, Tile<T> from, int features, Tile<T> mask) const {
    for (int row = 0, packed = 0; row < lanes_; ++row) {
      if (mask(0, row) == 0) continue;
      for (int i = 0; i < features; ++i) to(i, row) = from(i, packed);
      ++packed;
    }
  }

  static ConstColumns<T> columns(Tile<T> tile, int rows, int features) {
    return {tile.data, rows, features, Eigen::OuterStride<>(tile.stride)};
  }

  static Columns<T> poisoned(Tile<T> tile, int rows, int features) {
    Columns<T> result(tile.data, rows, features, Eigen::OuterStride<>(tile.stride));
    result.setConstant(not_a_number<T>());
    return result;
  }

  [[nodiscard]] Batch<T> inputs(const Setting<T>& setting, const Packed& packed) const {
    return Access::make<Batch<T>>(packed.t, columns(packed.y, packed.rows, state_),
                                  columns(packed.context, packed.rows, context_),
                                  setting.parameters_for_user());
  }

  [[nodiscard]] Packed call_pull_back(const Setting<T>& setting, const Stage<T>& stage,
                                      Tile<T> cotangent, Chosen chosen) const {
    const Packed packed = pack(setting, stage, chosen);
    std::fill_n(packed.gradient, parameters_, T(0));
    if (packed.rows == 0) return packed;
    gather(packed.slope, cotangent, state_, chosen);
    gather(packed.t_bar, chosen.weights, 1, chosen);
    for (int i = 0; i < state_; ++i) {
      for (int row = 0; row < packed.rows; ++row) packed.slope(i, row) *= packed.t_bar(0, row);
    }
    auto bars = Access::make<BatchCotangents<T>>(
        poisoned(packed.t_bar, packed.rows, 1).data(), poisoned(packed.y_bar, packed.rows, state_),
        poisoned(packed.context_bar, packed.rows, context_), setting.parameters, packed.gradient,
        setting.reads.data, setting.reads.stride);
    functor_.pull_back(inputs(setting, packed), columns(packed.slope, packed.rows, state_), bars);
    return packed;
  }

  F functor_;
  int state_;
  int context_;
  int parameters_;
  int lanes_;
  GradientProbes probes_;
};

}  // namespace costate::detail
