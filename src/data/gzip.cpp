#include "data/gzip.hpp"

#include <zlib.h>

#include <algorithm>
#include <memory>
#include <new>

namespace costate::program {
namespace {

// zlib's gzread would pass over a damaged second member without a word.
class Inflation {
 public:
  explicit Inflation(Input packed) : packed_(std::move(packed)) {
    constexpr int gzip_window = MAX_WBITS + 16;
    if (inflateInit2(stream_.get(), gzip_window) != Z_OK) throw std::bad_alloc();
  }

  std::size_t read(char* buffer, std::size_t size) {
    stream_->next_out = reinterpret_cast<Bytef*>(buffer);
    stream_->avail_out = static_cast<uInt>(size);
    while (stream_->avail_out == size && (in_member_ || finds_member())) inflate_some();
    return size - stream_->avail_out;
  }

 private:
  struct End {
    void operator()(z_stream* stream) const {
      inflateEnd(stream);
      std::default_delete<z_stream>()(stream);
    }
  };

  bool finds_member() {
    // Tape archives pad with zeros.
    while (packed_.peek(1).starts_with('\0')) packed_.skip(1);
    inflateReset(stream_.get());
    in_member_ = !packed_.peek(1).empty();
    return in_member_;
  }

  void inflate_some() {
    const std::string_view bytes = packed_.peek(1).substr(0, std::size_t{1} << 20);
    stream_->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream_->avail_in = static_cast<uInt>(bytes.size());
    const int status = inflate(stream_.get(), Z_NO_FLUSH);
    packed_.skip(bytes.size() - stream_->avail_in);
    in_member_ = status != Z_STREAM_END;
    if (status == Z_BUF_ERROR) packed_.fail("the gzip file is cut short.");
    if (status != Z_OK && status != Z_STREAM_END)
      packed_.fail("the gzip file is damaged: ",
                   stream_->msg != nullptr ? stream_->msg : zError(status), ".");
  }

  Input packed_;
  std::unique_ptr<z_stream, End> stream_{new z_stream{}};
  bool in_member_ = true;
};

}  // namespace

Input unpacked(Input input) {
  if (!input.peek(2).starts_with("\x1f\x8b")) return input;
  std::string source = input.source();
  return {std::move(source),
          std::bind_front(&Inflation::read, std::make_shared<Inflation>(std::move(input)))};
}

}  // namespace costate::program
