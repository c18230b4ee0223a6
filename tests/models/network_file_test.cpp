#include <costate/models/network_file.hpp>
#include <costate/models/parameter_file.hpp>

#include <functional>

#include "runtime/flows.hpp"
#include "runtime/model_files.hpp"
#include "support/network_cases.hpp"

namespace costate::test {
namespace {

using detail::read_file;
using nlohmann::json;

/// Every type of layer, with settings other than the defaults. Some are registered out of order.
Network every_stored_layer(Parameters<double>& p) {
  const Linear head(p, "", {6, 2});
  const Linear tied(p, "tied", {6, 6});
  const Conv2d up(p, "up", {.inputs = 2, .outputs = 2, .stride = 2, .transposed = true});
  Network network{{1, 4, 4},
                  Conv2d(p, "stem", {.inputs = 1, .outputs = 2, .kernel = 2, .padding = 1}),
                  BatchNorm(p, "batch", {2, 1e-3, 0.25}),
                  LeakyRelu(0.3),
                  SpectralNorm(p, up),
                  GroupNorm(p, "group", {2, 2, 0.1}),
                  AveragePool2d({5, 3}),
                  Reshape({6, 3})};
  network.add(Gru(p, "rnn", {.inputs = 3, .hidden = 2, .bidirectional = true, .length_column = 0}));
  network.add(Lstm(p, "lstm", {.inputs = 4, .hidden = 3, .last_only = true, .state_column = 1}));
  network.add(Mlp(p, "", {{3, 4, 6}, LayerType::plain, Activation::elu}));
  network.add(Residual{tied, Residual{Sigmoid(), tied}}).add(LayerNorm(p, "rnn", {{6}, 0.2}));
  network.add(OdeBlock{Concat{Time(), Concat{Context(2, 1)}},
                       Linear(p, "timed", {.inputs = 9, .outputs = 6, .timed = true}),
                       ScaleShift{FourierFeatures({0.1, 3}), Linear(p, "film", {4, 12})},
                       Nonlinearity(Activation::gelu),
                       Mlp(p, "concat", {{6, 3, 6}, LayerType::concat, Activation::silu}),
                       Mlp(p, "gated", {{6, 6}, LayerType::concatsquash}), tied}
                  .until(0.7));
  return network.add(SpectralNorm(p, Linear(p, "spectral", {6, 6}))).add(head);
}

/// Moves every value from where a constructor puts it.
template <class T>
void disturb(Parameters<T>& parameters) {
  for (const ParameterBlock& block : parameters.blocks())
    parameters.edit(block.handle).array() +=
        T(0.05) * normal_rows<T>(block.handle.size, 1).reshaped().array();
}

template <class T, class U>
bool same_blocks(const Parameters<T>& a, const Parameters<U>& b) {
  return std::ranges::equal(a.blocks(), b.blocks(), [&](const auto& left, const auto& right) {
    return left.name == right.name && left.shape == right.shape && left.role == right.role &&
           a[left.handle].template cast<U>() == b[right.handle];
  });
}

using FileEdit = std::function<void(json& description, TensorFile& file)>;

void write_edited(const std::filesystem::path& from, const std::filesystem::path& to,
                  const FileEdit& edit) {
  TensorFile file = read_safetensors(from);
  json description = json::parse(file.metadata["model"]);
  edit(description, file);
  file.metadata["model"] = description.dump();
  write_safetensors(to, file);
}

FileEdit set_member(const std::string& pointer, const json& value) {
  return [=](json& description, TensorFile& /*file*/) {
    description[json::json_pointer(pointer)] = value;
  };
}

class NetworkFile : public testing::Test {
 protected:
  NetworkFile() {
    disturb(parameters_);
    parameters_.freeze(parameters_.find("tied.bias"));
    save_network(path_, network_, parameters_);
  }

  static Matrix<double> outputs(const Network& network, const Parameters<double>& parameters) {
    Matrix<double> context = normal_rows(3, 7, 2);
    context.col(0) << 6, 2, 4;
    return infer(Cpu(1), network, parameters, {normal_rows(3, 16), context});
  }

  testing::AssertionResult refused_after(const std::string& part, const FileEdit& edit) {
    write_edited(path_, again_, edit);
    Parameters<double> own;
    own.add("own", 1);
    const auto refused = throws<FileError>(part, [&] { return load_network(again_, own); });
    EXPECT_EQ(own.size(), 1) << part;
    return refused;
  }

