#pragma once

// A tile runs until its slowest row is done. On the CPU, the rows that take part in an evaluation
// are therefore gathered into as few packs as hold them, in row order, and the network runs on
// those alone. Its tape and what it keeps stay gathered; the solver sees only rows in their places.

#include <costate/models/flows/flow_field.hpp>
#include <costate/tile/cpu_team.hpp>

namespace costate::detail {

template <class T>
class GatheredFlowField {
  using Inner = FlowField<T>;

 public:
  static constexpr Traits traits = Inner::traits | Traits{.compacts_rows = true};

  COSTATE_HD GatheredFlowField(Arena& arena, const NetworkShape& shape, FlowTerms terms,
                               Tile<T> noise)
      : noise_(noise),
        own_noise_(arena.tile<T>(shape.outputs())),
        inner_(shape, terms, own_noise_),
        sizes_(inner_.sizes()),
        condition_count_(shape.inputs() - shape.outputs()),
        conditions_(arena.tile<T>(condition_count_)),
        t_(arena.row_values<double>()),
        weights_(arena.row_values<T>()),
        in_(arena.tile<T>(sizes_.state)),
        out_(arena.tile<T>(larger(sizes_.state + 1, sizes_.probes))) {}

  [[nodiscard]] COSTATE_HD int size() const { return inner_.size(); }
  [[nodiscard]] COSTATE_HD int integrals() const { return inner_.integrals(); }
  [[nodiscard]] COSTATE_HD FieldSizes sizes() const {
    FieldSizes sizes = sizes_;
    sizes.tape += Compaction::size;
    return sizes;
  }

  COSTATE_HD void evaluate(CpuTeam team, const Setting<T>& setting, const Stage<T>& stage,
                           Tile<T> dy) const {
    const Compaction compaction = Compaction::call(stage, team.lanes());
    compaction.gather(in_, stage.y, size());
    compaction.gather(t_, stage.t, 1);
    compaction.gather(own_noise_, noise_, size());
    compaction.gather(conditions_, setting.context, condition_count_);
    inner_.evaluate(team.over(compaction.lanes), narrowed(setting, compaction),
                    narrowed(stage, compaction), out_);
    compaction.scatter(dy, out_, sizes_.state);
  }

  COSTATE_HD void pull_back(CpuTeam team, const Setting<T>& setting, const Stage<T>& stage,
                            const Pullback<T>& pullback) const {
    const Compaction compaction(stage);
    const Tile<T> t_bar = pullback.t.data != nullptr ? out_.only(sizes_.state) : Tile<T>{};
    compaction.gather(in_, pullback.cotangent, sizes_.state);
    compaction.gather(own_noise_, noise_, size());
    compaction.gather_weights(weights_, stage.active);
    inner_.pull_back(team.over(compaction.lanes), narrowed(setting, compaction),
                     narrowed(stage, compaction),
                     Pullback<T>{in_, out_, {}, t_bar, compaction.view(pullback.saved)});
    compaction.scatter(pullback.y, out_, sizes_.state);
    if (t_bar.data != nullptr) compaction.scatter(pullback.t, t_bar, 1);
  }

  COSTATE_HD void discard_unless(CpuTeam team, const Stage<T>& stage, Tile<T> saved,
                                 Tile<T> mask) const {
    const Compaction compaction(stage);
    compaction.gather_weights(weights_, mask);
    team.over(compaction.lanes)
        .template for_each<T>(sizes_.pullback, ZeroUnless{}, compaction.view(saved), weights_);
  }

  COSTATE_HD void accumulate(CpuTeam team, const Setting<T>& setting, const Stage<T>& stage,
                             Tile<T> saved, Tile<T> weights, T* gradient) const {
    const Compaction compaction(stage);
    compaction.gather_weights(weights_, weights);
    inner_.accumulate(team.over(compaction.lanes), narrowed(setting, compaction),
                      narrowed(stage, compaction), compaction.view(saved), weights_, gradient);
  }

  COSTATE_HD void probe(CpuTeam team, const Setting<T>& setting, const Stage<T>& stage,
                        Tile<T> saved, Tile<T> probes) const {
    const Compaction compaction(stage);
    inner_.probe(team.over(compaction.lanes), narrowed(setting, compaction),
                 narrowed(stage, compaction), compaction.view(saved), out_);
    compaction.scatter(probes, out_, sizes_.probes);
  }

 private:
  /// The rows of one evaluation. It is written at the head of that evaluation's tape.
  struct Compaction {
    static constexpr int size = 2;  // In features.

    const T* rows;
    int count;
    int lanes;

    COSTATE_HD explicit Compaction(const Stage<T>& stage)
        : rows(stage.tape.data),
          count(static_cast<int>(stage.tape(1, 0))),
          lanes(round_up(larger(count, 1), int{Pack<T>::width})) {}

    /// Spare lanes repeat the last row, which keeps them on the ordinary path of the arithmetic.
    COSTATE_HD static Compaction call(const Stage<T>& stage, int lanes) {
      int count = 0;
      for (int row = 0; row < lanes; ++row) {
        stage.tape(0, count) = static_cast<T>(row);
        count += stage.active(0, row) != 0 ? 1 : 0;
      }
      for (int lane = larger(count, 1); lane < lanes; ++lane)
        stage.tape(0, lane) = stage.tape(0, lane - 1);
      stage.tape(1, 0) = static_cast<T>(count);
      return Compaction(stage);
    }

    [[nodiscard]] COSTATE_HD Tile<T> view(Tile<T> tile) const { return {tile.data, lanes}; }

    template <class U>
    COSTATE_HD void gather(Tile<U> to, Tile<U> from, int features) const {
      for (int lane = 0; lane < lanes; ++lane) {
        const auto row = static_cast<int>(rows[lane]);
        for (int i = 0; i < features; ++i) to(i, lane) = from(i, row);
      }
    }
    COSTATE_HD void gather_weights(Tile<T> to, Tile<T> from) const {
      gather(to, from, 1);
      for (int lane = count; lane < lanes; ++lane) to(0, lane) = 0;
    }
    COSTATE_HD void scatter(Tile<T> to, Tile<T> from, int features) const {
      for (int lane = 0; lane < count; ++lane) {
        const auto row = static_cast<int>(rows[lane]);
        for (int i = 0; i < features; ++i) to(i, row) = from(i, lane);
      }
    }
  };

  [[nodiscard]] COSTATE_HD Setting<T> narrowed(Setting<T> setting,
                                               const Compaction& compaction) const {
    setting.context = conditions_;
    setting.scratch = compaction.view(setting.scratch);
    return setting;
  }
  [[nodiscard]] COSTATE_HD Stage<T> narrowed(const Stage<T>& stage,
                                             const Compaction& compaction) const {
    return {t_, in_, weights_, compaction.view(stage.tape.from(Compaction::size))};
  }

  Tile<T> noise_;
  Tile<T> own_noise_;
  Inner inner_;
  FieldSizes sizes_;
  int condition_count_;
  Tile<T> conditions_;
  Tile<double> t_;
  Tile<T> weights_;
  Tile<T> in_;
  Tile<T> out_;
};

}  // namespace costate::detail
