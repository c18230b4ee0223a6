// The mean squared error of a network's paths at several times, and its gradient, on CPUs.

#include <costate/costate.hpp>
#include <costate/models/parameter_file.hpp>

#include "workloads.hpp"

namespace costate::bench {
namespace {

template <int Columns, class Network>
void time_paths(benchmark::State& state, const std::filesystem::path& folder,
                const Options& options, const Network& network, const Parameters<float>& parameters,
                const std::function<std::string(const std::string&)>& name_in_file) {
  const Matrix<float> y0 = read_rows(folder / "y0.npy").cast<float>();
  const Matrix<double> listed = read_rows(folder / "times.npy");
  const Times times(listed.reshaped<Eigen::RowMajor>());
  const Matrix<double> targets = read_rows(folder / "target.npy");  // A row a time.
  const Index unobserved = listed.size() - targets.rows();
  detail::require(
      y0.cols() == Columns && (unobserved == 0 || unobserved == 1) && targets.cols() == y0.size(),
      folder, " needs a target for each time after the start and each value of y0, which has ",
      Columns, " columns.");

  const double share = 1.0 / static_cast<double>(targets.size());
  const auto loss = [&](Index row, int j, auto y) {
    const auto square = [&](int i) {
      const auto miss = y[i] - targets(std::max<Index>(j - unobserved, 0), Columns * row + i);
      return miss * miss;
    };
    auto sum = square(0);
    for (int i = 1; i < Columns; ++i) sum += square(i);
    return sum * (j < unobserved ? 0 : share);
  };

  const Cpu cpu;
  const auto gradient = loss_gradient(cpu, network, parameters, y0, times, loss, options);
  for ([[maybe_unused]] const auto iteration : state)
    benchmark::DoNotOptimize(
        loss_gradient(cpu, network, parameters, y0, times, loss, options).loss);
  report_error(state, gradient, folder, name_in_file);
}

/// From f.layers.1._layer.bias to 2.bias: PyTorch's Sequential also numbers the activations.
std::string name_in_pytorch(const std::string& name) {
  return (name.starts_with("f.layers.0") ? "0" : "2") + name.substr(name.rfind('.'));
}

void time_spiral(benchmark::State& state, const std::filesystem::path& folder,
                 const Options& options) {
  Parameters<float> parameters;
  const Mlp network(parameters, "f", {.sizes = {2, 50, 2}});
  load_parameters(folder / "model.safetensors", parameters,
                  {.rename = {{"0.", "f.layers.0._layer."}, {"2.", "f.layers.1._layer."}}});
  time_paths<2>(state, folder, options, network, parameters, name_in_pytorch);
}

auto residual_block(Parameters<float>& p, const std::string& name, int width) {
  return Residual{LayerNorm(p, name + ".norm", {.shape = {width}}),
                  Linear(p, name + ".up", {.inputs = width, .outputs = width}),
                  Nonlinearity(Activation::gelu),
                  Linear(p, name + ".down", {.inputs = width, .outputs = width})};
}

void time_residual(benchmark::State& state, const std::filesystem::path& folder,
                   const Options& options) {
  constexpr int columns = 8;
  const TensorFile model = read_safetensors(folder / "model.safetensors");
  const auto bias = model.tensors.find("input.bias");
  detail::require(bias != model.tensors.end(), folder, " has no input.bias to give the width.");
  const auto width = static_cast<int>(bias->second.values.size());

  Parameters<float> p;
  const Sequential network{{columns},
                           Concat{FourierFeatures({1, 2, 4, 8})},
                           Linear(p, "input", {.inputs = columns + 8, .outputs = width}),
                           residual_block(p, "blocks.0", width),
                           residual_block(p, "blocks.1", width),
                           LayerNorm(p, "norm", {.shape = {width}}),
                           Linear(p, "output", {.inputs = width, .outputs = columns})};
  load_parameters(folder / "model.safetensors", p, {.strict = true});
  time_paths<columns>(state, folder, options, network, p, std::identity());
}

}  // namespace

void add_path_cases(const Setup& setup) {
  struct Workload {
    std::string name;
    decltype(&time_spiral) time;
    double tolerance;
  };
  for (const Workload& workload :
       {Workload{"spiral", time_spiral, 3e-5}, Workload{"residual32", time_residual, 1e-5},
        Workload{"residual256", time_residual, 1e-5}}) {
    const auto folder = setup.find(workload.name);
    if (!folder) continue;
    const double tolerance = setup.tolerance.value_or(workload.tolerance);
    for (const Strategy& strategy : strategies) {
      const Options options{.rtol = tolerance, .atol = tolerance, .adjoint = strategy.adjoint};
      add_case(workload.name + "/" + strategy.name,
               [=](benchmark::State& state) { workload.time(state, *folder, options); });
    }
  }
}

}  // namespace costate::bench
