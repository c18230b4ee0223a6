#include <costate/sharding/check_gradient.hpp>
#include <costate/sharding/system.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

enum class Motion : std::uint8_t { falls, drifts, drags, doses, sticks };
enum class Trigger : std::uint8_t {
  floor,
  moving_floor,
  never,
  near_one,
  clock,
  dose_time,
  undefined
};

/// One type of system serves every test: a bounce and then a stop, either of which may never come.
struct Toy {
  struct Dynamics {
    Motion motion;
    Param g;

    void operator()(auto t, auto y, auto context, auto p, auto dy) const {
      dy[0] = y[1];
      dy[1] = motion == Motion::drifts ? 0 * p[g] : -p[g];
      if (motion == Motion::drags) dy[1] += context[0] * sin(t) - sin(0.1 * y[1]);
      if (motion == Motion::doses && t < context[0]) dy[1] = 0;
      if (motion == Motion::sticks && y[0] < 0) dy[0] = dy[1] = 0;
    }
  };

  struct Condition {
    Trigger trigger;
    Param level;

    auto operator()(auto t, auto y, auto context, auto p) const -> decltype(t) {
      const auto height = y[0] - p[level];
      switch (trigger) {
        case Trigger::floor:
          return height;
        case Trigger::moving_floor:
          return height - 0.1 * context[0] * cos(t);
        case Trigger::near_one:
          return (height - 1) * (height - 1) - 1e-12;
        case Trigger::clock:
          return sin(100 * t) - 0.999;
        case Trigger::dose_time:
          return t - context[0];
        case Trigger::undefined:
          return sqrt(height - 5) + 1;
        case Trigger::never:
          break;
      }
      return 1;
    }
  };

  struct Bounce {
    Param restitution;
    void operator()(auto /*t*/, auto y, auto p, auto after) const {
      after[1] = -p[restitution] * y[1];
    }
  };

  Cpu devices{1};
  Parameters<double> parameters{};
  Param g = parameters.add("g", 10);
  Param level = parameters.add("level", 0);
  Param restitution = parameters.add("restitution", 0.5);
  Motion motion = Motion::falls;
  Trigger bounces = Trigger::never;
  Trigger stops = Trigger::never;
  Crossing crossing = Crossing::either;

  [[nodiscard]] auto system() const {
    return System(Dynamics{motion, g})
        .change_when(Condition{bounces, level}, Bounce{restitution}, crossing)
        .stop_when(Condition{stops, level}, crossing);
  }

  [[nodiscard]] auto solve(const Matrix<double>& y0, Times times, Options options = {},
                           double context = 0) const {
    options.allow_unread = true;
    return costate::solve(devices, system(), parameters,
                          {y0, Matrix<double>::Constant(y0.rows(), 1, context)}, std::move(times),
                          options);
  }
};

class Events : public testing::TestWithParam<Adjoint> {};

// From 5 it lands at t = 1 with speed 10, and then after hops of 2 e, 2 e^2, ... seconds.
TEST_P(Events, ABallBouncesAsItsClosedFormSays) {
  Toy toy{.bounces = Trigger::floor};
  const auto path = toy.solve(Eigen::RowVector2d(5, 0), {0, 1.5, 2.6}, {.adjoint = GetParam()});
  EXPECT_TRUE(path.event_times().isApprox(Eigen::RowVector3d(1, 2, 2.5), 1e-12));
  EXPECT_EQ(path.event_kinds(), Eigen::RowVector3i(0, 0, 0));
  EXPECT_NEAR(path.y(1)(0, 0), 1.25, 1e-12);
  EXPECT_NEAR(path.final_y()(0, 1), 1.25 - 1, 1e-11);

  // The third bounce is at sqrt(2 (h - level) / g) (1 + 2 e + 2 e^2).
  const auto gradient = path.backward(Eigen::RowVector2d(0, 0), Matrix<double>{{0, 0, 1}});
  EXPECT_NEAR(gradient[toy.restitution].value(), 4, 1e-9);
  EXPECT_NEAR(gradient[toy.g].value(), -2.5 / 20, 1e-9);
  EXPECT_NEAR(gradient[toy.level].value(), -0.25, 1e-9);
  EXPECT_NEAR(gradient.y0(0, 0), 0.25, 1e-9);
  EXPECT_NEAR(gradient.times[0], 1, 1e-9);
}

