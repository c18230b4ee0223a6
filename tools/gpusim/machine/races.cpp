#include "machine/races.hpp"

#include <algorithm>

#include "machine/stop.hpp"

namespace gpusim {

void VectorClock::tick(std::size_t stream) {
  ticks.resize(std::max(ticks.size(), stream + 1));
  ++ticks[stream];
}

void VectorClock::join(const VectorClock& other) {
  ticks.resize(std::max(ticks.size(), other.ticks.size()));
  for (std::size_t i = 0; i < other.ticks.size(); ++i)
    ticks[i] = std::max(ticks[i], other.ticks[i]);
}

void RaceDetector::begin_operation(std::string name, std::size_t stream, VectorClock clock) {
  if (now_ > 0xF0000000) unsupported("a run with this many barriers");
  device_fences_.clear();
  merged_sets_.clear();
  known_settled_ = 0;
  begin_block();
  operation_start_ = now_;
  operations_.push_back({now_, stream, clock.at(stream), std::move(name)});
  clock_ = std::move(clock);
}

void RaceDetector::begin_block() {
  earlier_block_fenced_ =
      !device_fences_.empty() && (earlier_block_fenced_ || device_fences_[block_start_] != 0);
  barrier();
  block_start_ = now_;
  device_fences_[now_] = 0;
  acquired_ = false;
}

void RaceDetector::warp_barrier(unsigned thread, std::uint32_t lanes) {
  ++now_;
  for (unsigned lane = 0; lane < 32; ++lane) {
    if ((lanes >> lane & 1U) != 0) warp_barrier_times_.at(thread).at(lane) = now_;
  }
}

void RaceDetector::fence(bool whole_device) {
  block_fence_time_ = ++now_;
  if (whole_device) device_fences_[block_start_] = now_;
}

std::uint32_t RaceDetector::operation_at(std::uint32_t time) const {
  // Neighbouring accesses meet the same few operations, and a long run has millions.
  Lookup& recent = lookups_[time % lookups_.size()];
  if (recent.time != time) {
    const auto after = std::ranges::upper_bound(operations_, time, {}, &Operation::start);
    recent = {time, static_cast<std::uint32_t>(after - operations_.begin() - 1)};
  }
  return recent.operation;
}

bool RaceDetector::follows(std::uint32_t operation) const {
  return clock_.at(operations_[operation].stream) >= operations_[operation].tick;
}

bool RaceDetector::published(std::uint32_t time) const {
  return acquired_ && std::prev(device_fences_.upper_bound(time))->second > time;
}

bool RaceDetector::met_in_warp(std::uint32_t time, unsigned who, unsigned thread) const {
  const unsigned other = who & thread_bits;
  return (who & other_warps) == 0 && other / 32 == thread / 32 &&
         warp_barrier_times_.at(thread).at(other % 32) > time;
}

bool RaceDetector::ordered_in_block(std::uint32_t time, unsigned who, unsigned thread) const {
  if (time < barrier_time_ || (acquired_ && block_fence_time_ > time)) return true;
  return ((who & thread_bits) == thread && (who & other_lanes) == 0) ||
         met_in_warp(time, who, thread);
}

void RaceDetector::check_operation(std::uint32_t operation, Access access, const char* now,
                                   const char* before) const {
  if (follows(operation)) return;
  fault("race between streams", "a ", now, " of ", hex(access.address), " is not ordered after a ",
        before, " by ", operations_[operation].name, ". An event or a synchronisation is missing");
}

void RaceDetector::check(std::uint32_t time, unsigned who, Access access, const char* now,
                         const char* before) {
  if (time < operation_start_) {
    check_operation(operation_at(time), access, now, before);
    known_settled_ = time;
    return;
  }
  if ((who & access.who & strong) != 0) return;
  const bool other_block = time < block_start_
                               ? !published(time)
                               : (who & other_blocks) != 0 && !(acquired_ && earlier_block_fenced_);
  if (other_block) {
    fault("race between blocks", "a ", now, " of ", hex(access.address), " meets a ", before,
          " by another block of the same launch");
  }
  if (!ordered_in_block(time, who, access.who & thread_bits)) {
    fault(access.shared ? "shared memory race" : "race within a block", "a ", now, " of ",
          hex(access.address), " meets a ", before, " by thread ", who & thread_bits,
          (who & other_lanes) != 0 ? " and others" : "", " with no barrier between");
  }
}

std::uint32_t RaceDetector::readers_with(std::uint32_t set, std::uint32_t time) {
  const std::uint32_t operation = operation_at(time);
  if (set == 0 && follows(operation)) return 0;
  const auto [entry, is_new] = merged_sets_.try_emplace({set, operation}, 0);
  if (is_new) {
    std::vector<std::uint32_t> readers = reader_sets_[set];
    readers.push_back(operation);
    std::erase_if(readers, [&](std::uint32_t reader) { return follows(reader); });
    if (!readers.empty()) {
      entry->second = static_cast<std::uint32_t>(reader_sets_.size());
      reader_sets_.push_back(std::move(readers));
    }
  }
  return entry->second;
}

void RaceDetector::replace_reader(Cell& cell, Access access) {
  unsigned reader = access.who;
  if (cell.read_time >= operation_start_) {
    if (cell.read_time < block_start_ || (cell.reader & other_blocks) != 0) {
      reader = (reader | other_blocks) & (cell.reader | ~unsigned{strong});
    }
  } else if (cell.read_time != 0) {
    cell.earlier_readers = readers_with(cell.earlier_readers, cell.read_time);
  }
  cell.reader = static_cast<std::uint16_t>(reader);
  cell.read_time = now_;
}

void RaceDetector::write(Cell& cell, Access access, bool changes) {
  const bool harmless = !changes && cell.write_time >= block_start_;
  if (!harmless && !settled(cell.write_time))
    check(cell.write_time, cell.writer, access, "write", "write");
  if (!settled(cell.read_time) || (cell.reader & other_blocks) != 0)
    check(cell.read_time, cell.reader, access, "write", "read");
  for (const std::uint32_t reader : reader_sets_[cell.earlier_readers])
    check_operation(reader, access, "write", "read");
  cell = {now_, 0, 0, access.who, 0};
}

}  // namespace gpusim
