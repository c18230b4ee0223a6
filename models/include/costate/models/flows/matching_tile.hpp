#pragma once

// Flow matching (Lipman et al., "Flow matching for generative modeling", 2023), on the path of
// Albergo and Vanden-Eijnden, "Building normalizing flows with stochastic interpolants" (2023). A
// row x is paired with standard normal noise e, and the network learns the velocity of
//
//   z = x cos a + e sin a,   v = dz/da = e cos a - x sin a,
//
// at one random angle a between 0 and pi / 2. The best network is the mean of v given z, and its
// flow carries the data to the normal distribution. For normal data that mean is zero, so a network
// of zeros starts from the Gaussian and learns only what differs from it.
//
// Each of B blocks covers an equal share of the angle, evenly over its time, and the loss is
//
//   the mean over blocks and features of (f(t, z) dt/da - v)^2.

#include <costate/models/flows/image_tile.hpp>
#include <costate/nn/calls/model_task.hpp>

#include <numbers>

namespace costate::detail {

template <class T>
struct MatchingTask : StackFlowTask<T> {
  bool has_pixels;
  PixelMap pixels;
};

/// The first of its `totals` is minus each row's loss.
template <class T>
class MatchingTile : public FlowRows<T> {
 public:
  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD MatchingTile(Arena& arena, const MatchingTask<T>& task)
      : FlowRows<T>(arena, task),
        blocks_(arena.objects<Block>(static_cast<std::size_t>(task.blocks.size))),
        noise_(arena.tile<T>(2 * pairs())),
        losses_(arena.row_values<T>()),
        live_(arena.row_values<T>()) {
    for (int b = 0; b < task.blocks.size; ++b) arena.construct(blocks_, b, b, task);
  }

  COSTATE_HD void forward(Team auto team, RowRange range) {
    load(team, range);
    for (int b = 0; b < task_.blocks.size; ++b) {
      const Block& block = blocks_[b];
      const Random random = task_.random.stream(static_cast<std::uint64_t>(b));
      team.for_each_row(DrawAngle{}, block.point, range, random, b, task_.blocks.size,
                        this->sqrt_end_time(b));
      team.for_each_index(pairs() / 2 * team.lanes(), DrawUniform{}, noise_, range, random);
      team.template for_each<T>(pairs(), MakeNormal{}, noise_, noise_.from(pairs()));

      const Tile<T> input = block.network.input(block.tape)[0];
      team.template for_each<T>(size(), PlaceOnPath{}, input, block.errors, z_, noise_,
                                block.point);
      copy(team, input.from(size()), z_.from(size()), task_.conditions);
      block.network.forward(team, {}, block.point.t, block.tape, block.scratch);
      team.sum_features(losses_, size(), SquaredError{}, block.errors,
                        block.network.output(block.tape)[0], block.point.pace);
      team.for_each_row(AddLoss{}, this->totals(), losses_, share(), this->rows.outcomes());
    }
  }

  /// Makes the gradient of the sum of the live rows' losses.
  COSTATE_HD void backward(Team auto team) {
    this->clear_gradient(team);
    team.for_each_row(MarkLive{}, live_, this->rows.outcomes());
    for (int b = 0; b < task_.blocks.size; ++b) {
      const Block& block = blocks_[b];
      team.template for_each<T>(size(), SeedBar{}, block.network.cotangent(block.scratch)[0],
                                block.errors, block.point.pace, live_, static_cast<T>(2 * share()));
      block.network.pull_back(team, {}, block.tape, block.saved, block.scratch, live_, {});
      block.network.accumulate(team, {}, block.tape, block.saved, block.scratch, live_,
                               this->gradient);
    }
  }

  // The operations of a team, which nvcc needs to be public.

  /// Where each row is on its path.
  struct Point {
    Tile<double> t;
    Tile<T> cosine;
    Tile<T> sine;
    Tile<T> pace;  // dt/da
  };

  /// The fine detail of a density shows only at small angles, so the first block draws more there.
  struct DrawAngle {
    COSTATE_HD void operator()(int row, const Point& point, RowRange range, Random random, int b,
                               int blocks, const T* root) const {
      const double u = random.uniform(range.first + row);
      const double fraction = b == 0 ? u * u : u;
      const double width = std::numbers::pi / 2 / blocks;
      point.t(0, row) = fraction * FlowRows<T>::end_time(root);
      point.cosine(0, row) = static_cast<T>(cos((b + fraction) * width));
      point.sine(0, row) = static_cast<T>(sin((b + fraction) * width));
      point.pace(0, row) = static_cast<T>(FlowRows<T>::end_time(root) / width);
    }
  };

