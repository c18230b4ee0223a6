#pragma once

#include <costate/random.hpp>
#include <costate/registry/parameters.hpp>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace costate::detail {

inline constexpr int max_width = 1 << 15;

inline void require_width(const char* layer, const char* name, int value) {
  require(value >= 1 && value <= max_width, layer, ": ", name, " is ", value,
          "; it must be from 1 to ", max_width, ".");
}

inline void require_column(const char* layer, const char* name, int value, int least = 0) {
  require(value >= least && value <= max_width, layer, ": ", name, " is ", value,
          ", which is no column of a context.");
}

/// `name.part`, or `part` alone if there is no name.
inline std::string block_name(const std::string& name, const std::string& part) {
  return name.empty() ? part : name + '.' + part;
}

/// Registers a block whose values are uniform within 1 / sqrt(fan_in), as in PyTorch.
template <class T>
Param add_uniform(Parameters<T>& parameters, std::string name, std::vector<Index> shape,
                  Index fan_in, std::uint64_t seed) {
  const Random random = Random(seed).stream(parameters.blocks().size());
  Index count = 1;
  for (const Index extent : shape) count *= extent;
  require(count <= std::numeric_limits<int>::max(), "'", name, "' would have ", count,
          " values; all blocks together must have fewer than 2^31.");
  Vector<double> values(count);
  for (Index i = 0; i < count; ++i)
    values[i] = (2 * random.uniform(i) - 1) / sqrt(static_cast<double>(fan_in));
  return parameters.add(std::move(name), std::move(shape), values);
}

}  // namespace costate::detail
