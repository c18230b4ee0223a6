#pragma once

// The executor of the resident kernel. The first warp of a block runs the solver and the adjoints
// alone, and so needs no barriers for them. For the network it calls on the other warps, which wait
// in `serve`.

#include <costate/cuda/fused/block_team.cuh>
#include <costate/cuda/resident/resident_passes.cuh>
#include <costate/nn/dense/dense_network.hpp>

namespace costate::detail {

/// The team of the solver. Its threads are eight rows by four features.
class WarpTeam : public RowTeamOf<FirstWarp> {
 public:
  template <class T, class Op, class... Arguments>
  __device__ void for_each(int features, Op op, const Arguments&... arguments) const {
    const unsigned thread = fresh_thread_index();
#pragma unroll 1
    for (auto row = static_cast<int>(thread % side); row < lanes(); row += side) {
#pragma unroll 1
      for (auto feature = static_cast<int>(thread / side); feature < features; feature += slices)
        op(TileIndex<T>{feature, row}, arguments...);
    }
    __syncwarp();
  }

  template <class T, class Op, class... Arguments>
  __device__ void sum_features(Tile<T> sums, int features, Op op,
                               const Arguments&... arguments) const {
    const unsigned thread = fresh_thread_index();
#pragma unroll 1
    for (auto row = static_cast<int>(thread % side); row < lanes(); row += side) {
      T sum = 0;
#pragma unroll 1
      for (auto feature = static_cast<int>(thread / side); feature < features; feature += slices)
        sum += op(TileIndex<T>{feature, row}, arguments...);
      sum += __shfl_xor_sync(~0U, sum, side);
      sum += __shfl_xor_sync(~0U, sum, 2 * side);
      if (thread < side) sums(0, row) = sum;
    }
    __syncwarp();
  }

 private:
  static constexpr int side = ResidentLayout::side;
  static constexpr int slices = warp_size / side;
};

/// The solver's warp and the others come to it from different places, which `__syncthreads` does
/// not allow.
inline __device__ void meet_for_request() { asm volatile("barrier.sync 0;" ::: "memory"); }

/// A Net, as nn/network_field.hpp describes it. Its tape holds only t, the input and the output,
/// and what it saves is the output's cotangent and the probes.
template <bool HasTangents>
class ResidentNetwork {
 public:
  using Description = NetworkShape;
  using Values = const float*;
  static constexpr bool resident = true;
  static constexpr int most_tangents = ResidentLayout::most_parts - 1;

  COSTATE_OUTLINED COSTATE_HD ResidentNetwork(const NetworkShape& shape, int parts)
      : depth_(shape.depth), parts_(parts), inputs_(shape.inputs()), outputs_(shape.outputs()) {
    COSTATE_ROLLED
    for (int l = 0; l < depth_; ++l) {
      shapes_[l] = shape.layers[l];
      widths_[l] = shapes_[l].inputs;
    }
    widths_[depth_] = outputs_;
  }

  COSTATE_HD static Values values_in(const auto& setting) { return setting.parameters.values; }
  COSTATE_HD static bool is_pixel_major() { return false; }

  [[nodiscard]] COSTATE_HD int parts() const { return HasTangents ? parts_ : 1; }
  [[nodiscard]] COSTATE_HD int tape_size() const { return 1 + (inputs_ + outputs_) * parts(); }
  [[nodiscard]] COSTATE_HD int pullback_size() const { return probes_at() + probe_count(); }
  [[nodiscard]] COSTATE_HD int scratch_size() const { return larger(inputs_, outputs_) * parts(); }
  [[nodiscard]] COSTATE_HD int probe_count() const { return DenseLayer<float>::probes * depth_; }

  [[nodiscard]] COSTATE_HD WithTangents<float> input(Tile<float> tape) const {
    return WithTangents<float>::in(tape.from(1), parts());
  }
  [[nodiscard]] COSTATE_HD WithTangents<float> output(Tile<float> tape) const {
    return WithTangents<float>::in(tape.from(1 + inputs_ * parts()), parts());
  }
  [[nodiscard]] COSTATE_HD WithTangents<float> cotangent(Tile<float> scratch) const {
    return WithTangents<float>::in(scratch, parts());
  }

  __device__ void forward(WarpTeam team, Values /*values*/, Tile<double> t, Tile<float> tape,
                          Tile<float> /*scratch*/) const {
    for_each_time(team, RoundTime{}, tape, t);
    with_parts(parts(), [&](auto count) { forward<decltype(count)::value>(tape); });
  }

