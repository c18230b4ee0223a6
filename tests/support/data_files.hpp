#pragma once

// Data files made in memory.

#include <zlib.h>

#include "data/input.hpp"
#include "data/table.hpp"
#include "support/helpers.hpp"

namespace costate::test {

using Names = std::vector<std::string>;

inline program::Table table_in(std::string_view bytes, const Names& columns = {},
                               const program::ReadOptions& options = {}) {
  return read_table(program::Input("f", bytes), {columns}, options);
}

inline testing::AssertionResult refuses(std::string_view bytes, const std::string& part,
                                        const Names& columns = {}) {
  return throws<FileError>(part, [&] { return table_in(bytes, columns); });
}

inline std::string npy_file(const std::string& type, const std::string& order,
                            const std::string& shape, const std::string& data) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(header.size()) + '\0' + header +
         data;
}

inline std::string gzipped(std::string bytes) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

/// With its byte-order mark. `text` is ASCII.
inline std::string in_utf16(std::string_view text, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : text) bytes += {big_endian ? '\0' : letter, big_endian ? letter : '\0'};
  return bytes;
}

}  // namespace costate::test
