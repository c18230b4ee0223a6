// Classifies Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) with a convolutional ODE block, as Chen
// et al. do with MNIST in "Neural ordinary differential equations" (2018).
//
//   fashion_mnist FOLDER [STEPS]
//
// Debian's package dataset-fashion-mnist puts the files in /usr/share/datasets/fashion-mnist.

#include <costate/models/layers.hpp>
#include <costate/models/optimizer.hpp>

#include <zlib.h>

#include <iostream>
#include <memory>

namespace fashion_mnist {

using namespace costate;

constexpr int side = 28;
constexpr int batch = 64;
constexpr int usual_steps = 3750;

/// The bytes of a gzipped IDX file after its header.
Matrix<float> read_rows(const std::string& path, int header, Index rows, int columns) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  Matrix<std::uint8_t> bytes(rows, columns);
  if (!file || gzseek(file.get(), header, SEEK_SET) != header ||
      gzread(file.get(), bytes.data(), static_cast<unsigned>(bytes.size())) != bytes.size())
    throw FileError(path + ": cannot read " + std::to_string(rows) + " rows.");
  return bytes.cast<float>();
}

struct Data {
  Matrix<float> images;
  Matrix<float> labels;

  Data(const std::string& prefix, Index rows)
      : images(read_rows(prefix + "-images-idx3-ubyte.gz", 16, rows, side * side).array() / 128 -
               0.5F),
        labels(read_rows(prefix + "-labels-idx1-ubyte.gz", 8, rows, 1)) {}
};

auto classifier(Parameters<float>& p) {
  constexpr int channels = 32;
  const Nonlinearity silu(Activation::silu);
  const Conv2dConfig timed{.inputs = channels, .outputs = channels, .padding = 1, .timed = true};
  return Sequential{
      {1, side, side},
      Conv2d(p, "down.0", {.inputs = 1, .outputs = 16, .kernel = 4, .stride = 2, .padding = 1}),
      GroupNorm(p, "down.1", {.groups = 4, .channels = 16}),
      silu,
      Conv2d(p, "down.3",
             {.inputs = 16, .outputs = channels, .kernel = 4, .stride = 2, .padding = 1}),
      OdeBlock{GroupNorm(p, "field.0", {.groups = 8, .channels = channels}), silu,
               Conv2d(p, "field.2", timed),
               GroupNorm(p, "field.3", {.groups = 8, .channels = channels}), silu,
               Conv2d(p, "field.5", timed)},
      GroupNorm(p, "head.0", {.groups = 8, .channels = channels}),
      silu,
      AveragePool2d({.kernel = 3, .stride = 2}),
      Reshape({channels * 3 * 3}),
      Linear(p, "head.4", {.inputs = channels * 3 * 3, .outputs = 10})};
}

/// Returns the share of the test images that the trained model gets right.
double train(const std::string& folder, int steps) {
  const Data training(folder + "/train", 60'000);
  const Data test(folder + "/t10k", steps >= usual_steps ? 10'000 : 500);
  const Cpu devices;
  const Options options{.rtol = 1e-2, .atol = 1e-2, .adjoint = Adjoint::discrete};
  Parameters<float> p;
  const auto model = classifier(p);
  Optimizer<float> optimizer({.learning_rate = 3e-3,
                              .weight_decay = 0.05,
                              .warmup_steps = steps / 20,
                              .total_steps = steps});

  double losses = 0;
  for (int step = 1; step <= steps; ++step) {
    // The images are in random order already.
    const Index first = Index{step - 1} * batch % (training.images.rows() - batch);
    const ModelGradient gradient =
        loss_gradient(devices, model, p, training.images.middleRows(first, batch), CrossEntropy{},
                      training.labels.middleRows(first, batch), options);
    optimizer.step(p, gradient);
    losses += gradient.loss;
    if (step % 250 == 0)
      std::cout << "Step " << step << ": loss " << std::exchange(losses, 0) / 250 << '\n'
                << std::flush;
  }

  const Matrix<float> scores = infer(devices, model, p, test.images, options);
  double right = 0;
  for (Index row = 0; row < scores.rows(); ++row)
    right +=
        scores(row, static_cast<Index>(test.labels(row))) == scores.row(row).maxCoeff() ? 1 : 0;
  return right / static_cast<double>(scores.rows());
}

}  // namespace fashion_mnist

int main(int argc, char** argv) try {
  if (argc < 2) throw costate::UsageError("Usage: fashion_mnist FOLDER [STEPS]");
  const int steps = argc > 2 ? std::stoi(argv[2]) : fashion_mnist::usual_steps;
  const double accuracy = fashion_mnist::train(argv[1], steps);
  std::cout << "Right on " << 100 * accuracy << "% of the test images\n";
  // A shorter run is asked for less, on the first 500 of them.
  return accuracy >= (steps >= fashion_mnist::usual_steps ? 0.88 : 0.6) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
