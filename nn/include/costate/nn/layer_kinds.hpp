#pragma once

#include <costate/errors.hpp>
#include <costate/names.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace costate {

/// How a dense layer depends on time. The names and formulas are FFJORD's.
enum class LayerType : std::uint8_t {
  plain,         ///< W x + b
  concat,        ///< W [t, x] + b
  squash,        ///< (W x + b) sigmoid(u t + v)
  concatsquash,  ///< (W x + b) sigmoid(u t + v) + w t
};

enum class Activation : std::uint8_t { tanh, softplus, silu, elu, relu, identity, gelu };

namespace detail {

inline constexpr std::array layer_type_names{"plain", "concat", "squash", "concatsquash"};
inline constexpr std::array activation_names{"tanh", "softplus", "silu", "elu",
                                             "relu", "identity", "gelu"};

/// Whether its slope jumps.
inline bool has_kink(Activation activation) { return activation == Activation::relu; }

}  // namespace detail

inline const char* name_of(LayerType type) {
  return detail::layer_type_names.at(static_cast<std::size_t>(type));
}
inline const char* name_of(Activation activation) {
  return detail::activation_names.at(static_cast<std::size_t>(activation));
}

/// Also accepts `ignore`, FFJORD's name for a plain layer.
inline LayerType parse_layer_type(std::string_view name) {
  if (name == "ignore") return LayerType::plain;
  return detail::parse_name<LayerType>(name, detail::layer_type_names, "a layer type");
}
inline Activation parse_activation(std::string_view name) {
  return detail::parse_name<Activation>(name, detail::activation_names, "a nonlinearity");
}

}  // namespace costate
