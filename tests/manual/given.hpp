#pragma once

// What the manual's code takes for granted. None of it is linked.

#include <costate/costate.hpp>

#include <span>
#include <vector>

#ifdef __CUDACC__
#include <thrust/device_vector.h>
#include <costate/cuda.cuh>
#else
#include <boost/numeric/odeint.hpp>
namespace odeint = boost::numeric::odeint;
#endif

namespace given {

struct Pendulum {
  costate::Param damping;
  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = p[damping] * y[0];
  }
};
struct Loss {
  auto operator()(costate::Index /*row*/, int /*j*/, auto y) const { return y[0]; }
};
using State = std::vector<double>;

extern const costate::Cpu devices;
extern costate::Parameters<double> parameters;
extern const Pendulum f, fall;
extern const costate::Mlp network;
extern const Loss loss;
extern const costate::Param growth, death, restitution, onset;
extern costate::Flow<float> flow;
extern costate::Trainer<float> trainer;
extern const costate::Matrix<double> y0, target, targets, angles, data, pixels, images, dloss_dy,
    dloss_devent_times;
extern const std::vector<costate::Matrix<double>> samples;
extern const std::vector<double> times;
extern const int seed, step, first_row, rows, columns, count;
extern State x;
void system(const State& y, State& dy, double t);

#ifdef __CUDACC__
extern const costate::cuda::Gpus gpus;
extern const thrust::device_vector<float> device_vector;
extern const float* pointer;
extern cudaStream_t stream;
#endif

}  // namespace given
