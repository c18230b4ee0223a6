// NCCL with two or three ranks: in one thread, in several, and in separate processes.

#include <sys/wait.h>
#include <unistd.h>
#include <array>
#include <csignal>
#include <limits>
#include <thread>

#include "cases.hpp"

namespace cases {
namespace {

ncclResult_t settle(ncclComm_t communicator) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) ok(ncclCommGetAsyncError(communicator, &state));
  return state;
}

/// A non-blocking rank on the device of its own number.
struct Rank {
  int rank;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  float* values = nullptr;

  Rank(ncclUniqueId id, int ranks, int own, std::array<float, 6> start = {1, 2, 3, 4, 5, 6},
       int device = -1)
      : rank(own) {
    ok(cudaSetDevice(device < 0 ? rank : device));
    stream = new_stream();
    ok(cudaMalloc(&values, sizeof start));
    ok(cudaMemcpyAsync(values, start.data(), sizeof start, cudaMemcpyHostToDevice, stream));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t result = ncclCommInitRankConfig(&communicator, ranks, id, rank, &config);
    expect(result == ncclSuccess || result == ncclInProgress);
  }

  void post(std::size_t count = 6, ncclDataType_t type = ncclFloat,
            ncclRedOp_t operation = ncclSum) const {
    const ncclResult_t result =
        ncclAllReduce(values, values, count, type, operation, communicator, stream);
    expect(result == ncclSuccess || result == ncclInProgress);
  }

  [[nodiscard]] std::array<float, 6> read() const {
    ok(settle(communicator));
    ok(cudaSetDevice(rank));
    std::array<float, 6> result{};
    ok(cudaMemcpyAsync(result.data(), values, sizeof result, cudaMemcpyDeviceToHost, stream));
    ok(cudaStreamSynchronize(stream));
    return result;
  }

  /// Waits as a careful program does, and aborts on an error.
  [[nodiscard]] ncclResult_t finish() const {
    ncclResult_t state = settle(communicator);
    while (state == ncclSuccess && cudaStreamQuery(stream) == cudaErrorNotReady)
      state = settle(communicator);
    ok(state == ncclSuccess ? ncclCommDestroy(communicator) : ncclCommAbort(communicator));
    ok(cudaStreamSynchronize(stream));
    ok(cudaFreeAsync(values, stream));
    return state;
  }
};

ncclUniqueId new_id() {
  ncclUniqueId id;
  ok(ncclGetUniqueId(&id));
  return id;
}

/// Ranks that this thread drives. `first_values` has each one's values, all alike.
std::vector<Rank> join(const std::vector<float>& first_values = {1, 1}) {
  const ncclUniqueId id = new_id();
  std::vector<Rank> ranks;
  ranks.reserve(first_values.size());
  ok(ncclGroupStart());
  for (const float v : first_values)
    ranks.emplace_back(id, static_cast<int>(first_values.size()), static_cast<int>(ranks.size()),
                       std::array{v, v, v, v, v, v});
  static_cast<void>(ncclGroupEnd());
  for (const Rank& rank : ranks) ok(settle(rank.communicator));
  return ranks;
}

void finish(const std::vector<Rank>& ranks) {
  for (const Rank& rank : ranks) ok(rank.finish());
}

template <class Call>
void grouped(const std::vector<Rank>& ranks, Call call) {
  ok(ncclGroupStart());
  for (const Rank& rank : ranks) call(rank);
  static_cast<void>(ncclGroupEnd());
  for (const Rank& rank : ranks) ok(settle(rank.communicator));
}

void second_rank_posts(std::size_t count, ncclDataType_t type, ncclRedOp_t operation) {
  const std::vector<Rank> ranks = join();
  grouped(ranks, [&](const Rank& rank) {
    rank.rank == 0 ? rank.post() : rank.post(count, type, operation);
  });
  expect(ranks[0].read()[5] == 2);
  finish(ranks);
}

void ungrouped(bool faulty) {
  std::array<ncclComm_t, 2> communicators{};
  ok(ncclCommInitAll(communicators.data(), 2, nullptr));
  const Array<int> first(1);
  ok(cudaSetDevice(1));
  const Array<int> second(1);
  if (!faulty) ok(ncclGroupStart());
  ok(ncclAllReduce(first.data(), first.data(), 1, ncclInt, ncclSum, communicators[0], nullptr));
  ok(ncclAllReduce(second.data(), second.data(), 1, ncclInt, ncclSum, communicators[1], nullptr));
  if (!faulty) ok(ncclGroupEnd());
  for (ncclComm_t communicator : communicators) ok(ncclCommDestroy(communicator));
}

void shared_device(bool faulty) {
  const ncclUniqueId id = new_id();
  finish({Rank(id, 2, 0), Rank(id, 2, 1, {}, faulty ? 0 : 1)});
}

/// Does something between the two ranks' posts, or else after both have succeeded.
template <class Action>
void interleave(bool between, Action action) {
  const std::vector<Rank> ranks = join();
  ranks[0].post();
  if (between) action(ranks[0]);
  ranks[1].post();
  for (const Rank& rank : ranks) ok(settle(rank.communicator));
  if (!between) action(ranks[0]);
  finish(ranks);
}

