#include "data/gzip.hpp"

#include <costate/models/detail/files.hpp>

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

namespace costate::program {

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

std::string gunzip(const std::string& source, std::string_view bytes) {
  constexpr std::size_t most = std::size_t{1} << 32;
  constexpr int gzip_window = MAX_WBITS + 16;
  z_stream stream{};
  if (inflateInit2(&stream, gzip_window) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);

  std::string result;
  std::array<char, 1 << 16> buffer{};
  for (;;) {
    const std::size_t offered = std::min(bytes.size(), buffer.size());
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream.avail_in = static_cast<uInt>(offered);
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    const int status = inflate(&stream, Z_NO_FLUSH);
    bytes.remove_prefix(offered - stream.avail_in);
    result.append(buffer.data(), buffer.size() - stream.avail_out);

    if (result.size() > most)
      detail::fail_file(source, "it unpacks to more than 4 GiB. Unpack it first.");
    if (status == Z_OK) continue;
    if (status == Z_BUF_ERROR) detail::fail_file(source, "the gzip file is cut short.");
    if (status != Z_STREAM_END)
      detail::fail_file(source, "the gzip file is damaged: ",
                        stream.msg != nullptr ? stream.msg : zError(status), ".");
    // Tape archives pad with zeros.
    if (bytes.find_first_not_of('\0') == std::string_view::npos) return result;
    inflateReset(&stream);
  }
}

}  // namespace costate::program
