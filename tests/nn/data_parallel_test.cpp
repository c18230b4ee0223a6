#include "support/data_parallel.hpp"

namespace costate::test {
namespace {

class DataParallel : public testing::TestWithParam<const char*> {};

TEST_P(DataParallel, GivesTheSameBitsOnAnyThreads) {
  const Numbers one = train_case(Cpu(1), GetParam());
  for (const int threads : {2, 3}) EXPECT_EQ(train_case(Cpu(threads), GetParam()), one);
}

INSTANTIATE_TEST_SUITE_P(Models, DataParallel, testing::ValuesIn(data_parallel_cases), case_name);

class PyTorch : public testing::TestWithParam<const char*> {};

TEST_P(PyTorch, AgreesInFloat) { expect_pytorch_case<float>(Cpu(2), GetParam()); }
TEST_P(PyTorch, AgreesInDouble) { expect_pytorch_case<double>(Cpu(2), GetParam()); }

INSTANTIATE_TEST_SUITE_P(Models, PyTorch, testing::ValuesIn(pytorch_cases), case_name);

}  // namespace
}  // namespace costate::test