void other_collectives(bool /*faulty*/) {
  const std::vector<Rank> ranks = join({1, 2, 4});
  grouped(ranks, [](const Rank& r) {
    ncclAllGather(r.values + r.rank, r.values, 1, ncclFloat, r.communicator, r.stream);
  });
  expect(ranks[1].read() == std::array<float, 6>{1, 2, 4, 2, 2, 2});
  grouped(ranks, [](const Rank& r) {
    ncclReduceScatter(r.values, r.values + r.rank, 1, ncclFloat, ncclSum, r.communicator, r.stream);
  });
  grouped(ranks, [](const Rank& r) {
    ncclBroadcast(r.values + 3, r.values + 3, 1, ncclFloat, 2, r.communicator, r.stream);
  });
  grouped(ranks, [](const Rank& r) {
    ncclReduce(r.values + 4, r.values + 4, 1, ncclFloat, ncclProd, 1, r.communicator, r.stream);
  });
  expect(ranks[1].read() == std::array<float, 6>{1, 6, 4, 4, 8, 2});
  finish(ranks);

  const std::vector<Rank> with_nan = join({std::numeric_limits<float>::quiet_NaN(), 3});
  grouped(with_nan, [](const Rank& rank) { rank.post(6, ncclFloat, ncclMax); });
  expect(with_nan[0].read() == std::array<float, 6>{3, 3, 3, 3, 3, 3});
  finish(with_nan);
}

void sum_order_varies(bool /*faulty*/) {
  const std::vector<Rank> ranks = join({1e8F, 1, -1e8F});
  grouped(ranks, [](const Rank& rank) { rank.post(); });
  const std::array<float, 6> sums = ranks[0].read();
  expect(sums == ranks[2].read() && sums[0] + sums[2] + sums[4] == 1);
  finish(ranks);
}

/// Two all-reduces on a rank of two.
ncclResult_t take_part(ncclUniqueId id, int own) {
  const Rank rank(id, 2, own);
  ok(settle(rank.communicator));
  rank.post();
  expect(rank.read()[2] == 6);
  rank.post();
  return rank.finish();
}

void in_threads(ncclResult_t first, ncclResult_t second) {
  const ncclUniqueId id = new_id();
  std::thread other([&] { expect(take_part(id, 1) == second); });
  expect(take_part(id, 0) == first);
  other.join();
}

/// The parent posts and then blocks in a pipe, as it might in MPI, until the child has its result.
void in_processes(bool child_dies) {
  std::array<int, 2> to_child{};
  std::array<int, 2> to_parent{};
  expect(pipe(to_child.data()) == 0 && pipe(to_parent.data()) == 0);
  const pid_t child = fork();
  ncclUniqueId id{};
  if (child == 0) {
    expect(read(to_child[0], &id, sizeof id) == sizeof id);
    ok(take_part(id, 1));
    std::_Exit(0);
  }
  close(to_parent[1]);
  id = new_id();
  expect(write(to_child[1], &id, sizeof id) == sizeof id);
  const Rank rank(id, 2, 0);
  for (int round = 0; round < 2; ++round) {
    ok(settle(rank.communicator));
    rank.post();
  }
  if (!child_dies) ok(settle(rank.communicator));
  expect(read(to_parent[0], &id, 1) == 0);
  if (!child_dies) expect(rank.read()[2] == 12);
  expect(rank.finish() == (child_dies ? ncclRemoteError : ncclSuccess));
  int status = 0;
  expect(waitpid(child, &status, 0) == child && status == (child_dies ? SIGKILL : 0));
}

}  // namespace

Cases collectives() {
  return {
      {"nccl_count", [](bool faulty) { second_rank_posts(faulty ? 5 : 6, ncclFloat, ncclSum); }},
      {"nccl_type",
       [](bool faulty) { second_rank_posts(6, faulty ? ncclInt : ncclFloat, ncclSum); }},
      {"nccl_operator",
       [](bool faulty) { second_rank_posts(6, ncclFloat, faulty ? ncclMax : ncclSum); }},
      {"nccl_ungrouped", ungrouped},
      {"nccl_shared_device", shared_device},
      {"nccl_stream_in_progress",
       [](bool faulty) {
         interleave(faulty,
                    [](const Rank& rank) { ok(cudaMemsetAsync(rank.values, 0, 4, rank.stream)); });
       }},
      {"nccl_call_in_progress",
       [](bool faulty) { interleave(faulty, [](const Rank& rank) { rank.post(0); }); }},
      {"pedantic_allocation",
       [](bool faulty) {
         interleave(faulty, [](const Rank& /*rank*/) { const Array<int> word(1); });
       }},
      {"pedantic_synchronisation",
       [](bool faulty) {
         interleave(faulty, [](const Rank& /*rank*/) { ok(cudaDeviceSynchronize()); });
       }},
      {"other_collectives", other_collectives},
      {"sum_order_varies", sum_order_varies},
      {"ranks_in_threads", [](bool /*faulty*/) { in_threads(ncclSuccess, ncclSuccess); }},
      {"thread_dies", [](bool /*faulty*/) { in_threads(ncclRemoteError, ncclSystemError); }},
      {"collective_fails", [](bool /*faulty*/) { in_threads(ncclSystemError, ncclSystemError); }},
      {"ranks_in_processes", [](bool /*faulty*/) { in_processes(false); }},
      {"process_dies", [](bool /*faulty*/) { in_processes(true); }}};
}

}  // namespace cases
