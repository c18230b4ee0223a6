// Options are the defaults, apart from those that a case names. `memory` is among the allocation
// tests, and the cases with ranks are among the MPI tests.

#include "support/hard_cases.hpp"

#include <costate/sharding/arguments/dropout.hpp>
#include <costate/sharding/second_order.hpp>

#include <random>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

using std::cos, std::exp, std::sin;
using Row = Eigen::RowVector2d;

constexpr auto final_square = [](Index /*row*/, int j, auto y) { return j * y[0] * y[0]; };

class HardCase : public testing::Test {
 protected:
  void pose(Hard kind, double a) { f = {kind, parameters.add("a", a)}; }

  [[nodiscard]] Path<double, HardDynamics> path(InitialValues<double> initial, Times times,
                                                const Options& options = hard_options()) const {
    return solve(devices, f, parameters, std::move(initial), std::move(times), options);
  }

  Cpu devices{1};
  Parameters<double> parameters;
  HardDynamics f{};
  const Matrix<double> one = column({1.0});
};

TEST_F(HardCase, reverse_time) {
  pose(Hard::modulated, 0.7);
  const auto solved = path(column({1.5}), {2, 0.5});
  const auto gradient = solved.backward(one);
  const double y = 1.5 * exp(0.7 * (sin(0.5) - sin(2)));
  EXPECT_TRUE(matches(solved.final_y().value(), y));
  EXPECT_TRUE(matches(gradient[f.a].value(), y * (sin(0.5) - sin(2))));
  EXPECT_TRUE(matches(gradient.y0.value(), y / 1.5));
  EXPECT_TRUE(matches(gradient.times[0], -0.7 * cos(2) * y));
  EXPECT_TRUE(matches(gradient.times[1], 0.7 * cos(0.5) * y));
}

TEST_F(HardCase, dissipative_linear) {
  f = {Hard::linear, parameters.add("A", Matrix<double>{{-20.5, 19.5}, {19.5, -20.5}})};
  const auto solved = path(Row(1, 0), {0, 2});
  const Vector<double> gradient = solved.backward(Row(1, 0))[f.a];
  // The mode of rate 40 has died out, and left its mark only on the diagonal.
  const double y = exp(-2) / 2;
  EXPECT_TRUE(matches(solved.final_y()(0, 0), y));
  EXPECT_TRUE(matches(gradient[0], y * (1 + 1.0 / 39)));
  EXPECT_TRUE(matches(gradient[1], y));
  EXPECT_TRUE(matches(gradient[2], y));
  EXPECT_TRUE(matches(gradient[3], y * (1 - 1.0 / 39)));

  Options options = hard_options();
  options.adjoint = Adjoint::backsolve;
  for (const bool keep_good_rows : {false, true}) {
    options.keep_good_rows = keep_good_rows;
    EXPECT_TRUE(throws<SolveError>(
        "drifted", [&] { return path(Row(1, 0), {0, 2}, options).backward(Row(1, 0)); }));
  }
}

TEST_F(HardCase, euler_adjoint) {
  pose(Hard::decay, 3);
  const auto solved = path(one, {0, 1}, {.method = euler, .steps = 4});
  EXPECT_TRUE(matches(solved.final_y().value(), std::pow(0.25, 4), 1e-10, 0));
  EXPECT_TRUE(matches(solved.backward(one)[f.a].value(), -std::pow(0.25, 3), 1e-10, 0));
}

TEST_F(HardCase, rest_state_grad) {
  pose(Hard::rotation, 5);
  const Matrix<double> gradient = path({Row(0, 0), one}, {0, 3}).backward(Row(1, 0)).y0;
  EXPECT_TRUE(matches(gradient(0, 0), cos(15)));
  EXPECT_TRUE(matches(gradient(0, 1), sin(15)));
}

// A gradient can be asked for only by a handle, which only registering gives.
TEST_F(HardCase, unregistered_param) {
  static_assert(!std::is_constructible_v<Param, double*> && !std::is_convertible_v<double, Param>);
  const Param a = parameters.add("a", 1);
  Parameters<double> elsewhere;
  Param b = elsewhere.add("b", 2);
  bool captures_value = false;
  const auto gradient = [&] {
    const auto dynamics = [&](auto /*t*/, auto y, auto p, auto dy) {
      dy[0] = -p[a] * y[0] + (captures_value ? 2 : p[b]);
    };
    return solve(devices, dynamics, parameters, one, {0, 1}, hard_options()).backward(one);
  };
  EXPECT_TRUE(throws<UsageError>("did not issue", gradient));
  captures_value = true;
  EXPECT_TRUE(throws<UsageError>("did not issue", [&] { return gradient()[b]; }));
  b = parameters.add("b", 2);
  EXPECT_TRUE(throws<UsageError>("never read parameter 'b'", gradient));
  captures_value = false;
  EXPECT_TRUE(matches(gradient()[a].value(), 3 * exp(-1) - 2));
  EXPECT_TRUE(matches(gradient()[b].value(), 1 - exp(-1)));
}

