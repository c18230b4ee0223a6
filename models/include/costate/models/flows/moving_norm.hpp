#pragma once

// FFJORD's moving batch norm: y = (x - mean) / sqrt(variance + 1e-4) exp(weight) + bias.
// It always uses its running statistics, so a row never depends on its batch-mates. Training
// moves them a tenth of the way to the batch's, once a step.

#include <costate/registry/param.hpp>
#include <costate/tile/team.hpp>

namespace costate::detail {

struct MovingNormBlocks {
  Param weight;
  Param bias;
  Param mean;
  Param variance;
};

template <class T>
class MovingNorm {
 public:
  /// Moves one feature's statistics, given a batch's sums of x - mean and of its square.
  COSTATE_HD static void follow(T& mean, T& variance, double sum, double squares, double rows) {
    constexpr double momentum = 0.1;
    if (rows < 2) return;  // One row has no variance.
    const double shift = sum / rows;
    const double batch_variance = larger(squares - rows * shift * shift, 0.0) / (rows - 1);
    mean += static_cast<T>(momentum * shift);
    variance += static_cast<T>(momentum * (batch_variance - variance));
  }

  COSTATE_HD MovingNorm(const MovingNormBlocks& blocks, const T* values)
      : blocks_(blocks), values_(values), size_(blocks.weight.size) {}

  [[nodiscard]] COSTATE_HD double log_det() const {
    double sum = 0;
    for (int i = 0; i < size_; ++i) sum += log_gain(i);
    return sum;
  }

  /// Maps `x` in place, and keeps x - mean in `centred`.
  COSTATE_HD void forward(Team auto team, Tile<T> x, Tile<T> centred) const {
    team.template for_each<T>(size_, Normalise{}, *this, x, centred);
  }

  COSTATE_HD void invert(Team auto team, Tile<T> y) const {
    team.template for_each<T>(size_, Restore{}, *this, y);
  }

  /// Pulls `bar` back in place, for a loss that includes minus the log determinant. The running
  /// statistics have no gradient, so their places in it collect the sums of x - mean and of its
  /// square, which then cross the workers in the same all-reduce.
  COSTATE_HD void pull_back(Team auto team, Tile<T> bar, Tile<T> centred, Tile<T> live,
                            Tile<T> scratch, T* gradient) const {
    team.add_row_sums(column(gradient, blocks_.bias), bar, live);
    team.template for_each<T>(size_, PullBack{}, *this, bar, centred, scratch);
    team.add_row_sums(column(gradient, blocks_.weight), scratch, live);
    team.add_row_sums(column(gradient, blocks_.mean), centred, live);
    team.template for_each<T>(size_, Square{}, scratch, centred);
    team.add_row_sums(column(gradient, blocks_.variance), scratch, live);
  }

  // The operations of a team, which nvcc needs to be public.

  struct Normalise {
    COSTATE_HD void operator()(auto at, const MovingNorm& self, Tile<T> x, Tile<T> centred) const {
      centred[at] = x[at] - self.value(self.blocks_.mean, at.feature);
      x[at] = centred[at] * self.gain(at.feature) + self.value(self.blocks_.bias, at.feature);
    }
  };

  struct Restore {
    COSTATE_HD void operator()(auto at, const MovingNorm& self, Tile<T> y) const {
      y[at] = (y[at] - self.value(self.blocks_.bias, at.feature)) / self.gain(at.feature) +
              self.value(self.blocks_.mean, at.feature);
    }
  };

  struct PullBack {
    COSTATE_HD void operator()(auto at, const MovingNorm& self, Tile<T> bar, Tile<T> centred,
                               Tile<T> weight_bar) const {
      bar[at] *= self.gain(at.feature);
      weight_bar[at] = bar[at] * centred[at] - 1;
    }
  };

  struct Square {
    COSTATE_HD void operator()(auto at, Tile<T> to, Tile<T> from) const {
      to[at] = from[at] * from[at];
    }
  };

 private:
  [[nodiscard]] COSTATE_HD T value(Param block, int i) const { return values_[block.offset + i]; }
  [[nodiscard]] COSTATE_HD double log_gain(int i) const {
    return value(blocks_.weight, i) - 0.5 * log(value(blocks_.variance, i) + 1e-4);
  }
  [[nodiscard]] COSTATE_HD T gain(int i) const { return static_cast<T>(exp(log_gain(i))); }
  [[nodiscard]] COSTATE_HD MatrixView<T> column(T* gradient, Param block) const {
    return {gradient + block.offset, size_, 1, 1, 1};
  }

  MovingNormBlocks blocks_;
  const T* values_;
  int size_;
};

}  // namespace costate::detail
