#pragma once

// The dynamics of a continuous normalizing flow (Chen et al., 2018; Grathwohl et al., "FFJORD",
// 2019). With J = df/dz and vectors v_c, the state is z and up to three integrals:
//
//   z' = f(t, z),   (log det)' = sum_c v_c . J v_c,   |f|^2 / d,   sum_c |J v_c|^2 / d.
//
// The unit vectors give the trace and the Frobenius norm exactly; one random vector gives
// Hutchinson's estimate of both. The last two are the penalties of Finlay et al., "How to train
// your neural ODE" (2020). Unit vectors go through the network a chunk at a time.

#include <costate/dynamics/field.hpp>
#include <costate/nn/dense/dense_network.hpp>

namespace costate::detail {

struct FlowTerms {
  bool hutchinson = false;
  bool penalties = false;
  /// Without a backward pass, the chunks take turns on one tape.
  bool differentiable = false;
  bool has_trace = true;  // Flow matching needs only the network's value.
};

/// What a team does around the network, whichever that is.
template <class T>
struct FlowOperations {
  // The integrals follow z in the state, in this order.
  static constexpr int log_det = 0;
  static constexpr int kinetic = 1;
  static constexpr int jacobian = 2;

  /// The vectors v_c of one chunk. A last chunk that runs past the last unit vector gets zeros.
  struct Vectors {
    Tile<T> noise;  // Null for unit vectors.
    int first;

    template <class V>
    COSTATE_HD V operator()(TileIndex<V> at, int part) const {
      return noise.data != nullptr ? noise[at] : V(first + part - 1 == at.feature ? 1 : 0);
    }
  };

  struct Seed {
    COSTATE_HD void operator()(auto at, WithTangents<T> input, Tile<T> z, Vectors v) const {
      input[0][at] = z[at];
      COSTATE_ROLLED
      for (int c = 1; c < input.count; ++c) input[c][at] = v(at, c);
    }
  };

  struct SeedCondition {
    COSTATE_HD void operator()(auto at, WithTangents<T> input, Tile<T> conditions, int size) const {
      input[0].from(size)[at] = conditions[at];
      COSTATE_ROLLED
      for (int c = 1; c < input.count; ++c) input[c].from(size)[at] = 0;
    }
  };

  struct TraceTerm {
    template <class V>
    COSTATE_HD V operator()(TileIndex<V> at, WithTangents<T> out, Vectors v) const {
      V sum(0);
      COSTATE_ROLLED
      for (int c = 1; c < out.count; ++c) sum += v(at, c) * out[c][at];
      return sum;
    }
  };

  struct MeanSquare {
    template <class V>
    COSTATE_HD V operator()(TileIndex<V> at, WithTangents<T> out, int begin, int end,
                            int size) const {
      V sum(0);
      COSTATE_ROLLED
      for (int c = begin; c < end; ++c) sum += out[c][at] * out[c][at];
      return sum / static_cast<T>(size);
    }
  };

  struct SeedBar {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, WithTangents<T> bar, WithTangents<T> out,
                               Tile<T> cotangent, Vectors v, int size, bool penalties) const {
      const T slope = T(2) / static_cast<T>(size);
      const V kinetic_bar = penalties ? slope * cotangent.only(size + kinetic)[at] : V(0);
      const V jacobian_bar = penalties ? slope * cotangent.only(size + jacobian)[at] : V(0);
      // Every chunk computes f, but only the first one's is used.
      bar[0][at] = v.first == 0 ? cotangent[at] + kinetic_bar * out[0][at] : V(0);
      COSTATE_ROLLED
      for (int c = 1; c < bar.count; ++c) {
        bar[c][at] = cotangent.only(size + log_det)[at] * v(at, c) + jacobian_bar * out[c][at];
      }
    }
  };
};

template <class T, class Net = DenseNetwork<T>>
class FlowField : public FlowOperations<T> {
  using Ops = FlowOperations<T>;
  using Vectors = typename Ops::Vectors;

 public:
  static constexpr Traits traits{
      .standardized = true, .skips_stability_check = true, .resident = Net::resident};

  /// `noise` is the tile's Hutchinson vectors, which are fixed for the whole solve. Inputs of the
  /// network beyond z are conditions. They are in the setting's context, but have no cotangent.
  COSTATE_HD FlowField(const typename Net::Description& shape, FlowTerms terms, Tile<T> noise)
      : terms_(terms),
        noise_(noise),
        size_(shape.outputs()),
        conditions_(shape.inputs() - size_),
        chunks_(chunks_for(size_, terms)),
        network_(shape, parts_for(size_, terms)) {}

  COSTATE_HD static int chunks_for(int size, FlowTerms terms) {
    constexpr int longest = Net::most_tangents;
    return terms.hutchinson || !terms.has_trace ? 1 : (size + longest - 1) / longest;
  }

  COSTATE_HD static int parts_for(int size, FlowTerms terms) {
    if (!terms.has_trace) return 1;
    const int chunks = chunks_for(size, terms);
    return 1 + (terms.hutchinson ? 1 : (size + chunks - 1) / chunks);
  }

