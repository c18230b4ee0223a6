#include "machine/streams.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <utility>

#include "machine/counts.hpp"
#include "machine/memory.hpp"

namespace gpusim {
namespace {

constexpr Address per_thread_handle = 2;  // cudaStreamPerThread; 0 and 1 are the legacy stream.

double seconds_of(clockid_t clock) {
  timespec time{};
  static_cast<void>(clock_gettime(clock, &time));
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// The processor time that threads have spent only in looking whether their wait is over.
struct Polling {
  double seconds = 0;
};

// Work that nobody waited for still runs on a real device, and may still be at fault.
__attribute__((destructor)) void finish_at_exit() {
  auto& streams = the<Streams>();
  const std::unique_lock lock(streams.mutex, std::try_to_lock);
  if (!lock.owns_lock() || streams.activity == 0) return;
  for (int device = 0; device < settings().devices; ++device) {
    for (const Stream* stream : streams.on_device(device)) streams.advance(stream->last);
  }
  the<Memory>().warn_of_leaks();
  if (!settings().report.empty()) the<Counts>().append_to(settings().report);
}

}  // namespace

int& current_device() {
  thread_local int device = 0;
  return device;
}

ApiCall::ApiCall() : lock_(the<Streams>().mutex) { ++the<Streams>().activity; }

bool ActivityWatch::stirred() {
  const double used = seconds_of(CLOCK_PROCESS_CPUTIME_ID) - the<Polling>().seconds;
  if (the<Streams>().activity == activity_ && used < processor_seconds_ + settings().patience / 10)
    return false;
  activity_ = the<Streams>().activity;
  processor_seconds_ = used;
  return true;
}

Stream& Streams::create(int device, bool blocking) {
  the<Counts>().on(device).has_context = true;
  return *streams_.emplace_back(
      std::make_unique<Stream>(Stream{streams_.size(), device, blocking}));
}

Stream& Streams::resolve(const void* handle) {
  if (address_of(handle) <= per_thread_handle) {
    thread_local std::map<int, Stream*> own;
    const bool legacy = address_of(handle) != per_thread_handle;
    Stream*& stream = (legacy ? legacy_ : own)[current_device()];
    if (stream == nullptr) stream = &create(current_device(), true);
    stream->legacy = legacy;
    return *stream;
  }
  const auto found = std::ranges::find(
      streams_, handle, [](const auto& stream) -> const void* { return stream.get(); });
  if (found == streams_.end() || (*found)->destroyed)
    fault("invalid handle", "stream ", handle, " is destroyed, or was never created");
  return **found;
}

std::vector<Stream*> Streams::on_device(int device) const {
  std::vector<Stream*> result;
  for (const auto& stream : streams_) {
    if (stream->device == device) result.push_back(stream.get());
  }
  return result;
}

void Streams::submit(Stream& stream, const Command& command, bool is_work) {
  if (stream.calls_in_progress > 0) {
    fault("NCCL call in progress",
          "a stream was used before ncclCommGetAsyncError reported success");
  }
  if (!stream.capture) return command(stream);
  stream.capture->commands.emplace_back(&stream, command);
  if (is_work) stream.capture->seen[&stream].tick(stream.index);
}

void Streams::submit(Stream& stream, const Work& work) {
  submit(stream, Command([work](Stream& target) { the<Streams>().enqueue(target, work); }));
}

OperationPointer Streams::enqueue(Stream& stream, Work work, std::vector<OperationPointer> after) {
  given_work_.at(static_cast<std::size_t>(stream.device)) = true;
  after.push_back(stream.last);
  for (const auto& other : streams_) {
    const bool ordered = other->device == stream.device &&
                         (stream.legacy ? other->blocking : stream.blocking && other->legacy);
    if (!ordered) continue;
    if (other->capture)
      fault("illegal during capture", work.name,
            " used the legacy stream, which waits for a captured one");
    after.push_back(other->last);
  }
  std::erase(after, nullptr);

  VectorClock clock = host_clock_;
  for (const OperationPointer& dependency : after) clock.join(dependency->clock);
  clock.tick(stream.index);
  changed_.notify_all();
  return stream.last = std::make_shared<Operation>(Operation{
             std::move(work), stream.index, stream.device, std::move(clock), std::move(after)});
}

bool Streams::advance(const OperationPointer& target) {
  std::vector<OperationPointer> path;
  if (target) path.push_back(target);
  while (!path.empty()) {
    Operation& operation = *path.back();
    std::erase_if(operation.dependencies,
                  [](const OperationPointer& dependency) { return dependency->done; });
    if (!operation.dependencies.empty()) {
      path.push_back(operation.dependencies.front());
      continue;
    }
    if (operation.work.ready && !operation.work.ready()) return false;
    if (operation.work.run) {
      const std::string name =
          text(operation.work.name, " on device ", operation.device, ", stream ", operation.stream);
      the<RaceDetector>().begin_operation(name, operation.stream, operation.clock);
      the<Whereabouts>().describe = [&] { return std::string(name); };
      operation.work.run();
      the<Whereabouts>().describe = nullptr;
      ++activity;
      changed_.notify_all();
    }
    operation.work.run = nullptr;
    operation.work.ready = nullptr;
    operation.done = true;
    path.pop_back();
  }
  return true;
}

void Streams::wait_until(const std::function<bool()>& done,
                         const std::function<std::string()>& what, double patience) {
  ActivityWatch watch;
  double busy_at = seconds_of(CLOCK_MONOTONIC);
  changed_.notify_all();
  while (!done()) {
    const std::uint64_t before = activity;
    serve_other_ranks();
    if (activity != before) continue;
    if (watch.stirred() || other_processes_busy()) busy_at = seconds_of(CLOCK_MONOTONIC);
    if (seconds_of(CLOCK_MONOTONIC) > busy_at + patience)
      fault("absent rank", what(), ", and every rank is idle. A real machine hangs here");
    const double start = seconds_of(CLOCK_THREAD_CPUTIME_ID);
    changed_.wait_for(mutex, std::chrono::milliseconds(2));
    the<Polling>().seconds += seconds_of(CLOCK_THREAD_CPUTIME_ID) - start;
  }
}

void Streams::wait(const OperationPointer& target) {
  if (!target) return;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): other threads replace `last`
  const OperationPointer held = target;
  wait_until([&] { return advance(held); },
             [&] { return text("device ", held->device, " waits for a collective"); },
             settings().patience);
  host_clock_.join(held->clock);
}

bool Streams::query(const OperationPointer& target) {
  if (!target) return true;
  if (!std::exchange(target->queried, true) && !target->done) return false;
  if (!advance(target)) {
    serve_other_ranks();
    return false;
  }
  host_clock_.join(target->clock);
  // A spell of polling is one synchronisation, however many calls it takes.
  if (std::exchange(given_work_.at(static_cast<std::size_t>(target->device)), false))
    ++the<Counts>().on(target->device).host_synchronisations;
  return true;
}

void Streams::synchronise(Stream& stream) {
  if (stream.capture)
    fault("illegal during capture", "the host waited for a stream that is being captured");
  ++the<Counts>().on(stream.device).host_synchronisations;
  wait(stream.legacy ? enqueue(stream, {"a synchronisation"}) : stream.last);
}

void Streams::synchronise_device(int device) {
  ++the<Counts>().on(device).host_synchronisations;
  for (const Stream* stream : on_device(device)) wait(stream->last);
}

void Streams::check_blocking_call(const char* call) const {
  for (const auto& stream : streams_) {
    const Capture* const capture = stream->capture.get();
    if (capture == nullptr) continue;
    if (capture->mode == 0 || (capture->mode == 1 && capture->thread == std::this_thread::get_id()))
      fault("illegal during capture", call, " was called while a stream is being captured");
  }
  if (settings().pedantic && collective_half_posted()) {
    fault("blocking call during a collective", call,
          " was called while some ranks have posted a collective and others have not");
  }
}

}  // namespace gpusim
