#pragma once

// A chain of dense layers for eight rows, run by a whole block. Each warp has 16 features of every
// layer, so a unit's gate, activation and tangents stay in one thread's registers, and a layer
// takes one barrier. There is no tape: the pull-back computes the layers again.

#include <costate/cuda/resident/split_products.cuh>
#include <costate/nn/dense/dense_layer.hpp>

namespace costate::detail {

/// The network that a block holds, and what its first warp has asked of the others.
struct ResidentState {
  enum Request : std::uint8_t { load, release_sums, forward, pull_back, finish };
  /// What a pull-back does besides.
  enum Extra : std::uint8_t { adds = 1, probes = 2, times = 4 };

  bool differentiable;
  const void* owner;  // Tells the network that is loaded.
  int depth;
  int parts;
  DenseShape shapes[ResidentLayout::most_layers];
  ResidentLayout layout;

  Request request;
  int extras;
  float* gradient;
  alignas(float2) float t[ResidentLayout::side];

  /// Sum 0 is the cotangent of t, and the terms of each layer's probes follow.
  [[nodiscard]] __device__ float* row_sums(int sum, int warp) const {
    return shared_at<float>(layout.row_sums_at) +
           (sum * (block_size() / warp_size) + warp) * ResidentLayout::side;
  }
  __device__ static int probe_term(int layer, int term) {
    return 1 + layer * ResidentLayout::probe_terms + term;
  }
};

inline __device__ ResidentState& resident_state() { return shared_object<ResidentState>(); }

struct ActivatedQuad {
  Quad value;
  Derivatives<Quad> slopes;
};

struct ActivateQuad {
  template <class Phi>
  COSTATE_HD ActivatedQuad operator()(Phi /*phi*/, Quad p) const {
    const Activated<Quad> y = Phi::apply(p);
    return {y.value, Phi::derive(p, y)};
  }
};

/// One copy serves all layers. Only the default activation is worth a copy in each.
inline __device__ __noinline__ ActivatedQuad activate_quad(Activation activation, Quad p) {
  return visit(activation, ActivateQuad{}, p);
}

template <int Parts>
class ResidentPasses {
 public:
  /// From the first panel to the last.
  __device__ __noinline__ static void forward() {
    const ResidentPasses self;
#pragma unroll 1
    for (int l = 0, last = state().depth - 1; l <= last; ++l) {
      if (self.has_outputs(l)) self.publish(l, self.evaluate(l, l < last));
      __syncthreads();
    }
  }

  /// Takes the input in the first panel and the output's cotangent in the last, and leaves the
  /// cotangent of the input's first part in the first.
  __device__ __noinline__ static void pull_back() {
    constexpr int most_hidden = ResidentLayout::most_layers - 1;
    ResidentPasses self;
    const int last = state().depth - 1;
    // The loops are unrolled, so that these stay in registers.
    Units hidden[most_hidden];
#pragma unroll
    for (int l = 0; l < most_hidden; ++l) {
      if (l >= last) break;
      if (self.has_outputs(l)) self.publish(l, hidden[l] = self.evaluate(l, true));
      __syncthreads();
    }
    if (self.has_outputs(last))
      self.pull_back_units(last, self.evaluate(last, false), self.own(layer(last).outputs_at));
    self.finish_inputs(last);
#pragma unroll
    for (int l = most_hidden - 1; l >= 0; --l) {
      if (l >= last) continue;
      if (self.has_outputs(l)) {
        self.pull_back_units(l, hidden[l],
                             multiply_panel<Parts, Parts, true>(self.place_, layer(l + 1)));
      }
      self.finish_inputs(l);
    }
    if (self.place_.is_within(layer(0).input_squares)) {
      self.place_.template own<Parts>(layer(0).inputs_at, 0) =
          multiply_panel<1, Parts, true>(self.place_, layer(0)).parts[0];
    }
    if (self.wants(ResidentState::times)) sum_over_features(0, self.t_bar_);
    __syncthreads();
  }

 private:
  /// What a thread has worked out for its units of one layer.
  struct Units {
    Quads<Parts> z;
    UnitArgument<Quad> in;
    ActivatedQuad out;
  };

  __device__ ResidentPasses() {
    const float2 t = reinterpret_cast<const float2*>(state().t)[place_.across];
    t_ = {t.x, t.x, t.y, t.y};
  }

  __device__ static const ResidentState& state() { return resident_state(); }
  __device__ static const ResidentLayout::Layer& layer(int l) { return state().layout.layers[l]; }

  [[nodiscard]] __device__ bool wants(int extra) const { return (extras_ & extra) != 0; }
  [[nodiscard]] __device__ bool has_outputs(int l) const {
    return place_.is_within(layer(l).output_squares);
  }

