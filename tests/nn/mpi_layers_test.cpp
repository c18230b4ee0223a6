// Runs as three processes.

#include <costate/sharding/mpi.hpp>

#include "support/data_parallel.hpp"

namespace costate::test {
namespace {

class DataParallelOnRanks : public testing::TestWithParam<const char*> {};

TEST_P(DataParallelOnRanks, GivesTheSameBitsOnAnyProcesses) {
  const Numbers one = train_case(Cpu(1), GetParam());
  const Processes world = mpi_processes();
  EXPECT_EQ(train_case(Cpu(1, world), GetParam()), one);

  // Two ranks work together, and the third alone.
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() / 2, 0, &part);
  EXPECT_EQ(train_case(Cpu(1, mpi_processes(part)), GetParam()), one);
  MPI_Comm_free(&part);
}

INSTANTIATE_TEST_SUITE_P(Models, DataParallelOnRanks, testing::ValuesIn(data_parallel_cases),
                         case_name);

}  // namespace
}  // namespace costate::test
