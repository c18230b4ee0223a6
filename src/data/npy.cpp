#include "data/npy.hpp"

#include <charconv>
#include <vector>

#include "data/array.hpp"
#include "data/limits.hpp"

namespace costate::program {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// The header is a Python dict. This gives its text from the value of `key` on.
std::string_view value_of(const Input& input, std::string_view header, std::string_view key) {
  const std::size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) input.fail("the .npy header has no ", key, ".");
  return header.substr(start);
}

std::vector<Index> parse_shape(const Input& input, std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos)
    input.fail("the .npy shape is damaged.");
  std::vector<Index> shape;
  for (std::size_t at = 1; (at = text.find_first_not_of(", L", at)) < end;) {
    const auto parsed = std::from_chars(text.data() + at, text.data() + end, shape.emplace_back());
    if (parsed.ec != std::errc{} || shape.back() < 0) input.fail("the .npy shape is damaged.");
    at = static_cast<std::size_t>(parsed.ptr - text.data());
  }
  return shape;
}

std::string take_header(Input& input) {
  if (!is_npy(input)) input.fail("this is not a .npy file.");
  constexpr std::size_t length_at = magic.size() + 2;
  const std::string_view bytes = input.peek(length_at + 4);
  if (bytes.size() < length_at + 4) input.fail("the file ends inside its header.");
  const int version = static_cast<unsigned char>(bytes[magic.size()]);
  if (version < 1 || version > 3) input.fail(".npy format version ", version, " is not known.");
  const auto length = static_cast<std::size_t>(
      element_type(version == 1 ? "u2" : "u4")->decode(&bytes[length_at], false));
  if (length > limits::npy_header_bytes)
    input.fail("its header claims ", length, " bytes, and the limit is ", limits::npy_header_bytes,
               ".");
  input.skip(length_at + (version == 1 ? 2 : 4));
  const std::string header(input.peek(length).substr(0, length));
  if (header.size() < length) input.fail("the file ends inside its header.");
  input.skip(length);
  return header;
}

}  // namespace

bool is_npy(Input& input) { return input.peek(magic.size()).starts_with(magic); }

Table parse_npy(Input& input) {
  const std::string header = take_header(input);
  if (value_of(input, header, "descr").starts_with('['))
    input.fail("the array has named fields. Save a plain array of numbers, or CSV.");
  std::string_view description = value_of(input, header, "descr").substr(1);
  description = description.substr(0, description.find_first_of("'\""));
  const ElementType* const type =
      description.find_first_of("<>|=") == 0 ? element_type(description.substr(1)) : nullptr;
  if (type == nullptr)
    input.fail("the array has dtype ", quote(description), ". Save it as float32 or float64.");
  const std::string_view order = value_of(input, header, "fortran_order");
  const bool by_columns = order.starts_with("True");
  if (!by_columns && !order.starts_with("False")) input.fail("the .npy fortran_order is damaged.");

  const std::vector<Index> shape = parse_shape(input, value_of(input, header, "shape"));
  return decode_array(input, {shape, type, description.starts_with('>'), by_columns});
}

}  // namespace costate::program
