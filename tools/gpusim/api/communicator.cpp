#include "api/communicator.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>
#include <span>
#include <utility>

namespace gpusim {

/// Lives in shared memory, which starts as zeros. The data slots follow it.
struct Clique {
  static constexpr std::size_t backlog = 1024;
  static constexpr std::size_t slot_bytes = std::size_t{1} << 28;

  struct Rank {
    std::atomic<pid_t> process;
    std::atomic<int> device;
    std::atomic<std::uint64_t> posted;
    std::atomic<std::uint64_t> arrived;
    std::atomic<std::int64_t> idle_at;  // When its process was last seen doing nothing.
    std::atomic<bool> left;
    std::atomic<bool> lost;
    std::array<Signature, backlog> signatures;
  };

  std::atomic<int> size;
  std::atomic<std::uint64_t> broken_at;  // The collective that was made to fail; 0 if none.
  std::array<Rank, max_devices> all;

  [[nodiscard]] bool broken_by(std::uint64_t sequence) const {
    return broken_at != 0 && sequence >= broken_at;
  }
  std::span<Rank> ranks() { return {all.data(), static_cast<std::size_t>(size.load())}; }
  Rank& operator[](int rank) { return all.at(static_cast<std::size_t>(rank)); }
};

namespace {

using Local = std::vector<std::shared_ptr<Communicator>>;

constexpr std::size_t header_bytes = std::size_t{1} << 20;
static_assert(sizeof(Clique) <= header_bytes);

std::int64_t milliseconds_now() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

Clique* open_clique(const std::string& name) {
  constexpr std::size_t bytes = header_bytes + 2 * Clique::slot_bytes * max_devices;  // Sparse.
  if (!name.starts_with("/gpusim-"))
    fault("invalid NCCL usage", "the unique id did not come from ncclGetUniqueId");
  const int file = shm_open(name.c_str(), O_RDWR | O_CREAT, 0600);
  void* const memory =
      file < 0 || ftruncate(file, bytes) != 0
          ? MAP_FAILED
          : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  if (memory == MAP_FAILED) unsupported("NCCL without POSIX shared memory");
  close(file);
  return static_cast<Clique*>(memory);
}

/// A process that has died but has not been waited for still takes signals, so this asks /proc.
bool is_running(pid_t process) {
  std::string status;
  std::getline(std::ifstream(text("/proc/", process, "/stat")), status);
  return !status.empty() && status.at(status.rfind(')') + 2) != 'Z';
}

std::string describe(const Signature& signature) {
  constexpr std::array names{"ncclAllReduce", "ncclReduce", "ncclReduceScatter", "ncclBroadcast",
                             "ncclAllGather"};
  return text(names.at(static_cast<std::size_t>(signature.collective)), " with count ",
              signature.count, ", type ", signature.type, ", operator ", signature.operation,
              ", root ", signature.root);
}

}  // namespace

Communicator::Communicator(const ncclUniqueId& id, int rank_count, int own_rank, int own_device,
                           bool blocks)
    : ranks(rank_count),
      rank(own_rank),
      device(own_device),
      blocking(blocks),
      name_(id.internal, strnlen(id.internal, sizeof id.internal)),
      clique_(open_clique(name_)) {}

void Communicator::join() {
  int agreed = 0;
  if (!clique_->size.compare_exchange_strong(agreed, ranks) && agreed != ranks)
    fault("NCCL mismatch", "ranks gave sizes ", agreed, " and ", ranks);
  Clique::Rank& own = (*clique_)[rank];
  own.device = device;
  if (own.process.exchange(getpid()) != 0)
    fault("invalid NCCL usage", "rank ", rank, " joined twice");
  the<Local>().push_back(shared_from_this());
  for (const Clique::Rank& other : clique_->ranks()) {
    if (&other != &own && other.process != 0 && other.device == device) {
      shm_unlink(name_.c_str());
      fault("invalid NCCL usage", "two ranks use device ", device);
    }
  }
  if (std::ranges::all_of(clique_->ranks(),
                          [](const Clique::Rank& other) { return other.process != 0; }))
    shm_unlink(name_.c_str());
}

bool Communicator::is_remote(int other) const {
  const pid_t process = (*clique_)[other].process;
  return process != 0 && process != getpid();
}

ncclResult_t Communicator::failure() const {
  if (clique_->broken_by((*clique_)[rank].posted) || (*clique_)[rank].lost) return ncclSystemError;
  for (int other = 0; other < ranks; ++other) {
    const Clique::Rank& peer = (*clique_)[other];
    // A rank that has done its part of everything this one asked for is free to go.
    const bool needed = peer.arrived < (*clique_)[rank].posted;
    if (peer.lost && needed) return ncclRemoteError;
    if (needed && is_remote(other) && !peer.left && !is_running(peer.process))
      return ncclRemoteError;
  }
  return ncclSuccess;
}

std::string Communicator::laggards() const {
  std::string list;
  for (int other = 0; other < ranks; ++other) {
    const Clique::Rank& peer = (*clique_)[other];
    if (peer.process == 0 || peer.posted < (*clique_)[rank].posted)
      list += text(list.empty() ? "" : ", ", other);
  }
  return list;
}

void Communicator::compare_signatures() {
  for (; compared_ < (*clique_)[rank].posted; ++compared_) {
    const Signature& own = (*clique_)[rank].signatures.at(compared_ % Clique::backlog);
    for (int other = 0; other < ranks; ++other) {
      const Signature& theirs = (*clique_)[other].signatures.at(compared_ % Clique::backlog);
      if (theirs != own)
        fault("NCCL mismatch", "collective ", compared_ + 1, " is ", describe(own), " on rank ",
              rank, ", but ", describe(theirs), " on rank ", other);
    }
  }
}

void Communicator::hold(Stream& stream) {
  ++stream.calls_in_progress;
  held_.push_back(&stream);
}

void Communicator::release_streams() {
  for (Stream* stream : std::exchange(held_, {})) --stream->calls_in_progress;
  in_progress = false;
}

ncclResult_t Communicator::poll() {
  const ncclResult_t result = failure();
  if (result == ncclSuccess && !laggards().empty()) return ncclInProgress;
  if (result == ncclSuccess) compare_signatures();
  release_streams();
  return result;
}

ncclResult_t Communicator::await() {
  const bool joining = (*clique_)[rank].posted == 0;
  ncclResult_t result = ncclInProgress;
  // A process that has yet to join cannot show that it is busy, so it is given longer.
  the<Streams>().wait_until([&] { return (result = poll()) != ncclInProgress; },
                            [&] {
                              shm_unlink(name_.c_str());
                              return text("rank ", rank, " waits for rank ", laggards(),
                                          joining ? " to join" : " to post a collective");
                            },
                            settings().patience * (joining ? 5 : 1));
  return result;
}

bool Communicator::inject_fault(std::uint64_t sequence) {
  if (std::cmp_equal(sequence, settings().fail_collective)) clique_->broken_at = sequence;
  if (rank != settings().kill_rank || !std::cmp_equal(sequence, settings().kill_at_collective))
    return false;
  for (int other = 0; other < ranks; ++other) {
    if (is_remote(other)) static_cast<void>(std::raise(SIGKILL));
  }
  return (*clique_)[rank].lost = true;
}

void Communicator::post(Stream& stream, const Signature& signature, const void* send,
                        void* receive) {
  Clique::Rank& own = (*clique_)[rank];
  const std::uint64_t sequence = own.posted + 1;
  const std::size_t bytes = signature.count * element_size(signature.type);
  if (sequence - compared_ > Clique::backlog / 2) unsupported("a group of this many collectives");
  if (bytes * static_cast<std::size_t>(ranks) > Clique::slot_bytes)
    unsupported("a collective of ", bytes, " bytes");
  if (own.lost || inject_fault(sequence)) return;
  own.signatures.at((sequence - 1) % Clique::backlog) = signature;
  own.posted = sequence;
  ++the<Counts>().on(device).collective_calls;
  the<Counts>().on(device).collective_bytes += bytes;

  const auto self = shared_from_this();
  const std::string name = describe(signature);
  contributions_.emplace_back(
      sequence, the<Streams>().enqueue(
                    stream, {name, [=] { self->contribute(signature, send, sequence); }}, {last_}));
  last_ = the<Streams>().enqueue(
      stream, {name, [=] { self->collect(signature, receive, sequence); },
               [=] {
                 const auto arrived = [&](const Clique::Rank& other) {
                   return other.arrived >= sequence;
                 };
                 return self->aborted_ || (!self->clique_->broken_by(sequence) &&
                                           std::ranges::all_of(self->clique_->ranks(), arrived));
               }});
}

// Two slots a rank suffice: nobody reaches collective k + 2 before everybody has finished k.
std::byte* Communicator::slot(int of_rank, std::uint64_t sequence) const {
  return reinterpret_cast<std::byte*>(clique_) + header_bytes +
         (2 * static_cast<std::size_t>(of_rank) + sequence % 2) * Clique::slot_bytes;
}

void Communicator::contribute(const Signature& signature, const void* send,
                              std::uint64_t sequence) {
  if (aborted_) return;
  if (signature.collective != Collective::broadcast || rank == signature.root) {
    const std::size_t size = element_size(signature.type);
    const std::size_t bytes =
        size * signature.count *
        (signature.collective == Collective::reduce_scatter ? static_cast<std::size_t>(ranks) : 1);
    Region& region = the<Memory>().reach(address_of(send), bytes, device);
    // Bytes that are only moved may hold the padding of structs.
    const bool moved = signature.collective == Collective::broadcast ||
                       signature.collective == Collective::all_gather;
    const std::size_t piece = moved ? bytes : size;
    for (std::size_t at = 0; at < bytes; at += piece)
      region.load(address_of(send) + at, slot(rank, sequence) + at, piece);
  }
  (*clique_)[rank].arrived = sequence;
}

void Communicator::collect(const Signature& signature, void* receive, std::uint64_t sequence) {
  if (aborted_ || (signature.collective == Collective::reduce && rank != signature.root)) return;
  const std::size_t bytes = signature.count * element_size(signature.type);
  std::vector<const std::byte*> inputs;
  std::vector<std::byte> result;
  for (int other = 0; other < ranks; ++other) {
    inputs.push_back(slot(other, sequence));
    if (signature.collective == Collective::all_gather ||
        (signature.collective == Collective::broadcast && other == signature.root)) {
      result.insert(result.end(), inputs.back(), inputs.back() + bytes);
    }
  }
  if (signature.collective == Collective::reduce_scatter) {
    result = reduce(signature, inputs, signature.count * static_cast<std::size_t>(rank),
                    signature.count * inputs.size());
  } else if (result.empty()) {
    result = reduce(signature, inputs, 0, signature.count);
  }
  store_array(receive, result, device);
}

/// Runs this rank's stream as far as the collectives that some other rank is waiting in.
void Communicator::serve() {
  std::uint64_t wanted = 0;
  for (const Clique::Rank& other : clique_->ranks())
    wanted = std::max(wanted, other.arrived.load());
  while (!contributions_.empty() && contributions_.front().first <= wanted &&
         the<Streams>().advance(contributions_.front().second)) {
    contributions_.pop_front();
  }
}

void Communicator::close(bool abort) {
  aborted_ = abort;
  if (abort) {
    (*clique_)[rank].lost = true;
    shm_unlink(name_.c_str());
  } else {
    the<Streams>().wait(last_);
  }
  release_streams();
  (*clique_)[rank].left = true;
  std::erase(the<Local>(), shared_from_this());
}

template <class Test>
bool Communicator::any_peer(Test test) {
  return std::ranges::any_of(the<Local>(), [&](const auto& own) {
    for (int other = 0; other < own->ranks; ++other) {
      if (test(*own, other, (*own->clique_)[other])) return true;
    }
    return false;
  });
}

void Communicator::install_hooks() {
  static bool installed = false;
  if (std::exchange(installed, true)) return;
  auto& streams = the<Streams>();
  streams.serve_other_ranks = [] {
    for (const auto& own : the<Local>()) own->serve();
  };
  streams.other_processes_busy = [] {
    return any_peer([](const Communicator& own, int other, const Clique::Rank& peer) {
      // A process that is inside a long kernel cannot report, but is not asleep either.
      return own.is_remote(other) && is_running(peer.process) && !peer.left &&
             milliseconds_now() - peer.idle_at > 500;
    });
  };
  streams.collective_half_posted = [] {
    return any_peer([](const Communicator& own, int /*other*/, const Clique::Rank& peer) {
      return peer.posted != (*own.clique_)[own.rank].posted && own.failure() == ncclSuccess &&
             !peer.lost;
    });
  };

  // A real device goes on while its host is blocked elsewhere, such as in MPI.
  std::thread([&streams] {
    std::int64_t stirred_at = 0;
    for (ActivityWatch watch;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
      const std::scoped_lock lock(streams.mutex);
      if (!any_peer([](const Communicator& own, int other, const Clique::Rank& /*peer*/) {
            return own.is_remote(other);
          }))
        continue;
      streams.serve_other_ranks();
      if (watch.stirred()) stirred_at = milliseconds_now();
      if (milliseconds_now() - stirred_at < 500) continue;
      for (const auto& own : the<Local>()) (*own->clique_)[own->rank].idle_at = milliseconds_now();
    }
  }).detach();
}

}  // namespace gpusim
