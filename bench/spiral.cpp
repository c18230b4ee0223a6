// The mean squared error of a small network's paths at several times, and its gradient. A batch
// this small is one tile, which could use only one of a GPU's multiprocessors, so it runs on CPUs.

#include <costate/nn/mlp.hpp>
#include <costate/sharding/solve.hpp>

#include "workloads.hpp"

namespace costate::bench {
namespace {

/// From f.layers.1._layer.bias to 2.bias: PyTorch's Sequential also numbers the activations.
std::string name_in_pytorch(const std::string& name) {
  return (name.starts_with("f.layers.0") ? "0" : "2") + name.substr(name.rfind('.'));
}

void time_spiral(benchmark::State& state, const std::filesystem::path& folder,
                 const Options& options) {
  const TensorFile model = read_safetensors(folder / "model.safetensors");
  const Matrix<float> y0 = read_rows(folder / "y0.npy").cast<float>();
  const Matrix<double> listed = read_rows(folder / "times.npy");
  const Times times(listed.reshaped<Eigen::RowMajor>());
  const Matrix<double> targets = read_rows(folder / "target.npy");  // A row a time.
  detail::require(y0.cols() == 2 && targets.rows() == listed.size() && targets.cols() == y0.size(),
                  folder,
                  " needs a target for each time and each value of y0, which has two columns.");

  Parameters<float> parameters;
  const Mlp network(parameters, "f", {.sizes = {2, 50, 2}});
  for (const ParameterBlock& block : parameters.blocks())
    parameters.set(block.handle, model.tensors.at(name_in_pytorch(block.name)).values);
  const double share = 1.0 / static_cast<double>(targets.size());
  const auto loss = [&](Index row, int j, auto y) {
    const auto across = y[0] - targets(j, 2 * row);
    const auto up = y[1] - targets(j, 2 * row + 1);
    return (across * across + up * up) * share;
  };

  const Cpu cpu;
  const auto gradient = loss_gradient(cpu, network, parameters, y0, times, loss, options);
  for ([[maybe_unused]] const auto iteration : state)
    benchmark::DoNotOptimize(
        loss_gradient(cpu, network, parameters, y0, times, loss, options).loss);
  report_error(state, gradient, folder, name_in_pytorch);
}

}  // namespace

void add_spiral_cases(const Setup& setup) {
  const auto folder = setup.find("spiral");
  if (!folder) return;
  const double tolerance = setup.tolerance.value_or(3e-5);
  for (const Strategy& strategy : strategies) {
    const Options options{.rtol = tolerance, .atol = tolerance, .adjoint = strategy.adjoint};
    add_case(std::string("spiral/") + strategy.name,
             [=](benchmark::State& state) { time_spiral(state, *folder, options); });
  }
}

}  // namespace costate::bench
