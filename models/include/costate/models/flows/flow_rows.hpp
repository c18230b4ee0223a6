#pragma once

// What every flow does to a tile: crossing its ODE blocks, and the base density. Between blocks the
// tile is `z`, and each block starts its integrals from zero, which keeps their error control
// relative to their own size.

#include <costate/adjoint/differentiable_solve.hpp>
#include <costate/dynamics/solve/plain_solve.hpp>
#include <costate/models/flows/flow_task.hpp>

#include <type_traits>

namespace costate::detail {

/// The solve of one ODE block.
template <class T, class Field, bool Differentiable>
using BlockSolve =
    std::conditional_t<Differentiable, DifferentiableSolve<T, Field>, PlainSolve<T, Field>>;

template <class T>
class FlowRows : public WorkBase<T> {
 public:
  /// After `forward`, each row's log density and its two penalties, as FlowField numbers them.
  [[nodiscard]] COSTATE_HD Tile<double> totals() const { return totals_; }

  /// After `backward`, the gradient of each row's loss by what its first block or norm took.
  [[nodiscard]] COSTATE_HD Tile<T> cotangents() const { return z_; }

  // The operations of a team, which nvcc needs to be public.

  struct Signs {
    Random random;
    Index index = 0;

    [[nodiscard]] COSTATE_HD Signs row(Index at) const { return {random, at}; }
    COSTATE_HD int operator[](int i) const { return random.sign(index, i); }
  };

  struct AddBaseDensity {
    COSTATE_HD void operator()(int row, Tile<double> totals, Tile<T> z, int size, Outcome* outcomes,
                               const T* root) const {
      double& log_density = totals(FlowField<T>::log_det, row);
      log_density -= 0.5 * (size * log_two_pi + row_dot(z, z, size, row));
      if (!is_finite(log_density)) outcomes[row].fail(Status::non_finite_loss, end_time(root));
    }
  };

  struct SetTimes {
    COSTATE_HD void operator()(int row, Tile<double> times, int* last, const T* root,
                               bool inverse) const {
      last[row] = 1;
      times(inverse ? 1 : 0, row) = 0;
      times(inverse ? 0 : 1, row) = end_time(root);
    }
  };

  struct AddIntegrals {
    COSTATE_HD void operator()(int row, Tile<double> totals, Tile<T> integrals, int count) const {
      for (int i = 0; i < count; ++i) totals(i, row) += integrals(i, row);
    }
  };

  struct AddEndTimeBar {
    COSTATE_HD void operator()(int /*index*/, T* root_bar, const T* root, const TileRows& rows,
                               Tile<double> time_bars) const {
      *root_bar += static_cast<T>(2.0 * *root * rows.sum(time_bars, 1));
    }
  };

 protected:
  COSTATE_HD FlowRows(Arena& arena, const FlowTask<T>& task)
      : WorkBase<T>(arena, task),
        task_(task),
        z_(arena.tile<T>(task.features + task.conditions)),
        totals_(arena.tile<double>(3)) {}

  [[nodiscard]] COSTATE_HD Setting<T> setting() const {
    return {task_.parameters, z_.from(task_.features), this->rows.outcomes(), {}, {}};
  }

  COSTATE_HD void clear_totals(Team auto team) const {
    team.for_each_index(3 * team.lanes(), Clear{}, totals_.data);
  }
  COSTATE_HD void add_base_density(Team auto team) const {
    team.for_each_row(AddBaseDensity{}, totals_, z_, task_.features, this->rows.outcomes(),
                      sqrt_end_time(task_.blocks.size - 1));
  }

  // `block` has the `noise`, `field` and `solve` of block b, which acts on the first features of z.

  COSTATE_HD void cross(Team auto team, auto& block, int b, RowRange range, bool inverse) const {
    if (inverse) {
      fill(team, block.noise, block.field.size(), 0);  // Nobody wants the log determinant.
    } else if (task_.given_noise.data != nullptr) {
      load_rows(team, block.noise, block.field.size(), range, task_.given_noise);
    } else if (task_.terms.hutchinson) {
      load_rows(team, block.noise, block.field.size(), range,
                Signs{task_.random.stream(static_cast<std::uint64_t>(b))});
    }

    const Outputs<T>& outputs = block.solve.outputs();
    team.for_each_row(SetTimes{}, outputs.times, outputs.last, sqrt_end_time(b), inverse);
    copy(team, outputs.state(0), z_, block.field.size());
    fill(team, outputs.state(0).from(block.field.size()), block.field.integrals(), 0);
    fill(team, outputs.state(1), outputs.size, not_a_number<T>());  // For rows that fail.
    block.solve.forward(team);
    copy(team, z_, outputs.state(1), block.field.size());
    team.for_each_row(AddIntegrals{}, totals_, outputs.state(1).from(block.field.size()),
                      block.field.integrals());
  }

  /// The base density makes z its own cotangent, so `z` is pulled back in place.
  COSTATE_HD void pull_back(Team auto team, auto& block, int b) const {
    const Cotangents<T>& bars = block.solve.cotangents();
    const int state_size = block.field.size() + block.field.integrals();
    const Tile<T> at_end = bars.outputs.from(state_size);
    const double weights[] = {-1, task_.kinetic_weight, task_.jacobian_weight};
    fill(team, bars.outputs, state_size, 0);
    copy(team, at_end, z_, block.field.size());
    for (int i = 0; i < block.field.integrals(); ++i) {
      fill(team, at_end.from(block.field.size() + i), 1, static_cast<T>(weights[i]));
    }
    block.solve.backward(team, this->gradient);
    copy(team, z_, bars.y0, block.field.size());
    team.for_each_index(1, AddEndTimeBar{}, this->gradient + task_.blocks[b].sqrt_end_time.offset,
                        sqrt_end_time(b), this->rows, bars.times);
  }

  [[nodiscard]] COSTATE_HD const T* sqrt_end_time(int b) const {
    return task_.parameters[task_.blocks[b].sqrt_end_time];
  }
  COSTATE_HD static double end_time(const T* root) { return static_cast<double>(*root) * *root; }

  // NOLINTBEGIN(readability-identifier-naming): they are private but to the tiles built on this
  const FlowTask<T>& task_;
  Tile<T> z_;
  Tile<double> totals_;
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace costate::detail