  __device__ void pull_back(WarpTeam team, Values /*values*/, Tile<float> tape, Tile<float> saved,
                            Tile<float> scratch, Tile<float> active, Tile<float> t_bar) const {
    const bool saves = saved.data != nullptr;
    if (saves) team.for_each<float>(probes_at(), CopyOrZero{}, saved, scratch, active);
    pull_back(tape.data, scratch.data, active.data, scratch.data, t_bar.data,
              saves ? saved.from(probes_at()).data : nullptr);
  }

  __device__ void accumulate(WarpTeam /*team*/, Values /*values*/, Tile<float> tape,
                             Tile<float> saved, Tile<float> /*scratch*/, Tile<float> weights,
                             float* /*gradient*/) const {
    pull_back(tape.data, saved.data, weights.data, nullptr, nullptr, nullptr);
  }

  __device__ void probe(WarpTeam team, Values /*values*/, Tile<float> /*tape*/, Tile<float> saved,
                        Tile<float> /*scratch*/, Tile<float> probes) const {
    copy(team, probes, saved.from(probes_at()), probe_count());
  }

  __device__ void release_sums(WarpTeam /*team*/, float* gradient) const {
    if (resident_state().owner != this) return;
    if (thread_index() == 0) resident_state().gradient = gradient;
    ask(ResidentState::release_sums);
    release_resident_sums();
  }

  /// Does what the first warp asks for, until it calls `dismiss`.
  template <bool Differentiable>
  __device__ static void serve() {
    for (;;) {
      meet_for_request();
      const ResidentState::Request request = resident_state().request;
      if (request == ResidentState::forward) {
        with_parts(resident_state().parts,
                   [](auto count) { ResidentPasses<decltype(count)::value>::forward(); });
      } else if (request == ResidentState::load) {
        load_resident_network();
      } else if (!Differentiable || request == ResidentState::finish) {
        return;
      } else if (request == ResidentState::pull_back) {
        with_parts(resident_state().parts,
                   [](auto count) { ResidentPasses<decltype(count)::value>::pull_back(); });
      } else {
        release_resident_sums();
      }
    }
  }

  __device__ static void dismiss() { ask(ResidentState::finish); }

 private:
  static constexpr int side = ResidentLayout::side;

  template <class Action>
  __device__ static void with_parts([[maybe_unused]] int parts, Action action) {
    if constexpr (!HasTangents) {
      action(std::integral_constant<int, 1>());
    } else if (parts == 2) {
      action(std::integral_constant<int, 2>());
    } else {
      action(std::integral_constant<int, 3>());
    }
  }

  __device__ static void ask(ResidentState::Request request, int extras = 0) {
    if (thread_index() == 0) {
      resident_state().request = request;
      resident_state().extras = extras;
    }
    meet_for_request();
  }

  [[nodiscard]] COSTATE_HD int probes_at() const { return outputs_ * parts(); }

  /// The blocks of a flow take turns.
  __device__ void ensure_loaded() const {
    if (resident_state().owner != this) load();
  }

  __device__ __noinline__ void load() const {
    __syncwarp();
    if (thread_index() == 0) {
      ResidentState& state = resident_state();
      state.owner = this;
      state.depth = depth_;
      state.parts = parts();
#pragma unroll 1
      for (int l = 0; l < depth_; ++l) state.shapes[l] = shapes_[l];
      state.layout.lay_out(widths_, depth_, parts(), state.differentiable);
    }
    ask(ResidentState::load);
    load_resident_network();
  }

  /// Calls `visitor(own quad of the panel, its two rows in a tile, whether it has each feature)`,
  /// for the first `Wanted` parts of so many features.
  template <int Wanted, int Parts, class Visitor>
  __device__ static void for_each_quad(int panel_at, float* tile, int features, Visitor visitor) {
    const int lanes = WarpTeam::lanes();
    QuadPlace place;
#pragma unroll 1
    for (; place.warp * ResidentLayout::features_of_warp < features;
         ++place.warp, place.square += 2) {
      float* const first = tile + place.feature() * Parts * lanes + 2 * place.across;
#pragma unroll
      for (int c = 0; c < Wanted; ++c) {
        visitor(place.own<Parts>(panel_at, c), reinterpret_cast<float2*>(first + c * lanes),
                reinterpret_cast<float2*>(first + (Parts + c) * lanes), features - place.feature());
      }
    }
  }

  /// Fills a panel with `factor` times a tile, and with zeros in the rows that are not `kept`.
  template <int Parts>
  __device__ static void fill_panel(int panel_at, float* tile, int features, Quad::Mask kept,
                                    Quad factor) {
    for_each_quad<Parts, Parts>(
        panel_at, tile, features,
        [&](Quad& quad, const float2* first, const float2* second, int count) {
          const float2 a = count > 0 ? *first : float2{};
          const float2 b = count > 1 ? *second : float2{};
          quad = where(kept, factor * Quad(a.x, b.x, a.y, b.y), 0);
        });
  }

