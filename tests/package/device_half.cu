#include <costate/cuda.cuh>

#include "halves.hpp"

double derivative_on_gpus(const SharedDecay& f, const costate::Parameters<double>& parameters) {
  return derivative_on(costate::cuda::Gpus{}, f, parameters);
}
