#pragma once

// Compares networks with PyTorch and torchdiffeq, in double, on any devices.

#include <costate/costate.hpp>

#include <costate/models/files/safetensors.hpp>

#include "support/every_layer.hpp"

namespace costate::test {

template <class T>
auto residual_block(Parameters<T>& p, const std::string& name, int width) {
  return Residual{LayerNorm(p, name + ".norm", {{width}}), Linear(p, name + ".up", {width, width}),
                  Nonlinearity(Activation::gelu), Linear(p, name + ".down", {width, width})};
}

inline Network residual_dynamics(Parameters<double>& p) {
  Network network{{3}, Concat{FourierFeatures({1, 2, 4})}, Linear(p, "input", {9, 8})};
  for (const char* name : {"blocks.0", "blocks.1"}) network.add(residual_block(p, name, 8));
  return network.add(LayerNorm(p, "norm", {{8}})).add(Linear(p, "output", {8, 3}));
}

inline auto conditioned_dynamics(Parameters<double>& p) {
  return Sequential{
      {3},
      Concat{Time(), Concat{Context(2)}},
      Linear(p, "input", {6, 6}),
      ScaleShift{FourierFeatures({1.5, 3}), Concat{Context(2)}, Linear(p, "film.0", {6, 6}),
                 Nonlinearity(Activation::silu), Linear(p, "film.2", {6, 12})},
      Nonlinearity(Activation::tanh),
      Linear(p, "output", {6, 3})};
}

inline Network convolutional_model(Parameters<double>& p) {
  const Conv2dConfig timed{.inputs = 4, .outputs = 4, .padding = 1, .timed = true};
  return Network{{2, 6, 6},
                 Conv2d(p, "stem", {.inputs = 2, .outputs = 4, .padding = 1}),
                 OdeBlock{GroupNorm(p, "field.norm1", {2, 4}), Nonlinearity(Activation::silu),
                          Conv2d(p, "field.conv1", timed), GroupNorm(p, "field.norm2", {2, 4}),
                          Nonlinearity(Activation::gelu), Conv2d(p, "field.conv2", timed)},
                 AveragePool2d({3}),
                 Reshape({16}),
                 Linear(p, "head", {16, 3})};
}

inline Network ragged_model(Parameters<double>& p) {
  return Network{
      {6, 2},
      Gru(p, "gru",
          {.inputs = 2, .hidden = 4, .bidirectional = true, .length_column = 0, .state_column = 1}),
      OdeBlock{Linear(p, "field.0", {8, 5}), Nonlinearity(Activation::tanh),
               Linear(p, "field.2", {5, 8})},
      Linear(p, "head", {8, 1})};
}

inline Flow<double> residual_flow() {
  return Flow<double>({.features = 3, .conditions = 2},
                      [](Parameters<double>& p, const std::string& name, const Shape& shape) {
                        return Network{shape,
                                       Concat{FourierFeatures({1, 2})},
                                       Concat{Context(2)},
                                       Linear(p, name + ".input", {9, 6}),
                                       residual_block(p, name + ".block", 6),
                                       Linear(p, name + ".output", {6, 3})};
                      });
}

/// One file of tests/reference/networks. It keeps every number that it has compared.
class NetworkCase {
 public:
  std::vector<double> numbers;
  Options options;

  /// With a `rough` tolerance, which is quick on the simulator, it only keeps them.
  NetworkCase(const std::string& name, Adjoint adjoint, bool rough = false)
      : options{.rtol = rough ? 0.1 : 1e-8,
                .atol = rough ? 0.1 : 1e-8,
                .adjoint = adjoint,
                .tile_rows = 2},
        rough_(rough),
        tensors_(
            read_safetensors(COSTATE_REFERENCE_DIR "/networks/" + name + ".safetensors").tensors) {
    if (rough && adjoint == Adjoint::discrete)
      options = {.method = heun, .steps = 1, .tile_rows = 2};
  }

  [[nodiscard]] Matrix<double> rows(const std::string& key) const {
    const Tensor& tensor = tensors_.at(key);
    return tensor.values.reshaped<Eigen::RowMajor>(tensor.shape[0], Eigen::AutoSize);
  }
  [[nodiscard]] const Vector<double>& values(const std::string& key) const {
    return tensors_.at(key).values;
  }

  /// The file's names lack the first `skipped` characters of the blocks'.
  void load(Parameters<double>& parameters, std::size_t skipped = 0) {
    skipped_ = skipped;
    for (const ParameterBlock& block : parameters.blocks()) {
      if (block.role == Role::trained)
        parameters.set(block.handle, values("model." + block.name.substr(skipped)));
    }
  }

  void expect(const std::string& key, const Matrix<double>& got) {
    const Vector<double> flat = got.reshaped<Eigen::RowMajor>();
    ASSERT_EQ(flat.size(), values(key).size()) << key;
    numbers.insert(numbers.end(), flat.begin(), flat.end());
    if (rough_) return;
    EXPECT_LE((flat - values(key)).norm(), 1e-6 * values(key).norm() + 1e-12) << key;
  }
  void expect(const std::string& key, double got) {
    expect(key, Matrix<double>::Constant(1, 1, got));
  }

  /// Every weight in the file must be among the blocks.
  void expect_blocks(const std::string& prefix, const ParameterGradient<double>& gradient) {
    auto weights = std::ranges::count_if(
        tensors_, [](const auto& entry) { return entry.first.starts_with("model."); });
    for (const ParameterBlock& block : gradient.blocks()) {
      if (block.role != Role::trained) continue;
      expect(prefix + block.name.substr(skipped_), gradient[block.handle]);
      --weights;
    }
    EXPECT_EQ(weights, 0);
  }

