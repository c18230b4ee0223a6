#pragma once

// A thread's own Tape allocates when that thread first uses it, and whenever it grows. A Solver
// brings the memory instead, so it may be made on one thread and used on another.

#include <costate/autodiff/recorded.hpp>

#include <algorithm>

namespace costate::detail {

template <class V>
class TapeRoom {
  using Memory = typename Tape<V>::Memory;
  using Node = typename Tape<V>::Node;

 public:
  /// While it lives, this thread's tapes use the room.
  class Loan {
   public:
    explicit Loan(TapeRoom& room) : outer_(std::exchange(Tape<V>::lent(), &room.memory_)) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { Tape<V>::lent() = outer_; }

   private:
    Memory* outer_;
  };

  /// Nobody can tell how many operations a functor will take, so this is generous. Pages that are
  /// never touched cost nothing.
  void reserve(std::size_t bytes) {
    const std::size_t nodes = std::clamp<std::size_t>(bytes / sizeof(Node), 1 << 17, 1 << 24);
    memory_ = {std::make_unique_for_overwrite<Node[]>(nodes), static_cast<int>(nodes)};
  }

 private:
  Memory memory_;
};

}  // namespace costate::detail
