// NCCL's calls and groups. A blocking call, or the end of its group, waits until every rank has
// made it: the real library may, so a program must not count on its returning earlier.

#include <unistd.h>
#include <chrono>
#include <utility>

#include "api/communicator.hpp"

using namespace gpusim;

namespace {

using Rank = std::shared_ptr<Communicator>;

struct Deferred {
  Rank communicator;
  std::function<void()> start;
  Stream* stream = nullptr;
};

struct Group {
  int depth = 0;
  std::vector<Deferred> calls;
};

Group& group() {
  thread_local Group own;
  return own;
}

ncclResult_t flush() {
  const std::vector<Deferred> calls = std::exchange(group().calls, {});
  for (const Deferred& call : calls) call.start();
  ncclResult_t result = ncclSuccess;
  for (const Deferred& call : calls) {
    Communicator& communicator = *call.communicator;
    const ncclResult_t own = communicator.blocking ? communicator.await() : ncclInProgress;
    communicator.in_progress = own == ncclInProgress;
    if (communicator.in_progress && call.stream != nullptr) communicator.hold(*call.stream);
    if (own != ncclSuccess) result = own;
  }
  return result;
}

ncclResult_t defer(Deferred call) {
  group().calls.push_back(std::move(call));
  return group().depth > 0 ? ncclSuccess : flush();
}

Rank idle(ncclComm_t handle) {
  Rank communicator = Handles<Communicator>::get(handle);
  if (communicator->in_progress)
    fault("NCCL call in progress", "rank ", communicator->rank,
          " made a call before ncclCommGetAsyncError reported success");
  return communicator;
}

ncclResult_t collective(const Signature& signature, const void* send, void* receive,
                        ncclComm_t handle, cudaStream_t stream_handle) {
  const ApiCall call;
  const Rank communicator = idle(handle);
  if (signature.root < 0 || signature.root >= communicator->ranks)
    fault("invalid NCCL usage", "there is no rank ", signature.root, " to be the root");
  if (signature.count == 0) return ncclSuccess;  // Dropped, without a word to the other ranks.
  const int caller_device = std::exchange(current_device(), communicator->device);
  Stream& stream = own_stream(stream_handle, communicator->device, "a communicator");
  current_device() = caller_device;
  const Command post = [=](Stream& target) {
    communicator->post(target, signature, send, receive);
  };
  return defer({communicator, [post, &stream] { Streams::submit(stream, post); }, &stream});
}

ncclResult_t join(ncclComm_t* handle, int ranks, const ncclUniqueId& id, int rank, int device,
                  bool blocking) {
  if (ranks < 1 || ranks > max_devices || rank < 0 || rank >= ranks || device < 0 ||
      device >= settings().devices)
    return ncclInvalidArgument;
  Communicator::install_hooks();
  Handles<Communicator>::issue(handle, {id, ranks, rank, device, blocking});
  const Rank communicator = Handles<Communicator>::get(*handle);
  return defer({communicator, [communicator] { communicator->join(); }});
}

ncclResult_t leave(ncclComm_t handle, bool abort) {
  while (settings().hang_on_release) pause();
  const ApiCall call;
  if (handle == nullptr) return ncclSuccess;
  (abort ? Handles<Communicator>::get(handle) : idle(handle))->close(abort);
  Handles<Communicator>::destroy(handle);
  return ncclSuccess;
}

ncclResult_t tell(ncclComm_t handle, const int Communicator::* field, int* value) {
  const ApiCall call;
  *value = (*Handles<Communicator>::get(handle)).*field;
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array texts{"no error",
                             "unhandled cuda error",
                             "unhandled system error",
                             "internal error",
                             "invalid argument",
                             "invalid usage",
                             "remote process exited or there was a network error",
                             "NCCL operation in progress"};
  return result < texts.size() ? texts.at(result) : "unknown result code";
}
const char* ncclGetLastError(ncclComm_t /*handle*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const ApiCall call;
  *id = {};
  text("/gpusim-", getpid(), '-', std::chrono::steady_clock::now().time_since_epoch().count())
      .copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const ApiCall call;
  return join(handle, ranks, id, rank, current_device(),
              config == nullptr || config->blocking != 0);
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(handle, ranks, id, rank, nullptr);
}

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int ranks, const int* devices) {
  if (ranks < 1 || ranks > settings().devices) return ncclInvalidArgument;
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclGroupStart();
  for (int rank = 0; rank < ranks; ++rank) {
    const ApiCall call;
    if (join(&handles[rank], ranks, id, rank, devices != nullptr ? devices[rank] : rank, true) !=
        ncclSuccess)
      fault("invalid NCCL usage", "rank ", rank, " has no device");
  }
  return ncclGroupEnd();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  const ApiCall call;
  *state = Handles<Communicator>::get(handle)->poll();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  const ApiCall call;
  return defer({idle(handle), [] {}});
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) { return leave(handle, false); }
ncclResult_t ncclCommAbort(ncclComm_t handle) { return leave(handle, true); }
ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  return tell(handle, &Communicator::ranks, count);
}
ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return tell(handle, &Communicator::rank, rank);
}
ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* device) {
  return tell(handle, &Communicator::device, device);
}

ncclResult_t ncclGroupStart() {
  ++group().depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const ApiCall call;
  if (group().depth == 0) fault("invalid NCCL usage", "ncclGroupEnd was called outside a group");
  return --group().depth > 0 ? ncclSuccess : flush();
}

ncclResult_t ncclAllReduce(const void* send, void* receive, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t handle, cudaStream_t stream) {
  return collective({Collective::all_reduce, count, type, operation}, send, receive, handle,
                    stream);
}

ncclResult_t ncclReduce(const void* send, void* receive, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t handle, cudaStream_t stream) {
  return collective({Collective::reduce, count, type, operation, root}, send, receive, handle,
                    stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, std::size_t count,
                               ncclDataType_t type, ncclRedOp_t operation, ncclComm_t handle,
                               cudaStream_t stream) {
  return collective({Collective::reduce_scatter, count, type, operation}, send, receive, handle,
                    stream);
}

ncclResult_t ncclBroadcast(const void* send, void* receive, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  return collective({Collective::broadcast, count, type, ncclSum, root}, send, receive, handle,
                    stream);
}

ncclResult_t ncclBcast(void* buffer, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t handle, cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, handle, stream);
}

ncclResult_t ncclAllGather(const void* send, void* receive, std::size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return collective({Collective::all_gather, count, type}, send, receive, handle, stream);
}
