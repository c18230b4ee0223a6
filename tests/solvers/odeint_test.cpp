#include <costate/sharding/arguments/odeint_system.hpp>
#include <costate/solvers/odeint.hpp>

#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/integrate/integrate_const.hpp>
#include <boost/numeric/odeint/integrate/integrate_times.hpp>
#include <boost/numeric/odeint/integrate/max_step_checker.hpp>
#include <boost/numeric/odeint/stepper/euler.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_cash_karp54.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

namespace odeint = boost::numeric::odeint;

using State = std::array<double, 2>;
void pendulum(const State& y, State& dy, double t) {
  dy = {y[1], -std::sin(y[0]) - 0.2 * y[1] + 0.5 * std::cos(2 * t)};
}
void circle(const std::vector<double>& y, std::vector<double>& dy, double /*t*/) {
  dy = {-y[1], y[0]};
}

template <class Theirs>
void expect_same_steps(const Tableau& method) {
  SCOPED_TRACE(method.name);
  State expected{1, 0};
  Theirs stepper;
  for (int step = 0; step < 20; ++step) stepper.do_step(pendulum, expected, 0.25 * step, 0.25);
  const auto path = Case(Equation::pendulum, 0.2)
                        .solve(Eigen::RowVector2d(1, 0), {0, 5}, {.method = method, .steps = 20});
  State driven{1, 0};
  EXPECT_EQ(odeint::integrate_const(OdeintStepper<State>(method), pendulum, driven, 0.0, 5.0, 0.25),
            20);
  for (const std::size_t i : {0U, 1U}) {
    EXPECT_NEAR(path.final_y()(0, static_cast<Index>(i)), expected.at(i), 1e-13);
    EXPECT_NEAR(driven.at(i), expected.at(i), 1e-13);
  }
}

TEST(Odeint, TakesTheSameFixedSteps) {
  expect_same_steps<odeint::euler<State>>(euler);
  expect_same_steps<odeint::runge_kutta4<State>>(rk4);
  expect_same_steps<odeint::runge_kutta_dopri5<State>>(dopri5);
  expect_same_steps<odeint::runge_kutta_cash_karp54<State>>(cash_karp);
}

TEST(Odeint, MakesTheSameErrorEstimate) {
  State theirs{1, 0};
  State ours = theirs;
  State expected{};
  State error{};
  odeint::runge_kutta_dopri5<State>().do_step(pendulum, theirs, 0.0, 0.5, expected);
  OdeintStepper<State>(dopri5).do_step(pendulum, ours, 0.0, 0.5, error);
  EXPECT_NEAR(error[1] / expected[1], 1, 1e-9);
  EXPECT_TRUE(throws<UsageError>("no error estimate",
                                 [] { return OdeintControlledStepper<State>({rk4}); }));
}

TEST(Odeint, DrivesOurAdaptiveSteppersBothWays) {
  using Vector = std::vector<double>;
  for (const Tableau& method : {dopri5, cash_karp, dop853}) {
    for (const double end : {3.0, -3.0}) {
      int seen = 0;
      const auto observe = [&](const Vector& y, double t) {
        EXPECT_NEAR(std::hypot(y[0] - std::cos(t), y[1] - std::sin(t)), 0, 1e-8)
            << method.name << ' ' << t;
        ++seen;
      };
      const auto drive = [&](auto stepper) {
        Vector y{1, 0};
        odeint::integrate_adaptive(stepper, circle, y, 0.0, end, end, observe);
        observe(y, end);
        seen = 0;
        y = {1, 0};
        odeint::integrate_const(stepper, circle, y, 0.0, end, end / 12, observe);
        EXPECT_EQ(seen, 13);
        y = {1, 0};
        const std::array times{0.0, 0.1 * end, end};
        odeint::integrate_times(stepper, circle, y, times.begin(), times.end(), end / 100, observe);
        EXPECT_EQ(seen, 16);
      };
      drive(OdeintControlledStepper<Vector>({method, 1e-10, 1e-10}));
      drive(OdeintDenseStepper<Vector>({method, 1e-10, 1e-10}));
    }
  }
}

// A first step of dt is too long for the tolerance, so the end takes several.
TEST(Odeint, ObservesTheEndOfAShortSpan) {
  using Vector = std::vector<double>;
  for (const double dt : {2.0, -2.0, 1.0, 1.5}) {
    Vector y{1, 0};
    const double end = std::copysign(2, dt);
    Vector seen;
    const auto observe = [&](const Vector& x, double t) {
      EXPECT_NEAR(std::hypot(x[0] - std::cos(t), x[1] - std::sin(t)), 0, 1e-4) << dt << ' ' << t;
      seen.push_back(t);
    };
    OdeintDenseStepper<Vector> stepper;
    odeint::integrate_const(std::ref(stepper), circle, y, 0.0, end, dt, observe);
    EXPECT_EQ(seen, (dt == 1 ? Vector{0, 1, 2} : Vector{0, dt}));
    EXPECT_LE(std::abs(stepper.current_time()), 2);
    EXPECT_TRUE(throws<UsageError>("outside the last step", [&] { stepper.calc_state(3, y); }));
    y = {1, 0};
    odeint::integrate_const(stepper, circle, y, 0.0, dt, dt);
    observe(y, dt);
  }
  Vector y{1, 0};
  EXPECT_THROW(odeint::integrate_const(OdeintDenseStepper<Vector>(), circle, y, 0.0, 50.0, 50.0,
                                       odeint::null_observer(), odeint::max_step_checker(5)),
               odeint::no_progress_error);
}

TEST(Odeint, FollowsASystemThatChangesBetweenSteps) {
  double speed = 1;
  const auto steady = [&](const State& /*y*/, State& dy, double /*t*/) { dy = {speed, 0}; };
  OdeintControlledStepper<State> stepper;
  State y{0, 0};
  double t = 0;
  for (const double now : {1.0, 1.001}) {
    speed = now;
    double dt = 1;
    EXPECT_EQ(stepper.try_step(steady, y, t, dt), odeint::success);
  }
  EXPECT_NEAR(y[0], 2.001, 1e-14);
}

TEST(Odeint, IsToldOfASingularity) {
  const auto square = [](const State& y, State& dy, double /*t*/) { dy = {y[0] * y[0], 0}; };
  State y{2, 0};
  EXPECT_TRUE(throws<SolveError>("blew up", [&] {
    return odeint::integrate_adaptive(OdeintControlledStepper<State>(), square, y, 0.0, 1.0, 0.1);
  }));
}

TEST(Odeint, SolvesOurDynamics) {
  const Case problem(Equation::pendulum, 0.2);
  State expected{1, 0};
  State y = expected;
  odeint::integrate_const(odeint::runge_kutta4<State>(), pendulum, expected, 0.0, 5.0, 0.25);
  odeint::integrate_const(odeint::runge_kutta4<State>(),
                          OdeintSystem(problem.f, problem.parameters), y, 0.0, 5.0, 0.25);
  EXPECT_NEAR(y[0], expected[0], 1e-14);

  const Case forgetful(Equation::unwritten, 1);
  EXPECT_TRUE(throws<UsageError>("1 for a row of 2", [&] {
    OdeintSystem(forgetful.f, forgetful.parameters)(y, expected, 0);
  }));
}

}  // namespace
}  // namespace costate::test
