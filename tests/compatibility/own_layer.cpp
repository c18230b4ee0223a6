// Adds a layer with a trained parameter, and checks its gradient alone and inside a model.

#include <cmath>
#include <costate/costate.hpp>
#include <cstdio>
#include <vector>

namespace {

// y = x for positive x and slope * (exp(x) - 1) otherwise, with a trained slope for each feature.
struct TrainedElu {
  costate::Param slope;

  [[nodiscard]] std::vector<costate::Param> handles() const { return {slope}; }
  [[nodiscard]] costate::Shape output_shape(const costate::Shape& input) const {
    if (costate::size_of(input) != slope.size) {
      throw costate::UsageError("TrainedElu: it needs a slope for each feature.");
    }
    return input;
  }
  // The scratch holds each row's share of the slopes' gradient until it is summed.
  [[nodiscard]] costate::LayerNeeds needs(const costate::LayerSetting& /*setting*/) const {
    return {.scratch = slope.size};
  }

  struct Forward {
    void operator()(auto at, auto y, auto x, const auto* slopes) const {
      y.set(at, costate::where(x[at] > 0, x[at], slopes[at.feature] * expm1(x[at])));
    }
  };
  struct Backward {
    void operator()(auto at, auto x_bar, auto slope_bar, auto y_bar, auto x,
                    const auto* slopes) const {
      const auto positive = x[at] > 0;
      x_bar.set(at, y_bar[at] * costate::where(positive, 1, slopes[at.feature] * exp(x[at])));
      slope_bar.set(at, y_bar[at] * costate::where(positive, 0, expm1(x[at])));
    }
  };

  void forward(const auto& pass) const {
    pass.for_each(slope.size, Forward{}, pass.y, pass.x, pass.values(slope));
  }
  void pull_back(const auto& pass) const {
    pass.for_each(slope.size, Backward{}, pass.x_bar, pass.scratch, pass.y_bar, pass.x,
                  pass.values(slope));
    pass.add_to_gradient(slope, pass.scratch);
  }
};

}  // namespace

int main() try {
  const costate::Cpu devices{1};
  const costate::Matrix<double> x{{-1, 0.5}, {2, -0.25}, {-0.5, -1.5}};

  // Alone, the gradient of the outputs' sum is the sum of exp(x) - 1 over the negative inputs.
  costate::Parameters<double> alone;
  const TrainedElu layer{alone.add("slope", costate::Vector<double>::Constant(2, 0.7))};
  const costate::Sequential single{{2}, layer};
  const auto pass = costate::forward_pass(devices, single, alone, x);
  const auto gradient = pass.backward(costate::Matrix<double>::Ones(3, 2));
  const double error = std::abs(gradient[layer.slope][0] - std::expm1(-1) - std::expm1(-0.5)) +
                       std::abs(gradient[layer.slope][1] - std::expm1(-0.25) - std::expm1(-1.5));

  // Behind another layer its x_bar matters too, and the penalty needs its second derivative.
  costate::Parameters<double> p;
  const TrainedElu hidden{p.add("slope", costate::Vector<double>::Constant(3, 0.7))};
  const costate::Sequential model{{2},
                                  costate::Linear(p, "in", {.inputs = 2, .outputs = 3}),
                                  hidden,
                                  costate::Linear(p, "out", {.inputs = 3, .outputs = 1})};
  const costate::Matrix<double> targets{{1}, {0}, {-1}};
  const auto first =
      costate::check_gradient(devices, model, p, x, costate::MeanSquaredError{}, targets);
  const auto second = costate::check_gradient(devices, model, p, x, costate::GradientPenalty{});

  const bool right = error < 1e-12 && first.passed() && second.passed();
  std::printf("%s: off the closed form by %.1e, and finite differences by %.1e and %.1e\n",
              right ? "ok" : "WRONG", error, first.worst_error(), second.worst_error());
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
