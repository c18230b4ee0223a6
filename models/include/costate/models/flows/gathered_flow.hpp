#pragma once

// A tile runs until its slowest row is done. On the CPU, the rows that take part in an evaluation
// are therefore gathered into as few packs as hold them, in row order, and the network runs on
// those alone. Its tape and what it keeps stay gathered; the solver sees only rows in their places.

#include <costate/tile/cpu_team.hpp>
#include <costate/models/flows/flow_field.hpp>

namespace costate::detail {

template <class T>
class GatheredFlowField {
  using Inner = FlowField<T>;

 public:
  static constexpr FieldTraits traits = Inner::traits;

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
    sizes.tape += Roll::size;
    return sizes;
  }

  COSTATE_HD void evaluate(CpuTeam team, const Setting<T>& setting, const Point<T>& point,
                           Tile<T> dy) const {
    const Roll roll = Roll::call(point, team.lanes());
    roll.gather(in_, point.y, size());
    roll.gather(t_, point.t, 1);
    roll.gather(own_noise_, noise_, size());
    roll.gather(conditions_, setting.context, condition_count_);
    inner_.evaluate(team.over(roll.lanes), narrowed(setting, roll), narrowed(point, roll), out_);
    roll.scatter(dy, out_, sizes_.state);
  }

  COSTATE_HD void pull_back(CpuTeam team, const Setting<T>& setting, const Point<T>& point,
                            const Pullback<T>& pullback) const {
    const Roll roll(point);
    const Tile<T> t_bar = pullback.t.data != nullptr ? out_.only(sizes_.state) : Tile<T>{};
    roll.gather(in_, pullback.cotangent, sizes_.state);
    roll.gather(own_noise_, noise_, size());
    roll.gather_weights(weights_, point.active);
    inner_.pull_back(team.over(roll.lanes), narrowed(setting, roll), narrowed(point, roll),
                     Pullback<T>{in_, out_, {}, t_bar, roll.view(pullback.kept)});
    roll.scatter(pullback.y, out_, sizes_.state);
    if (t_bar.data != nullptr) roll.scatter(pullback.t, t_bar, 1);
  }

  COSTATE_HD void discard_unless(CpuTeam team, const Point<T>& point, Tile<T> kept,
                                 Tile<T> mask) const {
    const Roll roll(point);
    roll.gather_weights(weights_, mask);
    team.over(roll.lanes)
        .template for_each<T>(sizes_.pullback, ZeroUnless{}, roll.view(kept), weights_);
  }

  COSTATE_HD void accumulate(CpuTeam team, const Setting<T>& setting, const Point<T>& point,
                             Tile<T> kept, Tile<T> weights, T* gradient) const {
    const Roll roll(point);
    roll.gather_weights(weights_, weights);
    inner_.accumulate(team.over(roll.lanes), narrowed(setting, roll), narrowed(point, roll),
                      roll.view(kept), weights_, gradient);
  }

  COSTATE_HD void probe(CpuTeam team, const Setting<T>& setting, const Point<T>& point,
                        Tile<T> kept, Tile<T> probes) const {
    const Roll roll(point);
    inner_.probe(team.over(roll.lanes), narrowed(setting, roll), narrowed(point, roll),
                 roll.view(kept), out_);
    roll.scatter(probes, out_, sizes_.probes);
  }

 private:
  /// The rows of one evaluation. It is written at the head of that evaluation's tape.
  struct Roll {
    static constexpr int size = 2;  // In features.

    const T* rows;
    int count;
    int lanes;

    COSTATE_HD explicit Roll(const Point<T>& point)
        : rows(point.tape.data),
          count(static_cast<int>(point.tape(1, 0))),
          lanes(round_up(larger(count, 1), int{Pack<T>::width})) {}

    /// Spare lanes repeat the last row, which keeps them on the ordinary path of the arithmetic.
    COSTATE_HD static Roll call(const Point<T>& point, int lanes) {
      int count = 0;
      for (int row = 0; row < lanes; ++row) {
        point.tape(0, count) = static_cast<T>(row);
        count += point.active(0, row) != 0 ? 1 : 0;
      }
      for (int lane = larger(count, 1); lane < lanes; ++lane)
        point.tape(0, lane) = point.tape(0, lane - 1);
      point.tape(1, 0) = static_cast<T>(count);
      return Roll(point);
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

  [[nodiscard]] COSTATE_HD Setting<T> narrowed(Setting<T> setting, const Roll& roll) const {
    setting.context = conditions_;
    setting.scratch = roll.view(setting.scratch);
    return setting;
  }
  [[nodiscard]] COSTATE_HD Point<T> narrowed(const Point<T>& point, const Roll& roll) const {
    return {t_, in_, weights_, roll.view(point.tape.from(Roll::size))};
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
