#pragma once

// Carries one tile through the chain of a flow. Between blocks the tile is `z`, and each block
// starts its integrals from zero, which keeps their error control relative to their own size.

#include <costate/adjoint/detail/differentiable_solve.hpp>
#include <costate/adjoint/detail/plain_solve.hpp>
#include <costate/models/detail/flow_task.hpp>

namespace costate::detail {

template <class T, template <class, class> class Solve>
class FlowTile : public WorkBase<T> {
 public:
  COSTATE_HD FlowTile(Arena& arena, const FlowTask<T>& task)
      : WorkBase<T>(arena, task),
        task_(task),
        size_(task.features),
        stages_(arena.objects<Stage>(static_cast<std::size_t>(task.blocks.size))),
        z_(arena.tile<T>(size_ + task.conditions)),
        scratch_(arena.tile<T>(size_)),
        live_(arena.row_values<T>()),
        centred_(arena.tile<T>(size_ * task.norms.size)),
        totals_(arena.tile<double>(3)),
        constant_(arena.array<double>(1)) {
    const Setting<T> setting{task.parameters, z_.from(size_), this->rows.outcomes(), {}, {}};
    for (int b = 0; b < task.blocks.size; ++b)
      arena.construct(stages_, b, task.blocks[b].network, task, setting);
  }

  [[nodiscard]] COSTATE_HD Tile<T> z() const { return z_; }
  /// After `forward`, each row's log density and its two penalties, as FlowField numbers them.
  [[nodiscard]] COSTATE_HD Tile<double> totals() const { return totals_; }

  /// Maps the rows of the batch to the base distribution.
  COSTATE_HD void forward(Team auto team, RowRange range) {
    load(team, range, 0);
    team.for_each_index(3 * team.lanes(), Clear{}, totals_.data);
    team.for_each_index(1, BeginConstant{}, constant_, task_.scale, size_);
    for (int b = 0; b <= task_.blocks.size; ++b) {
      if (task_.norms.size > 0) {
        norm(b).forward(team, z_, centred(b));
        team.for_each_index(1, AddLogDet{}, constant_, norm(b));
      }
      if (b < task_.blocks.size) cross(team, b, range, /*inverse=*/false);
    }
    team.for_each_row(AddBaseDensity{}, totals_, constant_, z_, size_, this->rows.outcomes(),
                      sqrt_end_time(task_.blocks.size - 1));
  }

  /// Maps points of the base distribution to standardized data.
  COSTATE_HD void invert(Team auto team, RowRange range) {
    load(team, range, size_);
    team.for_each_index(3 * team.lanes(), Clear{}, totals_.data);
    for (int b = task_.blocks.size; b >= 0; --b) {
      if (b < task_.blocks.size) cross(team, b, range, /*inverse=*/true);
      if (task_.norms.size > 0) norm(b).invert(team, z_);
    }
  }

