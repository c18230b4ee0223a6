// Trains a Wasserstein GAN with a gradient penalty to draw from eight Gaussians on a circle
// (Gulrajani et al., "Improved training of Wasserstein GANs", 2017).
//
//   wgan_gp [STEPS]    writes wgan_gp.svg

#include <costate/models/layers.hpp>
#include <costate/models/optimizer.hpp>

#include <iostream>

#include "picture.hpp"

namespace wgan_gp {

using namespace costate;
using Points = Matrix<double>;

constexpr double deviation = 0.1;

Eigen::RowVector2d centre(Index k) {
  const double angle = static_cast<double>(k % 8) * M_PI / 4;
  return {2 * cos(angle), 2 * sin(angle)};
}

Points noise(Index rows, Random random) {
  return Points::NullaryExpr(
      rows, 2, [&](Index row, Index i) { return random.normal(row, static_cast<int>(i)); });
}

Points data(Index rows, Random random) {
  Points points = deviation * noise(rows, random);
  for (Index row = 0; row < rows; ++row) points.row(row).head<2>() += centre(row);
  return points;
}

auto network(Parameters<float>& p, int outputs, std::uint64_t seed) {
  const LeakyRelu leaky(0.2);
  return Sequential{{2},   Linear(p, "0", {.inputs = 2, .outputs = 64, .seed = seed}),
                    leaky, Linear(p, "2", {.inputs = 64, .outputs = 64, .seed = seed}),
                    leaky, Linear(p, "4", {.inputs = 64, .outputs = 64, .seed = seed}),
                    leaky, Linear(p, "6", {.inputs = 64, .outputs = outputs, .seed = seed})};
}

/// Returns samples of the trained generator.
Points train(int steps) {
  constexpr Index rows = 128;
  const Cpu devices;
  const Options options{.tile_rows = 64};
  Parameters<float> g;
  Parameters<float> d;
  const auto generator = network(g, 2, 1);
  const auto critic = network(d, 1, 2);
  Optimizer<float> g_optimizer(
      {.learning_rate = 2e-3, .momentum = 0.5, .variance_decay = 0.9, .total_steps = steps});
  Optimizer<float> d_optimizer({.learning_rate = 2e-3, .momentum = 0.5, .variance_decay = 0.9});
  const auto score = [](auto y, auto /*target*/) { return y[0]; };

  for (std::uint64_t step = 0; std::cmp_less(step, 5 * steps); ++step) {
    const Random random(step);
    const ForwardPass drawn =
        forward_pass(devices, generator, g, noise(rows, random.stream(0)), options);
    const Points fake = drawn.output().cast<double>();
    const Points real = data(rows, random.stream(1));
    const auto share =
        Vector<double>::NullaryExpr(rows, [&](Index row) { return random.uniform(row); });
    const Points between = fake + share.asDiagonal() * (real - fake);

    ModelGradient gradient = loss_gradient(devices, critic, d, fake, score, options);
    if (step % 5 == 4) g_optimizer.step(g, drawn.backward(-gradient.input));
    gradient.add(loss_gradient(devices, critic, d, real, score, options), -1);
    gradient.add(loss_gradient(devices, critic, d, between, GradientPenalty{}, options), 0.1);
    d_optimizer.step(d, gradient);
  }
  return infer(devices, generator, g, noise(2000, Random(~0U))).cast<double>();
}

}  // namespace wgan_gp

int main(int argc, char** argv) try {
  using wgan_gp::Points;
  const int steps = argc > 1 ? std::stoi(argv[1]) : 3000;
  const Points samples = wgan_gp::train(steps);
  Picture picture({-3, -3}, {3, 3});
  picture.dots(wgan_gp::data(1000, costate::Random(0)), "#ccc", 5);
  picture.dots(samples, "#1f77b4", 2);
  picture.save("wgan_gp.svg");

  // A Gaussian is covered if at least half of its share of the samples lies within 3 deviations.
  // A shorter run is asked for a sixth.
  const costate::Index enough = samples.rows() / (steps >= 3000 ? 16 : 50);
  int covered = 0;
  std::cout << "Of " << samples.rows() << " samples, near each Gaussian:";
  for (int k = 0; k < 8; ++k) {
    const auto near =
        ((samples.rowwise() - wgan_gp::centre(k)).rowwise().norm().array() < 3 * wgan_gp::deviation)
            .count();
    covered += near >= enough ? 1 : 0;
    std::cout << ' ' << near;
  }
  std::cout << "\nCovered: " << covered << " of 8\n";
  return covered == 8 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
