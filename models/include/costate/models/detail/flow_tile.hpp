#pragma once

// Carries one tile through the chain of a flow. Between blocks the tile is `z`, and each block
// starts its integrals from zero, which keeps their error control relative to their own size.

#include <costate/adjoint/detail/differentiable_solve.hpp>
#include <costate/detail/cpu_team.hpp>
#include <costate/models/detail/flow_call.hpp>
#include <costate/sharding/detail/tile_rows.hpp>

#include <algorithm>
#include <memory>
#include <numbers>

namespace costate::detail {

/// A block's solve when no gradient is wanted, with the face of a DifferentiableSolve.
template <class T, class Dynamics>
class PlainSolve {
 public:
  PlainSolve(Arena& arena, const Dynamics& field, const SolverSettings& solver,
             const AdjointSettings& /*adjoint*/, const Setting<T>& setting, int time_count)
      : solve_(arena, field, solver, setting, time_count),
        step_(solve_.make_step(arena, /*keep_tapes=*/false)) {}

  [[nodiscard]] const Outputs<T>& outputs() const { return solve_.outputs(); }
  void forward(Team auto team) const { solve_.run(team, step_); }

 private:
  ForwardSolve<T, Dynamics> solve_;
  Step<T> step_;
};

template <class T, template <class, class> class Solve, class SomeTeam>
class FlowTile {
 public:
  FlowTile(Arena& arena, const FlowCall<T>& call)
      : call_(call),
        team_(arena.lanes()),
        size_(call.flow.features()),
        rows_(arena),
        z_(arena.tile<T>(size_)),
        scratch_(arena.tile<T>(size_)),
        live_(arena.row_values<T>()),
        centred_(arena.tile<T>(size_ * static_cast<int>(call.flow.norms().size()))),
        totals_(arena.tile<double>(3)),
        stages_(arena.array<Stage>(call.flow.ode_blocks().size())) {
    const Setting<T> setting{call.values.view(), {}, rows_.outcomes(), {}, {}};
    for (std::size_t b = 0; b < blocks().size(); ++b) {
      const NetworkShape& shape = blocks()[b].network.shape();
      if (stages_ == nullptr) {
        [[maybe_unused]] const Stage measured(arena, shape, call, setting);
      } else {
        std::construct_at(stages_ + b, arena, shape, call, setting);
      }
    }
  }

  TileRows& rows() { return rows_; }
  [[nodiscard]] Tile<T> z() const { return z_; }
  /// After `forward`, each row's log density and its two penalties.
  [[nodiscard]] Tile<double> log_density() const { return totals_.only(Field::log_det); }
  [[nodiscard]] Tile<double> kinetic() const { return totals_.only(Field::kinetic); }
  [[nodiscard]] Tile<double> jacobian() const { return totals_.only(Field::jacobian); }

  /// Maps the rows of `data` to the base distribution.
  void forward(const Eigen::Ref<const Matrix<double>>& data, RowRange range) {
    const Standardization& units = call_.flow.standardization();
    load(z_, range,
         [&](Index row, int i) { return (data(row, i) - units.mean[i]) / units.scale[i]; });
    std::fill_n(totals_.data, 3 * team_.lanes(), 0.0);

    double constant = -0.5 * size_ * log(2 * std::numbers::pi);
    for (const double scale : units.scale) constant -= log(scale);
    for (std::size_t b = 0; b <= blocks().size(); ++b) {
      if (has_norms()) {
        norm(b).forward(team_, z_, centred(b));
        constant += norm(b).log_det();
      }
      if (b < blocks().size()) cross(b, range, 0, end_time(b));
    }

    for (int row = 0; row < range.count; ++row) {
      log_density()(0, row) += constant - 0.5 * row_dot(z_, z_, size_, row);
      if (!is_finite(log_density()(0, row))) {
        rows_.outcomes()[row].fail(Status::non_finite_loss, end_time(blocks().size() - 1));
      }
    }
  }

  /// Maps points of the base distribution to standardized data.
  void invert(const Eigen::Ref<const Matrix<double>>& latent, RowRange range) {
    load(z_, range, latent);
    std::fill_n(totals_.data, 3 * team_.lanes(), 0.0);
    for (std::size_t b = blocks().size() + 1; b-- > 0;) {
      if (b < blocks().size()) cross(b, range, end_time(b), 0);
      if (has_norms()) norm(b).invert(team_, z_);
    }
  }

