#include <costate/models/parameter_file.hpp>

#include "runtime/flows.hpp"
#include "runtime/model_files.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

using detail::read_file;
using detail::write_file;

class ModelFile : public testing::Test {
 protected:
  ModelFile() {
    model_.flow.set_standardization({Eigen::Vector2d(1.7e9 + 0.1, -3), Eigen::Vector2d(2, 0.5)});
    model_.flow.parameters().freeze(model_.flow.parameters().find("chain.0.bias"));
    Trainer trainer(Cpu(1), model_.flow, Optimizer<float>());
    trainer.step(data_);
    model_.optimizer = trainer.optimizer().state();
    save_model(path_, model_);
  }

  template <class Edit>
  testing::AssertionResult refused_after(const std::string& part, Edit edit) {
    TensorFile file = read_safetensors(path_);
    edit(file);
    write_safetensors(directory_ / "edited", file);
    return throws<FileError>(part, [&] { return load_model(directory_ / "edited"); });
  }

  TemporaryDirectory directory_;
  std::filesystem::path path_ = directory_ / "model";
  Matrix<double> data_ = normal_rows(5, 2).rowwise() + Eigen::RowVector2d(1.7e9, -3);
  FlowModel<float> model_{Flow<float>({.features = 2,
                                       .hidden = {3, 4},
                                       .blocks = 2,
                                       .layer_type = LayerType::concat,
                                       .activation = Activation::silu,
                                       .batch_norm = true,
                                       .train_end_time = true}),
                          {"größe, \"cm\"", "=1+1\n"},
                          {},
                          {{"source", "test"}},
                          {{"own", {{2}, Eigen::Vector2d(0.1, -1)}}}};
};

TEST_F(ModelFile, ComesBackWhole) {
  const FlowModel<float> loaded = load_model(path_);
  EXPECT_TRUE(
      same_bits(log_density(Cpu(1), loaded.flow, data_), log_density(Cpu(1), model_.flow, data_)));
  EXPECT_EQ(loaded.columns, model_.columns);
  EXPECT_EQ(loaded.notes, model_.notes);
  EXPECT_EQ(loaded.attachments.at("own").values, Eigen::Vector2d(0.1, -1));
  EXPECT_TRUE(loaded.flow.config().train_end_time);
  EXPECT_TRUE(std::ranges::equal(loaded.flow.parameters().blocks(),
                                 model_.flow.parameters().blocks(), {}, &ParameterBlock::role,
                                 &ParameterBlock::role));
  save_model(directory_ / "again", loaded);
  EXPECT_TRUE(read_file(directory_ / "again") == read_file(path_));
  EXPECT_TRUE(log_density(Cpu(1), load_model<double>(path_).flow, data_)
                  .isApprox(log_density(Cpu(1), loaded.flow, data_), 1e-5));
}

TEST_F(ModelFile, RefusesEveryTruncation) {
  const std::string bytes = read_file(path_);
  for (std::size_t size = 0; size < bytes.size(); size += size < 12 ? 1 : 499) {
    write_file(path_, bytes.substr(0, size));
    EXPECT_TRUE(throws<FileError>(path_, [&] { return load_model(path_); })) << size;
  }
}

TEST_F(ModelFile, NamesWhatIsWrong) {
  EXPECT_TRUE(
      refused_after("version '3'", [](TensorFile& file) { file.metadata["version"] = "3"; }));
  EXPECT_TRUE(refused_after("costate import", [](TensorFile& file) { file.metadata.clear(); }));
  EXPECT_TRUE(refused_after("description is damaged",
                            [](TensorFile& file) { file.metadata["model"] = "{}"; }));
  EXPECT_TRUE(refused_after("'chain.2.bias' is missing",
                            [](TensorFile& file) { file.tensors.erase("chain.2.bias"); }));
  EXPECT_TRUE(refused_after("'extra' has no place", [](TensorFile& file) {
    file.tensors["extra"] = file.tensors["chain.2.bias"];
  }));
  EXPECT_TRUE(refused_after(
      "holds NaN", [](TensorFile& file) { file.tensors["chain.2.bias"].values[0] = NAN; }));
  EXPECT_TRUE(refused_after("has shape [1, 2]",
                            [](TensorFile& file) { file.tensors["chain.2.bias"].shape = {1, 2}; }));
}

