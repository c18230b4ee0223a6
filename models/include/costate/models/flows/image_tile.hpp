#pragma once

// Carries one tile through an image flow: dequantisation and logit, then blocks and squeezes.

#include <costate/models/flows/stack_block.hpp>

namespace costate::detail {

/// From a pixel to the real line: logit(alpha + (1 - 2 alpha) x) for x in [0, 1], or x - 1/2 if
/// alpha is 0. With levels, x is the pixel plus uniform noise, divided by their number.
struct PixelMap {
  double alpha;
  int levels;

  [[nodiscard]] COSTATE_HD bool covers(double pixel) const {
    if (!is_finite(pixel) || pixel < 0) return false;
    return levels == 0 ? pixel <= 1 : pixel < levels && pixel == floor(pixel);
  }

  COSTATE_HD double operator()(double pixel, double noise, double& log_det) const {
    const double x = levels == 0 ? pixel : (pixel + noise) / levels;
    if (alpha == 0) {
      log_det -= log(unit());
      return x - 0.5;
    }
    const double s = alpha + (1 - 2 * alpha) * x;
    const double rest = alpha + (1 - 2 * alpha) * (1 - x);
    log_det += log((1 - 2 * alpha) / (unit() * s * rest));
    return log(s / rest);
  }

  [[nodiscard]] COSTATE_HD double inverse(double z) const {
    return unit() * (alpha == 0 ? z + 0.5 : (sigmoid(z) - alpha) / (1 - 2 * alpha));
  }

 private:
  [[nodiscard]] COSTATE_HD double unit() const { return levels == 0 ? 1 : levels; }
};

/// Adds the log determinant of the map to `log_dets`.
struct LoadPixels {
  template <class T>
  COSTATE_HD void operator()(int row, Tile<T> z, int features, RowRange range,
                             const BatchView& batch, PixelMap map, Random noise,
                             Tile<double> log_dets, Outcome* outcomes) const {
    const Index place = range.first + row;
    const AnyRowsView::Row pixels = batch.row(place);
    for (int i = 0; i < features; ++i) {
      if (!map.covers(pixels[i])) return outcomes[row].fail(Status::pixel_range, 0);
      z(i, row) = static_cast<T>(map(pixels[i], noise.uniform(place, i), log_dets(0, row)));
    }
  }
};

template <class T>
COSTATE_HD void load_pixels(Team auto team, Tile<T> z, RowRange range, const FlowTask<T>& task,
                            PixelMap map, Tile<double> log_dets, Outcome* outcomes) {
  fill(team, z, task.features, 0);
  const Random noise = task.random.stream(static_cast<std::uint64_t>(task.blocks.size));
  team.for_each_index(range.count, LoadPixels{}, z, task.features, range, task.batch, map, noise,
                      log_dets, outcomes);
}

/// Channel c at offset (i, j) of each 2 x 2 square becomes channel 4 c + 2 i + j.
struct Squeeze {
  int height = 0;  // Afterwards. 0 for no squeeze.
  int width = 0;

  [[nodiscard]] COSTATE_HD int source(int feature) const {
    const int channel = feature / (height * width);
    const int y = 2 * (feature / width % height) + channel / 2 % 2;
    const int x = 2 * (feature % width) + channel % 2;
    return (channel / 4 * 2 * height + y) * 2 * width + x;
  }
};

/// Each scale leaves the second half of its features in place, but z lists the first scale first.
struct ScaleOrder {
  int features;
  int halvings;

  [[nodiscard]] COSTATE_HD int source(int feature) const {
    int rest = features;
    for (int scale = 0; scale < halvings; ++scale) {
      rest /= 2;
      if (feature < rest) return rest + feature;
      feature -= rest;
    }
    return feature;
  }
};

/// A permutation is undone by its transpose, which is also what pulls a cotangent back.
struct Permute {
  template <class T, class Order>
  COSTATE_HD void operator()(auto at, Tile<T> to, Tile<T> from, Order order, bool undo) const {
    const auto source = at.with_feature(order.source(at.feature));
    to[undo ? source : at] = from[undo ? at : source];
  }
};

template <class T>
struct ImageTask : StackFlowTask<T> {
  const Squeeze* squeezes;  // That before each block, on the host.
  PixelMap pixels;
  ScaleOrder order;
};

template <class T, class Block>
class ImageTile : public FlowRows<T> {
 public:
  using Task = ImageTask<T>;

  COSTATE_HD ImageTile(Arena& arena, const Task& task)
      : FlowRows<T>(arena, task),
        blocks_(arena.objects<Block>(static_cast<std::size_t>(task.blocks.size))),
        result_(arena.tile<T>(task.features)) {
    for (int b = 0; b < task.blocks.size; ++b)
      arena.construct(blocks_, b, b, task, this->setting());
  }

  /// What `forward` or `invert` made.
  [[nodiscard]] COSTATE_HD Tile<T> z() const { return result_; }

  COSTATE_HD void forward(Team auto team, RowRange range) {
    this->clear_totals(team);
    load_pixels<T>(team, z_, range, task(), task().pixels,
                   this->totals().from(FlowField<T>::log_det), this->rows.outcomes());
    for (int b = 0; b < task().blocks.size; ++b) {
      squeeze(team, b, /*undo=*/false);
      this->cross(team, blocks_[b], b, range, /*inverse=*/false);
    }
    this->add_base_density(team);
    team.template for_each<T>(features(), Permute{}, result_, z_, task().order, /*undo=*/false);
  }

  COSTATE_HD void invert(Team auto team, RowRange range) {
    this->clear_totals(team);
    load_rows(team, result_, features(), range, task().batch);
    team.template for_each<T>(features(), Permute{}, z_, result_, task().order, /*undo=*/true);
    for (int b = task().blocks.size - 1; b >= 0; --b) {
      this->cross(team, blocks_[b], b, range, /*inverse=*/true);
      squeeze(team, b, /*undo=*/true);
    }
    team.for_each_index(range.count, MakePixels{}, result_, z_, features(), task().pixels);
  }

  COSTATE_HD void backward(Team auto team) {
    this->clear_gradient(team);
    for (int b = task().blocks.size - 1; b >= 0; --b) {
      this->pull_back(team, blocks_[b], b);
      squeeze(team, b, /*undo=*/true);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  struct MakePixels {
    COSTATE_HD void operator()(int row, Tile<T> pixels, Tile<T> z, int features,
                               PixelMap map) const {
      for (int i = 0; i < features; ++i) pixels(i, row) = static_cast<T>(map.inverse(z(i, row)));
    }
  };

 private:
  using FlowRows<T>::z_;

  [[nodiscard]] COSTATE_HD const Task& task() const {
    return static_cast<const Task&>(this->task_);
  }
  [[nodiscard]] COSTATE_HD int features() const { return task().features; }

  COSTATE_HD void squeeze(Team auto team, int b, bool undo) const {
    if (task().squeezes[b].height == 0) return;
    const int size = blocks_[b].field.size();
    team.template for_each<T>(size, Permute{}, result_, z_, task().squeezes[b], undo);
    copy(team, z_, result_, size);
  }

  Block* blocks_;
  Tile<T> result_;
};

}  // namespace costate::detail