  template <int Wanted, int Parts>
  __device__ static void read_panel(int panel_at, float* tile, int features) {
    for_each_quad<Wanted, Parts>(panel_at, tile, features,
                                 [](Quad quad, float2* first, float2* second, int count) {
                                   if (count > 0) *first = {quad.lanes[0], quad.lanes[2]};
                                   if (count > 1) *second = {quad.lanes[1], quad.lanes[3]};
                                 });
  }

  template <int Parts>
  __device__ void forward(Tile<float> tape) const {
    ensure_loaded();
    ResidentState& state = resident_state();
#pragma unroll 1
    for (int row = 0; row < tape.stride; row += side) {
      if (thread_index() < side) state.t[thread_index()] = tape(0, row + thread_index());
      fill_panel<Parts>(state.layout.layers[0].inputs_at, input(tape).data + row, inputs_,
                        Quad(0) == Quad(0), 1);
      ask(ResidentState::forward);
      ResidentPasses<Parts>::forward();
      read_panel<Parts, Parts>(state.layout.layers[depth_ - 1].outputs_at, output(tape).data + row,
                               outputs_);
    }
    __syncwarp();
  }

  /// Pulls `weights` times `bar` back. It adds to the sums unless there is a place for `probes`.
  /// The last three may be null.
  __device__ __noinline__ void pull_back(float* tape, float* bar, const float* weights,
                                         float* input_bar, float* t_bar, float* probes) const {
    ensure_loaded();
    ResidentState& state = resident_state();
    const int lanes = WarpTeam::lanes();
#pragma unroll 1
    for (int row = 0; row < lanes; row += side) {
      const float2 pair = reinterpret_cast<const float2*>(weights + row)[QuadPlace{}.across];
      if (__all_sync(~0U, pair.x == 0 && pair.y == 0 ? 1 : 0) != 0) continue;
      // A row that is left out may hold NaN, which the sum over rows must not meet.
      const Quad weight(pair.x, pair.x, pair.y, pair.y);
      const int own = row + thread_index();
      if (thread_index() < side) state.t[thread_index()] = weights[own] != 0 ? tape[own] : 0;
      with_parts(parts(), [&](auto count) {
        constexpr int all = decltype(count)::value;
        const int first_panel = state.layout.layers[0].inputs_at;
        fill_panel<all>(first_panel, tape + lanes + row, inputs_, weight != 0, 1);
        fill_panel<all>(state.layout.layers[depth_ - 1].outputs_at, bar + row, outputs_,
                        weight != 0, weight);
        ask(ResidentState::pull_back,
            (probes != nullptr ? ResidentState::probes : ResidentState::adds) |
                (t_bar != nullptr ? ResidentState::times : 0));
        ResidentPasses<all>::pull_back();
        if (input_bar != nullptr) read_panel<1, all>(first_panel, input_bar + row, inputs_);
      });
      if (t_bar != nullptr && thread_index() < side)
        t_bar[own] += row_sum(0, block_size() / warp_size);
      if (probes != nullptr) write_probes(probes + row);
    }
    __syncwarp();
  }

  /// The total of so many warps' shares, for the row of this thread.
  __device__ static float row_sum(int sum, int warps) {
    float total = 0;
#pragma unroll 1
    for (int warp = 0; warp < warps; ++warp)
      total += resident_state().row_sums(sum, warp)[thread_index() % side];
    return total;
  }

  /// They are those of DenseLayer.
  __device__ __noinline__ void write_probes(float* first_row) const {
    const Tile<float> probes{first_row, WarpTeam::lanes()};
    constexpr int most_parts = ResidentLayout::most_parts;
#pragma unroll 1
    for (int l = thread_index() / side; l < depth_; l += warp_size / side) {
      const int inputs = shapes_[l].inputs;
      const int outputs = shapes_[l].outputs;
      const auto term = [&](int index, int features) {
        return row_sum(ResidentState::probe_term(l, index), ResidentLayout::warps_for(features));
      };
      float of_matrix = 0;
#pragma unroll 1
      for (int c = 0; c < parts(); ++c)
        of_matrix += term(c, inputs) * term(most_parts + c, outputs);
      probes(2 * l, thread_index() % side) = probe_scale<float>(inputs * outputs) * of_matrix;
      probes(2 * l + 1, thread_index() % side) =
          probe_scale<float>(outputs) * term(2 * most_parts, outputs);
    }
  }

  DenseShape shapes_[ResidentLayout::most_layers];
  int widths_[ResidentLayout::most_layers + 1] = {};
  int depth_;
  int parts_;
  int inputs_;
  int outputs_;
};

}  // namespace costate::detail
