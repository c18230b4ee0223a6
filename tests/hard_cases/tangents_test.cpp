// jvp with every option at its default.

#include <costate/sharding/second_order.hpp>

#include "runtime/solves.hpp"
#include "support/default_cases.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

/// The derivatives by the one parameter.
template <class T, class F>
Tangents<T> tangents_of(F f, double k, const Matrix<double>& y0, const Times& times,
                        const Options& options = {}) {
  Parameters<T> parameters;
  f.rate = parameters.add("k", static_cast<T>(k));
  Perturbation direction(parameters);
  direction.flat().setOnes();
  return jvp(Cpu{1}, f, parameters, y0.cast<T>(), times, direction, options);
}

struct Cascade {
  Param rate;
  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = -p[rate] * y[0];
    dy[1] = p[rate] * y[0] - 0.01 * y[1];
  }
};

struct Swing {
  Param rate;
  double amplitude;
  void operator()(auto t, auto /*y*/, auto p, auto dy) const {
    dy[0] = amplitude * p[rate] * cos(t);
  }
};

/// Lorenz's system in other units, beside a column that grows steadily.
struct RescaledLorenz {
  Param rate;
  double unit;
  double growth;
  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = 10 * (y[1] - y[0]);
    dy[1] = y[0] * (p[rate] - y[2] / unit) - y[1];
    dy[2] = y[0] * y[1] / unit - 8.0 / 3 * y[2];
    dy[3] = growth * p[rate];
  }
};

TEST(DefaultTangents, AreRightOnEveryCaseWhoseLossIsAColumn) {
  for (const DefaultCase& each : default_cases()) {
    if (each.loss.measure != Measure::column) continue;
    const Eigen::Map<const Matrix<double>> y0(each.y0.data(), 1, std::ssize(each.y0));
    const auto tangents =
        tangents_of<double>(OrdinaryDynamics{each.kind, {}}, each.k, y0, each.times);
    EXPECT_NEAR(tangents.derivatives.y(each.loss.when)(0, each.loss.column) / each.gradient, 1,
                0.01)
        << each.name;
  }
}

TEST(DefaultTangents, FollowAColumnThatDecaysBesideALargeOne) {
  const Matrix<double> y0{{1, 0}};
  const double expected = -5 * exp(-40.0);
  EXPECT_NEAR(tangents_of<double>(Cascade{}, 8, y0, {0, 5}).derivatives.final_y()(0, 0) / expected,
              1, 0.01);
  EXPECT_NEAR(tangents_of<float>(Cascade{}, 8, y0, {0, 5}).derivatives.final_y()(0, 0) / expected,
              1, 0.01);
}

TEST(DefaultTangents, MayBeZero) {
  const Times period{0, 2 * std::numbers::pi};
  const Matrix<double> zero{{0}};
  for (const double size : {1e-6, 1.0, 1e3}) {
    const Swing f{{}, size};
    EXPECT_NEAR(tangents_of<double>(f, 1, zero, period).derivatives.final_y().value(), 0,
                1e-6 * size);
    EXPECT_NEAR(tangents_of<float>(f, 1, zero, period).derivatives.final_y().value(), 0,
                1e-4 * size);
  }
}

struct Settling {
  Param rate;
  double level;
  void operator()(auto /*t*/, auto y, auto p, auto dy) const { dy[0] = p[rate] * (level - y[0]); }
};

template <class T>
void expect_settling(double level, double start, double end) {
  const double expected = (level - start) * end * exp(-end);
  const double allowed = std::max(0.01 * fabs(expected), 50 * detail::epsilon<T> * level);
  Parameters<T> parameters;
  const Settling f{parameters.add("k", T(1)), level};
  const Matrix<double> y0{{start}};
  EXPECT_NEAR(tangents_of<T>(f, 1, y0, {0, end}).derivatives.final_y().value(), expected, allowed);
  EXPECT_NEAR(
      loss_gradient(Cpu{1}, f, parameters, y0.cast<T>(), {0, end}, OrdinaryLoss{}).flat()[0],
      expected, allowed);
}

TEST(DefaultTangents, ThatCancelAreRightDownToTheRoundingOfTheState) {
  for (const auto& [level, start] : {std::pair(1, 0), std::pair(300, 350)}) {
    for (const double end : {8, 12, 16, 20, 25, 30, 35, 50, 200}) {
      SCOPED_TRACE(testing::Message() << level << " until " << end);
      expect_settling<float>(level, start, end);
      expect_settling<double>(level, start, end);
    }
  }
}

struct Capped {
  Param rate;
  void operator()(auto t, auto y, auto p, auto dy) const {
    dy[0] = fmin(p[rate] * y[0], 2.0);
    dy[1] = fabs(t - p[rate]) / (1 + y[2]);
    dy[2] = 0;
  }
};

// y0 = 2 / k + 2 (t - log(2 / k) / k) once it is capped, and y1 = (k^2 + (t - k)^2) / 2.
TEST(DefaultTangents, CrossKinksThatMove) {
  const Matrix<double> y0{{1, 0, 0}};
  const Matrix<double> expected{{2 * log(2.0), -1, 0}};
  EXPECT_TRUE(
      tangents_of<double>(Capped{}, 1, y0, {0, 3}).derivatives.final_y().isApprox(expected, 1e-3));
  EXPECT_TRUE(tangents_of<float>(Capped{}, 1, y0, {0, 3})
                  .derivatives.final_y()
                  .isApprox(expected.cast<float>(), 1e-3F));
}

TEST(DefaultTangents, AreJudgedColumnByColumnInAnyUnits) {
  const double expected = default_case("lorenz_20").gradient;
  for (const auto& [unit, growth] :
       {std::pair(1.0, 1e10), std::pair(1.0, 1e30), std::pair(1e-12, 0.0)}) {
    const auto tangents = tangents_of<double>(RescaledLorenz{{}, unit, growth}, 28,
                                              Matrix<double>{{unit, 0, 0, 0}}, {0, 20});
    EXPECT_NEAR(tangents.derivatives.final_y()(0, 0) / unit / expected, 1, 0.01);
  }
  EXPECT_TRUE(throws<SolveError>("row 0", [] {
    return tangents_of<float>(RescaledLorenz{{}, 1e-12, 0}, 28, Matrix<double>{{1e-12, 0, 0, 0}},
                              {0, 60});
  }));
}

TEST(DefaultTangents, AreRefusedWherePrecisionRunsOut) {
  const OrdinaryDynamics lorenz{Ordinary::lorenz, {}};
  const Matrix<double> rows{{0, 0, 1}, {1, 0, 0}};  // The first only decays.
  EXPECT_TRUE(
      throws<SolveError>("row 1", [&] { return tangents_of<float>(lorenz, 28, rows, {0, 60}); }));
  const auto kept = tangents_of<float>(lorenz, 28, rows, {0, 60}, {.keep_good_rows = true});
  EXPECT_EQ(kept.reports[0].status, Status::ok);
  EXPECT_EQ(kept.reports[0].rtol, 1e-5);
  EXPECT_EQ(kept.reports[1].status, Status::inaccurate);
}

}  // namespace
}  // namespace costate::test
