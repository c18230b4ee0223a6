#include <costate/models/flows/density_gradient.hpp>
#include <costate/models/flows/residual_network.hpp>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/transforms.hpp"

namespace costate::test {
namespace {

TEST(GpuMatching, TrainsAsTheCpuDoesWithTheSameBitsOnAnyGpus) {
  const FlowOptions options{.solver = {.tile_rows = 3}, .objective = FlowObjective::matching};
  const Matrix<double> data = (100 + 30 * normal_rows(11, 4).array()).floor();
  const auto make = [&](int kind) {
    if (kind == 0)
      return Flow<float>({.hidden = {3}, .layer_type = LayerType::concat, .image = {{1, 2, 2}}});
    const FlowConfig config{.features = 3, .conditions = 1, .hidden = {4}, .blocks = 2};
    Flow<float> flow = kind == 1
                           ? Flow<float>(config)
                           : Flow<float>(config, ResidualNetwork{.conditions = 1, .width = 6});
    flow.set_standardization(Standardization::of(data));
    return flow;
  };
  for (int kind = 0; kind < 3; ++kind) {
    SCOPED_TRACE(kind);
    const auto change = [&](const auto& devices) -> Vector<float> {
      Flow<float> flow = make(kind);
      Trainer trainer(devices, flow,
                      Optimizer<float>({.rule = OptimizerRule::sgd, .learning_rate = 0.1}),
                      options);
      trainer.set_data(data, 8);
      trainer.run(3);
      return weights_of(flow) - weights_of(make(kind));
    };
    const Vector<float> one = change(first_gpus(1));
    EXPECT_TRUE(one.isApprox(change(Cpu(1)), 1e-4F));
    for (const int count : {2, 3, 8}) {
      if (count > cuda::availability().gpus) break;
      EXPECT_TRUE(same_bits(change(first_gpus(count)), one)) << count;
    }
  }
}

TEST(GpuTransforms, WeightedStepsAndTheGradientByRowsAreThoseOfTheCpu) {
  const Matrix<double> data = rows_within_every_map(5);
  const FlowOptions options{.solver = {.method = euler, .steps = 1, .tile_rows = 3}};
  const auto results = [&](const auto& devices) -> Vector<double> {
    Flow<float> flow({.features = 2, .conditions = 1, .hidden = {4}});
    flow.set_transform(whole_transform({.lower = 0, .step = 0.5}, {.power = {0.5, 0}}));
    const DensityGradient by_rows = log_density_gradient(devices, flow, data, options);
    Trainer trainer(devices, flow, Optimizer<float>({.learning_rate = 0.1}), options);
    trainer.set_data(data, Vector<double>::LinSpaced(5, 0, 1), 5);
    trainer.step();
    trainer.set_schedule(0, 2);
    Vector<double> all(17);
    all << by_rows.log_density, by_rows.gradient.reshaped(), trainer.step().nll,
        log_density(devices, flow, data.topRows(1), options);
    return all;
  };
  const Vector<double> one = results(first_gpus(1));
  EXPECT_TRUE(one.isApprox(results(Cpu(1)), 1e-4));
  if (cuda::availability().gpus > 1) {
    EXPECT_TRUE(same_bits(results(first_gpus(2)), one));
  }
}

}  // namespace
}  // namespace costate::test