TEST_P(Events, PassFiniteDifferences) {
  // The speeds are low, or the differences themselves would err by more than is allowed.
  const Matrix<double> y0{{5, 0}, {1, 3}, {3, 1}, {2, -4}};
  const InitialValues<double> rows(y0, column({0.3, 1.0, -0.5, 2.0}));
  for (const Toy& toy : {Toy{.motion = Motion::drags, .bounces = Trigger::moving_floor},
                         Toy{.motion = Motion::drags, .stops = Trigger::moving_floor}}) {
    std::vector<Options> choices{tight(GetParam()), tight(GetParam())};
    choices[1].method = dop853;
    if (GetParam() == Adjoint::discrete) choices.push_back({.method = bosh3, .steps = 5});
    for (Options options : choices) {
      options.allow_unread = true;
      for (const Times& times :
           {Times{0, 0.5, 1.3}, Times{{0, 2}, {1, 1.1, 2.2}, {0, -1.2}, {0.5, 1, 1.3}}}) {
        EXPECT_LT(check_gradient(toy.devices, toy.system(), toy.parameters, rows, times,
                                 MixedLoss{}, options)
                      .worst_error(),
                  1e-5)
            << options.method.name;
      }
    }
  }
}

// The speed is zero once the ball is past the floor, so the slope must be taken before it.
TEST_P(Events, TakeTheSlopeFromBeforeAJump) {
  const Toy toy{.motion = Motion::sticks, .stops = Trigger::floor};
  const auto path = toy.solve(Eigen::RowVector2d(5, 0), {0, 3}, {.adjoint = GetParam()});
  EXPECT_NEAR(path.backward(Eigen::RowVector2d(0, 0), column({1.0})).y0(0, 0), 0.1, 1e-5);
}

// With restitution -1 the event only declares the switch. v(2) = -g (2 - c).
TEST_P(Events, GiveEachRowAJumpOfItsOwn) {
  Toy toy{.motion = Motion::doses, .bounces = Trigger::dose_time};
  toy.parameters.set(toy.restitution, -1);
  const auto path = toy.solve(Eigen::RowVector2d(0, 0), {0, 2}, {.adjoint = GetParam()}, 0.7);
  EXPECT_NEAR(path.final_y()(0, 1), -13, 1e-4);
  EXPECT_NEAR(path.backward(Eigen::RowVector2d(0, 1)).context.value(), 10, 1e-6);
}

INSTANTIATE_TEST_SUITE_P(All, Events, testing::ValuesIn(strategies));

TEST(Event, StopsOnlyItsOwnRow) {
  const auto path = Toy{.stops = Trigger::floor}.solve(Matrix<double>{{5, 0}, {500, 0}}, {0, 2, 3});
  EXPECT_NEAR(path.y(1)(0, 1), -10, 1e-12);
  EXPECT_EQ(path.y(1).row(0), path.y(2).row(0));
  EXPECT_NEAR(path.final_y()(1, 1), -30, 1e-12);
  EXPECT_TRUE(std::isnan(path.event_times()(1, 0)));
  EXPECT_EQ(path.event_kinds(), Eigen::Vector2i(1, -1));
  EXPECT_EQ(path.reports()[0].events, 1);
  EXPECT_TRUE(throws<UsageError>("event_times() is 2 x 1",
                                 [&] { return path.backward(path.final_y(), column({1.0})); }));
}

TEST(Event, ThatStopsARowLeavesLaterJumpsNoGradient) {
  const Toy toy{.stops = Trigger::floor};
  const auto system = toy.system().jump_at({2.0}).driven_by(
      {{0, 2}, std::vector(2, column({1.0})), Interpolation::hold});
  const auto path =
      solve(toy.devices, system, toy.parameters, {Eigen::RowVector2d(5, 0), column({0.0})}, {0, 3},
            {.allow_unread = true});
  EXPECT_EQ(path.backward(path.final_y()).jumps.value(), 0);
}

