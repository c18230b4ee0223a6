#pragma once

// What processes settle among themselves: who has which rows, and whether anyone has failed.

#include <costate/errors.hpp>
#include <costate/sharding/arguments/rows.hpp>
#include <costate/sharding/workers/processes.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <exception>
#include <string>
#include <type_traits>
#include <vector>

namespace costate::detail {

/// Gives every process the `value` of process `root`. Adding zeros to it changes no bit.
template <class Value>
void broadcast(ProcessGroup& group, int root, Value& value) {
  static_assert(std::is_trivially_copyable_v<Value>);
  std::array<std::int64_t, (sizeof value + 7) / 8> words{};
  if (group.place().rank == root) std::memcpy(words.data(), &value, sizeof value);
  group.all_reduce_sum(words);
  std::memcpy(static_cast<void*>(&value), words.data(), sizeof value);
}

/// Every process's `own`, in the order of their ranks.
inline std::vector<std::int64_t> gather(ProcessGroup& group, std::int64_t own) {
  std::vector<std::int64_t> all(static_cast<std::size_t>(group.place().size));
  all[static_cast<std::size_t>(group.place().rank)] = own;
  group.all_reduce_sum(all);
  return all;
}

inline bool holds_anywhere(const Processes& processes, bool condition) {
  std::array<std::int32_t, 1> flag{condition ? 1 : 0};
  if (ProcessGroup* const group = group_of(processes)) group->all_reduce_max(flag);
  return flag[0] != 0;
}

/// An exception as plain data.
class ErrorRecord {
 public:
  ErrorRecord() = default;
  ErrorRecord(const std::exception_ptr& error, int rank) {
    try {
      std::rethrow_exception(error);
    } catch (const SolveError& solve) {
      row_ = solve.row();
      report_ = {solve.status(), solve.time()};
      keep(Kind::solve, message("rank ", rank, ": ", solve.what()));
    } catch (const std::exception& other) {
      keep(kind_of(other), message("rank ", rank, ": ", other.what()));
    } catch (...) {
      keep(Kind::other, message("rank ", rank, " threw an unknown exception."));
    }
  }

  [[noreturn]] void raise() const {
    const std::string text = text_.data();
    if (kind_ == Kind::solve) throw Access::make<SolveError>(Error(text), row_, report_);
    if (kind_ == Kind::usage) throw UsageError(text);
    if (kind_ == Kind::file) throw FileError(text);
    if (kind_ == Kind::device) throw DeviceError(text);
    throw Error(text);
  }

 private:
  enum class Kind : std::uint8_t { other, usage, file, device, solve };

  static Kind kind_of(const std::exception& error) {
    if (dynamic_cast<const UsageError*>(&error) != nullptr) return Kind::usage;
    if (dynamic_cast<const FileError*>(&error) != nullptr) return Kind::file;
    return dynamic_cast<const DeviceError*>(&error) != nullptr ? Kind::device : Kind::other;
  }

  void keep(Kind kind, const std::string& text) {
    kind_ = kind;
    text.copy(text_.data(), text_.size() - 1);
  }

  Kind kind_ = Kind::other;
  Index row_ = 0;
  RowReport report_;
  std::array<char, 2048> text_{};
};

/// If any process has an `error`, all of them throw that of the lowest such rank.
inline void share_error(ProcessGroup& group, const std::exception_ptr& error) {
  const auto place = group.place();
  std::array<std::int32_t, 1> precedence{error ? place.size - place.rank : 0};
  group.all_reduce_max(precedence);
  if (precedence[0] == 0) return;
  ErrorRecord record = error ? ErrorRecord(error, place.rank) : ErrorRecord();
  broadcast(group, place.size - precedence[0], record);
  record.raise();
}

/// Runs `action`, which must not use `processes`. If it throws on any process, it does on all.
template <class Action>
void together(const Processes& processes, const Action& action) {
  ProcessGroup* const group = group_of(processes);
  std::exception_ptr error;
  try {
    action();
  } catch (...) {
    if (group == nullptr) throw;
    error = std::current_exception();
  }
  if (group != nullptr) share_error(*group, error);
}

/// Tells apart inputs that differ by accident (FNV-1a, a word at a time).
class Fingerprint {
 public:
  void add(double value) {
    hash_ = std::rotl((hash_ ^ std::bit_cast<std::uint64_t>(value)) * 0x100000001B3, 29);
  }
  template <class... Values>
  void add_each(Values... values) {
    (add(static_cast<double>(values)), ...);
  }
  template <class Values>
  void add_all(const Values& values) {
    for (const auto value : values) add(static_cast<double>(value));
  }

  [[nodiscard]] std::int64_t value() const { return std::bit_cast<std::int64_t>(hash_); }

  /// Throws on every process unless all of them have added the same.
  void require_shared(ProcessGroup& group, const char* operation, const char* what) const {
    const std::vector<std::int64_t> all = gather(group, value());
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      require(all[rank] == all[0], operation, ": ranks 0 and ", rank, " differ in their ", what,
              ". Give every process the same.");
    }
  }

 private:
  std::uint64_t hash_ = 0xCBF29CE484222325;
};

}  // namespace costate::detail
