#include "data/array.hpp"

#include <costate/models/detail/files.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace costate::program {
namespace {

template <class Stored>
double decode_element(const char* bytes, bool big_endian) {
  std::array<char, sizeof(Stored)> own{};
  std::copy_n(bytes, own.size(), own.begin());
  if (big_endian) std::ranges::reverse(own);
  return static_cast<double>(std::bit_cast<Stored>(own));
}

template <class Stored>
constexpr ElementType stored_as(std::string_view code) {
  return {code, sizeof(Stored), decode_element<Stored>};
}

constexpr std::array element_types{stored_as<float>("f4"),         stored_as<double>("f8"),
                                   stored_as<std::int8_t>("i1"),   stored_as<std::int16_t>("i2"),
                                   stored_as<std::int32_t>("i4"),  stored_as<std::int64_t>("i8"),
                                   stored_as<std::uint8_t>("u1"),  stored_as<std::uint16_t>("u2"),
                                   stored_as<std::uint32_t>("u4"), stored_as<std::uint64_t>("u8")};

/// Where value `index` of a column-major array lies in row-major order.
Index row_major_place(Index index, const std::vector<Index>& shape) {
  Index place = 0;
  for (const Index extent : shape) {
    place = place * extent + index % extent;
    index /= extent;
  }
  return place;
}

}  // namespace

const ElementType* element_type(std::string_view code) {
  const auto* const found = std::ranges::find(element_types, code, &ElementType::code);
  return found == element_types.end() ? nullptr : found;
}

Table decode_array(const std::string& source, const ArrayLayout& layout, std::string_view bytes) {
  const std::vector<Index>& shape = layout.shape;
  if (shape.empty() || shape.size() > 4) {
    detail::fail_file(
        source, "the array has ", shape.size(),
        " dimensions. Reshape it to rows x columns, or to images x channels x height x width.");
  }
  auto needed =
      static_cast<double>(layout.type->size);  // In double, a damaged shape cannot overflow.
  std::string extents;
  for (const Index extent : shape) {
    needed *= static_cast<double>(extent);
    extents += detail::message(extents.empty() ? "" : " x ", extent);
  }
  if (needed != static_cast<double>(bytes.size())) {
    detail::fail_file(source, "an array of ", extents, " needs ", needed,
                      " bytes, but the file has ", bytes.size(), ".");
  }
  if (bytes.empty()) return {};

  const auto count = static_cast<Index>(bytes.size() / layout.type->size);
  Table table{Matrix<double>(shape[0], count / shape[0]), {}};
  for (Index i = 0; i < count; ++i) {
    table.values.data()[layout.fortran_order ? row_major_place(i, shape) : i] = layout.type->decode(
        &bytes[static_cast<std::size_t>(i) * layout.type->size], layout.big_endian);
  }
  if (shape.size() == 3) table.image_shape = {1};
  for (std::size_t i = 1; shape.size() > 2 && i < shape.size(); ++i)
    table.image_shape.push_back(static_cast<int>(shape[i]));
  return table;
}

}  // namespace costate::program
