#pragma once

#include <costate/cuda/gpus.hpp>

#include <numeric>

#include "support/helpers.hpp"

namespace costate::test {

inline constexpr std::array paths{cuda::Kernels::fused, cuda::Kernels::layered};
/// For a narrow Mlp in float, the first is the resident kernel.
inline constexpr std::array all_paths{cuda::Kernels::automatic, cuda::Kernels::fused,
                                      cuda::Kernels::layered};

inline std::string path_name(const testing::TestParamInfo<cuda::Kernels>& info) {
  return std::array{"resident", "fused", "layered"}.at(static_cast<std::size_t>(info.param));
}

inline cuda::Gpus first_gpus(int count, cuda::Kernels kernels = cuda::Kernels::automatic) {
  std::vector<int> devices(static_cast<std::size_t>(count));
  std::iota(devices.begin(), devices.end(), 0);
  return cuda::Gpus({devices, {}, kernels});
}

/// How many random cases a test takes.
inline int draws(int usual) {
  const char* const wanted = std::getenv("COSTATE_DRAWS");  // NOLINT(concurrency-mt-unsafe)
  return wanted != nullptr ? std::stoi(wanted) : usual;
}

/// The whole numbers of one random case, each below what it is called with.
class Draw {
 public:
  Draw(std::uint64_t seed, int number) : random_(seed), number_(number) {}
  int operator()(int count) { return static_cast<int>(random_.uniform(number_, drawn_++) * count); }

 private:
  Random random_;
  int number_;
  int drawn_ = 0;
};

class OnGpus : public testing::Test {
 protected:
  cuda::Gpus gpus_;
  Parameters<float> parameters_;
};

/// It has every kind of block: weights, gates, shifts, end times, and norms with their state.
template <class T = float>
Flow<T> full_flow() {
  return Flow<T>(
      {.features = 3, .hidden = {5}, .blocks = 2, .batch_norm = true, .train_end_time = true});
}

inline FlowOptions full_options(Adjoint adjoint = Adjoint::discrete) {
  return {.solver = {.rtol = 1e-3, .atol = 1e-3, .adjoint = adjoint, .tile_rows = 5},
          .trace = Trace::hutchinson,
          .noise_seed = 7,
          .kinetic_weight = 0.1,
          .jacobian_weight = 0.2};
}

template <class T>
Vector<T> weights_of(const Flow<T>& flow) {
  Vector<T> all(flow.parameters().size());
  for (const ParameterBlock& block : flow.parameters().blocks())
    all.segment(block.handle.offset, block.handle.size) = flow.parameters()[block.handle];
  return all;
}

/// Block by block, so that a small one cannot hide behind a large one.
template <class T>
void expect_close(const ParameterGradient<T>& got, const ParameterGradient<T>& expected,
                  double tolerance) {
  for (const ParameterBlock& block : expected.blocks()) {
    if (block.role != Role::trained) continue;
    const double size = expected[block.handle].norm();
    EXPECT_GT(size, 0) << block.name;
    EXPECT_LE((got[block.handle] - expected[block.handle]).norm(), tolerance * size) << block.name;
  }
}

}  // namespace costate::test
