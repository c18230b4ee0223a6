#pragma once

// The settings of one layer, as the members of a JSON object.

#include <costate/models/files/json.hpp>
#include <costate/nn/layer.hpp>
#include <costate/nn/layer_kinds.hpp>

#include <set>
#include <string>
#include <type_traits>
#include <vector>

namespace costate::detail {

// docs/files.md lists these.
inline constexpr int most_layers = 1 << 16;
inline constexpr int most_nested_blocks = 32;
inline constexpr std::size_t most_axes = 32;
/// A block takes an object and a list.
inline constexpr int most_description_depth = most_json_depth + 2 * most_nested_blocks;

/// Each layer copies the shape of its input.
inline void require_few_axes(const char* key, std::size_t count) {
  require(count <= most_axes, "'", key, "' lists ", count, " numbers, and the limit is ", most_axes,
          ".");
}

class FieldWriter {
 public:
  template <class Value>
  void operator()(const char* key, const Value& value) {
    if constexpr (std::is_same_v<Value, Shape>) require_few_axes(key, value.size());
    if constexpr (std::is_enum_v<Value>) {
      object[key] = name_of(value);
    } else {
      object[key] = value;
    }
  }

  nlohmann::json object;
};

class FieldReader {
 public:
  explicit FieldReader(const nlohmann::json& object) : object_(&object) {
    require(object.is_object(), "it is a JSON ", object.type_name(), " where an object belongs.");
  }

  const nlohmann::json& at(const char* key) {
    require(object_->contains(key), "'", key, "' is missing.");
    taken_.insert(key);
    return object_->at(key);
  }
  const nlohmann::json& list(const char* key) {
    require(at(key).is_array(), "'", key, "' is not a list.");
    return at(key);
  }

  template <class Value>
  Value get(const char* key) {
    if constexpr (std::is_same_v<Value, int>) {
      return integer(key, at(key));
    } else if constexpr (std::is_same_v<Value, Shape>) {
      require_few_axes(key, list(key).size());
      Shape shape;
      for (const nlohmann::json& extent : list(key)) shape.push_back(integer(key, extent));
      return shape;
    } else if constexpr (std::is_same_v<Value, Activation>) {
      return parse_activation(get<std::string>(key));
    } else if constexpr (std::is_same_v<Value, LayerType>) {
      return parse_layer_type(get<std::string>(key));
    } else {
      try {
        return at(key).get<Value>();
      } catch (const nlohmann::json::exception& error) {
        throw UsageError(message("'", key, "' is damaged: ", error.what()));
      }
    }
  }
  template <class Value>
  void operator()(const char* key, Value& value) {
    value = get<Value>(key);
  }

  /// A setting that was passed over would give another network than the one that was saved.
  void require_all_taken() const {
    for (auto member = object_->begin(); member != object_->end(); ++member) {
      require(taken_.contains(member.key()), "'", member.key(),
              "' is not known here. Is the file from a newer costate?");
    }
  }

 private:
  /// The bound leaves room to work out shapes from it before a layer has checked it.
  static int integer(const char* key, const nlohmann::json& value) {
    require(value.is_number_integer() && std::abs(value.get<double>()) <= 1 << 26, "'", key,
            "' is not a whole number, or is past 2^26.");
    return value.get<int>();
  }

  const nlohmann::json* object_;
  std::set<std::string> taken_;
};

}  // namespace costate::detail
