#pragma once

#include <costate/nn/mlp.hpp>

#include <utility>

namespace costate {

/// Known physics with a network for what is not known.
///
/// The network takes y, or y followed by the context. A row functor gets its outputs as
/// `(t, y, learned, p, dy)` or `(t, y, context, learned, p, dy)`; hand-written dynamics, after
/// their context.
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
    const int outputs = detail::Access::inner(network_).outputs();
    detail::FieldRequest inside = request;
    inside.shape.outputs = parts * outputs;
    detail::FieldRequest outside = request;
    if (parts * detail::Access::inner(network_).inputs() == request.shape.state) {
      inside.shape.context = 0;
    } else {
      outside.unread = {};
    }
    return detail::compose<T, Tangent>(
        detail::make_field<T, Tangent>(network_, inside), outputs, physics_, outside,
        "Write them as (t, y, context, learned, p, dy), or widen the network's input.");
  }

  Physics physics_;
  Net network_;
};

}  // namespace costate
