#pragma once

// The Jacobian of a field at a stage, by automatic differentiation, and the factors of I - c J.

#include <costate/dynamics/stiff/functor_jacobian.hpp>
#include <costate/solvers/linear/colouring.hpp>
#include <costate/solvers/linear/iteration_matrix.hpp>
#include <costate/tile/mirrored.hpp>

namespace costate::detail {

/// A Colouring in a device's memory.
template <class T>
struct ColouringView {
  int directions;  // In each group; 1 for reverse mode.
  int vectors;
  bool checks;
  int gap_count;
  const int* gaps;
  const T* seeds;
  const JacobianEntry* entries;
  Mirrored<int> starts;
};

struct ScaleStep {
  template <class T>
  COSTATE_HD void operator()(auto at, Tile<T> scale, Tile<T> h, const T* gamma, T sign) const {
    scale[at] = h[at] * (sign * *gamma);
  }
};

template <class T>
class Linearisation {
 public:
  /// Only the forward solve needs f and df/dt.
  enum class Use : std::uint8_t { solve, gradient };

  COSTATE_HD Linearisation(Arena& arena, const FieldSizes& sizes, const LuView& layout,
                           const ColouringView<T>& colouring)
      : layout_(layout),
        colouring_(colouring),
        matrix_(arena, layout),
        slope_(arena.tile<T>(sizes.state)),
        time_slope_(arena.tile<T>(sizes.state)),
        products_(arena.tile<T>(is_forward() ? 0 : sizes.state)),
        checked_(arena.tile<T>(colouring.checks ? 2 * sizes.state + 1 : 0)),
        room_(arena.tile<T>(is_forward()
                                ? JacobianProducts<T>::room_for(sizes.state, colouring.directions)
                                : sizes.state + sizes.context + sizes.pullback)),
        stiffness_(arena.row_values<T>()),
        times_(arena.tile<double>(2)) {}

  [[nodiscard]] COSTATE_HD bool is_forward() const { return colouring_.directions > 1; }
  [[nodiscard]] COSTATE_HD const IterationMatrix<T>& matrix() const { return matrix_; }
  /// f at the stage of the last `factor` for a solve. It is the caller's to overwrite.
  [[nodiscard]] COSTATE_HD Tile<T> slope() const { return slope_; }
  [[nodiscard]] COSTATE_HD Tile<T> time_slope() const { return time_slope_; }
  /// The largest size on the diagonal of c df/dy, at the last `factor` for a gradient.
  [[nodiscard]] COSTATE_HD Tile<T> stiffness() const { return stiffness_; }

  /// Factors I - c df/dy at `stage`, with c from `matrix().scale()`. It leaves the stage's tape.
  template <class Dynamics>
  COSTATE_OUTLINED COSTATE_HD void factor(Team auto team, const Dynamics& field,
                                          const Setting<T>& setting, const Stage<T>& stage,
                                          Use use) const {
    const int n = layout_.size;
    team.template for_each<T>(colouring_.gap_count, ClearGap{}, matrix_.entries(), colouring_.gaps);
    if (!is_forward()) field.evaluate(team, setting, stage, slope_);
    const int directions = colouring_.directions;
    const bool moves_time = is_forward() && use == Use::solve;
    COSTATE_ROLLED
    for (int group = 0; group * directions < colouring_.vectors + (moves_time ? 1 : 0); ++group) {
      const int left = colouring_.vectors - group * directions;
      const int first = colouring_.starts[group];
      multiply(team, field, setting, stage,
               {colouring_.seeds + std::ptrdiff_t{group} * n * directions,
                moves_time && left < directions ? left : -1, colouring_.entries + first,
                colouring_.starts[group + 1] - first, matrix_.entries(), use == Use::solve, slope_,
                time_slope_, group == 0 && colouring_.checks ? checked_ : Tile<T>{}, room_});
    }
    if (colouring_.checks) {
      team.template for_each<T>(1, CheckPattern{}, layout_, matrix_.entries(), checked_,
                                is_forward());
      team.for_each_row(RefusePattern{}, checked_.only(2 * n), stage, setting.outcomes);
    }
    if (use == Use::gradient)
      team.template for_each<T>(1, MeasureStiffness{}, stiffness_, layout_, matrix_.entries(),
                                matrix_.scale());
    matrix_.factor(team, stage.active);
  }

