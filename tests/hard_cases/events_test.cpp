#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/check_gradient.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

enum class Motion : std::uint8_t { falls, drifts, drags, doses, sticks, drains, empties };
enum class Trigger : std::uint8_t {
  floor,
  moving_floor,
  never,
  near_one,
  clock,
  dose_time,
  undefined,
  logarithm,
  bump,
  step_up,
  step_down,
  step_across,
  clipped_above,
  clipped_below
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
      if (motion == Motion::drains) dy[0] = -0.1 * p[g] - sqrt(y[0] - context[0]);
      if (motion == Motion::empties) dy[0] = -0.1 * p[g] * sqrt(y[0]);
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
        case Trigger::logarithm:
          return log(height / 0.001);
        case Trigger::bump:  // It is negative within 0.5 of the context, and flat elsewhere.
          return fmin(1.0, 10 * (fabs(t - context[0]) - 0.5));
        case Trigger::step_up:
          return height < 0 ? 1.0 : 0.0;
        case Trigger::step_down:
          return height < 0 ? 0.0 : 1.0;
        case Trigger::step_across:
          return height < 0 ? -1.0 : 1.0;
        case Trigger::clipped_above:
          return fmin(height, 0.0);
        case Trigger::clipped_below:
          return fmax(height, 0.0);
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

// It bounces at 0, lands again at s = 6 e / g, and has height 3 e^2 u - g u^2 / 2 at u = 1 - s.
TEST_P(Events, ball_starts_on_the_floor) {
  Toy toy{.bounces = Trigger::floor, .crossing = Crossing::falling};
  const double g = 9.81;
  const double e = 0.9;
  toy.parameters.set(toy.g, g);
  toy.parameters.set(toy.restitution, e);
  const auto path = toy.solve(Matrix<double>{{0, -3}, {0, 6}}, {0, 1}, {.adjoint = GetParam()});
  EXPECT_NEAR(path.final_y()(0, 0), 0.101147, 1e-6);
  EXPECT_NEAR(path.event_times()(0, 0), 0, 1e-12);
  EXPECT_EQ(path.reports()[0].events, 2);
  EXPECT_EQ(path.reports()[1].events, 0);

  const double s = 6 * e / g;
  const double u = 1 - s;
  const double speed = 3 * e * e - g * u;
  const auto gradient = path.backward(Matrix<double>{{1, 0}, {0, 0}});
  EXPECT_NEAR(gradient[toy.restitution].value(), 6 * e * u - speed * 6 / g, 1e-6);
  EXPECT_NEAR(gradient[toy.g].value(), speed * s / g - u * u / 2, 1e-6);
  // From a small height h it first lands h / 3 later, and g h / 3 faster.
  const double by_speed = e * e * u - speed * s / 3;
  EXPECT_NEAR(gradient.y0(0, 1), -by_speed, 1e-6);
  EXPECT_NEAR(gradient.y0(0, 0), (g * by_speed - speed) / 3, 1e-6);
}

// With a = g / 10, y' = -a - sqrt(y) takes 2 - 2 a log(1 + 1 / a) to get from 1 to 0.
TEST_P(Events, stop_at_the_edge) {
  for (const double edge : {0.0, 0.7}) {
    Toy toy{.motion = Motion::drains, .stops = Trigger::floor};
    toy.parameters.set(toy.level, edge);
    const auto path =
        toy.solve(Eigen::RowVector2d(edge + 1, 0), {0, 2}, {.adjoint = GetParam()}, edge);
    EXPECT_NEAR(path.event_times().value(), 2 - 2 * std::log(2), 1e-4);
    if (GetParam() == Adjoint::backsolve) continue;
    const auto gradient = path.backward(Eigen::RowVector2d(0, 0), column({1.0}));
    EXPECT_NEAR(gradient.y0(0, 0), 0.5, 2e-3);
    EXPECT_NEAR(gradient[toy.g].value(), 0.1 - 0.2 * std::log(2), 2e-4);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Events, testing::ValuesIn(strategies));

constexpr auto counts = [](auto /*t*/, auto y, auto /*context*/, auto /*p*/) {
  return y[0] < 0 ? 1 : -1;
};
static_assert(!detail::ReturnsReal<decltype(counts)>);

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

// x = -5 (t - 1) (t - 3), and the start of x = 5 t (2 - t) counts only as rising.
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
  EXPECT_NEAR(time(Crossing::falling, 0, 10), 2, 1e-12);
  EXPECT_NEAR(time(Crossing::rising, 0, 10), 0, 1e-12);
  EXPECT_TRUE(std::isnan(time(Crossing::rising, 0, -10)));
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

TEST(Event, IsFoundIfItsConditionIsAcrossZeroForAHundredthOfTheSpan) {
  const Toy toy{.motion = Motion::drifts, .stops = Trigger::bump};
  for (int i = 0; i < 20; ++i) {
    const double middle = 3 + 4.87 * i;
    EXPECT_NEAR(toy.solve(Eigen::RowVector2d(0, 1), {0, 100}, {}, middle).event_times().value(),
                middle - 0.5, 1e-10);
  }
}

TEST(Event, AtTheStartNeedsNoSpeed) {
  const Toy toy{.stops = Trigger::floor, .crossing = Crossing::falling};
  const auto path = toy.solve(Eigen::RowVector2d(0, 0), {2, 3});
  EXPECT_NEAR(path.event_times().value(), 2, 1e-12);
  const auto gradient = path.backward(Eigen::RowVector2d(0, 0), column({1.0}));
  EXPECT_NEAR(gradient.times[0], 1, 1e-9);
  EXPECT_NEAR(gradient[toy.g].value(), 0, 1e-9);
}

TEST(Event, IsFoundJustBeforeItsConditionIsUndefined) {
  const Toy falling{.stops = Trigger::logarithm};
  EXPECT_NEAR(falling.solve(Eigen::RowVector2d(5.001, 0), {0, 3}).event_times().value(), 1, 1e-9);
}

// y = (1 - t / 2)^2
TEST(Event, IsRefusedWhereTheRowHaltsAtTheEdgeOfTheDynamics) {
  Toy tank{.motion = Motion::empties, .stops = Trigger::floor};
  const auto time = [&] {
    return tank.solve(Eigen::RowVector2d(1, 0), {0, 3}).event_times().value();
  };
  EXPECT_TRUE(throws<SolveError>("y[0] - 1e-3", time));
  tank.parameters.set(tank.level, 1e-3);
  EXPECT_NEAR(time(), 2 - 2 * std::sqrt(1e-3), 1e-4);
}

TEST(Event, WhoseConditionJumpsOrIsClippedIsRefused) {
  const auto is_refused = [](Trigger trigger, Crossing crossing) {
    return throws<SolveError>("such as y[0] - level", [&] {
      return Toy{.stops = trigger, .crossing = crossing}.solve(Eigen::RowVector2d(5, 0), {0, 3});
    });
  };
  for (const Trigger trigger : {Trigger::step_up, Trigger::step_down, Trigger::clipped_below}) {
    for (const Crossing crossing : {Crossing::either, Crossing::rising, Crossing::falling})
      EXPECT_TRUE(is_refused(trigger, crossing)) << static_cast<int>(trigger);
  }
  EXPECT_TRUE(is_refused(Trigger::step_across, Crossing::either));
  EXPECT_TRUE(is_refused(Trigger::clipped_above, Crossing::either));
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
  EXPECT_TRUE(throws<SolveError>("condition of an event", [] {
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
