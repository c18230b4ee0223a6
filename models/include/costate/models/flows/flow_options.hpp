#pragma once

#include <costate/matrix.hpp>
#include <costate/sharding/arguments/options.hpp>

#include <cstdint>

namespace costate {

enum class Trace : std::uint8_t {
  exact,       ///< A tangent for every feature.
  hutchinson,  ///< One tangent along a random vector of signs: unbiased, and noisy.
};

/// What a gradient is taken of, and so what training lowers.
enum class FlowObjective : std::uint8_t {
  likelihood,  ///< The negative log density, through a solve.
  matching,    ///< The error of the network's velocity at a random time, with no solve.
};

struct FlowOptions {
  Options solver = {};
  Trace trace = Trace::exact;
  /// A row's random numbers, such as Hutchinson's vector, depend on this and on the row's place in
  /// the batch.
  std::uint64_t noise_seed = 0;
  /// Vectors to use in their place, a column a feature. Every block uses the same ones.
  const Matrix<double>* noise = nullptr;
  /// The weights in the loss of the integrals of |f|^2 / features and |df/dz|^2 / features.
  double kinetic_weight = 0;
  double jacobian_weight = 0;
  FlowObjective objective = FlowObjective::likelihood;
};

}  // namespace costate