TEST_F(HardCase, param_twice) {
  double a = 1;
  f = {Hard::decay, parameters.bind("a", &a, 1)};
  EXPECT_TRUE(
      throws<UsageError>("'a' is registered already", [&] { return parameters.add("a", 1); }));
  EXPECT_TRUE(
      throws<UsageError>("'tied' overlaps 'a'", [&] { return parameters.bind("tied", &a, 1); }));
  EXPECT_TRUE(matches(path(one, {0, 1}).backward(one)[f.a].value(), -exp(-1)));
}

TEST_F(HardCase, context_swapped) {
  pose(Hard::by_context, 0.5);
  Matrix<double> c = one;
  const auto first = path({one, c}, {0, 1});
  c(0, 0) = 3;
  const auto second = path({one, c}, {0, 1});
  f.kind = Hard::square;  // Nor does a path depend on the object that it was given.
  EXPECT_TRUE(matches(first.final_y().value() + second.final_y().value(), exp(-0.5) + exp(-1.5)));
  EXPECT_TRUE(matches(first.backward(one)[f.a].value() + second.backward(one)[f.a].value(),
                      -exp(-0.5) - 3 * exp(-1.5)));
}

TEST_F(HardCase, batch_mates) {
  pose(Hard::rotation, 1);
  Matrix<double> w = Matrix<double>::Constant(4096, 1, 0.1);
  w(0, 0) = 20;
  const auto first_of = [&](Index rows) {
    return path({Row(1, 0).replicate(rows, 1), w.topRows(rows)}, {0, 2}, hard_options(1e-5, 1e-5))
        .final_y()(0, 0);
  };
  EXPECT_TRUE(matches(first_of(1), cos(40), 0, 2e-4));
  EXPECT_EQ(first_of(4096), first_of(1));
}

TEST_F(HardCase, one_bad_sample) {
  pose(Hard::square, 1);
  const Matrix<double> y0 = column({0.1, 0.5, 2.0});
  EXPECT_TRUE(throws<SolveError>("row 2 failed at t = 0.5", [&] { return path(y0, {0, 1}); }));
  Options options = hard_options();
  options.keep_good_rows = true;
  const auto solved = path(y0, {0, 1}, options);
  EXPECT_TRUE(matches(solved.final_y()(0, 0), 1.0 / 9));
  EXPECT_TRUE(matches(solved.final_y()(1, 0), 1));
  EXPECT_EQ(solved.reports()[2].status, Status::blow_up);
  EXPECT_TRUE(matches(solved.reports()[2].time, 0.5));
  EXPECT_TRUE(matches(solved.backward(column({1.0, 1.0, 0.0}))[f.a].value(), 1 + 1.0 / 81));
}

TEST_F(HardCase, nan_trial_step) {
  pose(Hard::root, 1);
  const auto solved = path(one, {0, 1.9}, hard_options(1e-3, 1e-6));
  EXPECT_TRUE(matches(solved.final_y().value(), 0.0025, 0.03, 0));
  EXPECT_TRUE(matches(solved.backward(one)[f.a].value(), -0.095, 0.03, 0));
}

TEST_F(HardCase, nan_param) {
  pose(Hard::decay, NAN);
  EXPECT_TRUE(throws<UsageError>("parameter 'a' holds NaN", [&] { return path(one, {0, 1}); }));
  const auto constant = [](auto /*t*/, auto y, auto /*p*/, auto dy) { dy[0] = -NAN * y[0]; };
  EXPECT_TRUE(throws<SolveError>("at t = 0: the dynamics returned NaN", [&] {
    return solve(devices, constant, Parameters<double>(), one, {0, 1});
  }));
}

