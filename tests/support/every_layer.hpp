#pragma once

#include <costate/nn/network.hpp>

#include "support/own_layer.hpp"

namespace costate::test {

/// Maps 4 values and 2 of context to 4, through every kind of layer that dynamics can hold.
template <class T>
Network every_layer(Parameters<T>& p, const std::string& name = "f") {
  const auto own = [&](const char* part) { return name + "." + part; };
  return Network{
      {4},
      Reshape({1, 2, 2}),
      Concat{Context(1, 1)},
      Conv2d(p, own("up"), {2, 2, 2, 1, 0, /*transposed=*/true, /*timed=*/true}),
      GroupNorm(p, own("group"), {1, 2}),
      ScaleShift{Time(), Concat{FourierFeatures({2})}, Linear(p, own("film"), {3, 4})},
      Nonlinearity(Activation::gelu),
      Residual{Conv2d(p, own("same"), {.inputs = 2, .outputs = 2, .padding = 1, .timed = true}),
               Sigmoid()},
      AveragePool2d({2, 1}),
      Reshape({4, 2}),
      Linear(p, own("wider"), {2, 3, /*timed=*/true}),
      LayerNorm(p, own("layer"), {{3}, /*epsilon=*/1}),
      Linear(p, own("narrower"), {3, 2}),
      Gru(p, own("gru"), {.inputs = 2, .hidden = 2, .last_only = true, .state_column = 0}),
      SmoothRipple{{p.add(own("a"), Eigen::Vector2d(0.3, -0.2))}},
      Mlp(p, own("mlp"), {{2, 3, 3}, LayerType::concatsquash}),
      Cosines{p.add(own("w"), 0.3 * normal_rows(4, 3)), 4}};
}

}  // namespace costate::test
