#include "support/problems.hpp"

namespace costate::test {

template <class T>
Path<T, Dynamics> Case<T>::solve(InitialValues<T> initial, Times times,
                                 const Options& options) const {
  return costate::solve(devices, f, parameters, std::move(initial), std::move(times), options);
}

template <class T>
Gradient<T> Case<T>::backward(const Path<T, Dynamics>& path,
                              const std::vector<Matrix<T>>& dloss_dy) const {
  return path.backward(dloss_dy);
}

template <class T>
Gradient<T> Case<T>::gradient_of_sum(InitialValues<T> initial, Times times,
                                     const Options& options) const {
  const Matrix<T> ones = Matrix<T>::Ones(initial.y0.rows(), initial.y0.cols());
  return solve(std::move(initial), std::move(times), options).backward(ones);
}

template <class T>
LossGradient<T> Case<T>::mixed_gradient(InitialValues<T> initial, Times times,
                                        const Options& options) const {
  return loss_gradient(devices, f, parameters, std::move(initial), std::move(times), MixedLoss{},
                       options);
}

template <class T>
GradientCheck Case<T>::check(InitialValues<T> initial, Times times, const Options& options) const {
  return check_gradient(devices, f, parameters, std::move(initial), std::move(times), MixedLoss{},
                        options);
}

template struct Case<float>;
template struct Case<double>;

}  // namespace costate::test