  void expect_model(const ModelGradient<double>& gradient) {
    expect("loss", gradient.loss);
    expect("grad.x", gradient.input);
    if (gradient.context.size() > 0) expect("grad.context", gradient.context);
    expect_blocks("grad.", gradient);
  }

 private:
  bool rough_;
  std::map<std::string, Tensor> tensors_;
  std::size_t skipped_ = 0;
};

inline Matrix<double> side_by_side(const States<double>& states, int times) {
  const Index size = states.final_y().cols();
  Matrix<double> all(states.final_y().rows(), times * size);
  for (int j = 0; j < times; ++j) all.middleCols(j * size, size) = states.y(j);
  return all;
}

template <class Devices>
void expect_residual(const Devices& devices, NetworkCase& own) {
  Parameters<double> p;
  const Network network = residual_dynamics(p);
  own.load(p);
  const std::vector<double> times(own.values("times").begin(), own.values("times").end());
  const Path path = solve(devices, network, p, own.rows("x"), times, own.options);
  own.expect("y", side_by_side(path, 7));
  const Matrix<double> errors =
      own.rows("mask").cwiseProduct(side_by_side(path, 7) - own.rows("targets"));
  own.expect("loss", errors.squaredNorm());
  std::vector<Matrix<double>> bars;
  bars.reserve(7);
  for (Index j = 0; j < 7; ++j) bars.emplace_back(2 * errors.middleCols(3 * j, 3));
  const Gradient<double> gradient = path.backward(bars);
  own.expect("grad.x", gradient.y0);
  own.expect("grad.times", gradient.times);
  own.expect_blocks("grad.", gradient);
}

template <class Devices>
void expect_convolutional(const Devices& devices, NetworkCase& own) {
  Parameters<double> p;
  const Network model = convolutional_model(p);
  own.load(p);
  own.expect("y", infer(devices, model, p, own.rows("x"), own.options));
  own.expect_model(loss_gradient(devices, model, p, own.rows("x"), CrossEntropy{},
                                 own.rows("targets"), own.options));
}

template <class Devices>
void expect_ragged(const Devices& devices, NetworkCase& own) {
  Parameters<double> p;
  const Network model = ragged_model(p);
  own.load(p);
  own.expect("y", infer(devices, model, p, {own.rows("x"), own.rows("context")}, own.options));
  own.expect_model(loss_gradient(devices, model, p, {own.rows("x"), own.rows("context")},
                                 MeanSquaredError{}, {own.rows("targets"), own.rows("mask")},
                                 own.options));
}

template <class Devices>
void expect_flow(const Devices& devices, NetworkCase& own) {
  Flow<double> flow = residual_flow();
  own.load(flow.parameters(), std::string("chain.0.odefunc.diffeq.").size());
  const Matrix<double> noise = own.rows("noise");
  for (const std::string prefix : {"", "hutchinson."}) {
    FlowOptions options{own.options};
    if (!prefix.empty())
      options = {.solver = own.options, .trace = Trace::hutchinson, .noise = &noise};
    own.expect(prefix + "log_prob", log_density(devices, flow, own.rows("x"), options));
    const FlowGradient<double> gradient = loss_gradient(devices, flow, own.rows("x"), options);
    own.expect(prefix + "loss", gradient.loss);
    own.expect_blocks(prefix + "grad.", gradient);
  }
}

inline constexpr std::array network_cases{"residual", "convolutional", "ragged", "flow"};

template <class Devices>
std::vector<double> expect_network_case(const Devices& devices, const std::string& name,
                                        Adjoint adjoint, bool rough = false) {
  NetworkCase own(name, adjoint, rough);
  if (name == "residual") expect_residual(devices, own);
  if (name == "convolutional") expect_convolutional(devices, own);
  if (name == "ragged") expect_ragged(devices, own);
  if (name == "flow") expect_flow(devices, own);
  return own.numbers;
}

struct FirstSquared {
  COSTATE_HD auto operator()(Index /*row*/, int /*j*/, auto y) const { return y[0] * y[0]; }
};

/// A Hessian-vector product through every kind of layer, and the gradient of a flow over them.
template <class Devices>
std::vector<double> every_layer_numbers(const Devices& devices) {
  const Options options{.method = euler, .steps = 1};
  Parameters<double> p;
  const Network network = every_layer(p);
  Perturbation direction(p);
  direction.flat() = normal_rows(p.size(), 1);
  const Vector<double> product = hvp(devices, network, p, {normal_rows(2, 4), normal_rows(2, 2)},
                                     {0.2, 1}, FirstSquared{}, direction, options)
                                     .flat();
  const Flow<double> flow({.features = 4, .conditions = 2},
                          [](Parameters<double>& own, const std::string& name,
                             const Shape& /*shape*/) { return every_layer(own, name); });
  const Vector<double> gradient = loss_gradient(devices, flow, normal_rows(2, 6), {options}).flat();
  std::vector<double> numbers(product.begin(), product.end());
  numbers.insert(numbers.end(), gradient.begin(), gradient.end());
  return numbers;
}

extern template std::vector<double> expect_network_case(const Cpu&, const std::string&, Adjoint,
                                                        bool);
extern template std::vector<double> every_layer_numbers(const Cpu&);

}  // namespace costate::test
