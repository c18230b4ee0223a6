// Two zero bytes, a byte for the type and one for the dimensions, each extent in 32 bits, and then
// the values in row-major order. All of it is big-endian.

#include "data/idx.hpp"

#include <array>

#include "data/array.hpp"

namespace costate::program {
namespace {

const ElementType* idx_type(char byte) {
  constexpr std::array codes{"u1", "i1", "", "i2", "i4", "f4", "f8"};
  const std::size_t index = static_cast<unsigned char>(byte) - std::size_t{8};
  return index < codes.size() ? element_type(codes.at(index)) : nullptr;
}

}  // namespace

bool is_idx(Input& input) {
  const std::string_view bytes = input.peek(4);
  return bytes.size() >= 4 && bytes[0] == 0 && bytes[1] == 0 && idx_type(bytes[2]) != nullptr;
}

Table parse_idx(Input& input) {
  const std::size_t header = 4 + std::size_t{4} * static_cast<unsigned char>(input.peek(4)[3]);
  const std::string_view bytes = input.peek(header);
  if (bytes.size() < header) input.fail("the file ends inside its header.");
  ArrayLayout layout{{}, idx_type(bytes[2]), /*big_endian=*/true, /*fortran_order=*/false};
  for (std::size_t at = 4; at < header; at += 4)
    layout.shape.push_back(static_cast<Index>(element_type("u4")->decode(&bytes[at], true)));
  input.skip(header);
  return decode_array(input, layout);
}

}  // namespace costate::program
