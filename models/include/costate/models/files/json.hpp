#pragma once

// Parses the JSON in a file's header, within limits.

#include <costate/models/files/files.hpp>

#include <nlohmann/json.hpp>

#include <utility>
#include <vector>

namespace costate::detail {

// docs/files.md lists these.
inline constexpr std::size_t most_header_bytes = std::size_t{32} << 20;
inline constexpr std::size_t most_json_values = std::size_t{1} << 21;
inline constexpr int most_json_depth = 8;

/// A parsed value takes many times the memory of its text, so they are counted as they come.
inline nlohmann::json parse_json(const std::filesystem::path& path, std::string_view text,
                                 int most_depth = most_json_depth) {
  struct Limits : nlohmann::json::json_sax_t {
    int depth_left = 0;
    std::size_t values = 0;
    bool malformed = false;

    bool count() { return ++values <= most_json_values; }
    bool open() { return count() && --depth_left >= 0; }
    bool close() { return ++depth_left > 0; }

    bool null() override { return count(); }
    bool boolean(bool /*value*/) override { return count(); }
    bool number_integer(number_integer_t /*value*/) override { return count(); }
    bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
    bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
      return count();
    }
    bool string(string_t& /*value*/) override { return count(); }
    bool binary(binary_t& /*value*/) override { return count(); }
    bool key(string_t& /*value*/) override { return true; }
    bool start_object(std::size_t /*size*/) override { return open(); }
    bool start_array(std::size_t /*size*/) override { return open(); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }
    bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                     const nlohmann::json::exception& /*error*/) override {
      malformed = true;
      return false;
    }
  } limits;
  limits.depth_left = most_depth;
  if (!nlohmann::json::sax_parse(text, &limits) && !limits.malformed) {
    fail_file(path, "its header is past the limits of ", most_json_values, " values, nested ",
              most_depth, " deep.");
  }
  return nlohmann::json::parse(text);
}

/// nlohmann's `get` would cut a fraction off, and wrap a number that is too large.
template <class Integer>
Integer integer_in(const nlohmann::json& value) {
  require(value.is_number_unsigned()
              ? std::in_range<Integer>(value.get<std::uint64_t>())
              : value.is_number_integer() && std::in_range<Integer>(value.get<std::int64_t>()),
          "a count in it is not a whole number, or is out of range.");
  return value.get<Integer>();
}

inline std::vector<int> integers_in(const nlohmann::json& list) {
  std::vector<int> values;
  for (const nlohmann::json& value : list) values.push_back(integer_in<int>(value));
  return values;
}

}  // namespace costate::detail