  [[nodiscard]] __device__ Quads<Parts> own(int panel_at) const {
    Quads<Parts> values;
#pragma unroll
    for (int c = 0; c < Parts; ++c) values.parts[c] = place_.template own<Parts>(panel_at, c);
    return values;
  }

  __device__ static Quad by_feature(float first, float second) {
    return {first, second, first, second};
  }

  [[nodiscard]] __device__ UnitValues<Quad> unit_values(int l) const {
    const Quad* const units = shared_at<Quad>(layer(l).units_at) + place_.feature();
    const Quad a = units[0];
    const Quad b = units[1];
    return {by_feature(a.lanes[0], b.lanes[0]), by_feature(a.lanes[1], b.lanes[1]),
            by_feature(a.lanes[2], b.lanes[2]), by_feature(a.lanes[3], b.lanes[3])};
  }

  [[nodiscard]] __device__ Units evaluate(int l, bool is_hidden) const {
    Units units;
    units.z = multiply_panel<Parts, Parts, false>(place_, layer(l));
    const UnitValues<Quad> values = unit_values(l);
    Quad gate = 1;
    if (state().shapes[l].gated()) gate = unit_gate(values.gate_weight, values.gate_bias, t_);
    units.in = unit_argument(units.z.parts[0], gate, values.bias, values.shift, t_);
    units.out = ActivateQuad{}(Identity{}, units.in.p);
    if (!is_hidden) return units;
    const Activation activation = state().shapes[l].activation;
    units.out = activation == Activation::tanh ? ActivateQuad{}(Tanh{}, units.in.p)
                                               : activate_quad(activation, units.in.p);
    return units;
  }

  __device__ void publish(int l, const Units& units) const {
    const int at = layer(l).outputs_at;
    place_.template own<Parts>(at, 0) = units.out.value;
    const Quad gain = units.out.slopes.first * units.in.gate;
#pragma unroll
    for (int c = 1; c < Parts; ++c) place_.template own<Parts>(at, c) = gain * units.z.parts[c];
  }

  /// Turns `bar` from the cotangent of the layer's output into that of z, which replaces the output
  /// in its panel.
  __device__ void pull_back_units(int l, const Units& units, Quads<Parts> bar) {
    const Quad gain = units.out.slopes.first * units.in.gate;
    Quad tangents = 0;
#pragma unroll
    for (int c = 1; c < Parts; ++c) {
      tangents = multiply_add(bar.parts[c], units.z.parts[c], tangents);
      bar.parts[c] *= gain;
    }
    const UnitCotangents<Quad> bars =
        unit_cotangents(units.in, units.out.slopes, bar.parts[0], tangents);
    bar.parts[0] = bars.z;
#pragma unroll
    for (int c = 0; c < Parts; ++c)
      place_.template own<Parts>(layer(l).outputs_at, c) = bar.parts[c];

    if (wants(ResidentState::adds)) {
      const int sums_at = state().layout.sums_at;
      add_panel_outer_products(place_, layer(l), sums_at + layer(l).matrix_at, bar);
      add_unit_sums(sums_at + layer(l).units_at, unit_terms(bars));
    }
    if (wants(ResidentState::times)) {
      const UnitValues<Quad> values = unit_values(l);
      t_bar_ += values.shift * bars.p + values.gate_weight * bars.logit;
    }
    if (wants(ResidentState::probes)) probe_outputs(l, bars.p, bars.logit);
  }

  /// The next layer down will write over the inputs of this one.
  __device__ void finish_inputs(int l) const {
    if (wants(ResidentState::probes)) probe_inputs(l);
    __syncthreads();
  }

  /// The rows' terms of the gradient of the units.
  [[nodiscard]] __device__ UnitValues<Quad> unit_terms(const UnitCotangents<Quad>& bars) const {
    return {bars.z, bars.p * t_, bars.logit * t_, bars.logit};
  }

  /// Four threads share two features. Each exchange halves the sums that a thread goes on with.
  __device__ void add_unit_sums(int at, const UnitValues<Quad>& terms) const {
    const auto halve = [&](float first, float second, int distance) {
      const bool upper = (place_.across & distance) != 0;
      return (upper ? second : first) + __shfl_xor_sync(~0U, upper ? first : second, distance);
    };
    const auto of_feature = [&](Quad x) {
      return halve(x.lanes[0] + x.lanes[2], x.lanes[1] + x.lanes[3], 2);
    };
    float2& sums = shared_at<float2>(at)[2 * place_.feature() + place_.across];
    const float2 own{halve(of_feature(terms.bias), of_feature(terms.gate_weight), 1),
                     halve(of_feature(terms.shift), of_feature(terms.gate_bias), 1)};
    sums = {sums.x + own.x, sums.y + own.y};
  }

