#include "data/array.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "data/limits.hpp"

namespace costate::program {
namespace {

template <class Stored>
double decode_element(const char* bytes, bool big_endian) {
  std::array<char, sizeof(Stored)> own{};
  std::copy_n(bytes, own.size(), own.begin());
  if (big_endian) std::ranges::reverse(own);
  if constexpr (std::is_same_v<Stored, Eigen::half>) {
    return static_cast<float>(
        Eigen::numext::bit_cast<Eigen::half>(std::bit_cast<std::uint16_t>(own)));
  } else {
    return static_cast<double>(std::bit_cast<Stored>(own));
  }
}

template <class Stored>
constexpr ElementType stored_as(std::string_view code) {
  return {code, sizeof(Stored), decode_element<Stored>};
}

constexpr std::array element_types{
    stored_as<std::uint8_t>("b1"),  stored_as<Eigen::half>("f2"),   stored_as<float>("f4"),
    stored_as<double>("f8"),        stored_as<std::int8_t>("i1"),   stored_as<std::int16_t>("i2"),
    stored_as<std::int32_t>("i4"),  stored_as<std::int64_t>("i8"),  stored_as<std::uint8_t>("u1"),
    stored_as<std::uint16_t>("u2"), stored_as<std::uint32_t>("u4"), stored_as<std::uint64_t>("u8")};

/// Where value `index` of a column-major array lies in row-major order.
Index row_major_place(Index index, const std::vector<Index>& shape) {
  Index place = 0;
  for (const Index extent : shape) {
    place = place * extent + index % extent;
    index /= extent;
  }
  return place;
}

/// The number of values, once the file is known to hold exactly those.
Index checked_count(Input& input, const ArrayLayout& layout) {
  const std::vector<Index>& shape = layout.shape;
  if (shape.empty() || shape.size() > 4) {
    input.fail(
        "the array has ", shape.size(),
        " dimensions. Reshape it to rows x columns, or to images x channels x height x width.");
  }
  double columns = 1;  // In double, a damaged shape cannot overflow.
  for (const Index extent : std::span(shape).subspan(1)) columns *= static_cast<double>(extent);
  const std::string extents = fmt::to_string(fmt::join(shape, " x "));
  const double count = columns * static_cast<double>(shape[0]);
  if (shape[0] > limits::rows || columns > limits::columns || count > limits::values) {
    input.fail("an array of ", extents, " is past the limits of ", limits::rows, " rows, ",
               limits::columns, " columns and ", limits::values, " values.");
  }
  const std::size_t needed = static_cast<std::size_t>(count) * layout.type->size;
  // A stream shows its length only by being read, and memory is not spent on its word.
  const std::uintmax_t found =
      input.bytes_left() ? input.bytes_left().value_or(0) : input.peek(needed + 1).size();
  if (found != needed) {
    input.fail("an array of ", extents, " needs ", needed, " bytes, but the file has ",
               found > needed ? "more" : std::to_string(found), ".");
  }
  return static_cast<Index>(count);
}

}  // namespace

const ElementType* element_type(std::string_view code) {
  const auto* const found = std::ranges::find(element_types, code, &ElementType::code);
  return found == element_types.end() ? nullptr : found;
}

Table decode_array(Input& input, const ArrayLayout& layout) {
  const std::vector<Index>& shape = layout.shape;
  const Index count = checked_count(input, layout);
  if (count == 0) return {};

  Table table{Matrix<double>(shape[0], count / shape[0]), {}};
  const std::size_t size = layout.type->size;
  for (Index i = 0; i < count;) {
    const std::string_view bytes = input.peek(size);
    if (bytes.size() < size) input.fail("it was cut short while it was being read.");
    std::size_t at = 0;
    for (; at + size <= bytes.size() && i < count; at += size, ++i) {
      table.values.data()[layout.fortran_order ? row_major_place(i, shape) : i] =
          layout.type->decode(&bytes[at], layout.big_endian);
    }
    input.skip(at);
  }
  if (shape.size() == 3) table.image_shape = {1};
  for (std::size_t i = 1; shape.size() > 2 && i < shape.size(); ++i)
    table.image_shape.push_back(static_cast<int>(shape[i]));
  return table;
}

}  // namespace costate::program
