#include <costate/cuda.cuh>

#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"
#include "support/data_parallel.hpp"
#include "support/own_layer.hpp"

namespace costate::test {
namespace {

class PyTorchOnGpu : public testing::TestWithParam<const char*> {};

TEST_P(PyTorchOnGpu, AgreesInFloat) { expect_pytorch_case<float>(first_gpus(1), GetParam()); }

INSTANTIATE_TEST_SUITE_P(Models, PyTorchOnGpu, testing::ValuesIn(pytorch_cases), case_name);

TEST(OwnLayerOnGpu, AgreesWithClosedForms) { expect_own_layer_and_loss(first_gpus(1)); }

// One is used twice, so that two sums meet in its gradient.
TEST(ConvolutionsOnGpu, MatchTheCpuOnRandomShapes) {
  for (int draw = 0; draw < draws(6); ++draw) {
    SCOPED_TRACE(draw);
    Draw below(7, draw);
    const int channels = draw % 6 == 0 ? 65 + below(9) : 1 + below(9);
    const int kernel = 1 + below(4);
    const Conv2dConfig first{1 + below(12),
                             channels,
                             kernel,
                             1 + below(2),
                             below(kernel) / 2,
                             /*transposed=*/draw % 2 == 1};
    const int side = first.transposed ? 1 : kernel;
    const Shape input{first.inputs, side + below(2), side + below(3)};
    Parameters<float> p;
    const Conv2d shared(p, "shared", {channels, channels, 1});
    const Nonlinearity phi(static_cast<Activation>(1 + draw % 6));
    const Sequential model{input, Conv2d(p, "first", first), phi, shared, Sigmoid(), shared};
    const Matrix<double> x = normal_rows(1 + below(34), size_of(input));
    const Matrix<double> targets = normal_rows(x.rows(), size_of(model.output_shape()), 2);
    expect_close(loss_gradient(first_gpus(1), model, p, x, MeanSquaredError{}, targets),
                 loss_gradient(Cpu(1), model, p, x, MeanSquaredError{}, targets), 2e-5);
  }
}

// y = w x + b, whose sums over so many pixels go in several slices and runs.
TEST(ConvolutionsOnGpu, SumOverManyPixels) {
  Parameters<float> p;
  const Sequential model{{1, 66, 66}, Conv2d(p, "", {1, 1, 1})};
  const Matrix<double> x = normal_rows(32, 66 * 66);
  const Eigen::ArrayXXd y = p[p.find("weight")].value() * x.array() + p[p.find("bias")].value();
  const auto gradient = loss_gradient(first_gpus(1), model, p, x, MeanSquaredError{},
                                      Matrix<double>::Zero(x.rows(), x.cols()));
  EXPECT_NEAR(gradient[p.find("weight")].value() / (2 * y * x.array()).mean(), 1, 1e-5);
  EXPECT_NEAR(gradient[p.find("bias")].value() / (2 * y).mean(), 1, 1e-5);
}

class DataParallelOnGpus : public testing::TestWithParam<const char*> {};

TEST_P(DataParallelOnGpus, GivesTheSameBitsOnAnyGpus) {
  const Numbers one = train_case(first_gpus(1), GetParam());
  for (int count = 2; count <= std::min(3, cuda::availability().gpus); ++count)
    EXPECT_EQ(train_case(first_gpus(count), GetParam()), one);
}

INSTANTIATE_TEST_SUITE_P(Models, DataParallelOnGpus, testing::ValuesIn(data_parallel_cases),
                         case_name);

}  // namespace
}  // namespace costate::test
