#include "support/program.hpp"

namespace costate::test {
namespace {

class Images : public Program {
 protected:
  /// 40 images of 8 x 8, each dark on the left and bright on the right.
  Images() {
    std::string bytes("\0\0\x08\3\0\0\0\x28\0\0\0\x08\0\0\0\x08", 16);
    for (int i = 0; i < 40 * 64; ++i)
      bytes += static_cast<char>((i % 8 < 4 ? 20 : 200) + 30 * Random(0).uniform(i));
    write_file(directory_ / "images", bytes);
  }
};

TEST_F(Images, TrainWithFfjordsFlagsAndResume) {
  ASSERT_EQ(shell("gzip images").status, 0);
  const std::string command =
      "train images.gz --out m --dims 4,4 --strides 1,1,1 --num_blocks 1 --layer_type concat "
      "--multiscale True --rademacher True --train_T False --batch_size=4 --lr 0.03 --devices "
      "cpu:2 ";
  succeed(command + "--iters 2");
  const double early = numbers(succeed("score m images.gz --trace hutchinson")).mean();
  EXPECT_TRUE(
      contains(succeed(command + "--iters 40 --resume --plot grid.png"), "bits a dimension"));
  EXPECT_GT(numbers(succeed("score m images.gz --trace hutchinson")).mean(), early + 32);
  EXPECT_TRUE(file("grid.png").starts_with("\x89PNG"));

  const Matrix<double> samples = numbers(succeed("sample m -n 9"));
  ASSERT_EQ(samples.cols(), 64);
  EXPECT_EQ(samples, Matrix<double>(samples.array().floor().max(0).min(255)));
  succeed("sample m -n 9 --plot nine.png");
  EXPECT_TRUE(file("nine.png").starts_with("\x89PNG"));
}

TEST_F(Images, TrainUnderEveryAdjointAlike) {
  const auto scores = [&](const std::string& adjoint) {
    succeed("train images --dims 4 --num_blocks 1 --batch_size 4 --lr 0.03 --iters 5 --out " +
            adjoint + " --adjoint " + adjoint);
    return numbers(succeed("score " + adjoint + " images --trace hutchinson"));
  };
  const Matrix<double> discrete = scores("discrete");
  EXPECT_TRUE(scores("backsolve").isApprox(discrete, 1e-3));
  EXPECT_TRUE(scores("checkpointed").isApprox(discrete, 1e-3));
}

TEST_F(Images, ImportFromFfjord) {
  const std::string folder = "'" COSTATE_REFERENCE_DIR "/ffjord_image/'";
  const std::string import =
      "import " + folder + "model.safetensors --out m --layer-type concat --nonlinearity softplus ";
  EXPECT_TRUE(contains(run(import).err, "give their shape"));
  EXPECT_TRUE(
      contains(run(import + "--multiscale --image-shape 3,8,8").err, "of shape [8, 4, 3, 3]"));
  EXPECT_TRUE(contains(run(import + "--multiscale --image-shape 1,8,8").err, "Give --alpha"));
  succeed(import + "--multiscale --image-shape 1,8,8 --alpha 1e-6");
  const Vector<double> truth =
      read_safetensors(COSTATE_REFERENCE_DIR "/ffjord_image/expected.safetensors")
          .tensors.at("log_prob")
          .values;
  EXPECT_TRUE(numbers(succeed("score m " + folder + "x.npy --rtol 1e-4")).isApprox(truth, 1e-3));
  EXPECT_TRUE(contains(run("score m images").err, "takes reals from 0 to 1"));
  EXPECT_TRUE(contains(run("train images --out m --resume").err, "takes reals from 0 to 1"));
}

TEST_F(Images, RefuseFlagsThatDoNotFit) {
  EXPECT_TRUE(contains(run(train + "--out m --multiscale").err, "--image-shape"));
  EXPECT_TRUE(contains(run("train images --out m --levels 16").err,
                       "from 20 to 229, but the model takes whole numbers from 0 to 15"));
  EXPECT_TRUE(
      contains(run("train images --out m --image-shape 1,4,16").err, "its images are [1, 8, 8]"));
  EXPECT_TRUE(contains(run("train images --out m --rademacher False").err, "always signs"));
}

}  // namespace
}  // namespace costate::test
