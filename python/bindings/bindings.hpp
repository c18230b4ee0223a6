#pragma once

// What the parts of the module share. costate/lib/_core.pyi declares all that they bind.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <costate/sharding/arguments/rows.hpp>
#include <costate/sharding/results/gradient.hpp>

#include <cstdint>
#include <utility>
#include <vector>

namespace costate::python {

namespace nb = nanobind;

/// Anything that DLPack can describe. It refers to the caller's memory.
using Array = nb::ndarray<nb::c_contig>;

/// Words of a command line, which need not be UTF-8.
using ByteWords = std::vector<nb::bytes>;

inline std::vector<std::string> strings_of(const ByteWords& words) {
  std::vector<std::string> strings;
  strings.reserve(words.size());
  for (const nb::bytes& word : words) strings.emplace_back(word.c_str(), word.size());
  return strings;
}

/// The values of an array on the host, which must number `count`.
template <class T>
T* values_of(const Array& array, Index count) {
  detail::require(
      array.dtype() == nb::dtype<T>() && array.device_type() == nb::device::cpu::value &&
          std::cmp_equal(array.size(), count),
      "An array must be on the host, and hold ", count, " values of ", 8 * sizeof(T), " bits.");
  return static_cast<T*>(array.data());
}

/// An array of `rows` x `columns` values, on the host or on a GPU, where it is ready once `stream`
/// has caught up.
template <class T>
detail::RowStorage rows_of(const Array& array, Index rows, Index columns,
                           std::uintptr_t stream = 0) {
  if (array.device_type() != nb::device::cuda::value)
    return {values_of<T>(array, rows * columns), rows, columns, columns, sizeof(T) == 4};
  detail::require(array.dtype() == nb::dtype<T>() && std::cmp_equal(array.size(), rows * columns),
                  "An array must hold ", rows, " x ", columns, " values of ", 8 * sizeof(T),
                  " bits.");
  return {array.data(),
          rows,
          columns,
          columns,
          sizeof(T) == 4,
          array.device_id(),
          reinterpret_cast<void*>(stream)};  // NOLINT(*-reinterpret-cast,performance-no-int-to-ptr)
}

/// Writes the gradient by all parameters to `parameters_bar`, and returns that by the times.
template <class T>
std::vector<double> hand_over(const Gradient<T>& gradient, const Array& parameters_bar) {
  std::ranges::copy(gradient.flat(), values_of<T>(parameters_bar, gradient.flat().size()));
  return {gradient.times.begin(), gradient.times.end()};
}

void bind_devices(nb::module_& module);
void bind_flows(nb::module_& module);
void bind_networks(nb::module_& module);
template <class T>
void bind_callbacks(nb::module_& module, const char* name);

}  // namespace costate::python
