#pragma once

// A flow's transform in its file: the maps as JSON, and the whitening as tensors.

#include <costate/models/files/layer_fields.hpp>
#include <costate/models/files/state_dict.hpp>
#include <costate/models/flows/transform.hpp>

#include <map>
#include <string>

namespace costate::detail {

/// Calls `visit(key, number)` for each number of a ColumnMap that is not a bound.
void visit_numbers(auto& map, const auto& visit) {
  visit("margin", map.margin);
  visit("step", map.step);
  visit("offset", map.offset);
  visit("centre", map.centre);
  visit("scale", map.power.scale);
  visit("power", map.power.power);
}

inline nlohmann::json write_transform(const Transform& transform,
                                      std::map<std::string, Tensor>& tensors) {
  auto columns = nlohmann::json::array();
  for (const ColumnMap& map : transform.columns) {
    nlohmann::json& entry = columns.emplace_back(nlohmann::json::object());
    if (map.lower) entry["lower"] = *map.lower;
    if (map.upper) entry["upper"] = *map.upper;
    visit_numbers(map, [&](const char* key, double value) {
      if (value != 0) entry[key] = value;
    });
  }
  const Matrix<double>& matrix = transform.whitening;
  if (matrix.size() > 0) {
    tensors["transform.mean"] = {{matrix.cols()}, transform.mean};
    tensors["transform.whitening"] = {
        {matrix.rows(), matrix.cols()},
        Eigen::Map<const Vector<double>>(matrix.data(), matrix.size())};
  }
  return {{"columns", std::move(columns)},
          {"whitens", matrix.size() > 0},
          {"tails", {{"scale", transform.tails.scale}, {"power", transform.tails.power}}}};
}

inline Transform read_transform(const nlohmann::json& description, StateDict& tensors,
                                Index features) {
  Transform transform;
  for (const nlohmann::json& entry : description.at("columns")) {
    ColumnMap& map = transform.columns.emplace_back();
    if (entry.contains("lower")) map.lower = entry.at("lower").get<double>();
    if (entry.contains("upper")) map.upper = entry.at("upper").get<double>();
    visit_numbers(map, [&](const char* key, double& value) { value = entry.value(key, 0.0); });
  }
  const nlohmann::json& tails = description.at("tails");
  transform.tails = {tails.at("scale").get<double>(), tails.at("power").get<double>()};
  if (!description.at("whitens").get<bool>()) return transform;
  const Index columns = std::ssize(transform.columns);
  transform.mean = tensors.take<double>("transform.mean", {columns});
  const Vector<double> values = tensors.take<double>("transform.whitening", {features, columns});
  transform.whitening = Eigen::Map<const Matrix<double>>(values.data(), features, columns);
  return transform;
}

}  // namespace costate::detail
