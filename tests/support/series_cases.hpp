#pragma once

// Fits to series, on any devices.

#include <costate/costate.hpp>

#include <cmath>
#include <vector>

#include "support/helpers.hpp"

namespace costate::test {

/// y' = -k c y, where c is the context.
struct ScaledDecay {
  static constexpr bool branch_free = true;
  Param k;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto context, auto p, auto dy) const {
    dy[0] = -p[k] * context[0] * y[0];
  }
};

/// Series of ScaledDecay with k = 1, at two to four times. Some values are missing, and all that
/// must be ignored is NaN.
template <class T>
struct Decays {
  Matrix<T> y0;
  Matrix<T> context;
  std::vector<std::vector<double>> times;
  Matrix<double> targets;
  Matrix<double> mask;

  explicit Decays(int rows)
      : y0(rows, 1),
        context(rows, 1),
        targets(Matrix<double>::Constant(rows, 4, NAN)),
        mask(Matrix<double>::Ones(rows, 4)) {
    for (int row = 0; row < rows; ++row) {
      y0(row, 0) = static_cast<T>(1 + Random(1).uniform(row));
      context(row, 0) = static_cast<T>(0.5 + Random(2).uniform(row));
      std::vector<double>& own = times.emplace_back();
      for (int j = 0; j < 4 - row % 3; ++j) {
        own.push_back(0.1 * row + 0.3 * j + 0.1 * Random(3).uniform(row, j));
        mask(row, j) = (row + j) % 4 == 2 ? 0 : 1;
        if (mask(row, j) == 1) targets(row, j) = y0(row, 0) * std::exp(-exposure(row, j));
      }
    }
  }

  /// c (t - t0)
  [[nodiscard]] double exposure(int row, int j) const {
    const std::vector<double>& own = times[static_cast<std::size_t>(row)];
    return context(row, 0) * (own[static_cast<std::size_t>(j)] - own[0]);
  }

  /// The sum over the rows of their mean squared errors, and its derivative by k.
  [[nodiscard]] Eigen::Array2d exact(double k) const {
    Eigen::Array2d total = Eigen::Array2d::Zero();
    for (int row = 0; row < y0.rows(); ++row) {
      const auto observed = static_cast<double>(targets.row(row).array().isFinite().count());
      for (int j = 0; j < 4; ++j) {
        if (std::isnan(targets(row, j))) continue;
        const double y = y0(row, 0) * std::exp(-k * exposure(row, j));
        const double error = y - targets(row, j);
        total += Eigen::Array2d(error * error, -2 * error * exposure(row, j) * y) / observed;
      }
    }
    return total;
  }

  void give_to(auto& trainer, Index batch_size, std::uint64_t seed = 0) const {
    trainer.set_data({y0, context}, times, {targets, mask}, batch_size, seed);
  }
  SeriesLoss step(auto& trainer) const {
    return trainer.step({y0, context}, times, {targets, mask});
  }
};

template <class T>
Vector<T> values_of(const Parameters<T>& parameters) {
  Vector<T> all(parameters.size());
  for (const ParameterBlock& block : parameters.blocks())
    all.segment(block.handle.offset, block.handle.size) = parameters[block.handle];
  return all;
}

template <class T>
Optimizer<T> plain_descent(double rate) {
  return Optimizer<T>({.rule = OptimizerRule::sgd, .learning_rate = rate, .momentum = 0});
}

/// The gradient, and a step of descent on the mean, match the closed form.
template <class T, class Devices>
void expect_decays(const Devices& devices) {
  const Decays<T> data(7);
  const Eigen::Array2d exact = data.exact(0.5);
  Parameters<T> p;
  const ScaledDecay f{p.add("k", 0.5)};
  const LossGradient<T> gradient =
      loss_gradient(devices, f, p, {data.y0, data.context}, data.times, MeanSquaredError{},
                    {data.targets, data.mask}, {.tile_rows = 3});
  EXPECT_NEAR(gradient.loss / exact[0], 1, 1e-4);
  EXPECT_NEAR(gradient[f.k].value() / exact[1], 1, 1e-4);

  Trainer trainer(devices, f, p, MeanSquaredError{}, plain_descent<T>(1), {.tile_rows = 3});
  data.give_to(trainer, 7);
  EXPECT_NEAR(trainer.step().loss / exact[0], 1.0 / 7, 1e-4);
  EXPECT_NEAR(p[f.k].value(), 0.5 - exact[1] / 7, 1e-4);

  // A GPU must find this out before it updates.
  p.add("spare", 1);
  const Vector<T> before = values_of(p);
  Trainer refused(devices, f, p, MeanSquaredError{}, plain_descent<T>(1));
  EXPECT_TRUE(
      throws<UsageError>("never read parameter 'spare'", [&] { return data.step(refused); }));
  EXPECT_TRUE(same_bits(values_of(p), before));
  EXPECT_EQ(refused.steps(), 0);
}

/// Returns k and the losses of shuffled batches, from a run that is resumed after `pause` steps.
template <class T, class Devices>
Vector<double> fit_decays(const Devices& devices, int pause = 2) {
  constexpr int steps = 4;
  const Decays<T> data(11);
  Parameters<T> p;
  const ScaledDecay f{p.add("k", 0.5)};
  typename Optimizer<T>::State state;
  Vector<double> numbers(steps + 1);
  for (const int end : {pause, steps}) {
    Trainer trainer(devices, f, p, MeanSquaredError{}, Optimizer<T>({.learning_rate = 0.05}, state),
                    {.tile_rows = 2});
    data.give_to(trainer, 5, /*seed=*/3);
    for (auto step = trainer.steps(); step < end; ++step) numbers[step] = trainer.step().loss;
    state = trainer.optimizer().state();
  }
  numbers[steps] = p[f.k].value();
  return numbers;
}

/// The host completes the gradient of a spectral norm and moves its vectors, so a trainer's steps
/// must be those of `loss_gradient` and an optimiser.
template <class Devices>
void expect_spectral_flow(const Devices& devices) {
  const auto make = [] {
    return Flow<float>({.features = 2},
                       [](Parameters<float>& p, const std::string& name, const Shape& shape) {
                         return Network{shape, SpectralNorm(p, Linear(p, name, {2, 2}))};
                       });
  };
  const Matrix<double> data = normal_rows(3, 2);
  const FlowOptions options{.solver = {.method = euler, .steps = 2}};
  Flow<float> trained = make();
  Flow<float> by_hand = make();
  Optimizer<float> optimizer({.rule = OptimizerRule::sgd, .learning_rate = 0.1});
  Trainer trainer(devices, trained, optimizer, options);
  for (int step = 0; step < 2; ++step) {
    trainer.step(data);
    optimizer.step(by_hand.parameters(), loss_gradient(devices, by_hand, data, options));
  }
  EXPECT_TRUE(same_bits(values_of(trained.parameters()), values_of(by_hand.parameters())));
  EXPECT_TRUE(same_bits(trainer.optimizer().state().velocity, optimizer.state().velocity));
}

}  // namespace costate::test
