#pragma once

#include "data/table.hpp"
#include "runtime/flows.hpp"
#include "runtime/model_files.hpp"
#include "support/helpers.hpp"

namespace costate::test {

template <class T, class Devices>
void expect_ffjord_case(const Devices& devices, const std::string& name, LayerType type,
                        Activation activation, const FlowOptions& options,
                        const ImageConfig& image = {}) {
  constexpr bool single = sizeof(T) == 4;
  const std::filesystem::path folder = std::filesystem::path(COSTATE_REFERENCE_DIR) / name;
  const Flow<T> flow = import_ffjord<T>(folder / "model.safetensors", type, activation, image);
  const Matrix<double> data = program::read_table(folder / "x.npy", {}, {}).values;
  TensorFile expected = read_safetensors(folder / "expected.safetensors");
  const auto expect_tensor = [&](const std::string& key, const Vector<double>& got) {
    const Vector<double>& truth = expected.tensors.at(key).values;
    EXPECT_LE((got - truth).norm(), (single ? 1e-3 : 1e-5) * truth.norm() + (single ? 1e-6 : 1e-12))
        << name << ' ' << key;
    expected.tensors.erase(key);
  };

  const Encoded encoded = encode(devices, flow, data, options);
  expect_tensor("log_prob", encoded.log_density);
  expect_tensor("z", encoded.z.reshaped<Eigen::RowMajor>());
  const FlowGradient<T> gradient = loss_gradient(devices, flow, data, options);
  expect_tensor("loss", Vector<double>::Constant(1, gradient.loss));
  for (const ParameterBlock& block : gradient.blocks()) {
    if (block.role == Role::trained)
      expect_tensor("grad." + block.name, gradient[block.handle].template cast<double>());
  }
  EXPECT_TRUE(expected.tensors.empty());
}

/// Compares log densities, z, the loss and every gradient with FFJORD's, on both of its dense
/// flows.
template <class T, class Devices>
void expect_ffjord(const Devices& devices, const FlowOptions& options) {
  expect_ffjord_case<T>(devices, "ffjord_toy", LayerType::concatsquash, Activation::tanh, options);
  expect_ffjord_case<T>(devices, "ffjord_tabular", LayerType::concat, Activation::softplus,
                        options);
}

template <class T, class Devices>
void expect_ffjord_image(const Devices& devices, const FlowOptions& options) {
  expect_ffjord_case<T>(devices, "ffjord_image", LayerType::concat, Activation::softplus, options,
                        {.shape = {1, 8, 8}, .multiscale = true, .levels = 0});
}

}  // namespace costate::test