  TemporaryDirectory directory_;
  std::filesystem::path path_ = directory_ / "network";
  std::filesystem::path again_ = directory_ / "again";
  Parameters<double> parameters_;
  Network network_ = every_stored_layer(parameters_);
};

TEST_F(NetworkFile, ComesBackWhole) {
  Parameters<double> loaded;
  const Network network = load_network(path_, loaded);
  EXPECT_TRUE(same_blocks(parameters_, loaded));
  EXPECT_TRUE(same_bits(outputs(network, loaded), outputs(network_, parameters_)));
  save_network(again_, network, loaded);
  EXPECT_TRUE(read_file(again_) == read_file(path_));

  Parameters<float> narrow;
  load_network(path_, narrow);
  EXPECT_TRUE(same_blocks(parameters_, narrow));

  disturb(loaded);
  load_parameters(path_, loaded, {.strict = true});
  EXPECT_TRUE(same_blocks(parameters_, loaded));
}

TEST_F(NetworkFile, LeavesOtherBlocksAlone) {
  Parameters<double> loaded;
  const Param own = loaded.add("own", 7);
  const Network network = load_network(path_, loaded);
  EXPECT_EQ(loaded[own].value(), 7);
  EXPECT_TRUE(same_bits(outputs(network, loaded), outputs(network_, parameters_)));
  save_network(again_, network, loaded);
  EXPECT_TRUE(read_file(again_) == read_file(path_));

  Parameters<double> taken;
  taken.add("spectral.bias", 1);
  EXPECT_TRUE(throws<FileError>("'spectral.bias' already", [&] { load_network(path_, taken); }));
  EXPECT_EQ(taken.size(), 1);
}

TEST_F(NetworkFile, TakesASequential) {
  Parameters<double> p;
  save_network(path_, conditioned_dynamics(p), p);
  Parameters<double> loaded;
  EXPECT_EQ(load_network(path_, loaded).output_shape(), Shape{3});
  EXPECT_TRUE(same_blocks(p, loaded));
}

struct Unchanged {
  static Shape output_shape(const Shape& input) { return input; }
  static void forward(const auto& /*pass*/) {}
  static void pull_back(const auto& /*pass*/) {}
};

TEST_F(NetworkFile, AFailedSaveKeepsTheOldFile) {
  const std::string before = read_file(path_);
  const Network own{
      {2},
      Nonlinearity(Activation::gelu),
      Residual{Nonlinearity(Activation::gelu), Nonlinearity(Activation::gelu), Unchanged{}}};
  for (const char* part : {"layer 1: layer 2: ", "save_parameters"})
    EXPECT_TRUE(throws<FileError>(part, [&] { save_network(path_, own, parameters_); }));

  Parameters<double> other;
  Network mixed = network_;
  mixed.add(Linear(other, "\xFF", {2, 2}));
  EXPECT_TRUE(
      throws<UsageError>("did not issue", [&] { save_network(path_, mixed, parameters_); }));
  const Network misnamed{{2}, Linear(other, "\xFE", {2, 2})};
  EXPECT_TRUE(throws<FileError>("not UTF-8", [&] { save_network(path_, misnamed, other); }));
  EXPECT_TRUE(read_file(path_) == before);
}

TEST_F(NetworkFile, WhatIsWrittenCanBeRead) {
  Network nested{{2}, Reshape({2})};
  for (int depth = 0; depth < 32; ++depth) nested = Network{{2}, Residual{nested}};
  save_network(path_, nested, parameters_);
  EXPECT_EQ(load_network(path_, parameters_).output_shape(), Shape{2});
  const Network deeper{{2}, Residual{nested}};
  EXPECT_TRUE(
      throws<FileError>("more than 32 deep", [&] { save_network(path_, deeper, parameters_); }));
  EXPECT_TRUE(refused_after("more than 32 deep", [](json& description, TensorFile& /*file*/) {
    json& layers = description["network"]["layers"];
    layers = json::array({json{{"type", "Residual"}, {"layers", layers}}});
  }));
}

TEST_F(NetworkFile, NamesWhatIsWrong) {
  const std::string head = "/network/definitions/0/";
  const std::vector<std::pair<const char*, FileEdit>> faults{
      {"version '2'", [](json&, TensorFile& file) { file.metadata["version"] = "2"; }},
      {"load_parameters", [](json&, TensorFile& file) { file.metadata.erase("format"); }},
      {"'film.bias' is missing", [](json&, TensorFile& file) { file.tensors.erase("film.bias"); }},
      {"'extra' has no place",
       [](json&, TensorFile& file) { file.tensors["extra"] = file.tensors["bias"]; }},
      {"holds NaN", [](json&, TensorFile& file) { file.tensors["bias"].values[0] = NAN; }},
      {"negative variance",
       [](json&, TensorFile& file) { file.tensors["batch.running_var"].values[0] = -1; }},
      {"description is damaged", set_member("/frozen", 1)},
      {"no block is named 'own'", set_member("/frozen/0", "own")},
      {"is state", set_member("/frozen/0", "batch.running_mean")},
      {"definition 0: 'inputs' is not a whole number", set_member(head + "inputs", 6.5)},
      {"definition 0: 'timed' is damaged", set_member(head + "timed", "yes")},
      {"definition 0: 'bias' is not known", set_member(head + "bias", false)},
      {"layer 2: 'Attention' is not a type", set_member("/network/layers/2/type", "Attention")},
      {"layer 2: 'activation' is missing", set_member("/network/layers/2/type", "Nonlinearity")},
      {"layer 0: no Conv2d named 'x'", set_member("/network/layers/0/name", "x")},
      {"layer 0: Conv2d: it takes", set_member("/network/input/0", 3)},
      {"does not use", set_member("/network/layers", json::array())}};
  for (const auto& [part, edit] : faults) EXPECT_TRUE(refused_after(part, edit));
  EXPECT_TRUE(throws<FileError>("load_network", [&] { return load_model(path_); }));
}

TEST_F(NetworkFile, NoNumberMakesItLargerThanTheFile) {
  constexpr int wide = 20'000;
  const json definitions =
      json::parse(read_safetensors(path_).metadata["model"])["network"]["definitions"];
  for (std::size_t i = 0; i < definitions.size(); ++i) {
    json huge = definitions[i];
    for (const char* key : {"inputs", "outputs", "hidden", "channels", "shape", "sizes"}) {
      if (huge.contains(key)) huge[key] = huge[key].is_array() ? json{wide, wide} : json(wide);
    }
    if (huge == definitions[i]) continue;
    EXPECT_TRUE(refused_after("is expected",
                              set_member(detail::message("/network/definitions/", i), huge)));
  }
  EXPECT_TRUE(refused_after("2^26 values", set_member("/network/input", {wide, wide, wide})));
  EXPECT_TRUE(
      refused_after("2^26 values", set_member("/network/layers/6/shape", {wide, wide, wide})));
  EXPECT_TRUE(refused_after("the limit is 32", set_member("/network/input", Shape(33, 1))));
}

/// Its blocks share one layer, and the first has a spectral norm.
Flow<float> table_flow() {
  std::optional<Linear> shared;
  return Flow<float>(
      {.features = 2, .conditions = 1, .blocks = 2, .batch_norm = true, .train_end_time = true},
      [&](Parameters<float>& p, const std::string& name, const Shape& shape) {
        const Linear output(p, name + ".output", {4, 2});
        Network network{shape, Concat{Context(1)}};
        if (shared) return network.add(*shared).add(Nonlinearity(Activation::gelu)).add(output);
        shared.emplace(p, "shared", LinearConfig{3, 4});
        return network.add(*shared)
            .add(Nonlinearity(Activation::gelu))
            .add(SpectralNorm(p, output));
      });
}

Flow<float> image_flow() {
  return Flow<float>(
      {.image = {.shape = {1, 8, 8}, .multiscale = true, .alpha = 0.05, .levels = 0}},
      [](Parameters<float>& p, const std::string& name, const Shape& shape) {
        return Network{
            shape,
            Conv2d(p, name, {.inputs = shape[0], .outputs = shape[0], .padding = 1, .timed = true}),
            Nonlinearity(Activation::gelu)};
      });
}

TEST(OwnNetworksFile, ComesBackWholeAndTrainsOn) {
  const TemporaryDirectory directory;
  for (const bool images : {false, true}) {
    // A copy's networks hold the handles of the original.
    FlowModel<float> model{(images ? image_flow() : table_flow()).copy(), {}, {}, {{"a", "b"}}};
    Flow<float>& flow = model.flow;
    const Matrix<double> data = normal_rows(4, flow.columns()).array().sin() / 3 + 0.5;
    if (!images) flow.set_standardization(Standardization::of(data));
    flow.parameters().freeze(flow.parameters().find(
        images ? "transforms.0.chain.1.odefunc.diffeq.bias" : "shared.bias"));
    Trainer trainer(Cpu(1), flow, Optimizer<float>());
    trainer.step(data);
    model.optimizer = trainer.optimizer().state();
    save_model(directory / "model", model);
    EXPECT_EQ(read_safetensors(directory / "model").metadata["version"], "2");

    FlowModel<float> loaded = load_model(directory / "model");
    EXPECT_TRUE(
        same_blocks(load_model<double>(directory / "model").flow.parameters(), flow.parameters()));
    EXPECT_TRUE(same_bits(log_density(Cpu(1), loaded.flow, data), log_density(Cpu(1), flow, data)));
    save_model(directory / "again", loaded);
    EXPECT_TRUE(read_file(directory / "again") == read_file(directory / "model"));

    trainer.step(data);
    Trainer(Cpu(1), loaded.flow,
            Optimizer<float>({}, loaded.optimizer.value_or(Optimizer<float>::State{})))
        .step(data);
    EXPECT_TRUE(same_blocks(loaded.flow.parameters(), flow.parameters()));
  }
}

TEST(OwnNetworksFile, NamesWhatIsWrong) {
  const TemporaryDirectory directory;
  const std::filesystem::path path = directory / "model";
  FlowModel<float> model{table_flow()};
  save_model(path, model);
  const std::vector<std::pair<const char*, FileEdit>> faults{
      {"[60000001] is expected", set_member("/features", 60'000'000)},
      {"'chain.6.weight' is missing", set_member("/blocks", 1000)},
      {"2 networks for 1 blocks", set_member("/blocks", 1)},
      {"needs more", [](json& description, TensorFile&) { description["networks"].erase(1); }},
      {"network 1: layer 1: no Linear named 'x'", set_member("/networks/1/layers/1/name", "x")},
      {"'networks' is not a list", set_member("/networks", 1)}};
  for (const auto& [part, edit] : faults) {
    write_edited(path, directory / "edited", edit);
    EXPECT_TRUE(throws<FileError>(part, [&] { return load_model(directory / "edited"); }));
  }
  Parameters<double> parameters;
  EXPECT_TRUE(throws<FileError>("load_model", [&] { return load_network(path, parameters); }));

  model.flow.parameters().add("stray", 1);
  EXPECT_TRUE(throws<FileError>("'stray' is no part", [&] { save_model(path, model); }));
  const FlowModel<float> own{
      Flow<float>({.features = 2}, [](auto& /*p*/, const auto& /*name*/, const Shape& shape) {
        return Network{shape, Unchanged{}};
      })};
  EXPECT_TRUE(throws<FileError>("network 0: layer 0: ", [&] { save_model(path, own); }));
}

TEST(Version2, FilesOpenAndAgreeWithPyTorch) {
  const TemporaryDirectory directory;
  const std::filesystem::path folder = COSTATE_REFERENCE_DIR "/version2";
  Parameters<double> parameters;
  const Network network = load_network(folder / "network.safetensors", parameters);
  NetworkCase images("convolutional", Adjoint::automatic);
  images.expect("y", infer(Cpu(1), network, parameters, images.rows("x"), images.options));
  save_network(directory / "network", network, parameters);
  EXPECT_TRUE(read_file(directory / "network") == read_file(folder / "network.safetensors"));

  const FlowModel<double> model = load_model<double>(folder / "flow.safetensors");
  NetworkCase table("flow", Adjoint::automatic);
  table.expect("log_prob",
               log_density(Cpu(1), model.flow, table.rows("x"), FlowOptions{table.options}));
  save_model(directory / "flow", model);
  EXPECT_TRUE(read_file(directory / "flow") == read_file(folder / "flow.safetensors"));
}

TEST(Version2, ACheckpointWithTransformsOpensAndAgreesWithPyTorch) {
  const TemporaryDirectory directory;
  const std::filesystem::path folder = COSTATE_REFERENCE_DIR "/version2";
  const FlowModel<float> model = load_model<float>(folder / "table.safetensors");
  const TensorFile expected = read_safetensors(folder / "table_expected.safetensors");
  const Matrix<double> x = expected.tensors.at("x").values.reshaped<Eigen::RowMajor>(3, 9);
  const Vector<double> scores =
      log_density(Cpu(1), model.flow.copy<double>(), x, {.solver = {.rtol = 1e-10, .atol = 1e-10}});
  EXPECT_LT((scores - expected.tensors.at("log_prob").values).norm(), 1e-7);
  save_model(directory / "table", model);
  EXPECT_TRUE(read_file(directory / "table") == read_file(folder / "table.safetensors"));
}

}  // namespace
}  // namespace costate::test
