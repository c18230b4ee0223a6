#include <costate/models/layers.hpp>
#include <costate/models/parameter_file.hpp>

#include "support/helpers.hpp"

namespace costate::test {
namespace {

std::filesystem::path state_dict(const std::string& name) {
  return COSTATE_REFERENCE_DIR "/state_dicts/" + name + ".safetensors";
}

class StateDicts : public testing::Test {
 protected:
  auto normalised() {
    return Sequential{{1, 4, 4},
                      Conv2d(p_, "0", {1, 2}),
                      BatchNorm(p_, "1", {2}),
                      Reshape({8}),
                      Linear(p_, "3", {8, 2})};
  }

  void expect_output(const auto& model, const std::string& name, const LoadOptions& options) {
    load_parameters(state_dict(name), p_, options);
    const TensorFile expected = read_safetensors(state_dict("expected"));
    const Matrix<double> x = expected.tensors.at("x").values.reshaped<Eigen::RowMajor>(3, 16);
    const Matrix<double> y = infer(Cpu(1), model, p_, x);
    const Vector<double>& truth = expected.tensors.at(name).values;
    ASSERT_EQ(y.size(), truth.size()) << name;
    EXPECT_LT((y.reshaped<Eigen::RowMajor>() - truth).norm(), 1e-12) << name;
  }

  testing::AssertionResult refused(const std::string& part, const std::string& name,
                                   const LoadOptions& options = {}) {
    return throws<FileError>(part, [&] { load_parameters(state_dict(name), p_, options); });
  }

  Parameters<double> p_;
};

TEST_F(StateDicts, LoadStrictlyInEveryPrecision) {
  const auto model = normalised();
  for (const char* name : {"batch_norm", "half", "bfloat16"})
    expect_output(model, name, {.strict = true});
}

TEST_F(StateDicts, LoseTheirWrappersPrefixes) {
  const auto model = normalised();
  expect_output(model, "data_parallel", {.rename = {{"module.", ""}}, .strict = true});
  expect_output(model, "compiled", {.rename = {{"_orig_mod.", ""}}, .strict = true});
  EXPECT_TRUE(refused("'module.0.weight' is not used", "data_parallel"));
}

TEST_F(StateDicts, MayHaveBuffersOfAnyType) {
  expect_output(normalised(), "buffers", {});
  EXPECT_TRUE(refused("'mask' is not used", "buffers", {.strict = true}));
  p_.add("positions", Vector<double>::Zero(3));
  EXPECT_TRUE(refused("'positions' has type I32", "buffers"));
  EXPECT_TRUE(
      throws<FileError>("has type", [] { return read_safetensors(state_dict("buffers")); }));
}

TEST_F(StateDicts, FillRecurrentLayers) {
  const Sequential model{
      {4, 4}, Gru(p_, "gru", {4, 2, /*bidirectional=*/true}), Lstm(p_, "lstm", {4, 2})};
  expect_output(model, "recurrent", {.strict = true});
}

TEST_F(StateDicts, GiveNoPartOfARecurrentLayer) {
  const Gru one_way(p_, "gru", {4, 2});
  EXPECT_TRUE(
      refused("'gru.weight_hh_l0_reverse' belongs to a further layer or direction", "recurrent"));
}

TEST_F(StateDicts, FillSpectralNormsFromBothForms) {
  const Sequential model{
      {1, 4, 4},
      SpectralNorm(p_, Conv2d(p_, "0", {1, 2})),
      SpectralNorm(p_,
                   Conv2d(p_, "1", {.inputs = 2, .outputs = 3, .kernel = 2, .transposed = true})),
      Reshape({27}),
      SpectralNorm(p_, Linear(p_, "3", {27, 2}))};
  for (const char* name : {"spectral_hook", "spectral_parametrized"})
    expect_output(model, name, {.strict = true});
}

TEST_F(StateDicts, FindASpectralNormAfterRenaming) {
  static_cast<void>(SpectralNorm(p_, Linear(p_, "", {27, 2})));
  load_parameters(state_dict("spectral_parametrized"), p_, {.rename = {{"3.", ""}}});
  const TensorFile file = read_safetensors(state_dict("spectral_parametrized"));
  EXPECT_TRUE(same_bits(p_[p_.find("weight")],
                        file.tensors.at("3.parametrizations.weight.original").values));
}

TEST_F(StateDicts, GiveNoRawWeightToAPlainLayer) {
  static_cast<void>(Linear(p_, "3", {27, 2}));
  for (const char* name : {"spectral_hook", "spectral_parametrized"})
    EXPECT_TRUE(refused("'3.weight' is missing", name));
}

TEST_F(StateDicts, TakeNoOtherParametrizationForASpectralNorm) {
  static_cast<void>(SpectralNorm(p_, Linear(p_, "3", {8, 2})));
  for (const char* name : {"pruned", "orthogonal"})
    EXPECT_TRUE(refused("'3.weight' is missing", name));
}

class Renaming : public testing::Test {
 protected:
  void write(const std::map<std::string, double>& scalars) {
    TensorFile file;
    for (const auto& [name, value] : scalars)
      file.tensors[name] = {{}, Vector<double>::Constant(1, value)};
    write_safetensors(path_, file);
  }