  /// Follows `factor`, and makes sure of `time_slope()`, df/dt, in a step of `h`. Reverse mode
  /// would need a pull-back for each row of J, so it takes differences of second order.
  template <class Dynamics>
  COSTATE_HD void find_time_slope(Team auto team, const Dynamics& field, const Setting<T>& setting,
                                  Stage<T> stage, Tile<T> h) const {
    if constexpr (Dynamics::may_be_reverse) {
      if (is_forward()) return;
      const Tile<double> start = stage.t;
      team.for_each_row(NudgeTime{}, times_, start, h, field.sizes().time_epsilon);
      for (int i = 0; i < 2; ++i) {
        stage.t = times_.only(i);
        field.evaluate(team, setting, stage, i == 0 ? time_slope_ : products_);
      }
      team.for_each_row(TimeDifference{}, time_slope_, slope_, products_, times_, start,
                        layout_.size);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  struct Seed {
    COSTATE_HD void operator()(auto at, Tile<T> cotangent, const T* seeds, Tile<T> active) const {
      cotangent[at] = where(active[at] != 0, seeds[at.feature], T(0));
    }
  };

  struct Scatter {
    static constexpr int packs = 4;

    COSTATE_HD void operator()(auto at, const JacobianProducts<T>& wanted, Tile<T> product) const {
      const JacobianEntry entry = wanted.entries[at.feature];
      wanted.matrix[at.with_feature(entry.place)] =
          wanted.kept(product[at.with_feature(entry.feature)]);
    }
  };

  struct MeasureStiffness {
    static constexpr int packs = 4;

    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> stiffness, const LuView& lu,
                               Tile<T> entries, Tile<T> c) const {
      V largest(0);
      for (int i = 0; i < lu.size; ++i)
        largest = larger(largest, fabs(entries[at.with_feature(lu.rows[i].diagonal)]));
      stiffness[at] = where(is_finite(largest), largest * fabs(c[at]), V(0));
    }
  };

  struct ClearGap {
    COSTATE_HD void operator()(auto at, Tile<T> matrix, const int* gaps) const {
      matrix[at.with_feature(gaps[at.feature])] = 0;
    }
  };

  /// `checked` holds the true product with the weights, has room for the sizes of its terms, and
  /// then receives 1 if the entries that were found give another.
  struct CheckPattern {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, const LuView& lu, Tile<T> entries, Tile<T> checked,
                               bool is_forward) const {
      const Tile<T> sizes = checked.from(lu.size);
      for (int i = 0; i < lu.size; ++i)
        sizes[at.with_feature(i)] = V(smallest_normal<T> / epsilon<T>);
      for (int i = 0; i < lu.size; ++i) {
        for (int e = lu.rows[i].begin; e < lu.rows[i].end; ++e) {
          const V term =
              entries[at.with_feature(e)] * V(hashed_weight(is_forward ? lu.columns[e] : i));
          const TileIndex<V> sum = at.with_feature(is_forward ? i : lu.columns[e]);
          checked[sum] += -term;
          sizes[sum] += fabs(term);
        }
      }
      V differs(0);
      for (int i = 0; i < lu.size; ++i) {
        const V misfit = fabs(checked[at.with_feature(i)]);
        const V rounding = sizes[at.with_feature(i)] * V(sizeof(T) == 4 ? 1e-4 : 1e-10);
        differs = where(is_finite(misfit) && misfit > rounding, V(1), differs);
      }
      checked[at.with_feature(2 * lu.size)] = differs;
    }
  };

  struct RefusePattern {
    COSTATE_HD void operator()(int row, Tile<T> differs, const Stage<T>& stage,
                               Outcome* outcomes) const {
      if (stage.active(0, row) != 0 && differs(0, row) != 0)
        outcomes[row].fail(Status::wrong_sparsity, stage.t(0, row));
    }
  };

  struct NudgeTime {
    COSTATE_HD void operator()(int row, Tile<double> times, Tile<double> start, Tile<T> h,
                               double time_epsilon) const {
      const double t = start(0, row);
      const double size = fabs(h(0, row));
      const double seen = sqrt(larger(time_epsilon, double{epsilon<double>}) * fabs(t) * size);
      const double nudge = smaller(larger(4 * cbrt(double{epsilon<T>}) * size, 4 * seen), size / 2);
      for (int i = 0; i < 2; ++i) times(i, row) = t + (i + 1) * copysign(nudge, double{h(0, row)});
    }
  };

  /// `near` holds f at the nearer time, and receives the derivative.
  struct TimeDifference {
    COSTATE_HD void operator()(int row, Tile<T> near, Tile<T> here, Tile<T> far, Tile<double> times,
                               Tile<double> start, int size) const {
      const double nudge = times(0, row) - start(0, row);
      for (int i = 0; i < size; ++i) {
        const double slope =
            (4.0 * (near(i, row) - here(i, row)) - (far(i, row) - here(i, row))) / (2 * nudge);
        near(i, row) = is_finite(slope) ? static_cast<T>(slope) : T(0);
      }
    }
  };

 private:
  template <class Dynamics>
  COSTATE_HD void multiply(Team auto team, const Dynamics& field, const Setting<T>& setting,
                           const Stage<T>& stage, const JacobianProducts<T>& wanted) const {
    if constexpr (Dynamics::may_be_forward) {
      if (is_forward()) field.push_forward(team, setting, stage, wanted);
    }
    if constexpr (Dynamics::may_be_reverse) {
      if (is_forward()) return;
      const int n = layout_.size;
      team.template for_each<T>(n, Seed{}, room_, wanted.seeds, stage.active);
      const Tile<T> context = room_.from(n);
      const Tile<T> product = wanted.checked.data != nullptr ? wanted.checked : products_;
      field.pull_back(
          team, setting, stage,
          Pullback<T>{room_, product, context, {}, context.from(field.sizes().context)});
      team.template for_each<T>(wanted.count, Scatter{}, wanted, product);
    }
  }

  LuView layout_;
  ColouringView<T> colouring_;
  IterationMatrix<T> matrix_;
  Tile<T> slope_;
  Tile<T> time_slope_;
  Tile<T> products_;
  Tile<T> checked_;
  Tile<T> room_;
  Tile<T> stiffness_;
  Tile<double> times_;
};

}  // namespace costate::detail
