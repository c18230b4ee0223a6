#pragma once

#include <costate/errors.hpp>
#include <costate/sharding/workers/barrier.hpp>
#include <costate/sharding/workers/communicator.hpp>

#include <algorithm>
#include <cfenv>
#include <cstddef>
#include <functional>
#include <system_error>
#include <thread>
#include <vector>

namespace costate::detail {

/// Threads that run one function side by side and can all-reduce. The caller is the first.
class ThreadGroup {
 public:
  explicit ThreadGroup(int size) : barrier_(size), buffers_(static_cast<std::size_t>(size)) {
    threads_.reserve(buffers_.size());
    try {
      for (int rank = 1; rank < size; ++rank) threads_.emplace_back([this, rank] { serve(rank); });
    } catch (const std::system_error& error) {
      stop();
      throw Error(message("Cpu: could not start ", size, " threads: ", error.what()));
    }
  }
  ThreadGroup(const ThreadGroup&) = delete;
  ThreadGroup& operator=(const ThreadGroup&) = delete;
  ~ThreadGroup() { stop(); }

  [[nodiscard]] int size() const { return static_cast<int>(buffers_.size()); }

  /// Calls `work(rank, communicator)` on every thread. It must not throw.
  template <class Work>
  void run(const Work& work) {
    work_ = std::cref(work);  // A reference fits inside std::function, so nothing is allocated.
    std::fegetenv(&environment_);
    barrier_.arrive_and_wait();
    take_part(0);
  }

 private:
  class Member final : public Communicator {
   public:
    Member(ThreadGroup& group, int rank) : group_(group), rank_(static_cast<std::size_t>(rank)) {}

    void all_reduce_max(std::span<std::int32_t> values) override {
      all_reduce(values, std::ranges::max);
    }
    void all_reduce_sum(std::span<std::int64_t> values) override {
      all_reduce(values, std::plus<>{});
    }

   private:
    // Each thread reduces its own slice of everybody's buffer.
    template <class Word, class Op>
    void all_reduce(std::span<Word> values, Op op) {
      std::vector<void*>& buffers = group_.buffers_;
      buffers[rank_] = values.data();
      group_.barrier_.arrive_and_wait();
      const std::size_t begin = values.size() * rank_ / buffers.size();
      const std::size_t end = values.size() * (rank_ + 1) / buffers.size();
      for (std::size_t other = 0; other < buffers.size(); ++other) {
        const Word* const theirs = static_cast<Word*>(buffers[other]);
        if (other == rank_) continue;
        for (std::size_t i = begin; i < end; ++i) values[i] = op(values[i], theirs[i]);
      }
      for (std::size_t other = 0; other < buffers.size(); ++other) {
        if (other == rank_) continue;
        std::copy(values.data() + begin, values.data() + end,
                  static_cast<Word*>(buffers[other]) + begin);
      }
      group_.barrier_.arrive_and_wait();
    }

    ThreadGroup& group_;
    std::size_t rank_;
  };

  void take_part(int rank) {
    Member member(*this, rank);
    work_(rank, member);
    barrier_.arrive_and_wait();
  }

  void serve(int rank) {
    for (barrier_.arrive_and_wait(); !stopping_; barrier_.arrive_and_wait()) {
      // The caller's rounding mode and treatment of subnormals must hold for every tile.
      std::fesetenv(&environment_);
      take_part(rank);
    }
  }

  void stop() {
    stopping_ = true;
    barrier_.arrive(size() - static_cast<int>(threads_.size()));
    for (std::thread& thread : threads_) thread.join();
  }

  Barrier barrier_;
  std::vector<void*> buffers_;
  std::vector<std::thread> threads_;
  std::function<void(int, Communicator&)> work_;
  std::fenv_t environment_{};
  bool stopping_ = false;
};

}  // namespace costate::detail
