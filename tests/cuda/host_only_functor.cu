// Must not compile under nvcc: on a GPU, this functor would do nothing and have no gradient.

#include <costate/cuda/gpus.hpp>
#include <costate/cuda/runtime/run.cuh>
#include <costate/sharding/solve.hpp>

struct HostOnly {
  void operator()(auto /*t*/, auto y, auto /*p*/, auto dy) const { dy[0] = y[0]; }
};

auto solve_on(const costate::cuda::Gpus& gpus, const costate::Parameters<float>& parameters) {
  return costate::solve(gpus, HostOnly{}, parameters, costate::Matrix<float>(1, 1), {0, 1});
}
