#pragma once

// What one of a GPU's streams keeps between tiles of the layered path.

#include <costate/cuda/layered/queue.hpp>

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <vector>

namespace costate::detail {

/// When to ask the device whether a loop has ended. Asking stalls the stream, and an attempt too
/// many is wasted work, so it first asks where the same loop ended lately.
class PollSchedule {
 public:
  /// `loop` tells this loop from others.
  void begin(const void* loop) {
    constexpr std::size_t most_loops = 4096;
    if (lengths_.size() >= most_loops) lengths_.clear();
    recent_ = &lengths_[loop];
    expected_ = std::min(recent_->last, recent_->before);
    next_ = std::min(expected_, longest_gap);
  }

  [[nodiscard]] bool is_due(int attempt) const { return attempt >= next_; }

  /// Takes in the device's answer: the loop has `needed` so many attempts up to now.
  bool goes_on(int attempt, int needed) {
    if (needed <= attempt) {
      *recent_ = {needed, recent_->last};
      return false;
    }
    next_ = attempt +
            std::clamp(attempt < expected_ ? expected_ - attempt : attempt / 4, 1, longest_gap);
    return true;
  }

 private:
  static constexpr int longest_gap = 8;

  struct Lengths {
    int last = 3;
    int before = 3;
  };

  std::unordered_map<const void*, Lengths> lengths_;
  Lengths* recent_ = nullptr;
  int expected_ = 0;
  int next_ = 0;
};

enum Question : std::uint8_t { single_question, loop_question, question_count };

struct TileStream {
  Queue queue;
  /// Waiting on it frees the core: there may be more streams than cores.
  Event caught_up;
  /// How often a question about the rows has been answered yes, and the host's copy of that. A loop
  /// keeps its count over many attempts, so a single question in between has one of its own.
  Buffer yes_count;
  PinnedBuffer yes_count_on_host;
  Buffer staging;
  std::size_t staging_bytes = 0;
  /// The driver's objects. They stay at one address, which keeps equal launches equal.
  std::vector<std::byte> objects;
  PollSchedule polls;

  TileStream(int device, int compute_capability, bool tf32)
      : queue(device, compute_capability, tf32),
        caught_up(make_event(device, cudaEventDisableTiming | cudaEventBlockingSync)),
        yes_count(device, sizeof(int) * question_count),
        yes_count_on_host(device, sizeof(int) * question_count),
        staging(device) {}

  /// Room for what a step of a gradient stages. The steps of one launch follow each other while
  /// they fit.
  template <class T>
  [[nodiscard]] T* stage(int count) const {
    std::byte* const next = queue.end_of_writes_within(staging.get(), staging_bytes);
    const std::size_t bytes = sizeof(T) * static_cast<std::size_t>(count);
    return reinterpret_cast<T*>(next + bytes <= staging.get() + staging_bytes ? next
                                                                              : staging.get());
  }

  int wait_for_yes_count(Question question) {
    queue.flush();
    record(caught_up, queue.stream());
    check(cudaEventSynchronize(caught_up.get()), "finish its kernels");
    return yes_count_on_host.get<int>()[question];
  }
};

}  // namespace costate::detail
