#pragma once

// The network that suits flow matching on tables.

#include <costate/nn/network.hpp>

#include <cstdint>
#include <string>

namespace costate {

/// Makes the dynamics of a Flow's block: pass one to its constructor. The features, the conditions
/// and some functions of t go through a dense layer, through residual blocks of two more, and
/// through a norm and a last one. That starts as zero, so the flow starts as the identity.
struct ResidualNetwork {
  int conditions = 0;
  int width = 128;
  int blocks = 2;
  std::uint64_t seed = 0;

  template <class T>
  Network operator()(Parameters<T>& parameters, const std::string& name, const Shape& shape) const {
    detail::require(shape.size() == 1, "ResidualNetwork: it is for tables, and not for images.");
    detail::require(conditions >= 0 && blocks >= 0 && blocks <= 1000, "ResidualNetwork: it has ",
                    conditions, " conditions and ", blocks,
                    " blocks. Neither can be negative, and there can be up to 1000 blocks.");
    const auto linear = [&](const std::string& part, int inputs, int outputs) {
      return Linear(parameters, name + "." + part,
                    {.inputs = inputs, .outputs = outputs, .seed = seed});
    };
    const Nonlinearity silu(Activation::silu);

    // Each unit turns over a time that is two thirds of the one before, since a density's detail
    // appears at ever smaller t.
    constexpr int time_units = 16;
    const Linear time = linear("time", 1, time_units);
    for (int i = 0; i < time_units; ++i) {
      parameters.edit(time.handles()[0])[i] = static_cast<T>(1.5 * pow(1.5, i));
      parameters.edit(time.handles()[1])[i] = -1;
    }

    // Weight decay would wear those rates down.
    for (const Param block : time.handles()) parameters.freeze(block);

    const int inputs = shape[0] + conditions;
    Network network({inputs}, Concat{Time(), time, Nonlinearity(Activation::tanh)},
                    linear("input", inputs + time_units, width));
    for (int b = 0; b < blocks; ++b) {
      const Linear first = linear(detail::message("blocks.", b, ".0"), width, width);
      const Linear second = linear(detail::message("blocks.", b, ".1"), width, width);
      network.add(Residual{silu, first, silu, second});
    }
    // The norm bounds the speed, so a far row cannot overflow, and high learning rates are stable.
    network.add(LayerNorm(parameters, name + ".norm", {.shape = {width}}));
    const Linear output = linear("output", width, shape[0]);
    for (const Param block : output.handles()) parameters.edit(block).setZero();
    return network.add(silu).add(output);
  }
};

}  // namespace costate
