#include "data/npy.hpp"

#include <costate/models/detail/files.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <vector>

#include "data/table.hpp"

namespace costate::program {
namespace {

using detail::fail_file;

constexpr std::string_view magic = "\x93NUMPY";

template <class Stored>
double decode(const char* bytes, bool big_endian) {
  std::array<char, sizeof(Stored)> own{};
  std::copy_n(bytes, own.size(), own.begin());
  if (big_endian) std::ranges::reverse(own);
  return static_cast<double>(std::bit_cast<Stored>(own));
}

struct ElementType {
  std::string_view code;
  std::size_t size;
  double (*decode)(const char*, bool);
};

template <class Stored>
constexpr ElementType element_type(std::string_view code) {
  return {code, sizeof(Stored), decode<Stored>};
}

constexpr std::array element_types{
    element_type<float>("f4"),         element_type<double>("f8"),
    element_type<std::int8_t>("i1"),   element_type<std::int16_t>("i2"),
    element_type<std::int32_t>("i4"),  element_type<std::int64_t>("i8"),
    element_type<std::uint8_t>("u1"),  element_type<std::uint16_t>("u2"),
    element_type<std::uint32_t>("u4"), element_type<std::uint64_t>("u8")};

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
  if (shape.empty() || shape.size() > 2) {
    fail_file(source, "the array has ", shape.size(), " dimensions. Reshape it to rows x columns.");
  }
  shape.resize(2, 1);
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
      (version == 1 ? decode<std::uint16_t> : decode<std::uint32_t>)(&bytes[length_at], false));
  bytes.remove_prefix(length_at + (version == 1 ? 2 : 4));
  if (length > bytes.size()) fail_file(source, "the file ends inside its header.");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return header;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic); }

Matrix<double> parse_npy(const std::string& source, std::string_view bytes) {
  const std::string_view header = take_header(source, bytes);
  std::string_view description = value_of(source, header, "descr").substr(1);
  description = description.substr(0, description.find_first_of("'\""));
  const auto* const type = std::ranges::find_if(element_types, [&](const ElementType& known) {
    return description.size() == 3 && description.find_first_of("<>|=") == 0 &&
           description.ends_with(known.code);
  });
  if (type == element_types.end()) {
    fail_file(source, "the array has dtype ", quote(description),
              ". Save it as float32 or float64.");
  }
  const std::string_view order = value_of(source, header, "fortran_order");
  const bool by_columns = order.starts_with("True");
  if (!by_columns && !order.starts_with("False"))
    fail_file(source, "the .npy fortran_order is damaged.");

  const std::vector<Index> shape = parse_shape(source, value_of(source, header, "shape"));
  const Index rows = shape[0];
  const Index columns = shape[1];
  // In double, a damaged shape cannot overflow.
  const double needed =
      static_cast<double>(rows) * static_cast<double>(columns) * static_cast<double>(type->size);
  if (needed != static_cast<double>(bytes.size())) {
    fail_file(source, "an array of ", rows, " x ", columns, " needs ", needed,
              " bytes, but the file has ", bytes.size(), ".");
  }
  if (bytes.empty()) return {};

  Matrix<double> values(rows, columns);
  for (Index i = 0; i < values.size(); ++i) {
    double& target = by_columns ? values(i % rows, i / rows) : values(i / columns, i % columns);
    target = type->decode(&bytes[static_cast<std::size_t>(i) * type->size],
                          description.starts_with('>'));
  }
  return values;
}

}  // namespace costate::program
