#pragma once

#include <costate/models/mlp.hpp>

#include <utility>

namespace costate {

/// Known physics with a network for what is not known.
///
/// The network takes y, or y followed by the context. A row functor gets its outputs as
/// `(t, y, learned, p, dy)` or `(t, y, context, learned, p, dy)`; hand-written dynamics, after
/// their context.
template <class Physics>
class Hybrid {
  static_assert(!detail::nature_of<Physics>().network && !detail::nature_of<Physics>().legged &&
                    !detail::nature_of<Physics>().lock_step,
                "The physics must be a row functor or hand-written. Put a System or LockStep "
                "around the Hybrid");

 public:
  Hybrid(Physics physics, Mlp network)
      : physics_(std::move(physics)), network_(std::move(network)) {}

  // The rest is for the library's own use.

  static constexpr detail::Nature nature = Mlp::nature | detail::nature_of<Physics>();

  [[nodiscard]] detail::Parts parts() const { return network_.parts(); }

  template <class T, bool Tangent>
  [[nodiscard]] auto as_field(const detail::FieldRequest& request) const {
    constexpr int parts = Tangent ? 2 : 1;
    const int outputs = network_.shape().outputs();
    detail::FieldRequest inside = request;
    inside.shape.outputs = parts * outputs;
    if (parts * network_.shape().inputs() == request.shape.state) inside.shape.context = 0;
    return detail::compose<T, Tangent>(network_.as_field<T, Tangent>(inside), outputs, physics_,
                                       request);
  }

 private:
  Physics physics_;
  Mlp network_;
};

}  // namespace costate