  /// Empty if it loads.
  std::string error_of(const LoadOptions& options = {}) {
    try {
      load_parameters(path_, p_, options);
    } catch (const FileError& error) {
      return error.what();
    }
    return "";
  }

  [[nodiscard]] double value_of(const std::string& name) const { return p_[p_.find(name)].value(); }

  TemporaryDirectory directory_;
  std::filesystem::path path_ = directory_ / "p";
  Parameters<double> p_;
};

TEST_F(Renaming, AppliesTheLongestRuleOnce) {
  write({{"m.a", 1}, {"m.fc.w", 2}, {"m.fc.b", 3}, {"m.fc.bb", 4}, {"top", 5}});
  for (const char* name : {"a", "m.w", "shift", "m.bb", "all.top"}) p_.add(name, 0);
  EXPECT_EQ(error_of({.rename = {{"", "all."}, {"m.", ""}, {"m.fc.", "m."}, {"m.fc.b", "shift"}},
                      .strict = true}),
            "");
  double expected = 0;
  for (const ParameterBlock& block : p_.blocks()) EXPECT_EQ(value_of(block.name), ++expected);
}

TEST_F(Renaming, CanSwapNames) {
  write({{"a", 1}, {"b", 2}});
  p_.add("a", 0);
  EXPECT_EQ(error_of({.rename = {{"a", "b"}, {"b", "a"}}}), "");
  EXPECT_EQ(value_of("a"), 2);
}

TEST_F(Renaming, RefusesIdleRulesAndClashes) {
  write({{"a", 1}, {"module.a", 2}});
  p_.add("a", 7);
  EXPECT_TRUE(contains(error_of({.rename = {{"model.", ""}}}), "'model.' matches no tensor"));
  EXPECT_TRUE(contains(error_of({.rename = {{"module", ""}}}), "must end with a dot"));
  EXPECT_TRUE(contains(error_of({.rename = {{"module.", ""}}}),
                       "'a' and 'module.a' both get the name 'a'"));
  EXPECT_EQ(value_of("a"), 7);
}

TEST_F(Renaming, IsStrictOnlyOnRequest) {
  write({{"a", 1}, {"num_batches_tracked", 2}, {"my_num_batches_tracked", 3}});
  p_.add("a", 7);
  const std::string error = error_of({.strict = true});
  EXPECT_TRUE(contains(error, "'my_num_batches_tracked' is not used"));
  EXPECT_FALSE(contains(error, "'num_batches_tracked'"));
  EXPECT_EQ(value_of("a"), 7);
  EXPECT_EQ(error_of(), "");
  EXPECT_EQ(value_of("a"), 1);
}

TEST_F(Renaming, ListsBothSidesInOneError) {
  write({{"m.good", 1}, {"m.short", 2}, {"m.spare", 3}, {"other", 4}});
  for (const char* name : {"good", "first", "second"}) p_.add(name, 7);
  p_.add("short", Vector<double>::Zero(2));
  EXPECT_EQ(error_of({.rename = {{"m.", ""}}}),
            path_.string() + R"(: the tensors do not fit the blocks.
  tensor 'first' is missing.
  tensor 'second' is missing.
  tensor 'm.short' (as 'short') has shape [] where [2] is expected.
  tensor 'other' is not used.
  tensor 'm.spare' (as 'spare') is not used.
If only the names differ, map the file's to the blocks' with LoadOptions::rename.)");
  EXPECT_EQ(value_of("good"), 7);
}

TEST_F(Renaming, KeepsAnErrorShort) {
  std::map<std::string, double> scalars;
  for (int i = 0; i < 100; ++i) scalars[std::string(1000, 'x') + std::to_string(i)] = i;
  write(scalars);
  p_.add("a", 7);
  const std::string error = error_of();
  EXPECT_TRUE(contains(error, "'a' is missing"));
  EXPECT_TRUE(contains(error, "and 80 more"));
  EXPECT_LT(error.size(), 7000U);
}

TEST_F(Renaming, NamesABadValueAsTheFileDoes) {
  write({{"m.a", 1}, {"m.b", std::numeric_limits<double>::infinity()}});
  for (const char* name : {"a", "b"}) p_.add(name, 7);
  EXPECT_TRUE(contains(error_of({.rename = {{"m.", ""}}}), "'m.b' holds NaN or infinity"));
  EXPECT_EQ(value_of("a"), 7);
}

TEST_F(Renaming, ChecksTheBytesOfTensorsThatItSkips) {
  const auto error_with = [&](const std::string& offsets) {
    const std::string header =
        R"({"a":{"dtype":"BOOL","shape":[2],"data_offsets":)" + offsets + "}}";
    detail::write_file(path_,
                       static_cast<char>(header.size()) + std::string(7, '\0') + header + "11");
    return error_of();
  };
  EXPECT_EQ(error_with("[0,2]"), "");
  EXPECT_TRUE(contains(error_with("[0,4000000000000]"), "cut short"));
  EXPECT_TRUE(contains(error_with("[2,0]"), "ends before it starts"));
}

}  // namespace
}  // namespace costate::test
