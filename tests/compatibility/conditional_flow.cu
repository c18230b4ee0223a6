// Trains the density of x given c on one GPU and on two, which must agree bit for bit.

#include <cmath>
#include <costate/costate.hpp>
#include <costate/cuda.cuh>
#include <cstdio>
#include <vector>

namespace {

constexpr int row_count = 64;  // Two tiles of 32, so that the second GPU has work.
constexpr int steps = 6;

struct Outcome {
  std::vector<double> losses;
  costate::Vector<double> log_densities;
  costate::Matrix<double> samples;
};

Outcome train(const auto& devices, const costate::Matrix<double>& data) {
  costate::Flow<float> flow({.features = 1, .conditions = 1, .hidden = {4}});
  flow.set_standardization(costate::Standardization::of(data));
  // Two fixed steps of a cheap method keep the simulator quick.
  const costate::FlowOptions options{.solver = {.method = costate::midpoint, .steps = 2}};
  costate::Trainer trainer(devices, flow, costate::Optimizer<float>({.learning_rate = 0.15}),
                           options);
  trainer.set_data(data, /*batch_size=*/row_count, /*seed=*/0);

  Outcome outcome;
  outcome.losses.reserve(steps);
  for (int step = 0; step < steps; ++step) outcome.losses.push_back(trainer.step().loss);
  outcome.log_densities = costate::log_density(devices, flow, data, options);
  outcome.samples = costate::sample_given(devices, flow, data.rightCols(1), /*seed=*/1, options);
  return outcome;
}

}  // namespace

int main() try {
  // x = c + noise, where c is -1 or 1. The condition is the last column.
  const costate::Random random(7);
  costate::Matrix<double> data(row_count, 2);
  for (int row = 0; row < row_count; ++row) {
    data(row, 1) = row % 2 == 0 ? -1 : 1;
    data(row, 0) = data(row, 1) + 0.5 * random.normal(row, 0);
  }

  const Outcome one = train(costate::cuda::Gpus{0}, data);
  const Outcome two = train(costate::cuda::Gpus{0, 1}, data);

  const bool same = one.losses == two.losses && one.log_densities == two.log_densities &&
                    one.samples == two.samples;
  const bool fell = two.losses.back() < two.losses.front() - 0.2;
  // The true slope is 1, and a flow that ignored c would give about 0.
  const double slope = two.samples.col(0).dot(data.col(1)) / row_count;
  const bool right = same && fell && std::abs(slope - 1) < 0.4;
  std::printf("%s: %s bits on 1 and 2 GPUs, loss from %.3f to %.3f, slope of x on c %.2f\n",
              right ? "ok" : "WRONG", same ? "the same" : "different", two.losses.front(),
              two.losses.back(), slope);
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
