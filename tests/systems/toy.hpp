#pragma once

#include <costate/costate.hpp>

#include "support/hard_cases.hpp"
#include "support/helpers.hpp"
#include "systems/toy_system.hpp"

namespace costate::test {

class OnToySystem : public testing::Test {
 protected:
  using Kind = ToySystem::Kind;

  ToySystem pose(Kind kind, double a, double b = 0, double c = 0) {
    parameters_.set(values_, Eigen::Vector3d(a, b, c));
    return {{kind, values_, onset_}};
  }

  /// One row, whose context is `u`.
  static InitialValues<double> row(std::initializer_list<double> y0, double u = 1) {
    return {Matrix<double>{y0}, Matrix<double>{{u}}};
  }

  Cpu cpu_{1};
  Parameters<double> parameters_;
  Param values_ = parameters_.add("values", Eigen::Vector3d::Zero());
  Param onset_ = parameters_.add("onset", 0.5, Role::frozen);
};

/// The sum of y[0]^2 times the index of its time, plus one.
struct WeighedSquares {
  auto operator()(Index /*row*/, int j, auto y) const { return (j + 1) * y[0] * y[0]; }
};

}  // namespace costate::test