TEST_F(HardCase, stay_in_interval) {
  bool has_left = false;
  int ends_seen = 0;
  const auto dynamics = [&](auto t, auto y, auto /*p*/, auto dy) {
    has_left = has_left || t < 0 || t > 1;
    ends_seen |= (t == 0 ? 1 : 0) | (t == 1 ? 2 : 0);
    dy[0] = -0.001 * y[0];
  };
  const auto solved = solve(devices, dynamics, parameters, one, {0, 1}, hard_options());
  EXPECT_TRUE(matches(solved.final_y().value(), exp(-0.001)));
  EXPECT_TRUE(matches(solved.backward(one).y0.value(), exp(-0.001)));
  EXPECT_FALSE(has_left);
  EXPECT_EQ(ends_seen, 3);
}

TEST_F(HardCase, declared_pulse) {
  pose(Hard::pulse, 100);
  const auto solved =
      solve(devices, System(f).jump_at({5, 5.01}), parameters, one, {0, 10}, hard_options());
  const auto gradient = solved.backward(one);
  const double by_u = 10 * (1 - exp(-0.001)) * exp(-0.499);
  EXPECT_TRUE(matches(solved.final_y().value(), exp(-1) + 100 * by_u));
  EXPECT_TRUE(matches(gradient[f.a].value(), by_u));
  EXPECT_TRUE(matches(gradient.jumps[0], -100 * exp(-0.5)));
  EXPECT_TRUE(matches(gradient.jumps[1], 100 * exp(-0.499)));
}

TEST_F(HardCase, state_switch_grad) {
  pose(Hard::threshold, 2);
  const Matrix<double> y0 = column({0.0});
  const auto solved =
      solve(devices, System(f).switch_when(Level{}), parameters, y0, {0, 1}, hard_options());
  const auto gradient = solved.backward(one);
  EXPECT_TRUE(matches(solved.final_y().value(), 1.25, 1e-3, 0));
  EXPECT_TRUE(matches(gradient.y0.value(), 0.25, 1e-3, 0));
  EXPECT_TRUE(matches(gradient[f.a].value(), 0.125, 1e-3, 0));

  const auto undeclared = path(y0, {0, 1});
  EXPECT_TRUE(matches(undeclared.final_y().value(), 1.25, 1e-3, 0));
  EXPECT_TRUE(
      throws<SolveError>("the dynamics jump there", [&] { return undeclared.backward(one); }));
}

TEST_F(HardCase, event_grad) {
  pose(Hard::fall, 9.81);
  const Level floor{parameters.add("r", 0.5)};
  const auto solved =
      solve(devices, System(f).stop_when(floor), parameters, Row(10, 0), {0, 100}, hard_options());
  const auto gradient = solved.backward(Row(0, 0), one);
  const double t = std::sqrt(2 * 9.5 / 9.81);
  EXPECT_TRUE(matches(solved.event_times().value(), t));
  EXPECT_TRUE(matches(gradient.y0(0, 0), t / 19));
  EXPECT_TRUE(matches(gradient[f.a].value(), -t / (2 * 9.81)));
  EXPECT_TRUE(matches(gradient[floor.height].value(), -t / 19));
}

// The term a^2 / 2 is the caller's own, and adds a and 1.
TEST_F(HardCase, second_order) {
  pose(Hard::square, -0.8);

  Perturbation direction(parameters);
  direction[f.a].setOnes();
  const Matrix<double> y0 = column({1.5});
  const double y = 1.5 / 2.2;
  const auto solved = path(y0, {0, 1});
  EXPECT_TRUE(
      matches(0.8 - solved.backward(2 * solved.final_y())[f.a].value(), 0.8 - 2 * y * y * y));
  EXPECT_TRUE(matches(
      1 + hvp(devices, f, parameters, y0, {0, 1}, final_square, direction, hard_options())[f.a]
              .value(),
      1 + 6 * std::pow(y, 4)));
}

TEST_F(HardCase, TangentsOfEachRowKeepTheirOwnScale) {
  pose(Hard::decay, 2);
  Perturbation direction(parameters);
  direction.y0 = column({1e9, 1e-9});
  const Matrix<double> tangents =
      jvp(devices, f, parameters, column({0.0, 0.0}), {0, 3}, direction, hard_options())
          .derivatives.final_y();
  EXPECT_TRUE(matches(tangents(1, 0), 1e-9 * exp(-6), 1e-4, 0));

  const auto product = hvp(devices, f, parameters, column({0.0, 0.0}), {0, 1}, final_square,
                           direction, hard_options());
  EXPECT_TRUE(matches(product.y0(1, 0), 2e-9 * exp(-4), 1e-4, 0));
}