  /// Makes the gradient of the sum of the live rows' losses. The base density makes z its own
  /// cotangent, so `z` is pulled back in place.
  COSTATE_HD void backward(Team auto team) {
    this->clear_gradient(team);
    team.for_each_row(MarkLive{}, live_, this->rows.outcomes());
    for (int b = task_.blocks.size; b >= 0; --b) {
      if (b < task_.blocks.size) pull_back(team, b);
      if (task_.norms.size > 0)
        norm(b).pull_back(team, z_, centred(b), live_, scratch_, this->gradient);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  struct Standardized {
    BatchView batch;
    const double* mean;
    const double* scale;
    int first;  // Earlier columns are left as they are.

    struct Row {
      AnyRowsView::Row values;
      const Standardized& units;
      COSTATE_HD double operator[](int i) const {
        return i < units.first ? values[i] : (values[i] - units.mean[i]) / units.scale[i];
      }
    };
    [[nodiscard]] COSTATE_HD Row row(Index index) const { return {batch.row(index), *this}; }
  };

  struct Signs {
    Random random;
    Index index = 0;

    [[nodiscard]] COSTATE_HD Signs row(Index at) const { return {random, at}; }
    COSTATE_HD int operator[](int i) const { return random.sign(index, i); }
  };

  // The constant is the part of the log density that all rows share.

  struct BeginConstant {
    COSTATE_HD void operator()(int /*index*/, double* constant, const double* scale,
                               int size) const {
      double sum = -0.5 * size * 1.83787706640934548356;  // log(2 pi)
      for (int i = 0; i < size; ++i) sum -= log(scale[i]);
      *constant = sum;
    }
  };

  struct AddLogDet {
    // NOLINTNEXTLINE(readability-non-const-parameter): it misses a write of a dependent type
    COSTATE_HD void operator()(int /*index*/, double* constant, const MovingNorm<T>& norm) const {
      *constant += norm.log_det();
    }
  };

  struct AddBaseDensity {
    COSTATE_HD void operator()(int row, Tile<double> totals, const double* constant, Tile<T> z,
                               int size, Outcome* outcomes, const T* root) const {
      double& log_density = totals(Field::log_det, row);
      log_density += *constant - 0.5 * row_dot(z, z, size, row);
      if (!is_finite(log_density)) outcomes[row].fail(Status::non_finite_loss, end_time(root));
    }
  };

  struct CheckConditions {
    COSTATE_HD void operator()(int row, Tile<T> conditions, int count, Outcome* outcomes) const {
      if (!row_is_finite(conditions, count, row)) outcomes[row].fail(Status::non_finite_input, 0);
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

 private:
  using Field = FlowField<T>;

  struct Stage {
    Tile<T> noise;  // Kept for the backward pass.
    Field field;
    Solve<T, Field> solve;

    COSTATE_HD Stage(Arena& arena, const NetworkShape& shape, const FlowTask<T>& task,
                     const Setting<T>& setting)
        : noise(arena.tile<T>(shape.outputs())),
          field(shape, task.terms, noise),
          solve(arena, field, task.solver, task.adjoint, setting, 2) {}
  };

  [[nodiscard]] COSTATE_HD MovingNorm<T> norm(int index) const {
    return {task_.norms[index], task_.parameters.values};
  }
  [[nodiscard]] COSTATE_HD Tile<T> centred(int index) const { return centred_.from(size_ * index); }
  [[nodiscard]] COSTATE_HD const T* sqrt_end_time(int b) const {
    return task_.parameters[task_.blocks[b].sqrt_end_time];
  }
  COSTATE_HD static double end_time(const T* root) { return static_cast<double>(*root) * *root; }

  /// The conditions follow z in its tile, and stay there.
  COSTATE_HD void load(Team auto team, RowRange range, int first_standardized) const {
    const Standardized batch{task_.batch, task_.mean, task_.scale, first_standardized};
    load_rows(team, z_, size_ + task_.conditions, range, batch);
    if (task_.conditions > 0)
      team.for_each_row(CheckConditions{}, z_.from(size_), task_.conditions, this->rows.outcomes());
  }

  COSTATE_HD void cross(Team auto team, int b, RowRange range, bool inverse) {
    Stage& stage = stages_[b];
    if (inverse) {
      fill(team, stage.noise, size_, 0);  // Nobody wants the log determinant.
    } else if (task_.given_noise.data != nullptr) {
      load_rows(team, stage.noise, size_, range, task_.given_noise);
    } else if (task_.terms.hutchinson) {
      load_rows(team, stage.noise, size_, range,
                Signs{task_.random.stream(static_cast<std::uint64_t>(b))});
    }

    const Outputs<T>& outputs = stage.solve.outputs();
    team.for_each_row(SetTimes{}, outputs.times, outputs.last, sqrt_end_time(b), inverse);
    copy(team, outputs.state(0), z_, size_);
    fill(team, outputs.state(0).from(size_), stage.field.integrals(), 0);
    fill(team, outputs.state(1), outputs.size, not_a_number<T>());  // For rows that fail.
    stage.solve.forward(team);
    copy(team, z_, outputs.state(1), size_);
    team.for_each_row(AddIntegrals{}, totals_, outputs.state(1).from(size_),
                      stage.field.integrals());
  }

  COSTATE_HD void pull_back(Team auto team, int b) {
    Stage& stage = stages_[b];
    const Cotangents<T>& bars = stage.solve.cotangents();
    const int state_size = size_ + stage.field.integrals();
    const Tile<T> at_end = bars.outputs.from(state_size);
    const double weights[] = {-1, task_.kinetic_weight, task_.jacobian_weight};
    fill(team, bars.outputs, state_size, 0);
    copy(team, at_end, z_, size_);
    for (int i = 0; i < stage.field.integrals(); ++i) {
      fill(team, at_end.from(size_ + i), 1, static_cast<T>(weights[i]));
    }
    stage.solve.backward(team, this->gradient);
    copy(team, z_, bars.y0, size_);
    team.for_each_index(1, AddEndTimeBar{}, this->gradient + task_.blocks[b].sqrt_end_time.offset,
                        sqrt_end_time(b), this->rows, bars.times);
  }

  const FlowTask<T>& task_;
  int size_;
  Stage* stages_;
  Tile<T> z_;
  Tile<T> scratch_;
  Tile<T> live_;
  Tile<T> centred_;
  Tile<double> totals_;
  double* constant_;
};

}  // namespace costate::detail
