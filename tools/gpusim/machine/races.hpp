#pragma once

// Finds two accesses to the same bytes, one of them a write, with nothing to order them.
//
// Operations run one at a time, and so do the blocks of a kernel. One counter therefore stamps
// every access, and comparing a stamp with the starts of the present operation, block and barrier
// interval tells whose access it was. Earlier operations are ordered by their vector clocks.

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gpusim {

/// For each stream, how many of its operations are known to be complete.
struct VectorClock {
  std::vector<std::uint32_t> ticks;

  void tick(std::size_t stream);
  void join(const VectorClock& other);
  [[nodiscard]] std::uint32_t at(std::size_t stream) const {
    return stream < ticks.size() ? ticks[stream] : 0;
  }
};

/// A thread of a block, and what else is known about its access.
enum Who : std::uint16_t {
  thread_bits = 0x3FF,
  /// Atomic, volatile or relaxed. Two such accesses do not race.
  strong = 0x400,
  // Further readers, beside the one whose thread is recorded.
  other_lanes = 0x800,
  other_warps = 0x1000,
  other_blocks = 0x2000,
};

/// The history of a word or of a byte. All zero means none.
struct Cell {
  std::uint32_t write_time;
  std::uint32_t read_time;
  std::uint32_t earlier_readers;  // A set of operations that read_time's does not follow.
  std::uint16_t writer;
  std::uint16_t reader;
};

struct Access {
  std::uint64_t address;
  std::uint16_t who;
  bool shared;
};

class RaceDetector {
 public:
  void begin_operation(std::string name, std::size_t stream, VectorClock clock);
  void begin_block();
  void barrier() { barrier_time_ = ++now_; }
  /// Orders what `lanes` of its warp have done before what `thread` does next.
  void warp_barrier(unsigned thread, std::uint32_t lanes);
  /// A fence publishes what its block has done so far, to whoever then reads something strongly.
  void fence(bool whole_device);
  void acquire() { acquired_ = true; }

  void read(Cell& cell, Access access) {
    if (!settled(cell.write_time)) check(cell.write_time, cell.writer, access, "read", "write");
    // A reader stands in for earlier ones of its warp that it has met since.
    if (cell.read_time >= barrier_time_ &&
        (cell.read_time == now_ ||
         !met_in_warp(cell.read_time, cell.reader, access.who & thread_bits))) {
      const unsigned differs = (cell.reader ^ access.who) & thread_bits;
      const unsigned others = (differs >= 32 ? other_warps : 0) | (differs != 0 ? other_lanes : 0);
      cell.reader =
          static_cast<std::uint16_t>((cell.reader | others) & (access.who | ~unsigned{strong}));
      cell.read_time = now_;
    } else {
      replace_reader(cell, access);
    }
  }

  /// `changes` is false if the bytes stay the same, which threads of a block may do side by side.
  void write(Cell& cell, Access access, bool changes);

 private:
  struct Operation {
    std::uint32_t start;
    std::size_t stream;
    std::uint32_t tick;
    std::string name;
  };

  /// Whether an access at `time` is known at a glance to come before the present one.
  [[nodiscard]] bool settled(std::uint32_t time) const {
    return (time >= block_start_ && time < barrier_time_) || time == 0 || time == known_settled_;
  }
  [[nodiscard]] std::uint32_t operation_at(std::uint32_t time) const;
  [[nodiscard]] bool follows(std::uint32_t operation) const;
  [[nodiscard]] bool published(std::uint32_t time) const;
  [[nodiscard]] bool met_in_warp(std::uint32_t time, unsigned who, unsigned thread) const;
  [[nodiscard]] bool ordered_in_block(std::uint32_t time, unsigned who, unsigned thread) const;
  void check(std::uint32_t time, unsigned who, Access access, const char* now, const char* before);
  void check_operation(std::uint32_t operation, Access access, const char* now,
                       const char* before) const;
  void replace_reader(Cell& cell, Access access);
  std::uint32_t readers_with(std::uint32_t set, std::uint32_t time);

  std::uint32_t now_ = 0;
  std::uint32_t operation_start_ = 0;
  std::uint32_t block_start_ = 0;
  std::uint32_t barrier_time_ = 0;
  std::uint32_t known_settled_ = 0;
  std::uint32_t block_fence_time_ = 0;
  bool acquired_ = false;
  bool earlier_block_fenced_ = false;
  std::array<std::array<std::uint32_t, 32>, 1024> warp_barrier_times_{};  // By thread and lane.
  std::map<std::uint32_t, std::uint32_t>
      device_fences_;  // From each block's start to its last fence.
  VectorClock clock_;
  std::vector<Operation> operations_;
  struct Lookup {
    std::uint32_t time;
    std::uint32_t operation;
  };
  mutable std::array<Lookup, 1024> lookups_{};
  std::vector<std::vector<std::uint32_t>> reader_sets_{{}};
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> merged_sets_;
};

}  // namespace gpusim
