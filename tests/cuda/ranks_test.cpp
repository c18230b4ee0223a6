// Runs as two processes, each of which sees both GPUs.

#include <costate/cuda/nccl.hpp>
#include <costate/sharding/mpi.hpp>

#include "cuda/coupled.hpp"
#include "cuda/models.hpp"
#include "runtime/gpu_flows.hpp"

namespace costate::test {
namespace {

class Ranks : public testing::TestWithParam<cuda::Kernels> {
 protected:
  Processes world_ = mpi_processes();
  Flow<float> flow_ = full_flow();
  Matrix<double> data_ = normal_rows(13, 3);

  [[nodiscard]] cuda::Gpus alone() const { return cuda::Gpus({{world_.rank()}, {}, GetParam()}); }

  void expect_the_bits_of_one_gpu(const cuda::Gpus& shared) const {
    for (const Index rows : {13, 4}) {  // With one tile, the second rank has no rows.
      const RowShare own = local_rows(shared, flow_, rows, full_options());
      EXPECT_TRUE(same_bits(
          loss_gradient(shared, flow_, data_.middleRows(own.first, own.count), full_options())
              .flat(),
          loss_gradient(alone(), flow_, data_.topRows(rows), full_options()).flat()));
    }
  }

  void expect_lock_step_as_on_one_gpu(const cuda::Gpus& shared) const {
    const cuda::Gpus own_gpu{world_.rank()};
    const Matrix<float> y0 = normal_rows<float>(5, 1);
    for (const Index rows : {5, 2}) {  // Here too.
      const Index first = world_.rank() == 0 ? 0 : 2;
      const Index count = world_.rank() == 0 ? 2 : rows - 2;
      EXPECT_TRUE(same_bits(
          decay_toward_mean(shared, y0.middleRows(first, count)),
          Matrix<float>(decay_toward_mean(own_gpu, y0.topRows(rows)).middleRows(first, count))));
    }
  }
};

TEST_P(Ranks, GiveTheBitsOfOneGpu) {
  const cuda::Gpus shared({.processes = world_, .kernels = GetParam()});
  EXPECT_EQ(engine_of(shared).gpus()[0].device, world_.rank());
  expect_the_bits_of_one_gpu(shared);

  const auto train = [&](const cuda::Gpus& gpus) {
    Flow<float> flow = full_flow();
    Trainer trainer(gpus, flow, Optimizer<float>({.learning_rate = 0.02}), full_options());
    trainer.set_data(data_, 8);
    for (int step = 0; step < 3; ++step) trainer.step();
    return weights_of(flow);
  };
  EXPECT_TRUE(same_bits(train(shared), train(alone())));
}

INSTANTIATE_TEST_SUITE_P(On, Ranks, testing::ValuesIn(all_paths), path_name);

class FusedRanks : public Ranks {};

TEST_P(FusedRanks, AdoptTheCallersNcclCommunicator) {
  ncclUniqueId id{};
  ASSERT_EQ(ncclGetUniqueId(&id), ncclSuccess);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  const detail::OnDevice on(world_.rank());
  ncclComm_t communicator = nullptr;
  ASSERT_EQ(ncclCommInitRank(&communicator, 2, id, world_.rank()), ncclSuccess);
  expect_the_bits_of_one_gpu(
      cuda::Gpus({.processes = cuda::nccl_processes(communicator), .kernels = GetParam()}));
  expect_lock_step_as_on_one_gpu(cuda::Gpus({.processes = cuda::nccl_processes(communicator)}));
  EXPECT_EQ(ncclCommDestroy(communicator), ncclSuccess);
}

TEST_P(FusedRanks, KeepInLockStep) {
  expect_lock_step_as_on_one_gpu(cuda::Gpus({.processes = world_}));
}

TEST_P(FusedRanks, AllHearOfAFailedRow) {
  const cuda::Gpus shared({.processes = world_});
  if (world_.rank() == 1) data_(2, 0) = NAN;
  const auto own = data_.topRows(5);
  EXPECT_TRUE(throws<SolveError>(
      "row 7 failed", [&] { return loss_gradient(shared, flow_, own, full_options()); }));
  EXPECT_TRUE(throws<SolveError>("row 7 failed",
                                 [&] { return log_density(shared, flow_, own, full_options()); }));
}

TEST_P(FusedRanks, RefuseToShareAGpu) {
  EXPECT_TRUE(throws<UsageError>("ranks 0 and 1 would share a GPU",
                                 [&] { return cuda::Gpus({{1}, world_}); }));
}

TEST_P(FusedRanks, NoticeWhenTheirModelsPart) {
  const cuda::Gpus shared({.processes = world_});
  Trainer trainer(shared, flow_, Optimizer<float>({.learning_rate = 0.01 * (1 + world_.rank())}),
                  full_options());
  trainer.set_data(data_, 8);
  trainer.step();
  EXPECT_TRUE(throws<UsageError>("ranks 0 and 1 differ", [&] { return trainer.step(); }));
  if (world_.rank() == 1) flow_.parameters().edit(flow_.parameters().find("chain.0.bias"))[0] = NAN;
  EXPECT_TRUE(
      throws<UsageError>("rank 1: Trainer::step: parameter", [&] { return trainer.step(); }));
}

TEST_P(FusedRanks, MustAgreeOnTf32) {
  EXPECT_TRUE(throws<UsageError>("differ in their choice of TF32", [&] {
    return cuda::Gpus({.processes = world_, .tf32 = world_.rank() == 1});
  }));
}

TEST_P(FusedRanks, GiveUpOnOneThatIsAbsentFromAnAllReduce) {
  const detail::Gpu gpu(world_.rank());
  const detail::OnDevice on(gpu.device);
  detail::Buffer word(gpu.device);
  word.reserve(sizeof(int), detail::purpose::fixed);
  detail::clear_async(word.get(), sizeof(int), gpu.stream.get());
  detail::Collectives collectives({{gpu.device, gpu.stream.get()}}, world_, 1);
  const auto all_reduce = [&](double timeout) {
    collectives.all_reduce_max(1, [&](std::size_t) { return word.get(); });
    collectives.wait(
        [&](std::size_t) { return detail::is_done(cudaStreamQuery(gpu.stream.get())); }, timeout);
  };
  collectives.connect();
  all_reduce(60);
  if (world_.rank() == 0) {
    EXPECT_TRUE(throws<DeviceError>("did not answer within 1 s", [&] { all_reduce(1); }));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  collectives.abort();
  gpu.drain();
  MPI_Barrier(MPI_COMM_WORLD);
}

INSTANTIATE_TEST_SUITE_P(On, FusedRanks, testing::Values(cuda::Kernels::fused), path_name);

}  // namespace
}  // namespace costate::test
