#pragma once

#include <costate/dynamics/fields/column_field.hpp>
#include <costate/nn/mlp.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace costate {
namespace detail {

/// The columns of y that the network of a Hybrid reads, checked.
class NetworkColumns {
 public:
  explicit NetworkColumns(std::vector<int> columns) : columns_(std::move(columns)) {
    std::vector<int> sorted = columns_;
    std::ranges::sort(sorted);
    if (!sorted.empty() && sorted.front() < 0)
      refuse({"Hybrid: the columns ", text(), " include ", sorted.front(), ", but start from 0."});
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
      refuse({"Hybrid: the columns ", text(), " include ", *twice, " twice."});
    if (!runs_.append(columns_))
      refuse({"Hybrid: the columns ", text(), " make more than ", +ColumnRuns::capacity,
              " runs of evenly spaced columns. Reorder the state so that they lie together."});
  }

  [[nodiscard]] int size() const { return static_cast<int>(columns_.size()); }
  [[nodiscard]] const ColumnRuns& runs() const { return runs_; }

  /// Refuses them unless they suit a network of so many `inputs`, and rows of so many columns.
  void require_fit(int inputs, int state, int context) const {
    for (const int column : columns_) {
      if (column >= state)
        refuse({"Hybrid: the columns ", text(), " include ", column, ", but y0 has ", state,
                " columns."});
    }
    if (inputs != size() && inputs != size() + context)
      refuse({"Hybrid: the network takes ", inputs, " values, but the columns ", text(), " are ",
              size(), " and the context has ", context, ", with any signal or means."});
  }

 private:
  [[nodiscard]] std::string text() const {
    std::string list;
    for (const int column : columns_) list += message(list.empty() ? "" : ", ", column);
    return "{" + list + "}";
  }

  std::vector<int> columns_;
  ColumnRuns runs_;
};

}  // namespace detail

/// Known physics with a network for what is not known.
///
/// The network takes y or chosen columns of it, which the context may follow. A row functor gets
/// its outputs as `(t, y, learned, p, dy)` or `(t, y, context, learned, p, dy)`; hand-written
/// dynamics, after their context.
template <class Physics, class Net = Mlp>
class Hybrid {
  static_assert(
      requires(const Net& network) { detail::Access::inner(network).inputs(); },
      "The network must be an Mlp, a Sequential or a Network");
  static_assert(!detail::traits_of<Physics>().network && !detail::traits_of<Physics>().piecewise &&
                    !detail::traits_of<Physics>().lock_step,
                "The physics must be a row functor or hand-written. Put a System or LockStep "
                "around the Hybrid");

 public:
  Hybrid(Physics physics, Net network)
      : physics_(std::move(physics)), network_(std::move(network)) {}

  /// The network reads these `columns` of y, in this order. The physics still see all of y.
  Hybrid(Physics physics, Net network, std::vector<int> columns)
      : physics_(std::move(physics)), network_(std::move(network)), columns_(std::move(columns)) {}

 private:
  friend detail::Access;

  static constexpr detail::Traits traits = detail::traits_of<Net>() | detail::traits_of<Physics>();

  [[nodiscard]] const Net& wrapped() const { return network_; }
  [[nodiscard]] detail::Parts parts() const {
    detail::Parts parts = detail::parts_of(network_);
    parts.workload.chain_depth = 0;
    return parts;
  }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    constexpr int parts = Tangent ? 2 : 1;
    const int inputs = detail::Access::inner(network_).inputs();
    const int outputs = detail::Access::inner(network_).outputs();
    detail::FieldRequest inside = request;
    inside.shape.outputs = parts * outputs;
    if (columns_) {
      columns_->require_fit(inputs, request.shape.state / parts, request.shape.context / parts);
      inside.shape.state = parts * columns_->size();
    }
    detail::FieldRequest outside = request;
    if (parts * inputs == inside.shape.state) {
      inside.shape.context = 0;
    } else {
      outside.unread = {};
    }
    auto network = detail::make_field<T, Tangent>(network_, inside);
    const detail::ColumnField<T, decltype(network)> learned(
        network, columns_ ? columns_->runs() : detail::ColumnRuns(), request.shape.state, parts);
    return detail::compose<T, Tangent>(
        learned, outputs, physics_, outside,
        "Write them as (t, y, context, learned, p, dy), or widen the network's input.");
  }

  Physics physics_;
  Net network_;
  std::optional<detail::NetworkColumns> columns_;  // Unset for all of y.
};

}  // namespace costate
