#pragma once

// Ordinary problems that a solver can get wrong without a word. Expected values are closed forms,
// or come from SciPy's DOP853 at 1e-12 or tighter.

#include <costate/sharding/solve.hpp>

#include <gtest/gtest.h>

#include <cstdint>
#include <numbers>
#include <vector>

namespace costate::test {

enum class Ordinary : std::uint8_t {
  heat,
  burgers,
  robertson,
  hill,
  spring,
  epidemic,
  decay,
  orbit,
  lorenz,
  infusion,
  short_pulse,
  small_jump,
  smooth_pulse,
  corner,
  settling,
};

struct OrdinaryDynamics {
  Ordinary kind;
  Param rate;

  COSTATE_HD void operator()(auto t, auto y, auto p, auto dy) const {
    const auto k = p[rate];
    switch (kind) {
      case Ordinary::heat:
      case Ordinary::burgers:
        return on_ring(y, k, dy);
      case Ordinary::robertson:
        dy[0] = -k * y[0] + 1e4 * y[1] * y[2];
        dy[2] = 3e7 * y[1] * y[1];
        dy[1] = -dy[0] - dy[2];
        return;
      case Ordinary::hill:
        dy[0] = k - y[0];
        dy[1] = pow(y[0], 2.5) / (pow(0.5, 2.5) + pow(y[0], 2.5)) - y[1];
        return;
      case Ordinary::spring:
        dy[0] = y[1];
        dy[1] = -k * k * y[0];
        return;
      case Ordinary::epidemic:
        dy[0] = -k * y[0] * y[1];
        dy[1] = k * y[0] * y[1] - 0.1 * y[1];
        return;
      case Ordinary::decay:
        dy[0] = -k * y[0];
        return;
      case Ordinary::orbit:
        for (int i = 0; i < 2; ++i) {
          dy[i] = y[2 + i];
          dy[2 + i] = -k * y[i] / pow(y[0] * y[0] + y[1] * y[1], 1.5);
        }
        return;
      case Ordinary::lorenz:
        dy[0] = 10 * (y[1] - y[0]);
        dy[1] = y[0] * (k - y[2]) - y[1];
        dy[2] = y[0] * y[1] - 8.0 / 3 * y[2];
        return;
      case Ordinary::infusion:
        dy[0] = -0.1 * k * y[0] + (t >= 40 && t < 50 ? 1 : 0);
        return;
      case Ordinary::short_pulse:
        dy[0] = -k * y[0] + (t > 1 && t < 1.05 ? 20 : 0);
        return;
      case Ordinary::small_jump:
        dy[0] = y[0] > k ? 1.01 : 1;
        dy[1] = 100 * cos(3 * t);
        return;
      case Ordinary::smooth_pulse:
        dy[0] = k * exp(-(t - 61.3) * (t - 61.3) / 0.04);
        return;
      case Ordinary::corner:
        dy[0] = fabs(y[1] - k);
        dy[1] = 1;
        return;
      case Ordinary::settling:
        dy[0] = k * (y[1] - y[0]);
        dy[1] = 0;
        return;
    }
  }

  COSTATE_HD void on_ring(auto y, auto k, auto dy) const {
    const int n = y.size();
    for (int i = 0; i < n; ++i) {
      const auto left = y[(i + n - 1) % n];
      const auto right = y[(i + 1) % n];
      dy[i] = k * (n * n) * (left - 2 * y[i] + right);
      if (kind == Ordinary::burgers) dy[i] -= n * (right * right - left * left) / 4;
    }
  }
};

enum class Measure : std::uint8_t { column, logarithm, half_square };

/// A measure of the state at time `when`.
struct OrdinaryLoss {
  Measure measure = Measure::column;
  int column = 0;
  int when = 1;

  COSTATE_HD auto operator()(Index /*row*/, int j, auto y) const {
    auto loss = 0 * y[0];
    if (j != when) return loss;
    if (measure != Measure::half_square)
      return measure == Measure::column ? y[column] : log(y[column]);
    for (int i = 0; i < y.size(); ++i) loss += y[i] * y[i] / 2;
    return loss;
  }
};

struct DefaultCase {
  const char* name;
  Ordinary kind;
  double k;
  std::vector<double> y0;
  std::vector<double> times;
  OrdinaryLoss loss;
  double value;  // 0 if only the gradient is known.
  double gradient;

