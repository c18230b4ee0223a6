#pragma once

#include <costate/sharding/second_order.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {

/// Compares `jvp` and `hvp` along a random direction with differences of solves and of gradients.
template <class F>
void expect_second_order(const F& f, Parameters<double>& parameters,
                         const InitialValues<double>& rows, const Options& options) {
  const Cpu devices(1);
  const Times times{0, 0.4, 1};
  Perturbation direction(parameters);
  direction.flat() = 1e-9 * normal_rows(parameters.size(), 1, 5);
  direction.y0 = 1e-9 * normal_rows(rows.y0.rows(), static_cast<int>(rows.y0.cols()), 6);
  direction.context = 1e-9 * normal_rows(rows.y0.rows(), static_cast<int>(rows.context.cols()), 7);

  const auto move = [&](double by) {
    for (const ParameterBlock& block : parameters.blocks())
      parameters.edit(block.handle) += by * direction[block.handle];
  };
  const auto moved = [&](double by) {
    move(by);
    const InitialValues<double> shifted(rows.y0 + by * direction.y0,
                                        rows.context + by * direction.context);
    std::pair result(solve(devices, f, parameters, shifted, times, options).y(1),
                     loss_gradient(devices, f, parameters, shifted, times, MixedLoss{}, options));
    move(-by);
    return result;
  };
  constexpr double h = 1e5;
  const auto [y_up, up] = moved(h);
  const auto [y_down, down] = moved(-h);
  const auto expect_slope = [](const auto& got, const auto& above, const auto& below) {
    EXPECT_LE((got - (above - below) / (2 * h)).norm(), 1e-5 * got.norm());
  };

  expect_slope(jvp(devices, f, parameters, rows, times, direction, options).derivatives.y(1), y_up,
               y_down);
  const Gradient<double> product =
      hvp(devices, f, parameters, rows, times, MixedLoss{}, direction, options);
  expect_slope(product.flat(), up.flat(), down.flat());
  expect_slope(product.y0, up.y0, down.y0);
  expect_slope(product.context, up.context, down.context);
  expect_slope(product.times, up.times, down.times);
}

}  // namespace costate::test
