#pragma once

// The layers of docs/writing-layers.md, and the loss of docs/layers.md.

#include <costate/nn/sequential.hpp>

#include "support/helpers.hpp"

namespace costate::test {

/// y = x + a sin(x), with an a for each feature.
struct Ripple {
  Param a;

  [[nodiscard]] std::vector<Param> handles() const { return {a}; }
  [[nodiscard]] Shape output_shape(const Shape& input) const {
    if (size_of(input) != a.size) throw UsageError("Ripple: it needs an a for each feature.");
    return input;
  }
  [[nodiscard]] LayerNeeds needs(const LayerSetting& /*setting*/) const {
    return {.scratch = a.size};
  }

  struct Forward {
    COSTATE_HD void operator()(auto at, auto y, auto x, const auto* values) const {
      y.set(at, x[at] + values[at.feature] * sin(x[at]));
    }
  };
  struct Backward {
    COSTATE_HD void operator()(auto at, auto x_bar, auto a_bar, auto y_bar, auto x,
                               const auto* values) const {
      x_bar.set(at, y_bar[at] * (1 + values[at.feature] * cos(x[at])));
      a_bar.set(at, y_bar[at] * sin(x[at]));
    }
  };

  void forward(const auto& pass) const {
    pass.for_each(a.size, Forward{}, pass.y, pass.x, pass.values(a));
  }
  void pull_back(const auto& pass) const {
    pass.for_each(a.size, Backward{}, pass.x_bar, pass.scratch, pass.y_bar, pass.x, pass.values(a));
    pass.add_to_gradient(a, pass.scratch);
  }
};

struct SmoothRipple : Ripple {
  static bool has_kink() { return false; }
};

/// y = W x / |x|, with a sum over features and a matrix product.
struct Cosines {
  Param weight;
  int outputs;

  [[nodiscard]] std::vector<Param> handles() const { return {weight}; }
  [[nodiscard]] Shape output_shape(const Shape& /*input*/) const { return {outputs}; }
  // The tape holds x / |x| and then |x|^2; the scratch, the cotangent of the first, and a sum.
  static LayerNeeds needs(const LayerSetting& setting) {
    return {.tape = size_of(setting.input) + 1, .scratch = size_of(setting.input) + 1};
  }
  static bool has_kink() { return false; }

  struct Product {
    COSTATE_HD auto operator()(auto at, auto a, auto b) const { return a[at] * b[at]; }
  };
  struct Normalise {
    COSTATE_HD void operator()(auto at, auto unit, auto x, auto square) const {
      unit.set(at, x[at] / sqrt(square[at.with_feature(0)]));
    }
  };
  struct Project {
    COSTATE_HD void operator()(auto at, auto x_bar, auto unit_bar, auto unit, int size) const {
      const auto sum = at.with_feature(size);
      x_bar.set(at, (unit_bar[at] - unit[at] * unit_bar[sum]) / sqrt(unit[sum]));
    }
  };

  void forward(const auto& pass) const {
    const int size = size_of(pass.setting.input);
    pass.sum_features(pass.tape.from(size), size, Product{}, pass.x, pass.x);
    pass.for_each(size, Normalise{}, pass.tape, pass.x, pass.tape.from(size));
    pass.multiply(pass.y, pass.matrix(weight, outputs), pass.tape);
  }
  void pull_back(const auto& pass) const {
    const int size = size_of(pass.setting.input);
    pass.pull_back_product(pass.scratch, pass.matrix(weight, outputs), pass.tape, pass.y_bar);
    pass.sum_features(pass.scratch.from(size), size, Product{}, pass.scratch, pass.tape);
    pass.for_each(size, Project{}, pass.x_bar, pass.scratch, pass.tape, size);
  }
};

struct LogCosh {
  COSTATE_HD auto operator()(auto y, auto target) const { return log(cosh(y[0] - target[0])); }
};

template <class Devices>
void expect_own_layer_and_loss(const Devices& devices) {
  Parameters<float> parameters;
  const Param a = parameters.add("a", 0.5);
  const Sequential model({1}, Ripple{a});
  const Eigen::ArrayXd x = normal_rows(5, 1);

  const Eigen::ArrayXd error = x + 0.5 * x.sin() - x.square();
  const auto fit = loss_gradient(devices, model, parameters, x, LogCosh{}, x.square());
  EXPECT_NEAR(fit.loss, error.cosh().log().mean(), 1e-5);
  EXPECT_NEAR(fit[a].value(), (error.tanh() * x.sin()).mean(), 1e-5);

  // The input's gradient is 1 + a cos(x).
  const auto penalty = loss_gradient(devices, model, parameters, x, GradientPenalty{});
  EXPECT_NEAR(penalty.loss, 0.25 * x.cos().square().mean(), 1e-5);
  EXPECT_NEAR(penalty[a].value(), x.cos().square().mean(), 1e-5);
  EXPECT_NEAR(penalty.input(2, 0), -0.25 * std::sin(2 * x[2]) / 5, 1e-5);
}

}  // namespace costate::test
