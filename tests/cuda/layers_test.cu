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
