#pragma once

// Streams are chains of operations, which run only when the host waits for something that depends
// on them. One lock guards the whole machine; a thread lets go of it only while it waits.

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "machine/races.hpp"
#include "machine/settings.hpp"

namespace gpusim {

struct Work {
  std::string name;
  std::function<void()> run = {};
  /// For work that also waits for other ranks.
  std::function<bool()> ready = {};
};

struct Operation {
  Work work;
  std::size_t stream;
  int device;
  VectorClock clock;
  std::vector<std::shared_ptr<Operation>> dependencies;
  bool done = false;
  bool queried = false;
};
using OperationPointer = std::shared_ptr<Operation>;

struct Capture;

struct Stream {
  std::size_t index;
  int device;
  /// Whether it is ordered with the legacy default stream.
  bool blocking;
  bool legacy = false;
  bool destroyed = false;
  /// Non-blocking NCCL calls on it that have not yet been seen to succeed.
  int calls_in_progress = 0;
  OperationPointer last = {};
  std::shared_ptr<Capture> capture = {};
};

/// Something that a call puts on a stream. A graph keeps it, to put it on another later.
using Command = std::function<void(Stream&)>;

struct Capture {
  Stream* origin;
  /// Whose unsafe calls it forbids: 0 for every thread's, 1 for its own thread's, 2 for none.
  int mode;
  std::thread::id thread;
  std::vector<std::pair<const Stream*, Command>> commands = {};
  /// For each stream that takes part, the commands that its next one will follow.
  std::map<Stream*, VectorClock> seen = {};
};

class Streams {
 public:
  Stream& create(int device, bool blocking);
  /// The stream behind a handle, which may be one of the default streams of the current device.
  Stream& resolve(const void* handle);
  [[nodiscard]] std::vector<Stream*> on_device(int device) const;

  /// Runs `command` now, or records it if the stream is being captured.
  static void submit(Stream& stream, const Command& command, bool is_work = true);
  static void submit(Stream& stream, const Work& work);
  OperationPointer enqueue(Stream& stream, Work work, std::vector<OperationPointer> after = {});

  /// Runs what `target` needs. False if something is waiting for another rank.
  bool advance(const OperationPointer& target);
  /// Blocks the host until `target` is done.
  void wait(const OperationPointer& target);
  /// The first query of an operation always finds it unfinished.
  bool query(const OperationPointer& target);
  void synchronise(Stream& stream);
  void synchronise_device(int device);

  /// Blocks until `done`. If all ranks fall idle first, one of them is absent.
  void wait_until(const std::function<bool()>& done, const std::function<std::string()>& what,
                  double patience);
  /// Checks a call that may wait for a whole device, such as an allocation.
  void check_blocking_call(const char* call) const;

  std::mutex mutex;
  /// Grows whenever anything happens.
  std::uint64_t activity = 0;

  // Set by the NCCL stand-in.
  std::function<void()> serve_other_ranks = [] {};
  std::function<bool()> other_processes_busy = [] { return false; };
  std::function<bool()> collective_half_posted = [] { return false; };

 private:
  std::vector<std::unique_ptr<Stream>> streams_;
  std::map<int, Stream*> legacy_;
  VectorClock host_clock_;
  std::array<bool, max_devices> given_work_{};  // Since a query last found the device done.
  std::condition_variable_any changed_;
};

/// Tells whether this process computes or makes CUDA calls.
class ActivityWatch {
 public:
  /// Whether anything of note has happened since the last time it had.
  bool stirred();

 private:
  std::uint64_t activity_ = 0;
  double processor_seconds_ = 0;
};

int& current_device();

/// Holds the machine for one call of the program.
class ApiCall {
 public:
  ApiCall();

 private:
  std::scoped_lock<std::mutex> lock_;
};

}  // namespace gpusim
