#pragma once

// What a data file may hold. docs/files.md lists the same.

#include <cstddef>
#include <cstdint>

namespace costate::program::limits {

inline constexpr std::int64_t rows = 2'000'000'000;
inline constexpr std::size_t columns = std::size_t{1} << 20;
inline constexpr std::int64_t values = std::int64_t{1} << 32;
inline constexpr std::size_t line_bytes = std::size_t{32} << 20;
inline constexpr std::size_t npy_header_bytes = std::size_t{64} << 10;
/// The lines from which a text file's dialect is learned. Its header must be among them.
inline constexpr std::size_t dialect_lines = 1000;

}  // namespace costate::program::limits
