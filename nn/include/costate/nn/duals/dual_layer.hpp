#pragma once

// Gives the layer protocol to a layer that is written on dual numbers.
//
// The layer runs once for each tangent, on the value and that tangent. The pull-back is linear in
// the cotangents, so that of the value goes with the first tangent, and the results add up. What
// the layer adds to a gradient is saved as terms, from which `accumulate` and `probe` follow.

#include <costate/nn/duals/layer_pass.hpp>
#include <costate/nn/probes.hpp>

#include <algorithm>
#include <utility>

namespace costate::detail {

template <class T, class SomeTeam>
class DualLayer : public WeightedLayer<T, SomeTeam> {
 public:
  void forward(SomeTeam team, const Frame<T>& frame) const final {
    PassLedger taken{.measured = &ledger_};
    for (int c = 1; c <= passes(); ++c)
      run(tiles(&team, frame, c, taken, /*backward=*/false), /*backward=*/false);
  }

  void pull_back(SomeTeam team, const Frame<T>& frame) const final {
    const WithTangents<T> bar = setting_.parts_in(frame.bar);
    PassLedger taken{.measured = &ledger_};
    for (int c = 1; c <= passes(); ++c) {
      const PassTiles<T, SomeTeam> pass = tiles(&team, frame, c, taken, /*backward=*/true);
      if (!in_place()) {
        if (has_tangents()) copy(team, pass.y_bar.parts[0], bar[c], outputs_);
        c == 1 ? copy(team, pass.y_bar.parts[1], bar[0], outputs_)
               : fill(team, pass.y_bar.parts[1], outputs_, 0);
      }
      run(pass, /*backward=*/true);
      if (c > 1) team.template for_each<T>(inputs_, Add{}, bar[0], pass.x_bar.parts[1]);
    }
    PassLedger::require_as_measured(taken.saved == ledger_.saved);
  }

  void accumulate(SomeTeam team, const Frame<T>& frame, Tile<T> weights, T* gradient) const final {
    for (const auto& [place, parts, left_at, right_at] : ledger_.terms) {
      const MatrixView<T> sums{gradient + place.offset, place.rows, place.columns, place.stride, 1};
      if (right_at < 0) {
        team.add_row_sums(sums, factor(frame, left_at, parts)[0], weights);
      } else {
        team.add_outer_products(sums, factor(frame, left_at, parts), factor(frame, right_at, parts),
                                weights);
      }
    }
  }

  /// One probe is for the vectors, and one for the matrices.
  void probe(SomeTeam team, const Frame<T>& frame, Tile<T> probes) const final {
    fill(team, probes, this->sizes.probes, 0);
    for (const auto& [place, parts, left_at, right_at] : ledger_.terms) {
      const ProbedFactor<T> left{factor(frame, left_at, parts), place.rows, place.offset};
      if (right_at < 0) {
        add_vector_probe(team, probes, left, frame.scratch);
      } else {
        add_matrix_probe<T>(
            team, probes.only(this->sizes.probes - 1), left,
            {factor(frame, right_at, parts), place.columns, place.offset + place.rows},
            frame.scratch);
      }
    }
  }

 protected:
  DualLayer(PassSetting setting, const PassNeeds& needs)
      : setting_(std::move(setting)),
        needs_(needs),
        inputs_(size_of(setting_.input)),
        outputs_(size_of(setting_.output)),
        tape_(checked_features(Index{jet_parts()} * needs.tape + needs.plain_tape)) {
    require(needs.tape >= 0 && needs.scratch >= 0,
            "A layer's needs() asks for a negative number of features.");
  }

  virtual void run(const PassTiles<T, SomeTeam>& tiles, bool backward) const = 0;

  /// Runs the layer without a team, to find its sizes.
  void measure(LayerPlan<T>& plan) {
    T nowhere = 0;
    const Tile<T> tile{&nowhere, 0};
    const Dual<T, 1> pair = 0;
    const Frame<T> frame{{&nowhere, &nowhere, &pair, &nowhere},
                         tile,
                         tile,
                         tile,
                         tile,
                         tile,
                         tile,
                         tile,
                         tile,
                         tile};
    run(tiles(nullptr, frame, 1, ledger_, /*backward=*/false), /*backward=*/false);
    for (int c = 1; setting_.differentiable && c <= passes(); ++c)
      run(tiles(nullptr, frame, c, ledger_, /*backward=*/true), /*backward=*/true);

    int probes = 0;
    for (const GradientTerm& term : ledger_.terms) {
      probes = std::max(probes, term.right_at < 0 ? 1 : 2);
      plan.widest_factor = std::max(plan.widest_factor, term.parts * term.place.columns);
    }
    this->sizes = {
        .tape = checked_features(setting_.features(setting_.output) + Index{passes()} * tape_),
        .saved = ledger_.saved,
        .scratch =
            std::max(2, checked_features(bars_size() + Index{2} * needs_.scratch + ledger_.room)),
        .probes = probes};
  }

