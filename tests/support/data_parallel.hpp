#pragma once

// Five models on which PyTorch's data parallelism failed. Each function trains one on any devices,
// checks what it can by itself, and returns numbers that must not depend on the workers.

#include <costate/solvers/methods/midpoint.hpp>

#include "runtime/flows.hpp"
#include "support/pytorch.hpp"

namespace costate::test {

using Numbers = std::vector<double>;

inline void append(Numbers& numbers, const auto& values) {
  for (const auto value : values.reshaped()) numbers.push_back(value);
}

inline Matrix<double> random_pixels(Index rows, int columns) {
  return (normal_rows(rows, columns).array().sin() * 127 + 128).floor();
}

/// Steps on this process's share of each batch.
template <class Devices>
class Steps {
 public:
  explicit Steps(const Devices& devices) : devices_(devices) {}

  Parameters<float> parameters;
  Options options{.tile_rows = 2};

  [[nodiscard]] Matrix<double> share(const auto& model, const Matrix<double>& rows) const {
    const RowShare own = local_rows(devices_, model, parameters, rows.rows(), options);
    return rows.middleRows(own.first, own.count);
  }

  void take(const ModelGradient<float>& gradient) {
    EXPECT_GT(gradient.flat().norm(), 0);
    optimizer_.step(parameters, gradient);
    numbers_.push_back(gradient.loss);
    for (const ParameterBlock& block : parameters.blocks())
      append(numbers_, parameters[block.handle]);
  }

  void penalise(const auto& model, Index rows) {
    const Matrix<double> x = normal_rows(rows, size_of(model.input_shape()), numbers_.size());
    take(loss_gradient(devices_, model, parameters, share(model, x), GradientPenalty{}, options));
  }

  [[nodiscard]] const Numbers& numbers() const { return numbers_; }

 private:
  const Devices& devices_;
  Optimizer<float> optimizer_{{.learning_rate = 0.01}};
  Numbers numbers_;
};

template <class Devices>
Numbers multiscale_flow(const Devices& devices) {
  Flow<float> flow({.hidden = {2},
                    .layer_type = LayerType::concat,
                    .activation = Activation::softplus,
                    .image = {{1, 8, 8}, true}});
  const FlowOptions options{.solver = {.method = midpoint, .steps = 1, .tile_rows = 1},
                            .trace = Trace::hutchinson};
  const RowShare own = local_rows(devices, flow, 3, options);
  const Matrix<double> x = random_pixels(3, 64).middleRows(own.first, own.count);
  const FlowGradient<float> before = loss_gradient(devices, flow, x, options);
  for (const ParameterBlock& block : before.blocks())
    EXPECT_TRUE(block.role != Role::trained || before[block.handle].norm() > 0) << block.name;
  Trainer(devices, flow, Optimizer<float>({.learning_rate = 0.01}), options).step(x);
  const FlowGradient<float> after = loss_gradient(devices, flow, x, options);
  EXPECT_LT(after.loss, before.loss);
  Numbers numbers;
  append(numbers, before.flat());
  append(numbers, after.flat());
  return numbers;
}

template <class Devices>
Numbers penalty_steps(const Devices& devices) {
  Steps smallest(devices);
  const Sequential line({1}, Linear(smallest.parameters, "", {1, 1}));
  const Param weight = smallest.parameters.find("weight");
  smallest.parameters.set(weight, 3);
  for (const Index rows : {1, 2, 5}) smallest.penalise(line, rows);
  // The penalty is (w - 1)^2, and each of Adam's first steps is about its learning rate.
  EXPECT_EQ(smallest.numbers()[0], 4);
  EXPECT_NEAR(smallest.parameters[weight].value(), 2.97, 1e-4);

  Steps larger(devices);
  const auto critic = mlp_critic(larger.parameters);
  for (const Index rows : {1, 7}) larger.penalise(critic, rows);
  Numbers numbers = smallest.numbers();
  numbers.insert(numbers.end(), larger.numbers().begin(), larger.numbers().end());
  return numbers;
}

template <class Devices>
Numbers batch_norm_critic(const Devices& devices) {
  Steps steps(devices);
  Parameters<float>& p = steps.parameters;
  const Sequential critic{{1, 4, 4},      Conv2d(p, "0", {1, 2, 4, 2, 1}), BatchNorm(p, "1", {2}),
                          LeakyRelu(0.2), Conv2d(p, "3", {2, 1, 2}),       Sigmoid()};
  for (const Index rows : {5, 3}) steps.penalise(critic, rows);
  return steps.numbers();
}

template <class Devices>
Numbers spectral_norm_backward(const Devices& devices) {
  Steps steps(devices);
  Parameters<float>& p = steps.parameters;
  const Sequential model{{2, 3, 3},
                         SpectralNorm(p, Conv2d(p, "0", {2, 3})),
                         Reshape({3}),
                         SpectralNorm(p, Linear(p, "2", {3, 4}))};
  const Param u = p.find("2.weight_u");
  p.set(u, Eigen::Vector4d(1, 0, 0, 0));
  const Matrix<double> x = steps.share(model, normal_rows(5, 18));
  const Matrix<double> bar = steps.share(model, normal_rows(5, 4));

  const ForwardPass pass = forward_pass(devices, model, p, x, steps.options);
  const ModelGradient first = pass.backward(bar);
  EXPECT_TRUE(same_bits(forward_pass(devices, model, p, x, steps.options).output(), pass.output()));
  static_cast<void>(forward_pass(devices, model, p, 2 * x, steps.options));
  EXPECT_TRUE(same_bits(pass.backward(bar).flat(), first.flat()));
  EXPECT_EQ(p[u], Eigen::Vector4f(1, 0, 0, 0));

  const Matrix<float> weight = p[p.find("2.weight")].template reshaped<Eigen::RowMajor>(4, 3);
  steps.take(first);
  EXPECT_TRUE(p[u].isApprox((weight * weight.row(0).transpose()).normalized(), 1e-5F));
  return steps.numbers();
}

template <class Devices>
Numbers lstm_inference(const Devices& devices) {
  Steps steps(devices);
  const Sequential model({3, 2}, Lstm(steps.parameters, "", {2, 4, /*bidirectional=*/true}));
  const Matrix<double> x = steps.share(model, normal_rows(5, 6));
  const Matrix<double> targets = steps.share(model, normal_rows(5, 24));
  for (int step = 0; step < 2; ++step) {
    const Matrix<float> y = infer(devices, model, steps.parameters, x, steps.options);
    EXPECT_TRUE(
        same_bits(y, forward_pass(devices, model, steps.parameters, x, steps.options).output()));
    steps.take(loss_gradient(devices, model, steps.parameters, x, MeanSquaredError{}, targets,
                             steps.options));
  }
  return steps.numbers();
}

inline constexpr std::array data_parallel_cases{"MultiscaleFlow", "PenaltySteps", "BatchNormCritic",
                                                "SpectralNormBackward", "LstmInference"};

template <class Devices>
Numbers train_case(const Devices& devices, std::string_view name) {
  if (name == "MultiscaleFlow") return multiscale_flow(devices);
  if (name == "PenaltySteps") return penalty_steps(devices);
  if (name == "BatchNormCritic") return batch_norm_critic(devices);
  return name == "SpectralNormBackward" ? spectral_norm_backward(devices) : lstm_inference(devices);
}

extern template Numbers train_case(const Cpu&, std::string_view);

inline std::string case_name(const testing::TestParamInfo<const char*>& info) { return info.param; }

}  // namespace costate::test
