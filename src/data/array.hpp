#pragma once

// Arrays of numbers as .npy and IDX files store them, after their headers.

#include <string>
#include <string_view>
#include <vector>

#include "data/input.hpp"
#include "data/table.hpp"

namespace costate::program {

struct ElementType {
  std::string_view code;  // NumPy's.
  std::size_t size;
  double (*decode)(const char* bytes, bool big_endian);
};

/// Null for a code that is not that of a float, an integer or a Boolean.
const ElementType* element_type(std::string_view code);

struct ArrayLayout {
  std::vector<Index> shape;
  const ElementType* type;
  bool big_endian;
  bool fortran_order;
};

/// One dimension is a column. Three or four are images, with or without channels.
Table decode_array(Input& input, const ArrayLayout& layout);

}  // namespace costate::program
