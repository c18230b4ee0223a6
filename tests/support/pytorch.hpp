#pragma once

// Compares models with PyTorch's, on any devices.

#include <costate/models/layers.hpp>

#include <costate/models/files/safetensors.hpp>
#include <costate/models/optimizer.hpp>

#include "support/helpers.hpp"

namespace costate::test {

/// Twice a convolution, a batch norm and a leaky ReLU, and then a convolution and a sigmoid.
template <class T>
auto conv_critic(Parameters<T>& p) {
  return Sequential{{3, 16, 16},    Conv2d(p, "0", {3, 4, 4, 2, 1}), BatchNorm(p, "1", {4}),
                    LeakyRelu(0.2), Conv2d(p, "3", {4, 8, 4, 2, 1}), BatchNorm(p, "4", {8}),
                    LeakyRelu(0.2), Conv2d(p, "6", {8, 1, 4}),       Sigmoid()};
}

template <class T>
auto mlp_critic(Parameters<T>& p) {
  return Sequential{{3},
                    Linear(p, "0", {3, 16}),
                    Nonlinearity(Activation::tanh),
                    Linear(p, "2", {16, 16}),
                    Nonlinearity(Activation::softplus),
                    Linear(p, "4", {16, 1})};
}

template <class T, class Devices>
class PyTorchCase {
 public:
  PyTorchCase(const Devices& devices, const std::string& name)
      : devices_(devices),
        tensors_(
            read_safetensors(COSTATE_REFERENCE_DIR "/layers/" + name + ".safetensors").tensors) {}

  Parameters<T> parameters;
  /// Tiles of three rows leave a short one, and make batch statistics cross tiles.
  Options options{.rtol = single ? 1e-6 : 1e-10, .atol = single ? 1e-6 : 1e-10, .tile_rows = 3};

  void expect_penalty(const auto& model) {
    load();
    expect_step(loss_gradient(devices_, model, parameters, rows("x"), GradientPenalty{}, options));
  }

  void expect_mean_square(const auto& model) {
    load();
    const Matrix<T> y = forward_pass(devices_, model, parameters, rows("x"), options).output();
    expect_tensor("y", y.template reshaped<Eigen::RowMajor>());
    const Matrix<double> zeros = Matrix<double>::Zero(y.rows(), y.cols());
    expect_step(
        loss_gradient(devices_, model, parameters, rows("x"), MeanSquaredError{}, zeros, options));
  }

 private:
  static constexpr bool single = sizeof(T) == 4;

  [[nodiscard]] Matrix<double> rows(const std::string& key) const {
    const Tensor& tensor = tensors_.at(key);
    return tensor.values.reshaped<Eigen::RowMajor>(tensor.shape[0], Eigen::AutoSize);
  }

  void load() {
    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.name != "weight_v")
        parameters.set(block.handle,
                       tensors_.at(block.name == "weight_u" ? "u" : "model." + block.name).values);
    }
  }

  void expect_tensor(const std::string& key, const Vector<T>& got) {
    const Vector<double> truth = tensors_.extract(key).mapped().values;
    ASSERT_EQ(got.size(), truth.size()) << key;
    EXPECT_LE((got.template cast<double>() - truth).norm(),
              (single ? 1e-4 : 1e-7) * truth.norm() + (single ? 1e-6 : 1e-12))
        << key;
  }

  void expect_step(const ModelGradient<T>& gradient) {
    expect_tensor("loss", Vector<T>::Constant(1, static_cast<T>(gradient.loss)));
    Optimizer<T>().step(parameters, gradient);
    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.role == Role::trained) {
        expect_tensor("grad." + block.name, gradient[block.handle]);
      } else {
        expect_tensor("after." + block.name.substr(block.name.starts_with("weight_") ? 7 : 0),
                      parameters[block.handle]);
      }
    }
    for (const auto& [key, tensor] : tensors_)
      EXPECT_FALSE(key.starts_with("grad.") || key.starts_with("after."))
          << key << " was not compared";
  }

  const Devices& devices_;
  std::map<std::string, Tensor> tensors_;
};

inline constexpr std::array pytorch_cases{"penalty_mlp",   "penalty_conv", "penalty_ode",
                                          "spectral_norm", "lstm",         "gru"};

template <class T, class Devices>
void expect_pytorch_case(const Devices& devices, const std::string& name) {
  PyTorchCase<T, Devices> own(devices, name);
  Parameters<T>& p = own.parameters;
  if (name == "penalty_mlp") return own.expect_penalty(mlp_critic(p));
  if (name == "penalty_conv") return own.expect_penalty(conv_critic(p));
  if (name == "penalty_ode") {
    const OdeBlock block{Linear(p, "field.0", {3, 12}), Nonlinearity(Activation::tanh),
                         Linear(p, "field.2", {12, 3})};
    return own.expect_penalty(Sequential({3}, block, Linear(p, "head", {3, 1})));
  }
  if (name == "spectral_norm")
    return own.expect_mean_square(Sequential({5}, SpectralNorm(p, Linear(p, "", {5, 7}))));
  if (name == "lstm")
    return own.expect_mean_square(Sequential({4, 6}, Lstm(p, "", {6, 10, /*bidirectional=*/true})));
  own.expect_mean_square(Sequential({4, 6}, Gru(p, "", {6, 10})));
}

}  // namespace costate::test
