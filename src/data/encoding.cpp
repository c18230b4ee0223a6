#include "data/encoding.hpp"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>

namespace costate::program {
namespace {

Input recoded(Input input, const char* encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1)
    input.fail("this system cannot read ", encoding, ". Save the file as UTF-8.");
  const std::shared_ptr<void> converter(opened, iconv_close);
  const auto text = std::make_shared<Input>(std::move(input));
  return {text->source(), [=](char* buffer, std::size_t size) {
            constexpr std::size_t longest_character = 4;
            const std::string_view bytes = text->peek(longest_character);
            if (bytes.empty()) return std::size_t{0};
            char* next = const_cast<char*>(bytes.data());
            std::size_t unread = bytes.size();
            std::size_t room = size;
            iconv(converter.get(), &next, &unread, &buffer, &room);
            if (room == size) text->fail("its ", encoding, " text is damaged or cut short.");
            text->skip(bytes.size() - unread);
            return size - room;
          }};
}

}  // namespace

Input in_utf8(Input input) {
  using namespace std::string_view_literals;
  constexpr std::array marks{
      std::pair{"\xFF\xFE\0\0"sv, "UTF-32LE"}, std::pair{"\0\0\xFE\xFF"sv, "UTF-32BE"},
      std::pair{"\xFF\xFE"sv, "UTF-16LE"}, std::pair{"\xFE\xFF"sv, "UTF-16BE"}};
  for (const auto& [mark, encoding] : marks) {
    if (!input.peek(mark.size()).starts_with(mark)) continue;
    input.skip(mark.size());
    return recoded(std::move(input), encoding);
  }
  while (input.peek(3).starts_with("\xEF\xBB\xBF")) input.skip(3);
  return input;
}

std::string name_in_utf8(const std::string& name) {
  if (std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; })) return name;
  for (const char* encoding : {"UTF-8", "WINDOWS-1252"}) {
    try {
      return std::string(recoded({"", name}, encoding).peek(SIZE_MAX));
    } catch (const FileError&) {
      continue;
    }
  }
  return name;
}

}  // namespace costate::program
