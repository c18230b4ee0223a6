#include "data/input.hpp"

#include <memory>

namespace costate::program {

Input Input::open(const std::string& path) {
  const auto file = std::make_shared<detail::InputFile>(path);
  return {path, [file](char* buffer, std::size_t size) { return file->read(buffer, size); },
          file->size()};
}

std::string_view Input::peek(std::size_t count) {
  constexpr std::size_t piece = std::size_t{64} << 10;
  while (buffer_.size() - start_ < count && reader_) {
    buffer_.erase(0, std::exchange(start_, 0));
    const std::size_t held = buffer_.size();
    buffer_.resize(held + piece);
    buffer_.resize(held + reader_(&buffer_[held], piece));
    if (buffer_.size() == held) reader_ = nullptr;
  }
  return std::string_view(buffer_).substr(start_);
}

}  // namespace costate::program