  template <class T = double>
  [[nodiscard]] LossGradient<T> run(const auto& devices, const Options& options = {},
                                    Index rows = 1) const {
    Parameters<T> parameters;
    const OrdinaryDynamics f{kind, parameters.add("k", static_cast<T>(k))};
    const Matrix<T> first =
        Eigen::Map<const Matrix<double>>(y0.data(), 1, std::ssize(y0)).template cast<T>();
    return loss_gradient(devices, f, parameters, first.replicate(rows, 1), times, loss, options);
  }

  template <class T>
  void expect_right(const LossGradient<T>& result, Index rows = 1) const {
    const auto count = static_cast<double>(rows);
    if (value != 0) {
      EXPECT_NEAR(result.loss / count, value, 0.01 * fabs(value)) << name;
    }
    EXPECT_NEAR(result.flat()[0] / count, gradient, 0.01 * fabs(gradient)) << name;
  }
};

inline std::vector<double> sine_on_ring(int cells) {
  std::vector<double> y0;
  y0.reserve(static_cast<std::size_t>(cells));
  for (int i = 0; i < cells; ++i) y0.push_back(0.5 + 0.25 * sin(2 * std::numbers::pi * i / cells));
  return y0;
}

inline std::vector<double> tenths_to_100() {
  std::vector<double> times;
  for (int j = 0; j <= 1000; ++j) times.push_back(j / 10.0);
  return times;
}

inline const std::vector<DefaultCase>& default_cases() {
  using enum Ordinary;
  const OrdinaryLoss energy{Measure::half_square};
  const OrdinaryLoss second{Measure::column, 1};
  const double pulse_area = 0.2 * sqrt(std::numbers::pi);
  static const std::vector<DefaultCase> cases{
      {"heat_48", heat, 0.1, sine_on_ring(48), {0, 0.3}, energy, 0, -1.6661134041287138},
      {"heat_64", heat, 0.1, sine_on_ring(64), {0, 0.3}, energy, 0, -2.2195891428922754},
      {"burgers",
       burgers,
       0.001,
       sine_on_ring(400),
       {0, 0.3},
       energy,
       56.09499857812851,
       -152.6242943341095},
      {"robertson_40",
       robertson,
       0.04,
       {1, 0, 0},
       {0, 40},
       {},
       0.7158270687194058,
       -4.247558771705746},
      {"hill_from_zero", hill, 1, {0, 0}, {0, 3}, second, 0, 0.38071838},
      {"tiny_spring", spring, 1, {1e-7, 0}, {0, 20}, {}, 1e-7 * cos(20.0), -2e-6 * sin(20.0)},
      {"epidemic",
       epidemic,
       0.5,
       {1, 1e-7},
       {0, 45},
       second,
       0.4746437783510033,
       -0.23310297650226502},
      {"log_of_decay", decay, 1, {1}, {0, 30}, {Measure::logarithm}, -30, -30},
      {"eccentric_orbit",
       orbit,
       1,
       {0.1, 0, 0, sqrt(19.0)},
       {0, 20},
       {},
       -1.2952662509781365,
       -365.280122226032},
      {"lorenz_20", lorenz, 28, {1, 0, 0}, {0, 20}, {}, -8.021143613433281, 28.301353177346957},
      {"infusion",
       infusion,
       1,
       {0},
       tenths_to_100(),
       {Measure::column, 0, 500},
       6.321205588285577,
       -2.6424111765711533},
      {"short_pulse",
       short_pulse,
       1,
       {1},
       {0, 2},
       {},
       0.5125669288977907,
       -2 * exp(-2.0) - 20 * (1.95 * exp(-0.95) - 2 * exp(-1.0))},
      {"smooth_pulse", smooth_pulse, 2, {0}, {0, 100}, {}, 2 * pulse_area, pulse_area},
      {"smooth_pulse_of_no_height", smooth_pulse, 0, {0}, {0, 100}, {}, 0, pulse_area},
  };
  return cases;
}

inline const DefaultCase& default_case(std::string_view name) {
  return *std::ranges::find(default_cases(), name, &DefaultCase::name);
}

inline DefaultCase small_moving_jump(double k) {
  return {"small_moving_jump", Ordinary::small_jump, k, {0, 0}, {0, 2}, {}, 0, -0.01};
}

}  // namespace costate::test
