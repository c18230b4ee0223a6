#include "data/npy.hpp"

#include <costate/models/detail/files.hpp>

#include <charconv>
#include <vector>

#include "data/array.hpp"

namespace costate::program {
namespace {

using detail::fail_file;

constexpr std::string_view magic = "\x93NUMPY";

/// The header is a Python dict. This gives its text from the value of `key` on.
std::string_view value_of(const std::string& source, std::string_view header,
                          std::string_view key) {
  const std::size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) fail_file(source, "the .npy header has no ", key, ".");
  return header.substr(start);
}

std::vector<Index> parse_shape(const std::string& source, std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos)
    fail_file(source, "the .npy shape is damaged.");
  std::vector<Index> shape;
  for (std::size_t at = 1; (at = text.find_first_not_of(", L", at)) < end;) {
    const auto parsed = std::from_chars(text.data() + at, text.data() + end, shape.emplace_back());
    if (parsed.ec != std::errc{} || shape.back() < 0)
      fail_file(source, "the .npy shape is damaged.");
    at = static_cast<std::size_t>(parsed.ptr - text.data());
  }
  return shape;
}

/// Removes the header from `bytes` and returns it.
std::string_view take_header(const std::string& source, std::string_view& bytes) {
  if (!is_npy(bytes)) fail_file(source, "this is not a .npy file.");
  constexpr std::size_t length_at = magic.size() + 2;
  if (bytes.size() < length_at + 4) fail_file(source, "the file ends inside its header.");
  const int version = static_cast<unsigned char>(bytes[magic.size()]);
  if (version < 1 || version > 3)
    fail_file(source, ".npy format version ", version, " is not known.");
  const auto length = static_cast<std::size_t>(
      element_type(version == 1 ? "u2" : "u4")->decode(&bytes[length_at], false));
  bytes.remove_prefix(length_at + (version == 1 ? 2 : 4));
  if (length > bytes.size()) fail_file(source, "the file ends inside its header.");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return header;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic); }

Table parse_npy(const std::string& source, std::string_view bytes) {
  const std::string_view header = take_header(source, bytes);
  std::string_view description = value_of(source, header, "descr").substr(1);
  description = description.substr(0, description.find_first_of("'\""));
  const ElementType* const type =
      description.find_first_of("<>|=") == 0 ? element_type(description.substr(1)) : nullptr;
  if (type == nullptr) {
    fail_file(source, "the array has dtype ", quote(description),
              ". Save it as float32 or float64.");
  }
  const std::string_view order = value_of(source, header, "fortran_order");
  const bool by_columns = order.starts_with("True");
  if (!by_columns && !order.starts_with("False"))
    fail_file(source, "the .npy fortran_order is damaged.");

  const std::vector<Index> shape = parse_shape(source, value_of(source, header, "shape"));
  return decode_array(source, {shape, type, description.starts_with('>'), by_columns}, bytes);
}

}  // namespace costate::program
