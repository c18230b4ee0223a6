#pragma once

// Runs the program as a user would.

#include <sys/wait.h>

#include "data/input.hpp"
#include "data/table.hpp"
#include "runtime/model_files.hpp"
#include "support/helpers.hpp"

namespace costate::test {

using detail::read_file;
using detail::write_file;

struct Result {
  int status;
  std::string out;
  std::string err;
};

class Program : public testing::Test {
 protected:
  Program() {
    std::filesystem::create_directory_symlink(COSTATE_REFERENCE_DIR "/ffjord_tabular",
                                              directory_ / "case");
    std::string text = "name,x,y\n";
    const Matrix<double> rows = normal_rows(200, 2);
    for (const auto row : rows.rowwise())
      text += detail::message("\"a, b\",", 100 + 10 * row[0], ",", row[0] + 0.2 * row[1], "\n");
    write_file(directory_ / "data.csv", text);
  }

  [[nodiscard]] Result shell(const std::string& script) const {
    const std::string command =
        "cd '" + directory_.path().string() + "' && (" + script + ") >out 2>err";
    // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor, concurrency-mt-unsafe)
    const int status = std::system(command.c_str());
    return {WEXITSTATUS(status), file("out"), file("err")};
  }
  [[nodiscard]] Result run(const std::string& arguments) const {
    return shell(program + arguments);
  }
  /// The standard output of a run that must succeed.
  std::string succeed(const std::string& arguments) const {  // NOLINT(modernize-use-nodiscard)
    const Result result = run(arguments);
    EXPECT_EQ(result.status, 0) << arguments << '\n' << result.out << result.err;
    return result.out;
  }
  [[nodiscard]] std::string file(const std::string& name) const {
    return read_file(directory_ / name);
  }
  /// The bytes of a model. Two runs that both ended as their Gaussian would agree in any case.
  [[nodiscard]] std::string trained(const std::string& name) const {
    EXPECT_TRUE(load_model(directory_ / name).optimizer) << name << " has not been trained";
    return file(name);
  }
  static Matrix<double> numbers(const std::string& text) {
    return program::read_table(program::Input("out", text)).values;
  }

  void import_case() const {
    succeed("import case/model.safetensors --out m --layer-type concat --nonlinearity softplus");
  }
  [[nodiscard]] Vector<double> expected(const std::string& name) const {
    return read_safetensors(directory_ / "case/expected.safetensors").tensors.at(name).values;
  }

  // With no GPU in sight, the default is the CPU on any machine. The simulator's are not hidden.
  std::string program = "env CUDA_VISIBLE_DEVICES= '" COSTATE_PROGRAM "' ";
  std::string train = "train data.csv --columns y,x --dims 8 --batch-size 53 ";
  TemporaryDirectory directory_;
};

}  // namespace costate::test
