// Derivatives that are small beside the rest of the gradient, or beside their own terms, with every
// option at its default.

#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/solve.hpp>

#include "runtime/solves.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

enum class Small : std::uint8_t {
  settling,
  by_context,
  conversion,
  exchange,
  rectifier,
  corner_in_time,
  corner_in_y
};

struct SmallDerivative {
  Small kind;
  Param k;
  Param c;

  void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    dy[1] = p[c];
    if (kind == Small::settling) dy[0] = p[k] * (p[c] - y[0]);
    if (kind == Small::by_context) dy[0] = exp(context[0]) * (p[c] - y[0]);
    if (kind == Small::corner_in_time) dy[0] = fabs(t - p[k]);
    if (kind == Small::corner_in_y) dy[0] = fabs(y[1] - p[k]);
    if (kind == Small::rectifier)
      dy[0] = fmax(5 * sin(2 * std::numbers::pi * t) - y[0], 0) / p[k] - p[c] * y[0] / 324;
    if (kind == Small::conversion) {
      dy[0] = p[k] * y[1];
      dy[1] = -p[k] * y[1];
    }
    if (kind == Small::exchange) {
      dy[0] = p[k] * (y[1] - y[0]) - p[c] * y[0] / 10;
      dy[1] = p[k] * (y[0] - y[1]) - p[c] * y[1] / 10;
    }
  }
};

/// The derivative of y[0](end) by k, which is `rate`. The context holds its logarithm.
template <class T>
double by_rate(Small kind, double rate, const Matrix<T>& y0, double end, bool in_segments = false) {
  Parameters<T> parameters;
  const SmallDerivative f{kind, parameters.add("k", static_cast<T>(rate)),
                          parameters.add("c", T(1))};
  const auto differentiate = [&](const auto& dynamics) {
    const auto gradient =
        solve(Cpu{1}, dynamics, parameters, {y0, Matrix<T>{{static_cast<T>(log(rate))}}}, {0, end},
              {.allow_unread = true})
            .backward(Matrix<T>{{1, 0}});
    return kind == Small::by_context ? gradient.context.value() : gradient[f.k].value();
  };
  return in_segments ? differentiate(System(f).jump_at({end / 3})) : differentiate(f);
}

// With k = 1, each of these has y[0] = 1 - exp(-k t).
TEST(SmallDerivatives, AreRightBesideLargeOnesOnceTheStateHasSettled) {
  for (const Small kind : {Small::settling, Small::by_context, Small::conversion}) {
    for (const double end : {10, 15, 20, 25}) {
      for (const bool in_segments : {false, true}) {
        EXPECT_NEAR(
            by_rate<double>(kind, 1, Matrix<double>{{0, 1}}, end, in_segments) / (end * exp(-end)),
            1, 0.01)
            << static_cast<int>(kind) << " to " << end << ", in segments " << in_segments;
      }
    }
  }
}

// y[0] = 50 exp(-t / 10) (1 + exp(-2 k t)), and both columns keep moving.
TEST(SmallDerivatives, AreRightOnceAFastModeHasSettled) {
  for (const double end : {12, 15, 18}) {
    EXPECT_NEAR(by_rate<double>(Small::exchange, 0.6, Matrix<double>{{100, 0}}, end) /
                    (-100 * end * exp(-1.3 * end)),
                1, 0.01)
        << end;
  }
}

// The loss is y[0] - c, where y[0] = c / (1 + (2 c - 1) exp(-t)).
TEST(SmallDerivatives, AreRightWhereTheLossCancelsThem) {
  Parameters<double> parameters;
  const Param c = parameters.add("c", 2.0);
  const auto f = [=](auto /*t*/, auto y, auto p, auto dy) {
    dy[0] = y[0] * (1 - y[0] / p[c]);
    dy[1] = 1;
  };
  const auto loss = [=](Index /*row*/, int j, auto y, auto p) { return j * (y[0] - p[c] + y[1]); };
  const auto gradient =
      loss_gradient(Cpu{1}, f, parameters, Matrix<double>{{0.5, 0}}, {0, 23}, loss);
  EXPECT_NEAR(gradient[c].value() / (-7 * exp(-23.0)), 1, 0.01);
}

/// y[0]' = k (c - y[0]), where k is the last value of its block, and y[1]' = the mean of `others`.
struct SettlingByHand {
  Param others;
  Param k;
  Param c;

  void evaluate(const Batch<double>& in, Columns<double> dy) const {
    dy.col(0) = in[k][k.size - 1] * (in[c].value() - in.y.col(0).array());
    dy.col(1).setConstant(in[others].mean());
  }
  void pull_back(const Batch<double>& in, ConstColumns<double> dy_bar,
                 BatchCotangents<double>& bar) const {
    bar.y.col(0) = -in[k][k.size - 1] * dy_bar.col(0);
    bar.y.col(1).setZero();
    bar.t.setZero();
    bar[k][k.size - 1] = (dy_bar.col(0).array() * (in[c].value() - in.y.col(0).array())).sum();
    bar[c][0] = in[k][k.size - 1] * dy_bar.col(0).sum();
    bar[others].setConstant(dy_bar.col(1).sum() / others.size);
  }
};

