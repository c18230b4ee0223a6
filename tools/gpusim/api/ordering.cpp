// The runtime's streams, events and graphs.

#include "api/runtime.hpp"

using namespace gpusim;

namespace {

/// A place in a stream. In a graph, each launch sets it anew.
struct Mark {
  OperationPointer operation;
  std::weak_ptr<Capture> capture;
  bool captured = false;
  VectorClock seen;
};

struct Event {
  static constexpr const char* kind = "event";
  int device;
  bool timed;
  std::shared_ptr<Mark> mark = std::make_shared<Mark>();
};

struct Graph {
  static constexpr const char* kind = "graph";
  const Stream* origin;
  std::vector<std::pair<const Stream*, Command>> commands;
};

/// Each captured stream but the first has a stream of its own to be replayed on.
struct Executable {
  static constexpr const char* kind = "executable graph";
  Graph graph;
  std::map<const Stream*, Stream*> branches = {};
  OperationPointer last_launch = {};
};

OperationPointer recorded(cudaEvent_t handle) {
  const Mark& mark = *Handles<Event>::get(handle)->mark;
  if (mark.captured)
    fault("illegal during capture", "the host waited for an event that was recorded in a capture");
  return mark.operation;
}

}  // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const ApiCall call;
  *stream = reinterpret_cast<cudaStream_t>(
      &the<Streams>().create(current_device(), (flags & cudaStreamNonBlocking) == 0));
  return cudaSuccess;
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const ApiCall call;
  stream_of(stream).destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  const ApiCall call;
  *device = stream_of(stream).device;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const ApiCall call;
  the<Streams>().synchronise(stream_of(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  const ApiCall call;
  const Stream& stream = stream_of(handle);
  if (stream.capture)
    fault("illegal during capture", "the host queried a stream that is being captured");
  return the<Streams>().query(stream.last) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  const ApiCall call;
  Streams::submit(stream_of(stream), Work{"a host function", [=] { function(data); }});
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const ApiCall call;
  Handles<Event>::issue(event, {current_device(), (flags & cudaEventDisableTiming) == 0});
  return cudaSuccess;
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const ApiCall call;
  Handles<Event>::destroy(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  const ApiCall call;
  Event& event = *Handles<Event>::get(handle);
  Stream& stream = own_stream(stream_handle, event.device, "an event");
  event.mark = std::make_shared<Mark>();
  if (stream.capture) *event.mark = {nullptr, stream.capture, true, stream.capture->seen[&stream]};
  Streams::submit(stream, Command([mark = event.mark](Stream& target) {
                    mark->operation = the<Streams>().enqueue(target, {"an event"});
                  }),
                  /*is_work=*/false);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle,
                                unsigned /*flags*/) {
  const ApiCall call;
  Stream& stream = stream_of(stream_handle);
  const std::shared_ptr<Mark> mark = Handles<Event>::get(handle)->mark;
  const std::shared_ptr<Capture> capture = mark->capture.lock();
  if ((mark->captured && !capture) || (stream.capture && stream.capture != capture)) {
    fault("illegal during capture", "a stream waited for an event across the edge of a capture");
  }
  if (capture) {
    stream.capture = capture;
    capture->seen[&stream].join(mark->seen);
  }
  Streams::submit(stream, Command([mark](Stream& target) {
                    the<Streams>().enqueue(target, {"a wait"}, {mark->operation});
                  }),
                  /*is_work=*/false);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const ApiCall call;
  return the<Streams>().query(recorded(event)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const ApiCall call;
  ++the<Counts>().on(Handles<Event>::get(event)->device).host_synchronisations;
  the<Streams>().wait(recorded(event));
  return cudaSuccess;
}

// No time passes on a simulated device, so none can be mistaken for a GPU's.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const ApiCall call;
  for (cudaEvent_t event : {start, end}) {
    if (!Handles<Event>::get(event)->timed || !recorded(event))
      fault("invalid handle", "an event that is timed was not recorded with timing");
    if (!recorded(event)->done) return cudaErrorNotReady;
  }
  *milliseconds = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const ApiCall call;
  Stream& stream = stream_of(handle);
  if (stream.legacy || stream.capture)
    fault("illegal during capture",
          "the legacy stream, or one that is being captured, cannot begin a capture");
  stream.capture = std::make_shared<Capture>(Capture{&stream, mode, std::this_thread::get_id()});
  stream.capture->seen[&stream] = {};
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const ApiCall call;
  *status = stream_of(stream).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const ApiCall call;
  Stream& origin = stream_of(handle);
  const std::shared_ptr<Capture> capture = origin.capture;
  if (!capture || capture->origin != &origin)
    fault("illegal during capture", "a capture must end on the stream that began it");
  for (const auto& [stream, seen] : capture->seen) {
    if (capture->seen.at(&origin).at(stream->index) < seen.at(stream->index)) {
      fault("illegal during capture", "stream ", stream->index,
            " has captured work that the first stream never waited for");
    }
    stream->capture = nullptr;
  }
  *graph = nullptr;
  if (settings().spoil_captures) return failed(cudaErrorStreamCaptureInvalidated);
  Handles<Graph>::issue(graph, {&origin, capture->commands});
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const ApiCall call;
  Handles<Executable>::issue(executable, {*Handles<Graph>::get(graph)});
  return cudaSuccess;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream_handle) {
  const ApiCall call;
  const std::shared_ptr<Executable> executable = Handles<Executable>::get(handle);
  Stream& stream = own_stream(stream_handle, executable->graph.origin->device, "a graph");
  if (stream.capture) unsupported("launching a graph inside a capture");
  ++the<Counts>().on(stream.device).graph_launches;
  the<Streams>().enqueue(stream, {"a graph"}, {executable->last_launch});
  executable->branches[executable->graph.origin] = &stream;
  for (const auto& [captured, command] : executable->graph.commands) {
    Stream*& branch = executable->branches[captured];
    if (branch == nullptr) branch = &the<Streams>().create(captured->device, false);
    Streams::submit(*branch, command);
  }
  executable->last_launch = stream.last;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const ApiCall call;
  Handles<Graph>::destroy(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  const ApiCall call;
  Handles<Executable>::destroy(executable);
  return cudaSuccess;
}