  [[nodiscard]] COSTATE_HD int size() const { return size_; }
  [[nodiscard]] COSTATE_HD int integrals() const { return terms_.penalties ? 3 : 1; }

  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    const int tapes = terms_.differentiable ? chunks_ : 1;
    return {.state = size_ + integrals(),
            .tape = tapes * network_.tape_size(),
            .pullback = tapes * network_.pullback_size(),
            .scratch = network_.scratch_size() + network_.probe_count(),
            .probes = network_.probe_count(),
            .pixel_major = network_.is_pixel_major()};
  }

  COSTATE_OUTLINED COSTATE_HD void evaluate(Team auto team, const Setting<T>& setting,
                                            const Stage<T>& stage, Tile<T> dy) const {
    fill(team, dy.from(size_), integrals(), 0);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const Tile<T> tape = tape_of(stage, chunk);

      team.template for_each<T>(size_, typename Ops::Seed{}, network_.input(tape), stage.y,
                                vectors_of(chunk));
      if (conditions_ > 0)
        team.template for_each<T>(conditions_, typename Ops::SeedCondition{}, network_.input(tape),
                                  setting.context, size_);
      network_.forward(team, Net::values_in(setting), stage.t, tape, setting.scratch);

      const WithTangents<T> out = network_.output(tape_of(stage, chunk));
      const Tile<T> term = setting.scratch.only(0);
      team.sum_features(term, size_, typename Ops::TraceTerm{}, out, vectors_of(chunk));
      team.template for_each<T>(1, Add{}, dy.only(size_ + Ops::log_det), term);
      if (terms_.penalties) {
        team.sum_features(term, size_, typename Ops::MeanSquare{}, out, 1, out.count, size_);
        team.template for_each<T>(1, Add{}, dy.only(size_ + Ops::jacobian), term);
      }
      if (chunk > 0) continue;
      copy(team, dy, out[0], size_);
      if (terms_.penalties) {
        team.sum_features(dy.only(size_ + Ops::kinetic), size_, typename Ops::MeanSquare{}, out, 0,
                          1, size_);
      }
    }
  }

  COSTATE_OUTLINED COSTATE_HD void pull_back(Team auto team, const Setting<T>& setting,
                                             const Stage<T>& stage,
                                             const Pullback<T>& pullback) const {
    fill(team, pullback.y, size_ + integrals(), 0);
    if (pullback.t.data != nullptr) fill(team, pullback.t, 1, 0);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const Tile<T> tape = tape_of(stage, chunk);
      team.template for_each<T>(size_, typename Ops::SeedBar{}, network_.cotangent(setting.scratch),
                                network_.output(tape), pullback.cotangent, vectors_of(chunk), size_,
                                terms_.penalties);
      network_.pull_back(team, Net::values_in(setting), tape, saved_of(pullback.saved, chunk),
                         setting.scratch, stage.active, pullback.t);
      team.template for_each<T>(size_, Add{}, pullback.y, network_.cotangent(setting.scratch)[0]);
    }
  }

  COSTATE_OUTLINED COSTATE_HD void accumulate(Team auto team, const Setting<T>& setting,
                                              const Stage<T>& stage, Tile<T> saved, Tile<T> weights,
                                              T* gradient) const {
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      network_.accumulate(team, Net::values_in(setting), tape_of(stage, chunk),
                          saved_of(saved, chunk), setting.scratch, weights, gradient);
    }
  }

  COSTATE_OUTLINED COSTATE_HD void probe(Team auto team, const Setting<T>& setting,
                                         const Stage<T>& stage, Tile<T> saved,
                                         Tile<T> probes) const {
    const Tile<T> part = setting.scratch.from(network_.scratch_size());
    fill(team, probes, network_.probe_count(), 0);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      network_.probe(team, Net::values_in(setting), tape_of(stage, chunk), saved_of(saved, chunk),
                     setting.scratch, part);
      team.template for_each<T>(network_.probe_count(), Add{}, probes, part);
    }
  }

  COSTATE_HD void release_sums(Team auto team, T* gradient) const {
    network_.release_sums(team, gradient);
  }

 private:
  [[nodiscard]] COSTATE_HD Vectors vectors_of(int chunk) const {
    return {terms_.hutchinson ? noise_ : Tile<T>{}, chunk * (network_.parts() - 1)};
  }
  [[nodiscard]] COSTATE_HD Tile<T> tape_of(const Stage<T>& stage, int chunk) const {
    return stage.tape.from(terms_.differentiable ? chunk * network_.tape_size() : 0);
  }
  [[nodiscard]] COSTATE_HD Tile<T> saved_of(Tile<T> saved, int chunk) const {
    return Net::resident && saved.data == nullptr ? saved
                                                  : saved.from(chunk * network_.pullback_size());
  }

  FlowTerms terms_;
  Tile<T> noise_;
  int size_;
  int conditions_;
  int chunks_;
  Net network_;
};

}  // namespace costate::detail