  struct DrawUniform {
    COSTATE_HD void operator()(int index, Tile<T> tile, RowRange range, Random random) const {
      const int row = index % tile.stride;
      const int group = index / tile.stride;
      random.four_uniforms(range.first + row, 1 + group,
                           [&](int i, double u) { tile(4 * group + i, row) = static_cast<T>(u); });
    }
  };

  /// Box and Muller's transform, across lanes. One value at a time, it would be a fifth of a step.
  struct MakeNormal {
    template <class V>
    COSTATE_HD void operator()(TileIndex<V> at, Tile<T> first, Tile<T> second) const {
      const V radius = sqrt(fabs(T(2) * log(first[at])));
      const SineAndCosine<V> wave = sine_and_cosine(T(2 * std::numbers::pi) * second[at]);
      first[at] = radius * wave.cosine;
      second[at] = radius * wave.sine;
    }
  };

  struct PlaceOnPath {
    COSTATE_HD void operator()(auto at, Tile<T> z, Tile<T> velocity, Tile<T> x, Tile<T> noise,
                               const Point& point) const {
      z[at] = x[at] * point.cosine[at] + noise[at] * point.sine[at];
      velocity[at] = noise[at] * point.cosine[at] - x[at] * point.sine[at];
    }
  };

  /// Replaces the velocity by the error.
  struct SquaredError {
    COSTATE_HD auto operator()(auto at, Tile<T> errors, Tile<T> f, Tile<T> pace) const {
      errors[at] = f[at] * pace[at] - errors[at];
      return errors[at] * errors[at];
    }
  };

  struct AddLoss {
    COSTATE_HD void operator()(int row, Tile<double> totals, Tile<T> squares, double share,
                               Outcome* outcomes) const {
      totals(0, row) -= share * squares(0, row);
      ++outcomes[row].report.evaluations;
      if (!is_finite(squares(0, row))) outcomes[row].fail(Status::non_finite_output, 0);
    }
  };

  struct SeedBar {
    COSTATE_HD void operator()(auto at, Tile<T> bar, Tile<T> errors, Tile<T> pace, Tile<T> live,
                               T factor) const {
      bar[at] = where(live[at] != 0, factor * pace[at] * errors[at], 0);
    }
  };

 private:
  using FlowRows<T>::task_, FlowRows<T>::z_;

  struct Block {
    StackNetwork<T> network;
    Point point;
    Tile<T> errors;
    Tile<T> tape;
    Tile<T> saved;
    Tile<T> scratch;

    COSTATE_HD Block(Arena& arena, int index, const MatchingTask<T>& task)
        : network({task.stacks[index], task.weights}, 1),
          point{arena.row_values<double>(), arena.row_values<T>(), arena.row_values<T>(),
                arena.row_values<T>()},
          errors(arena.tile<T>(task.features)),
          tape(arena.tile<T>(network.tape_size())),
          saved(arena.tile<T>(network.pullback_size())),
          scratch(arena.tile<T>(network.scratch_size())) {}
  };

  [[nodiscard]] COSTATE_HD int size() const { return task_.features; }
  [[nodiscard]] COSTATE_HD int pairs() const { return round_up(size(), 4) / 2; }
  /// Of one squared error in the loss.
  [[nodiscard]] COSTATE_HD double share() const { return 1.0 / size() / task_.blocks.size; }

  COSTATE_HD void load(Team auto team, RowRange range) const {
    const auto& task = static_cast<const MatchingTask<T>&>(task_);
    const int columns = size() + task.conditions;
    this->clear_totals(team);
    if (task.has_pixels) {
      load_pixels<T>(team, z_, range, task, task.pixels, this->totals(), this->rows.outcomes());
      return this->clear_totals(team);  // Their log determinant is no part of this loss.
    }
    load_rows(team, z_, columns, range, Standardized{task.batch, task.mean, task.scale, 0});
    team.for_each_row(CheckRows{}, z_, columns, this->rows.outcomes(), Status::non_finite_row);
  }

  Block* blocks_;
  Tile<T> noise_;
  Tile<T> losses_;
  Tile<T> live_;
};

}  // namespace costate::detail