  /// Adds the gradient of each live row's loss. The base density makes z its own cotangent, so
  /// `z` is pulled back in place.
  void backward(T* gradient) {
    for (int row = 0; row < team_.lanes(); ++row) live_(0, row) = rows_.live(row) ? 1 : 0;
    for (std::size_t b = blocks().size() + 1; b-- > 0;) {
      if (b < blocks().size()) pull_back(b, gradient);
      if (has_norms()) norm(b).pull_back(team_, z_, centred(b), live_, scratch_, gradient);
    }
  }

 private:
  using Field = FlowField<T>;

  struct Stage {
    Tile<T> noise;  // Kept for the backward pass.
    Field field;
    Solve<T, Field> solve;

    Stage(Arena& arena, const NetworkShape& shape, const FlowCall<T>& call,
          const Setting<T>& setting)
        : noise(arena.tile<T>(shape.inputs())),
          field(shape, call.terms, noise),
          solve(arena, field, call.solver, call.adjoint, setting, 2) {}
  };
  static_assert(std::is_trivially_destructible_v<Stage>);

  [[nodiscard]] const std::vector<FlowBlock>& blocks() const { return call_.flow.ode_blocks(); }
  [[nodiscard]] bool has_norms() const { return !call_.flow.norms().empty(); }
  [[nodiscard]] MovingNorm<T> norm(std::size_t index) const {
    return {call_.flow.norms()[index], call_.values.values.data()};
  }
  [[nodiscard]] Tile<T> centred(std::size_t index) const {
    return centred_.from(size_ * static_cast<int>(index));
  }
  [[nodiscard]] double sqrt_end_time(std::size_t b) const {
    return call_.values.values[blocks()[b].sqrt_end_time.offset];
  }
  [[nodiscard]] double end_time(std::size_t b) const { return sqrt_end_time(b) * sqrt_end_time(b); }

  template <class Source>
  void load(Tile<T> tile, RowRange range, const Source& source) const {
    load_rows(tile, size_, team_.lanes(), range, source);
  }

  void cross(std::size_t b, RowRange range, double from, double to) {
    Stage& stage = stages_[b];
    if (call_.options.noise != nullptr) {
      load(stage.noise, range, *call_.options.noise);
    } else if (call_.terms.hutchinson) {
      load(stage.noise, range,
           [random = call_.noise.stream(b)](Index row, int i) { return random.sign(row, i); });
    }

    const Outputs<T>& outputs = stage.solve.outputs();
    std::fill_n(&outputs.times(0, 0), team_.lanes(), from);
    std::fill_n(&outputs.times(1, 0), team_.lanes(), to);
    copy(team_, outputs.state(0), z_, size_);
    fill(team_, outputs.state(0).from(size_), stage.field.integrals(), 0);
    stage.solve.forward(team_);
    copy(team_, z_, outputs.state(1), size_);
    for (int i = 0; i < stage.field.integrals(); ++i) {
      for (int row = 0; row < range.count; ++row)
        totals_(i, row) += outputs.state(1)(size_ + i, row);
    }
  }

  void pull_back(std::size_t b, T* gradient) {
    Stage& stage = stages_[b];
    const Cotangents<T>& bars = stage.solve.cotangents();
    const int state_size = size_ + stage.field.integrals();
    const Tile<T> at_end = bars.outputs.from(state_size);
    const double weights[] = {-1, call_.options.kinetic_weight, call_.options.jacobian_weight};
    fill(team_, bars.outputs, state_size, 0);
    copy(team_, at_end, z_, size_);
    for (int i = 0; i < stage.field.integrals(); ++i) {
      fill(team_, at_end.from(size_ + i), 1, static_cast<T>(weights[i]));
    }
    stage.solve.backward(team_, gradient);
    copy(team_, z_, bars.y0, size_);
    gradient[blocks()[b].sqrt_end_time.offset] +=
        static_cast<T>(2 * sqrt_end_time(b) * rows_.sum(bars.times, 1));
  }

  const FlowCall<T>& call_;
  SomeTeam team_;
  int size_;
  TileRows rows_;
  Tile<T> z_;
  Tile<T> scratch_;
  Tile<T> live_;
  Tile<T> centred_;
  Tile<double> totals_;
  Stage* stages_;
};

}  // namespace costate::detail
