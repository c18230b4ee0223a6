#pragma once

#include <costate/registry/parameter_gradient.hpp>

namespace costate {
namespace detail {
template <class T, class SomeTeam>
class ModelJobBase;
}  // namespace detail

/// A loss of a model's output, and its gradient.
template <class T>
class ModelGradient : public ParameterGradient<T> {
 public:
  double loss = 0;
  /// The loss's derivative by each row of x, and of the context.
  Matrix<T> input;
  Matrix<T> context;

  using ParameterGradient<T>::add;
  /// Adds `weight` times another loss and its gradient by the parameters. The rest is left as it
  /// is.
  void add(const ModelGradient& other, double weight = 1) {
    ParameterGradient<T>::add(other, weight);
    loss += weight * other.loss;
  }

 private:
  template <class, class>
  friend class detail::ModelJobBase;
};

}  // namespace costate