  /// The weights of a probe, which are zero for padding and for a block that is absent.
  [[nodiscard]] __device__ Quad mix(int salt, int features) const {
    const int first = place_.feature();
    if (salt == DenseShape::absent) return 0;
    return by_feature(first < features ? hashed_weight(salt + first) : 0,
                      first + 1 < features ? hashed_weight(salt + first + 1) : 0);
  }

  __device__ void probe_parts(int first_sum, const Quads<Parts>& values, Quad weights) const {
#pragma unroll
    for (int c = 0; c < Parts; ++c) sum_over_features(first_sum + c, weights * values.parts[c]);
  }

  __device__ __noinline__ static void probe_inputs(int l) {
    const ResidentPasses self;
    const DenseShape& shape = state().shapes[l];
    if (!self.place_.is_within(layer(l).input_squares)) return;
    self.probe_parts(ResidentState::probe_term(l, 0), self.own(layer(l).inputs_at),
                     self.mix(shape.weight, shape.inputs));
  }

  __device__ __noinline__ static void probe_outputs(int l, Quad p_bar, Quad logit_bar) {
    constexpr int parts = ResidentLayout::most_parts;
    const ResidentPasses self;
    const DenseShape& shape = state().shapes[l];
    const Quads<Parts> bar = self.own(layer(l).outputs_at);
    const UnitValues<Quad> terms = self.unit_terms({bar.parts[0], p_bar, logit_bar});
    const auto mix = [&](int salt) { return self.mix(salt, shape.outputs); };
    self.probe_parts(ResidentState::probe_term(l, parts), bar, mix(shape.bias));
    sum_over_features(ResidentState::probe_term(l, 2 * parts),
                      mix(shape.bias) * terms.bias + mix(shape.shift) * terms.shift +
                          mix(shape.gate_weight) * terms.gate_weight +
                          mix(shape.gate_bias) * terms.gate_bias);
  }

  __device__ static void sum_over_features(int sum, Quad terms) {
    const QuadPlace place;
    float2 rows{terms.lanes[0] + terms.lanes[1], terms.lanes[2] + terms.lanes[3]};
#pragma unroll
    for (int distance = 4; distance < warp_size; distance *= 2) {
      rows.x += __shfl_xor_sync(~0U, rows.x, distance);
      rows.y += __shfl_xor_sync(~0U, rows.y, distance);
    }
    if (place.pair == 0)
      reinterpret_cast<float2*>(state().row_sums(sum, place.warp))[place.across] = rows;
  }

  QuadPlace place_;
  int extras_ = state().extras;
  Quad t_;
  Quad t_bar_ = 0;
};

/// Calls `visitor(place in shared memory, place among the parameters)` for every parameter of the
/// network, each in one thread of the block.
template <class Visitor>
__device__ void for_each_resident_parameter(Visitor visitor) {
  const ResidentState& state = resident_state();
#pragma unroll 1
  for (int l = 0; l < state.depth; ++l) {
    const DenseShape shape = state.shapes[l];
    const ResidentLayout::Layer layer = state.layout.layers[l];
    const auto inputs = static_cast<unsigned>(shape.inputs);
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < inputs * static_cast<unsigned>(shape.outputs);
         i += blockDim.x) {
      const unsigned row = i / inputs;
      const unsigned column = i - row * inputs;
      visitor(
          layer.matrix_at + element_in_matrix(row, column, layer.input_squares),
          shape.weight + static_cast<int>(row) * shape.weight_stride + static_cast<int>(column));
    }
#pragma unroll 1
    for (int unit = thread_index(); unit < shape.outputs; unit += block_size()) {
      constexpr int next = sizeof(float);
      const int at = layer.units_at + unit * ResidentLayout::unit_bytes;
      visitor(at, shape.bias + unit);
      if (shape.shifted()) visitor(at + next, shape.shift + unit * shape.shift_stride);
      if (shape.gated()) visitor(at + 2 * next, shape.gate_weight + unit);
      if (shape.gated()) visitor(at + 3 * next, shape.gate_bias + unit);
    }
  }
}

/// The sums start at zero, and so does the padding.
inline __device__ __noinline__ void load_resident_network() {
  const ResidentState& state = resident_state();
  clear_shared_memory(state.layout.layers[0].inputs_at);
  const auto* const values = static_cast<const float*>(block_facts().values);
  for_each_resident_parameter([&](int at, int offset) { *shared_at<float>(at) = values[offset]; });
  __syncthreads();
}

inline __device__ __noinline__ void release_resident_sums() {
  const int sums_at = resident_state().layout.sums_at;
  float* const gradient = resident_state().gradient;
  for_each_resident_parameter([&](int at, int offset) {
    float& sum = *shared_at<float>(sums_at + at);
    gradient[offset] += sum;
    sum = 0;
  });
  __syncthreads();
}

}  // namespace costate::detail
