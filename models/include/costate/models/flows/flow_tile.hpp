#pragma once

// Carries one tile through a flow for tables. `Block` is a DenseBlock or a StackBlock.

#include <costate/models/flows/flow_rows.hpp>

namespace costate::detail {

template <class T, class Block>
class FlowTile : public FlowRows<T> {
 public:
  template <class Task>
  COSTATE_HD FlowTile(Arena& arena, const Task& task)
      : FlowRows<T>(arena, task),
        size_(task.features),
        blocks_(arena.objects<Block>(static_cast<std::size_t>(task.blocks.size))),
        scratch_(arena.tile<T>(size_)),
        live_(arena.row_values<T>()),
        centred_(arena.tile<T>(size_ * task.norms.size)),
        constant_(arena.array<double>(1)) {
    const Setting<T> shared = this->setting();
    for (int b = 0; b < task.blocks.size; ++b) arena.construct(blocks_, b, b, task, shared);
  }

  [[nodiscard]] COSTATE_HD Tile<T> z() const { return z_; }

  /// Maps the rows of the batch to the base distribution.
  COSTATE_HD void forward(Team auto team, RowRange range) {
    load(team, range, 0);
    if (task_.is_transformed) {
      load_rows(team, this->totals().from(FlowField<T>::log_det), 1, range,
                LogDeterminants{task_.batch, size_ + task_.conditions});
    }
    team.for_each_index(1, FindConstant{}, constant_, task_.scale, size_, task_.norms,
                        task_.parameters.values);
    for (int b = 0; b <= task_.blocks.size; ++b) {
      if (task_.norms.size > 0) norm(b).forward(team, z_, centred(b));
      if (b < task_.blocks.size)
        behind_barrier(*this).cross(team, behind_barrier(blocks_[b]), b, range, /*inverse=*/false);
    }
    team.for_each_row(AddConstant{}, this->totals(), constant_);
    this->add_base_density(team);
  }

  /// Maps points of the base distribution to standardized data.
  COSTATE_HD void invert(Team auto team, RowRange range) {
    load(team, range, size_);
    for (int b = task_.blocks.size; b >= 0; --b) {
      if (b < task_.blocks.size) this->cross(team, blocks_[b], b, range, /*inverse=*/true);
      if (task_.norms.size > 0) norm(b).invert(team, z_);
    }
  }

  /// Makes the gradient of the sum of the live rows' losses.
  COSTATE_HD void backward(Team auto team) {
    this->clear_gradient(team);
    team.for_each_row(MarkLive{}, live_, this->rows.outcomes());
    for (int b = task_.blocks.size; b >= 0; --b) {
      if (b < task_.blocks.size)
        behind_barrier(*this).pull_back(team, behind_barrier(blocks_[b]), b);
      if (task_.norms.size > 0)
        norm(b).pull_back(team, z_, centred(b), live_, scratch_, this->gradient);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  /// The constant is the part of the log density that all rows share.
  struct FindConstant {
    COSTATE_HD void operator()(int /*index*/, double* constant, const double* scale, int size,
                               Mirrored<MovingNormBlocks> norms, const T* values) const {
      double sum = 0;
      for (int i = 0; i < size; ++i) sum -= log(scale[i]);
      for (int n = 0; n < norms.size; ++n) sum += MovingNorm<T>(norms[n], values).log_det();
      *constant = sum;
    }
  };

  struct AddConstant {
    COSTATE_HD void operator()(int row, Tile<double> totals, const double* constant) const {
      totals(FlowField<T>::log_det, row) += *constant;
    }
  };

  struct CheckConditions {
    COSTATE_HD void operator()(int row, Tile<T> conditions, int count, Outcome* outcomes) const {
      if (!row_is_finite(conditions, count, row)) outcomes[row].fail(Status::non_finite_input, 0);
    }
  };

 private:
  using FlowRows<T>::task_, FlowRows<T>::z_;

  [[nodiscard]] COSTATE_HD MovingNorm<T> norm(int index) const {
    return {task_.norms[index], task_.parameters.values};
  }
  [[nodiscard]] COSTATE_HD Tile<T> centred(int index) const { return centred_.from(size_ * index); }
  /// The conditions follow z in its tile, and stay there.
  COSTATE_HD void load(Team auto team, RowRange range, int first_standardized) const {
    const Standardized batch{task_.batch, task_.mean, task_.scale, first_standardized};
    load_rows(team, z_, size_ + task_.conditions, range, batch);
    this->clear_totals(team);
    if (task_.conditions > 0)
      team.for_each_row(CheckConditions{}, z_.from(size_), task_.conditions, this->rows.outcomes());
  }

  int size_;
  Block* blocks_;
  Tile<T> scratch_;
  Tile<T> live_;
  Tile<T> centred_;
  double* constant_;
};

}  // namespace costate::detail