 private:
  [[nodiscard]] bool has_tangents() const { return setting_.parts() > 1; }
  [[nodiscard]] int jet_parts() const { return has_tangents() ? 2 : 1; }
  [[nodiscard]] int passes() const { return std::max(1, setting_.parts() - 1); }
  [[nodiscard]] bool in_place() const { return needs_.in_place && passes() == 1; }
  /// The scratch begins with a copy of y_bar, and the value's x_bar from a later tangent.
  [[nodiscard]] int bars_size() const {
    if (!setting_.differentiable) return 0;
    return jet_parts() * outputs_ + (passes() > 1 ? inputs_ : 0);
  }

  static WithTangents<T> factor(const Frame<T>& frame, int at, int parts) {
    return {frame.saved.from(at).data, parts, frame.saved.stride};
  }

  static Jet<T> as_cotangents(Jet<T> jet) { return {{jet.parts[1], jet.parts[0]}}; }

  /// Of the pass for tangent `c`.
  PassTiles<T, SomeTeam> tiles(const SomeTeam* team, const Frame<T>& frame, int c,
                               PassLedger& ledger, bool backward) const {
    const auto among_parts = [&](Tile<T> tile) {
      const WithTangents<T> all{tile.data, setting_.parts(), tile.stride};
      return Jet<T>{{all[0], has_tangents() ? all[c] : Tile<T>{}}};
    };
    const auto apart = [&](Tile<T> tile, int features) {
      return Jet<T>{{tile, has_tangents() ? tile.from(features) : Tile<T>{}}};
    };
    const Tile<T> tape = frame.tape.from(setting_.parts() * outputs_ + (c - 1) * tape_);
    const Tile<T> scratch = frame.scratch.from(bars_size());
    Jet<T> own_scratch{{scratch, scratch.from(needs_.scratch)}};
    if (needs_.lean_scratch) own_scratch = apart(scratch, needs_.scratch);
    if (needs_.lean_scratch && backward) own_scratch = as_cotangents(own_scratch);

    PassTiles<T, SomeTeam> result{setting_,
                                  among_parts(frame.x),
                                  among_parts(frame.tape),
                                  {},
                                  {},
                                  apart(tape, needs_.tape),
                                  own_scratch,
                                  among_parts(frame.context),
                                  {},
                                  frame,
                                  team,
                                  needs_,
                                  ledger,
                                  tape.from(jet_parts() * needs_.tape),
                                  scratch.from(2 * needs_.scratch)};
    if (!backward) return result;
    result.x_bar = as_cotangents(among_parts(frame.bar));
    result.y_bar = in_place() ? result.x_bar : as_cotangents(apart(frame.scratch, outputs_));
    result.context_bar = as_cotangents(among_parts(frame.context_bar));
    if (c > 1) result.x_bar.parts[1] = frame.scratch.from(2 * outputs_);
    return result;
  }

  PassSetting setting_;
  PassNeeds needs_;
  int inputs_;
  int outputs_;
  int tape_;  // Of one pass.
  PassLedger ledger_;
};

template <class T, class SomeTeam, bool Perturbed, class Layer>
class DualLayerOf final : public DualLayer<T, SomeTeam> {
 public:
  DualLayerOf(Layer layer, const PassSetting& setting, LayerPlan<T>& plan)
      : DualLayer<T, SomeTeam>(setting, needs_of(layer, setting)), layer_(std::move(layer)) {
    this->measure(plan);
  }

 protected:
  void run(const PassTiles<T, SomeTeam>& tiles, bool backward) const override {
    const LayerPass<T, SomeTeam, Perturbed> pass(tiles);
    if (backward) {
      layer_.pull_back(pass);
    } else {
      layer_.forward(pass);
    }
  }

 private:
  static PassNeeds needs_of([[maybe_unused]] const Layer& layer,
                            [[maybe_unused]] const PassSetting& setting) {
    if constexpr (requires { LayerNeeds{layer.needs(setting)}; }) {
      const LayerNeeds asked = layer.needs(setting);
      return {asked.tape, asked.scratch};
    } else if constexpr (requires { layer.needs(setting); }) {
      return layer.needs(setting);
    } else {
      return {};
    }
  }

  Layer layer_;
};

}  // namespace costate::detail
