#pragma once

#include <costate/models/files/files.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace costate::program {

/// Bytes that are read as they are needed, so that a large file is never in memory whole.
class Input {
 public:
  /// Fills some of a buffer and returns how much, which is 0 only at the end.
  using Reader = std::function<std::size_t(char* buffer, std::size_t size)>;

  Input(std::string source, Reader reader, std::optional<std::uintmax_t> size = {})
      : source_(std::move(source)), reader_(std::move(reader)), left_(size) {}
  Input(std::string source, std::string_view bytes)
      : source_(std::move(source)), buffer_(bytes), left_(bytes.size()) {}

  static Input open(const std::string& path);

  /// The next bytes: `count` or more, unless the end comes first. They last until the next peek.
  std::string_view peek(std::size_t count);
  /// Passes bytes that have been peeked at.
  void skip(std::size_t count) {
    start_ += count;
    if (left_) *left_ -= std::min<std::uintmax_t>(count, *left_);
  }

  [[nodiscard]] const std::string& source() const { return source_; }
  /// Unknown for a pipe, and for what is being decoded.
  [[nodiscard]] std::optional<std::uintmax_t> bytes_left() const { return left_; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    detail::fail_file(source_, parts...);
  }
  template <class... Parts>
  [[noreturn]] void fail_at(std::int64_t line, const Parts&... parts) const {
    detail::fail_file(source_ + ':' + std::to_string(line), parts...);
  }

 private:
  std::string source_;
  Reader reader_;  // Null after the end.
  std::string buffer_;
  std::size_t start_ = 0;
  std::optional<std::uintmax_t> left_;
};

}  // namespace costate::program