// x = -5 (t - 1) (t - 3), and the start of x = 5 t (2 - t) is no crossing.
TEST(Event, IsFilteredByItsDirection) {
  const auto time = [](Crossing crossing, double x, double v) {
    return Toy{.stops = Trigger::floor, .crossing = crossing}
        .solve(Eigen::RowVector2d(x, v), {0, 9})
        .event_times()
        .value();
  };
  EXPECT_NEAR(time(Crossing::either, -15, 20), 1, 1e-12);
  EXPECT_NEAR(time(Crossing::rising, -15, 20), 1, 1e-12);
  EXPECT_NEAR(time(Crossing::falling, -15, 20), 3, 1e-12);
  EXPECT_NEAR(time(Crossing::either, 0, 10), 2, 1e-12);
  EXPECT_TRUE(std::isnan(time(Crossing::rising, 0, 10)));
}

TEST(Event, IsFoundWhenItsConditionReturnsWithinAStep) {
  const auto time = [](Trigger trigger, const Options& options) {
    return Toy{.motion = Motion::drifts, .stops = trigger}
        .solve(Eigen::RowVector2d(0, 1), {0, 7}, options)
        .event_times()
        .value();
  };
  for (const Options& options : {Options{.first_step = 7}, Options{.steps = 1}}) {
    EXPECT_NEAR(time(Trigger::near_one, options), 1 - 1e-6, 1e-9);
    EXPECT_NEAR(time(Trigger::clock, options), std::asin(0.999) / 100, 1e-12);
  }
}

TEST(Event, IsNotLostToAnotherAtTheSameTime) {
  const Toy toy{.bounces = Trigger::floor, .stops = Trigger::floor, .crossing = Crossing::falling};
  const auto path = toy.solve(Eigen::RowVector2d(5, 0), {0, 3});
  EXPECT_EQ(path.event_kinds(), Eigen::RowVector2i(0, 1));
  EXPECT_TRUE(path.final_y().isApprox(Eigen::RowVector2d(0, 5), 1e-12));
  EXPECT_NEAR(path.backward(Eigen::RowVector2d(0, 0), Matrix<double>{{0, 1}}).y0(0, 0), 0.1, 1e-9);
}

TEST(Event, IsFoundJustBeforeTheEnd) {
  for (const double end : {1.000001, 1.001, 1.003})
    EXPECT_NEAR(Toy{.stops = Trigger::floor}
                    .solve(Eigen::RowVector2d(5, 0), {0, end})
                    .event_times()
                    .value(),
                1, 1e-12);
}

// The bounces pile up at t = 3, and the ball must not fall through the floor instead.
TEST(Event, FailuresAreNamed) {
  for (const double restitution : {0.5, 0.0}) {
    Toy toy{.bounces = Trigger::floor};
    toy.parameters.set(toy.restitution, restitution);
    const auto report =
        toy.solve(Eigen::RowVector2d(5, 0), {0, 4}, {.keep_good_rows = true}).reports()[0];
    EXPECT_EQ(report.status, Status::event_limit);
    EXPECT_NEAR(report.time, restitution > 0 ? 3 : 1, 1e-5);
  }
  EXPECT_TRUE(throws<SolveError>("condition or the change", [] {
    return Toy{.stops = Trigger::undefined}.solve(Eigen::RowVector2d(6, 0), {0, 1});
  }));
}

TEST(Event, GradientsAreTheSameOnAnyThreadsAndBudget) {
  Toy toy{.motion = Motion::drags, .bounces = Trigger::floor};
  const Matrix<double> y0 = normal_rows(70, 2).array().abs() + 1;
  const auto gradient = [&](const Options& options) {
    return toy.solve(y0, {0, 1.2}, options, 1).backward(y0);
  };
  const auto expected = gradient({});
  toy.devices = Cpu(3);
  EXPECT_TRUE(same_bits(gradient({.memory_per_row = 0}).flat(), expected.flat()));
  EXPECT_TRUE(same_bits(toy.solve(y0.row(40), {0, 1.2}, {}, 1).backward(y0.row(40)).y0,
                        expected.y0.row(40)));
}

}  // namespace
}  // namespace costate::test