TEST_F(HardCase, resampled_noise) {
  std::mt19937 generator(1);  // NOLINT(cert-msc*, bugprone-random-generator-seed)
  std::bernoulli_distribution kept(0.5);
  const auto noisy = [&](auto /*t*/, auto y, auto /*p*/, auto dy) {
    for (int i = 0; i < y.size(); ++i) dy[i] = -2 * static_cast<int>(kept(generator)) * y[i];
  };
  const Matrix<double> y0 = Matrix<double>::Ones(1, 8);
  const auto refused = [&](const Options& options) {
    return throws<UsageError>(
        "not repeatable", [&] { return solve(devices, noisy, parameters, y0, {0, 1}, options); });
  };
  EXPECT_TRUE(refused(hard_options()));
  EXPECT_TRUE(refused({.method = rk4, .steps = 5}));

  pose(Hard::by_context, 1);
  const Matrix<double> masks = dropout_masks<double>({0, 1}, 8, 0.5, Random(3));
  EXPECT_EQ(masks.minCoeff() + masks.maxCoeff(), 2);
  EXPECT_TRUE(
      path({y0, masks}, {0, 1}).backward(y0).y0.isApprox((-masks).array().exp().matrix(), 1e-5));
}

TEST_F(HardCase, stiff) {
  pose(Hard::stiff, 1e9);
  EXPECT_TRUE(throws<SolveError>("row 0 failed at t = 0.000", [&] { return path(one, {0, 10}); }));
  EXPECT_TRUE(throws<SolveError>("the problem is stiff", [&] { return path(one, {0, 10}); }));
}

TEST_F(HardCase, f32_epoch_time) {
  const Case<float> problem(Equation::late_wave, 1);
  const auto solved = problem.solve(column({0.0F}), {1.7e9, 1.7e9 + 10}, hard_options(1e-5, 1e-6));
  EXPECT_TRUE(matches(solved.final_y().value(), sin(10), 0, 1e-4));
}

TEST_F(HardCase, duplicate_times) {
  pose(Hard::decay, 1);
  const auto solved = path(one, {0, 0.5, 0.5, 1});
  EXPECT_TRUE(matches((solved.y(0) + solved.y(1) + solved.y(2) + solved.y(3)).value(),
                      1 + 2 * exp(-0.5) + exp(-1)));
  EXPECT_TRUE(matches(solved.backward({one, one, one, one})[f.a].value(), -exp(-0.5) - exp(-1)));
}

TEST_F(HardCase, unsorted_times) {
  pose(Hard::decay, 1);
  EXPECT_TRUE(throws<UsageError>("must be monotonic", [&] { return path(one, {0, 1, 0.5, 2}); }));
}

TEST_F(HardCase, per_sample_times) {
  pose(Hard::decay, 1);
  const Matrix<double> ones = column({1.0, 1.0});
  const auto solved = path(ones, {{0, 0.3, 1}, {0.5, 2, 3}});
  const Eigen::Array4d elapsed(0.3, 1, 1.5, 2.5);
  EXPECT_TRUE(matches((solved.y(0) + solved.y(1) + solved.y(2)).sum(), 2 + (-elapsed).exp().sum()));
  EXPECT_TRUE(matches(solved.backward({ones, ones, ones})[f.a].value(),
                      -(elapsed * (-elapsed).exp()).sum()));
}

TEST_F(HardCase, wrong_shape) {
  pose(Hard::first_only, 1);
  EXPECT_TRUE(throws<UsageError>("wrote too few values: 1 for a row of 2 columns",
                                 [&] { return path(Matrix<double>{{1, 2}, {3, 4}}, {0, 1}); }));
}

TEST_F(HardCase, shard_invariance) {
  pose(Hard::rotation, 1);
  const Eigen::Array4d w(1, 2, 3, 20);
  Options options = hard_options(1e-4, 1e-4);
  options.tile_rows = 2;
  const auto gradient = [&] {
    return path({Row(1, 0).replicate(4, 1), w}, {0, 2}, options)
        .backward(Row(0.25, 0).replicate(4, 1))[f.a]
        .value();
  };
  const double alone = gradient();
  EXPECT_TRUE(matches(alone, (-2 * w * (2 * w).sin()).mean(), 0.02, 0));
  devices = Cpu(2);
  EXPECT_EQ(gradient(), alone);
}

TEST_F(HardCase, zero_coefficient) {
  pose(Hard::forced, 0);
  const auto solved = path(one, {0, 10});
  EXPECT_TRUE(matches(solved.final_y().value(), exp(-1)));
  EXPECT_TRUE(matches(solved.backward(one)[f.a].value(),
                      (0.1 * sin(50) - 5 * cos(50) + 5 * exp(-1)) / 25.01));
}

}  // namespace
}  // namespace costate::test