TEST_F(ModelFile, RefusesAHeaderPastTheLimits) {
  const auto refused = [&](const std::string& part, const std::string& header,
                           std::uint64_t length = 0) {
    if (length == 0) length = header.size();
    write_file(path_, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
    return throws<FileError>(part, [&] { return load_model(path_); });
  };
  EXPECT_TRUE(refused("claims 1099511627776 bytes", "{}", std::uint64_t{1} << 40));
  EXPECT_TRUE(
      refused("not a whole number", R"({"a":{"dtype":"F32","shape":[],"data_offsets":[0,1e80]}})"));
  EXPECT_TRUE(refused("nested 8 deep", "{\"a\":" + std::string(100'000, '[')));
  EXPECT_TRUE(refused(
      "cut short",
      R"({"a":{"dtype":"F32","shape":[1000000,1000000],"data_offsets":[0,4000000000000]}})"));
  EXPECT_TRUE(
      refused("needs 8 bytes", R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})"));
}

TEST_F(ModelFile, ReadsHalfPrecisionUnderAnIndentedHeader) {
  const std::string header = R"(  {"half":{"dtype":"F16","shape":[3],"data_offsets":[0,6]},
      "brain":{"dtype":"BF16","shape":[2],"data_offsets":[6,10]}})";
  const std::uint64_t length = header.size();
  const std::array<std::uint16_t, 5> bits{0xC100, 0x0001, 0x7BFF, 0x3FC0, 0xFF00};
  write_file(path_, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
                        std::string(reinterpret_cast<const char*>(bits.data()), sizeof bits));
  const TensorFile file = read_safetensors(path_);
  EXPECT_EQ(file.tensors.at("half").values, Eigen::Vector3d(-2.5, 0x1p-24, 65504));
  EXPECT_EQ(file.tensors.at("brain").values, Eigen::Vector2d(1.5, -0x1p127));
}

TEST_F(ModelFile, AFailedSaveKeepsTheOldFile) {
  const std::string before = read_file(path_);
  model_.columns[0] = "\xFF";
  EXPECT_TRUE(throws<FileError>("not UTF-8", [&] { save_model(path_, model_); }));
  EXPECT_TRUE(read_file(path_) == before);
  EXPECT_TRUE(
      throws<FileError>("cannot write", [&] { write_file(directory_ / "missing" / "file", "x"); }));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory_.path()), {}), 1);
}

TEST_F(ModelFile, RefusesABlockThatIsNoPartOfTheFlow) {
  const std::string before = read_file(path_);
  model_.optimizer.reset();
  model_.flow.parameters().add("stray", 1);
  EXPECT_TRUE(throws<FileError>("'stray' is no part", [&] { save_model(path_, model_); }));
  EXPECT_EQ(read_file(path_), before);
}

TEST(Version1, FilesOpenWhole) {
  const TemporaryDirectory directory;
  for (const char* name : {"model", "checkpoint", "images"}) {
    const std::string path =
        detail::message(COSTATE_REFERENCE_DIR "/version1/", name, ".safetensors");
    save_model(directory / name, load_model(path));
    // The copy has the latest version, and all else as it was.
    TensorFile copy = read_safetensors(directory / name);
    EXPECT_EQ(std::exchange(copy.metadata.at("version"), "1"), "2");
    write_safetensors(directory / name, copy);
    EXPECT_TRUE(read_file(directory / name) == read_file(path)) << name;
  }
}

TEST(ParameterFile, LoadsEveryBlockOrNone) {
  const TemporaryDirectory directory;
  Parameters<double> parameters;
  const Param rate = parameters.add("rate", 0.1);
  const Param matrix = parameters.add("matrix", Matrix<double>{{1, 2, 3}, {4, 5, 1e300}});
  save_parameters(directory / "p", parameters);
  parameters.edit(matrix).setZero();
  load_parameters(directory / "p", parameters);
  EXPECT_EQ(parameters[matrix][3], 4);

  Parameters<float> narrow;
  narrow.add("rate", 7);
  narrow.add("matrix", Matrix<float>::Zero(2, 3));
  EXPECT_TRUE(
      throws<FileError>("too large for float", [&] { load_parameters(directory / "p", narrow); }));
  parameters.set(rate, 7);
  parameters.add("later", 1);
  EXPECT_TRUE(throws<FileError>("'later' is missing",
                                [&] { load_parameters(directory / "p", parameters); }));
  EXPECT_EQ(parameters[rate].value(), 7);
}

TEST(Import, RefusesTheWrongLayerType) {
  for (const LayerType type : {LayerType::plain, LayerType::concat, LayerType::squash}) {
    EXPECT_TRUE(throws<FileError>("layer type", [&] {
      return import_ffjord(COSTATE_REFERENCE_DIR "/ffjord_toy/model.safetensors", type,
                           Activation::tanh);
    }));
  }
}

}  // namespace
}  // namespace costate::test
