#include <costate/nn/mlp.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::tanh:
      return std::tanh(x);
    case Activation::softplus:
      return std::log(1 + std::exp(x));
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::elu:
      return x > 0 ? x : std::exp(x) - 1;
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::gelu:
      return x * std::erfc(-x / M_SQRT2) / 2;
    case Activation::identity:
      break;
  }
  return x;
}

/// One layer by its textbook formula.
Vector<double> apply(const Parameters<double>& parameters, const std::string& layer, LayerType type,
                     double t, Vector<double> x) {
  const auto block = [&](const std::string& name) -> Vector<double> {
    return parameters[parameters.find(layer + name)];
  };
  if (type == LayerType::concat) x = (Vector<double>(x.size() + 1) << t, x).finished().eval();
  Vector<double> y = block("._layer.bias");
  y += block("._layer.weight").reshaped<Eigen::RowMajor>(y.size(), x.size()).lazyProduct(x);
  if (type == LayerType::squash || type == LayerType::concatsquash) {
    const std::string gate = type == LayerType::squash ? "._hyper" : "._hyper_gate";
    y.array() /= 1 + (-t * block(gate + ".weight") - block(gate + ".bias")).array().exp();
  }
  if (type == LayerType::concatsquash) y += t * block("._hyper_bias.weight");
  return y;
}

class Layers : public testing::TestWithParam<std::tuple<LayerType, Activation>> {
 protected:
  LayerType type_ = std::get<0>(GetParam());
  Activation activation_ = std::get<1>(GetParam());
  Parameters<double> parameters_;
  Mlp network_{
      parameters_, "f", {.sizes = {3, 7, 2}, .layer_type = type_, .activation = activation_}};
  Matrix<double> y0_ = normal_rows(3, 2);
  Matrix<double> context_ = normal_rows(3, 1, 2);
};

TEST_P(Layers, FollowTheirFormulas) {
  const Matrix<double> y = solve(Cpu(1), network_, parameters_, {y0_, context_}, {0.7, 1.7},
                                 {.method = euler, .steps = 1})
                               .final_y();
  for (Index row = 0; row < y.rows(); ++row) {
    Vector<double> hidden = apply(parameters_, "f.layers.0", type_, 0.7,
                                  Eigen::Vector3d(y0_(row, 0), y0_(row, 1), context_(row, 0)));
    for (double& unit : hidden) unit = activate(activation_, unit);
    EXPECT_TRUE((y - y0_).row(row).transpose().isApprox(
        apply(parameters_, "f.layers.1", type_, 0.7, hidden), 1e-13));
  }
}

TEST_P(Layers, PassFiniteDifferences) {
  const auto worst_error = [&](const Options& options) {
    return check_gradient(Cpu(1), network_, parameters_, {y0_, context_}, {0.1, 0.6, 1},
                          MixedLoss{}, options)
        .worst_error();
  };
  for (const Adjoint adjoint : strategies) {
    Options options = tight(adjoint);
    // At a kink, adaptive steps make the differences noisier than the gradient; a grid does not.
    if (activation_ == Activation::elu) options.steps = 400;
    // ReLU's derivative jumps, so its gradient converges only at first order.
    EXPECT_LT(worst_error(options), activation_ == Activation::relu ? 1e-3 : 1e-5);
  }
  EXPECT_LT(worst_error({.method = rk4, .steps = 2}), 1e-6);
}

INSTANTIATE_TEST_SUITE_P(
    All, Layers,
    testing::Combine(testing::Values(LayerType::plain, LayerType::concat, LayerType::squash,
                                     LayerType::concatsquash),
                     testing::Values(Activation::tanh, Activation::softplus, Activation::silu,
                                     Activation::elu, Activation::relu, Activation::gelu)));

// With the last layer at zero the state and its adjoint are constant, and only the probes see
// that the hidden unit swings. The gradient of that layer's weight is the integral of tanh(40 t -
// 30).
TEST(Mlp, ProbesControlTheParameterGradient) {
  Parameters<double> parameters;
  const Mlp network(parameters, "f", {.sizes = {1, 1, 1}, .layer_type = LayerType::concat});
  const std::vector<Param>& blocks = network.handles();
  parameters.set(blocks[0], Eigen::Vector2d(40, 0));
  parameters.set(blocks[1], -30);
  parameters.set(blocks[2], Eigen::Vector2d(0, 0));
  parameters.set(blocks[3], 0);
  Options options = tight();
  const auto error = [&] {
    const auto gradient =
        solve(Cpu(1), network, parameters, column({1.0}), {0, 1}, options).backward(column({1.0}));
    return std::abs(gradient[blocks[2]][1] - std::log(std::cosh(10) / std::cosh(30)) / 40);
  };
  EXPECT_LT(error(), 1e-8);
  options.seminorm = true;
  EXPECT_GT(error(), 1e-3);
}

TEST(Mlp, RefusesWhatDoesNotFit) {
  Parameters<double> parameters;
  const Mlp network(parameters, "f", {.sizes = {2, 4, 2}});
  const auto run = [&](const Parameters<double>& given, int columns) {
    return solve(Cpu(1), network, given, normal_rows(1, columns), {0, 1})
        .backward(normal_rows(1, columns));
  };
  EXPECT_TRUE(throws<UsageError>("y0 has 3 columns", [&] { return run(parameters, 3); }));
  EXPECT_TRUE(throws<UsageError>("did not issue", [&] { return run(Parameters<double>(), 2); }));
  EXPECT_TRUE(
      throws<UsageError>("width is 0", [&] { return Mlp(parameters, "g", {.sizes = {2, 0, 2}}); }));
  parameters.add("stray", 1);
  EXPECT_TRUE(
      throws<UsageError>("never read parameter 'stray'", [&] { return run(parameters, 2); }));
}

}  // namespace
}  // namespace costate::test
