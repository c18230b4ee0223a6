// counts_test.cpp runs these on the simulator, and divides its counts by the number that each
// prints.

#include <costate/solvers/methods/euler.hpp>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/ffjord.hpp"

namespace costate::test {
namespace {

TEST(Counted, Cnf2d) {
  const std::filesystem::path folder = std::filesystem::path(COSTATE_REFERENCE_DIR) / "cnf2d";
  const Flow<float> flow =
      import_ffjord<float>(folder / "model.safetensors", LayerType::concatsquash, Activation::tanh);
  const Matrix<double> data = program::read_table(folder / "x.npy", {}, {}).values;
  const FlowOptions options{.solver = {.rtol = 1e-4, .atol = 1e-4, .adjoint = Adjoint::discrete}};
  const cuda::Gpus gpu = first_gpus(1);
  EXPECT_EQ(detail::whole_tiling(gpu, detail::Access::workload(flow), {}, 512).tiles(), 64);
  expect_close(loss_gradient(gpu, flow, data, options), loss_gradient(Cpu(1), flow, data, options),
               1e-3);
  // A tile is evaluated until its slowest row is done.
  const std::vector<RowReport> reports = encode(Cpu(1), flow, data, options).reports;
  int evaluations = 0;
  for (auto tile = reports.begin(); tile != reports.end(); tile += 8)
    evaluations +=
        std::ranges::max_element(tile, tile + 8, {}, &RowReport::evaluations)->evaluations;
  std::cout << "units " << evaluations << '\n';
}

/// A layered gradient of one tile, whose steps are all as long as they may be. All are kept, so
/// that each evaluation is made once.
void count_layered(const FlowConfig& config, int steps) {
  const Flow<float> flow(config);
  const Matrix<double> data = normal_rows(2, flow.features()).array().abs().min(0.9);
  const double step = 1.0 / steps;
  const FlowOptions options{.solver = {.rtol = 0.1,
                                       .atol = 0.1,
                                       .first_step = step,
                                       .longest_step = step,
                                       .adjoint = Adjoint::discrete,
                                       .memory_per_row = 256 << 20},
                            .trace = Trace::hutchinson};
  const FlowGradient<float> gradient =
      loss_gradient(first_gpus(1, cuda::Kernels::layered), flow, data, options);
  expect_close(gradient, loss_gradient(Cpu(1), flow, data, options), 1e-3);
  std::cout << "units " << gradient.evaluations << '\n';
}

// These are the shapes of cnf43d and of FFJORD's image block, but smaller. Hidden layers and
// images are still too wide for the kernel that merges short rows in blocks of 32.
FlowConfig three_dense_layers() {
  return {.features = 43, .hidden = {132, 132}, .activation = Activation::softplus};
}
FlowConfig four_convolutions() {
  return {.hidden = {2, 2, 2},
          .layer_type = LayerType::concat,
          .activation = Activation::softplus,
          .image = {.shape = {1, 13, 13}, .levels = 0}};
}

void count_run(int steps) {
  Flow<float> flow({.hidden = {2}, .layer_type = LayerType::concat, .image = {.shape = {1, 2, 2}}});
  const Vector<float> before = weights_of(flow);
  Trainer trainer(first_gpus(1), flow, Optimizer<float>(),
                  {.solver = {.method = euler, .steps = 1}});
  trainer.set_data(Matrix<double>::Constant(2, 4, 100), 2);
  trainer.run(steps);
  EXPECT_FALSE(same_bits(weights_of(flow), before));
  std::cout << "units " << steps << '\n';
}

TEST(Counted, RunShort) { count_run(2); }
TEST(Counted, RunLong) { count_run(4); }
TEST(Counted, DenseShort) { count_layered(three_dense_layers(), 4); }
TEST(Counted, DenseLong) { count_layered(three_dense_layers(), 8); }
TEST(Counted, ImageShort) { count_layered(four_convolutions(), 4); }
TEST(Counted, ImageLong) { count_layered(four_convolutions(), 8); }

}  // namespace
}  // namespace costate::test