TEST(SmallDerivatives, AreRightInHandWrittenDynamicsWithManyValues) {
  struct Case {
    int others;
    Role role;
    int rates;
  };
  for (const Case& given : {Case{20, Role::trained, 1}, Case{200, Role::trained, 55},
                            Case{1000, Role::trained, 1}, Case{1000, Role::frozen, 30}}) {
    Parameters<double> parameters;
    const SettlingByHand f{parameters.add("others", Vector<double>::Ones(given.others), given.role),
                           parameters.add("k", Vector<double>::Ones(given.rates)),
                           parameters.add("c", 1.0)};
    const auto gradient = solve(Cpu{1}, f, parameters, Matrix<double>{{0, 0}}, {0, 25})
                              .backward(Matrix<double>{{1, 1}});
    EXPECT_NEAR(gradient[f.k](given.rates - 1) / (25 * exp(-25.0)), 1, 0.01) << given.others;
  }
}

// The derivative of y[0] by k is 2 exp(-2), of which the loss leaves 1e-7.
TEST(SmallDerivatives, AreRightWhereTheLossCancelsThemInHandWrittenDynamics) {
  Parameters<double> parameters;
  const SettlingByHand f{parameters.add("others", Vector<double>::Ones(1000)),
                         parameters.add("k", 1.0), parameters.add("c", 1.0)};
  const auto loss = [=](Index /*row*/, int j, auto y, auto p) {
    return j * (y[0] + y[1] - (2 * exp(-2.0) - 1e-7) * p[f.k]);
  };
  const auto gradient = loss_gradient(Cpu{1}, f, parameters, Matrix<double>{{0, 0}}, {0, 2}, loss);
  EXPECT_NEAR(gradient[f.k].value() / 1e-7, 1, 0.01);
}

// The derivative by each of `others` is faint: times its value, it is 2e-6.
TEST(SmallDerivatives, ByManyHandWrittenWeightsCostNoSecondSolve) {
  Parameters<double> parameters;
  const SettlingByHand f{parameters.add("others", Vector<double>::Constant(10000, 0.01)),
                         parameters.add("k", 1.0), parameters.add("c", 1.0)};
  const auto gradient =
      solve(Cpu{1}, f, parameters, Matrix<double>{{0, 0}}, {0, 2}).backward(Matrix<double>{{1, 1}});
  EXPECT_NEAR(gradient.reports[0].rtol, 1e-5, 1e-6);
  EXPECT_NEAR(gradient[f.others](0), 2e-4, 1e-8);
}

/// The derivative of y[0] + y[1] at `end` by `by`, from a start at zero.
double of_both_columns(const auto& system, const Parameters<double>& parameters, Param by,
                       double end) {
  return solve(Cpu{1}, system, parameters, Matrix<double>{{0, 0}}, {0, end})
      .backward(Matrix<double>{{1, 1}})[by]
      .value();
}

// y[0] = s (1 - exp(-t)) until t = s, and then it rises at the rate 1. So moving the jump takes
// away the 1 that s adds through the dynamics, and leaves (s - 1) exp(-s).
TEST(SmallDerivatives, AreRightWhereMovingAJumpCancelsThem) {
  for (const double time : {15, 20}) {
    Parameters<double> parameters;
    const Param rise = parameters.add("rise", 1.0);
    const Param s = parameters.add("s", time);
    const auto f = [=](auto t, auto y, auto p, auto dy) {
      dy[0] = t < p[s] ? p[s] - y[0] : p[rise];
      dy[1] = 1;
    };
    const auto condition = [=](auto t, auto /*y*/, auto p) { return t - p[s]; };
    const double expected = (time - 1) * exp(-time);
    EXPECT_NEAR(
        of_both_columns(System(f).jump_at({1}).jump_at(s), parameters, s, time + 1) / expected, 1,
        0.01)
        << time;
    EXPECT_NEAR(
        of_both_columns(System(f).switch_when(condition), parameters, s, time + 1) / expected, 1,
        0.01)
        << time;
  }
}

// A dose at t = 1 has decayed by exp(1 - t), and only the change reads it.
TEST(SmallDerivatives, AreRightWhereOnlyAnEventReadsTheValue) {
  Parameters<double> parameters;
  const Param dose = parameters.add("dose", 1.0);
  const auto f = [](auto /*t*/, auto y, auto /*p*/, auto dy) {
    dy[0] = 2 - y[0];
    dy[1] = 1;
  };
  const auto system = System(f).change_when(
      [](auto t, auto /*y*/, auto /*p*/) { return t - 1; },
      [=](auto /*t*/, auto y, auto p, auto after) { after[0] = y[0] + p[dose]; });
  EXPECT_NEAR(of_both_columns(system, parameters, dose, 23) / exp(-22.0), 1, 0.01);
}

// The answer is from forward sensitivities in another integrator.
TEST(SmallDerivatives, AreRightWhereTheStateFollowsAnInputClosely) {
  EXPECT_NEAR(by_rate<double>(Small::rectifier, 0.0021, Matrix<double>{{0, 0}}, 5.1), -0.395206,
              0.004);
}

// The integral of |t - k| from 0 to 3 has the derivative 2 k - 3, from two terms of about 1.5.
TEST(SmallDerivatives, AreRightWhereTheSidesOfAKinkCancel) {
  for (const Small kind : {Small::corner_in_time, Small::corner_in_y}) {
    for (const float k : {1.49F, 1.501F, 1.51F, 1.6F}) {
      for (const float start : {0.0F, 1.0F, 3.0F}) {
        const double expected = 2.0 * k - 3;
        EXPECT_NEAR(by_rate<double>(kind, k, Matrix<double>{{start, 0}}, 3) / expected, 1, 1e-3)
            << k;
        EXPECT_NEAR(by_rate<float>(kind, k, Matrix<float>{{start, 0}}, 3) / expected, 1, 0.01) << k;
      }
    }
  }
}

}  // namespace
}  // namespace costate::test
