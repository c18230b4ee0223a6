// Short inputs and jumps that nobody declared.

#include <costate/costate.hpp>

#include "../../bench/limited_advection.hpp"
#include "runtime/solves.hpp"
#include "support/default_cases.hpp"
#include "support/helpers.hpp"

namespace costate::test {
namespace {

enum class Form : std::uint8_t {
  // Written with comparisons, or kinks.
  window,
  by_distance,
  by_square,
  by_sine,
  by_remainder,
  by_floor,
  triangle,
  // Smooth.
  gaussian,
  lorentzian,
  two_tanh,
  two_sigmoids,
  parabola,
  hill,
  sech,
};

/// An input of area `width` around `centre`, which lies in (0, 100).
struct Pulse {
  Form shape;
  double centre;
  double width;

  template <class N>
  N operator()(const N& t) const {
    const N x = (t - centre) / width;
    const double pi = std::numbers::pi;
    switch (shape) {
      case Form::window:
        return t > centre - width / 2 && t <= centre + width / 2 ? 1 : 0;
      case Form::by_distance:
        return fabs(x) < 0.5 ? 1 : 0;
      case Form::by_square:
        return x * x < 0.25 ? 1 : 0;
      case Form::by_sine:
        return cos((t - centre) / 20) > cos(width / 40) ? 1 : 0;
      case Form::by_remainder:
        return fmod(t, centre / 2.5) < width / ceil(250 / centre) ? 1 : 0;
      case Form::by_floor:
        return floor(x) == 0 ? 1 : 0;
      case Form::triangle:
        return fmax(0, 2 - 4 * fabs(x));
      case Form::gaussian:
        return exp(-16 * x * x) * 4 / sqrt(pi);
      case Form::lorentzian:
        return 8 / pi / pow(1 + 16 * x * x, 2);
      case Form::two_tanh:
        return (tanh(40 * x + 20) - tanh(40 * x - 20)) / 2;
      case Form::two_sigmoids:
        return 1 / (1 + exp(fmin(-40 * x - 20, 600))) - 1 / (1 + exp(fmin(20 - 40 * x, 600)));
      case Form::parabola:
        return 0.75 * (1 - 4 * x * x + sqrt((1 - 4 * x * x) * (1 - 4 * x * x)));
      case Form::hill:
        return sin(pi / 40) / (pi / 40) / (1 + pow(2 * x, 40));
      case Form::sech:
        return 2 / pow(cosh(fmin(4 * fabs(x), 300)), 2);
    }
    return 0;
  }
};

/// The input is a function of time, or of a column that keeps time.
struct Driven {
  Pulse input;
  Param k;
  bool by_state = false;

  void operator()(auto t, auto y, auto p, auto dy) const {
    dy[0] = p[k] * input(by_state ? y[1] : t);
    dy[1] = 1;
  }
};

void expect_area(const Pulse& input, double k, double from, double to) {
  Parameters<double> parameters;
  const Driven f{input, parameters.add("k", k)};
  const double area = (to > from ? 1 : -1) * input.width;
  const auto path = solve(Cpu{1}, f, parameters, Matrix<double>{{0, 0}}, {from, to});
  EXPECT_NEAR(path.final_y()(0, 0), k * area, 0.005 * k * input.width);
  EXPECT_NEAR(path.backward(Matrix<double>{{1, 0}})[f.k].value(), area, 0.005 * input.width);
}

TEST(Inputs, OfAnyFormAreSeenIfTheyLastAHundredthOfTheSpan) {
  for (int shape = 0; shape <= static_cast<int>(Form::sech); ++shape) {
    for (int i = 0; i < 6; ++i) {
      const Pulse input{static_cast<Form>(shape), 11.3 + 14.9 * i, 1};
      SCOPED_TRACE(testing::Message() << "shape " << shape << " at " << input.centre);
      expect_area(input, i % 3, i == 5 ? 100 : 0, i == 5 ? 0 : 100);
    }
  }
}

TEST(Inputs, WrittenAsComparisonsAreSeenAtAnyWidth) {
  for (int shape = 0; shape <= static_cast<int>(Form::triangle); ++shape) {
    SCOPED_TRACE(testing::Message() << "shape " << shape);
    const auto form = static_cast<Form>(shape);
    // The floor jumps all along, and the cosine of a smaller angle is 1.
    double width = form == Form::by_sine ? 1e-3 : 1e-8;
    if (form == Form::by_floor) width = 0.05;
    expect_area({form, 61.3, width}, 3, 0, 100);
  }
}

double gradient_by_state(Form form, double width) {
  SCOPED_TRACE(testing::Message() << "form " << static_cast<int>(form));
  Parameters<double> parameters;
  const Driven f{{form, 61.3, width}, parameters.add("k", 1.0), true};
  const auto path = solve(Cpu{1}, f, parameters, Matrix<double>{{0, 0}}, {0, 100});
  EXPECT_NEAR(path.final_y()(0, 0), width, 0.005 * width);
  return path.backward(Matrix<double>{{1, 0}})[f.k].value();
}

TEST(Inputs, ThatDependOnTheStateAreSeen) {
  for (const Form form : {Form::triangle, Form::gaussian, Form::two_tanh, Form::hill})
    EXPECT_NEAR(gradient_by_state(form, 1), 1, 0.005);
  for (const Form form : {Form::window, Form::by_distance, Form::by_square})
    EXPECT_TRUE(throws<SolveError>("switch_when", [&] { return gradient_by_state(form, 1e-5); }));
  // The derivative by the clock's start is a difference of terms 200,000 times the loss.
  EXPECT_TRUE(
      throws<SolveError>("still changes", [] { return gradient_by_state(Form::triangle, 1e-5); }));
}

struct HandDriven {
  Pulse input;
  Param k;

  [[nodiscard]] Vector<double> inputs(const Batch<double>& in) const {
    return in.t.unaryExpr(input);
  }
  void evaluate(const Batch<double>& in, Columns<double> dy) const {
    dy = in[k].value() * inputs(in);
  }
  void pull_back(const Batch<double>& in, ConstColumns<double> dy_bar,
                 BatchCotangents<double>& bar) const {
    bar.y.setZero();
    bar.t.setZero();
    bar[k][0] = dy_bar.col(0).dot(inputs(in));
  }
};

TEST(Inputs, AreSeenInHandWrittenDynamics) {
  for (const Form shape : {Form::window, Form::triangle, Form::gaussian, Form::two_tanh}) {
    for (int i = 0; i < 6; ++i) {
      Parameters<double> parameters;
      const HandDriven f{{shape, 11.3 + 14.9 * i, 1}, parameters.add("k", i % 3 * 1.0)};
      const auto result =
          loss_gradient(Cpu{1}, f, parameters, Matrix<double>{{0}}, {0, 100}, OrdinaryLoss{});
      EXPECT_NEAR(result.loss, i % 3, 0.005 * (i % 3)) << static_cast<int>(shape);
      EXPECT_NEAR(result[f.k].value(), 1, 0.005) << static_cast<int>(shape);
    }
  }
}

// These take no enclosures, since they name the type of t.
TEST(Inputs, AreSeenOnATrendAndBehindAFactorThatStartsAtZero) {
  const Pulse window{Form::window, 6.1, 0.2};
  const auto f = [=](double t, auto y, auto /*p*/, auto dy) {
    dy[0] = 1;
    dy[1] = (y[0] - 20) * window(t);
  };
  const auto g = [=](double t, auto /*y*/, auto /*p*/, auto dy) {
    dy[0] = t * t + 0.3 * window(t);
  };
  const Parameters<double> none;
  EXPECT_NEAR(solve(Cpu{1}, f, none, Matrix<double>{{20, 0}}, {0, 10}).final_y()(0, 1), 1.22,
              0.005);
  EXPECT_NEAR(solve(Cpu{1}, g, none, Matrix<double>{{0}}, {0, 10}).final_y()(0, 0) - 1000.0 / 3,
              0.06, 0.02);
}

// Each crest above the level adds 2 (sin a - a level), where cos a is the level.
TEST(Inputs, BetweenTwoKinksAreSeenOverManyCycles) {
  Parameters<double> parameters;
  const Param gain = parameters.add("gain", 1.0);
  const auto f = [=](auto t, auto y, auto p, auto dy) {
    dy[0] = p[gain] * fmax(0, sin(t) - y[1]);
    dy[1] = 0;
  };
  const auto result = loss_gradient(Cpu{1}, f, parameters, Matrix<double>{{0, cos(0.1)}},
                                    {0, 600 * std::numbers::pi}, OrdinaryLoss{});
  const double area = 600 * (sin(0.1) - 0.1 * cos(0.1));
  EXPECT_NEAR(result[gain].value() / area, 1, 0.005);
  EXPECT_NEAR(result.y0(0, 1) / -60, 1, 0.005);
  // No second solve follows this one.
  const auto path =
      solve(Cpu{1}, f, parameters, Matrix<double>{{0, cos(0.1)}}, {0, 600 * std::numbers::pi});
  EXPECT_NEAR(path.final_y()(0, 0) / area, 1, 0.005);
}

TEST(Inputs, AreSeenInANetwork) {
  Parameters<double> parameters;
  const Mlp f(parameters, "f", {.sizes = {1, 2, 1}, .layer_type = LayerType::concat});
  parameters.edit(f.handles()[0]) << 40, 0, 40, 0;
  parameters.edit(f.handles()[1]) << -40 * 61.3, -40 * 62.3;
  parameters.edit(f.handles()[2]) << 0, 0.5, -0.5;
  parameters.edit(f.handles()[3]) << 0;
  EXPECT_NEAR(solve(Cpu{1}, f, parameters, Matrix<double>{{1}}, {0, 100}).final_y()(0, 0), 2,
              0.005);
}

/// Each row has a dose of its own time.
struct Dosed {
  static constexpr bool branch_free = true;
  static constexpr int state_size = 1;
  void operator()(auto t, auto /*y*/, auto context, auto /*p*/, auto dy) const {
    dy[0] = where(t > context[0] && t < context[0] + 0.125, 8, 0);
  }
};

TEST(Inputs, AreSeenAcrossVectorLanesAndInLockStep) {
  const Matrix<float> onsets = Eigen::VectorXf::LinSpaced(19, 3, 97);
  const auto alone = solve(Cpu{1}, Dosed{}, Parameters<float>(), {0 * onsets, onsets}, {0, 100});
  EXPECT_LT((alone.final_y().array() - 1).abs().maxCoeff(), 1e-3);
  const auto together = solve(Cpu{2}, LockStep(Dosed{}), Parameters<float>(), {0 * onsets, onsets},
                              {0, 100}, {.tile_rows = 8});
  EXPECT_LT((together.final_y().array() - 1).abs().maxCoeff(), 1e-3);
}

TEST(Inputs, AreSeenInAHybridWithASignal) {
  Parameters<double> parameters;
  const Mlp network(parameters, "f", {.sizes = {1, 1}});
  parameters.edit(network.handles()[0]) << 0;
  parameters.edit(network.handles()[1]) << 500;
  const Hybrid f([](auto /*t*/, auto /*y*/, auto context, auto learned, auto /*p*/,
                    auto dy) { dy[0] = context[0] > 0.6 && context[0] < 0.60001 ? learned[0] : 0; },
                 network);
  const Signal ramp{{0, 100}, {Matrix<double>{{0}}, Matrix<double>{{1}}}};
  EXPECT_NEAR(solve(Cpu{1}, System(f).driven_by(ramp), parameters, Matrix<double>{{0}}, {0, 100})
                  .final_y()(0, 0),
              0.5, 0.001);
}

TEST(Jumps, SmallMovingJumpIsRefused) {
  for (int i = 0; i < 50; ++i)
    EXPECT_TRUE(throws<SolveError>("switch_when", [&] {
      return small_moving_jump(1.672 - 0.03 * i).run(Cpu{1});
    })) << i;
  EXPECT_TRUE(throws<SolveError>("switch_when",
                                 [] { return small_moving_jump(1.672).run<float>(Cpu{1}); }));
}

enum class Change : std::uint8_t { jump, jump_in_time, kink, steep, steep_in_time, cube_root };

/// x' changes by `size` where x, or t, passes k. Another column swings widely.
struct Changing {
  Change change;
  double size;
  Param k;

  void operator()(auto t, auto y, auto p, auto dy) const {
    const auto past =
        (change == Change::jump_in_time || change == Change::steep_in_time ? t : y[0]) - p[k];
    if (change == Change::steep || change == Change::steep_in_time) {
      dy[0] = 1 + size * (1 + tanh(1e5 * past)) / 2;
    } else if (change == Change::cube_root) {
      dy[0] = 1 + size * cbrt(past);
    } else if (past < 0) {
      dy[0] = 1;
    } else {
      dy[0] = change == Change::kink ? 1 + size * past : 1 + size;
    }
    dy[1] = 100 * cos(3 * t);
  }
};

template <class T = double>
double by_threshold(Change change, double size) {
  Parameters<T> parameters;
  const Changing f{change, size, parameters.add("k", T(1.25))};
  return loss_gradient(Cpu{1}, f, parameters, Matrix<T>{{0, 0}}, {0, 2}, OrdinaryLoss{})[f.k]
      .value();
}

TEST(Jumps, ThatMoveAreRefusedAtAnySize) {
  for (const double size : {1e-8, 1e-4, 1.0, 1e4}) {
    for (const Change change : {Change::jump, Change::jump_in_time})
      EXPECT_TRUE(throws<SolveError>("switch_when", [&] { return by_threshold(change, size); }))
          << size;
  }
  EXPECT_TRUE(
      throws<SolveError>("switch_when", [] { return by_threshold(Change::cube_root, 0.01); }));
}

struct Infusion {
  static constexpr bool branch_free = true;
  Param duration;
  void operator()(auto t, auto /*y*/, auto p, auto dy) const {
    dy[0] = where(t < p[duration], 3, 0);
  }
};

TEST(Jumps, JustAfterTheStartAreRefusedUntilTheyAreDeclared) {
  Parameters<float> parameters;
  const Infusion f{parameters.add("duration", 0.017F)};
  const auto by_duration = [&](const auto& dynamics) {
    return loss_gradient(Cpu{1}, dynamics, parameters, Matrix<float>{{0}}, {0, 336}, OrdinaryLoss{})
        .flat()[0];
  };
  EXPECT_TRUE(throws<SolveError>("switch_when", [&] { return by_duration(f); }));
  const auto ends = [=](auto t, auto /*y*/, auto p) { return t - p[f.duration]; };
  EXPECT_NEAR(by_duration(System(f).switch_when(ends)), 3, 1e-3);
}

struct Ramped {
  static constexpr bool branch_free = true;
  Param onset;
  void operator()(auto t, auto /*y*/, auto p, auto dy) const {
    dy[0] = where(t > p[onset], t - p[onset], 0);
  }
};

TEST(Jumps, AKinkAtATrainedTimeIsNoneInFloat) {
  for (int i = 0; i < 20; ++i) {
    Parameters<float> parameters;
    const float onset = 0.3F + 0.47F * static_cast<float>(i);
    const Ramped f{parameters.add("onset", onset)};
    EXPECT_NEAR(
        loss_gradient(Cpu{1}, f, parameters, Matrix<float>{{0}}, {0, 10}, OrdinaryLoss{})[f.onset]
            .value(),
        onset - 10, 1e-3);
  }
}

// y falls at 2 until k and then at 1, so y(1) = k - 1 + (y0 - k) / 2.
TEST(Jumps, ThatAreDeclaredAreRightWhereFloatRoundsOntoTheThreshold) {
  Parameters<float> parameters;
  const Param k = parameters.add("k", 20.25F);
  const auto f = [=](auto /*t*/, auto y, auto p, auto dy) { dy[0] = y[0] > p[k] ? -2 : -1; };
  const auto system =
      System(f).switch_when([=](auto /*t*/, auto y, auto p) { return y[0] - p[k]; });
  const Matrix<float> y0 = Eigen::VectorXf::LinSpaced(200, 20.4F, 22);
  const auto result = loss_gradient(Cpu{1}, system, parameters, y0, {0, 1}, OrdinaryLoss{});
  EXPECT_LT((result.y0.array() - 0.5F).abs().maxCoeff(), 1e-3);
}

// A limiter compares differences that are rounding noise wherever the profile is flat. It conserves
// the sum, so only the decay changes that.
TEST(Jumps, AFluxLimiterIsDifferentiated) {
  Parameters<double> parameters;
  const Param k = parameters.add("k", 0.4);
  const auto f = [=](auto /*t*/, auto y, auto p, auto dy) {
    const auto face = [&](int i) {
      const auto behind = y[i % 12] - y[(i + 11) % 12];
      const auto ahead = y[(i + 1) % 12] - y[i % 12];
      if (behind * ahead <= 0) return y[i % 12];
      return y[i % 12] + (fabs(behind) < fabs(ahead) ? behind : ahead) / 2;
    };
    for (int i = 0; i < 12; ++i) dy[i] = 12 * (face(i + 11) - face(i)) - p[k] * y[i];
  };
  Matrix<double> y0 = Matrix<double>::Zero(1, 12);
  y0.middleCols(2, 4).setOnes();
  const auto path = solve(Cpu{1}, f, parameters, y0, {0, 0.5});
  EXPECT_NEAR(path.backward(Matrix<double>::Ones(1, 12))[k].value(), -2 * exp(-0.2), 1e-3);
}

// The argument of fabs is rounding noise. If its flips earned more scans, each solve would call the
// functor over 300,000 times, where it needs about 7,000.
TEST(Jumps, NoiseThatFlipsAComparisonCostsFewCallsInFloat) {
  for (const float start : {0.0F, 0.5F}) {
    int calls = 0;
    const auto f = [&calls](auto /*t*/, auto y, auto /*p*/, auto dy) {
      ++calls;
      dy[0] = (1 - y[0]) / 2 + fabs(sin(y[0]) * sin(y[0]) + cos(y[0]) * cos(y[0]) - 1);
    };
    const auto path = solve(Cpu{1}, f, Parameters<float>(), Matrix<float>{{start}}, {0, 12});
    EXPECT_NEAR(path.final_y()(0, 0), 1 - (1 - start) * exp(-6.0), 1e-5);
    EXPECT_LT(calls, 60000) << start;
  }
}

TEST(Jumps, SlidingAlongOneIsNamed) {
  const auto f = [](auto /*t*/, auto y, auto /*p*/, auto dy) { dy[0] = y[0] > 0 ? -1 : 1; };
  EXPECT_TRUE(throws<SolveError>("slides", [&] {
    return solve(Cpu{1}, f, Parameters<double>(), Matrix<double>{{1}}, {0, 2}, {.max_steps = 500});
  }));
}

TEST(Jumps, KinksAndSteepRisesAreDifferentiated) {
  for (const double size : {1e-2, 1.0}) {
    EXPECT_NEAR(by_threshold(Change::kink, size) / (1 - exp(0.75 * size)), 1, 0.01);
    EXPECT_NEAR(by_threshold<float>(Change::kink, size) / (1 - exp(0.75 * size)), 1, 0.01);
    EXPECT_NEAR(by_threshold(Change::steep, size) / -size, 1, 0.01);
    EXPECT_NEAR(by_threshold(Change::steep_in_time, size) / -size, 1, 0.01);
  }
}

// The speed only scales time, so the derivative by it is that by the end time, times end / speed.
TEST(Kinks, TheRoundingOfAFluxLimiterIsNoJump) {
  Parameters<double> parameters;
  const bench::LimitedAdvection f{parameters.add("speed", 0.15)};
  Matrix<double> y0(4, 12);
  for (Index i = 0; i < y0.size(); ++i) y0.data()[i] = 0.5 + Random(1).uniform(i);
  const auto gradient = loss_gradient(Cpu{1}, f, parameters, y0, {0, 10},
                                      [](Index /*row*/, int j, auto y) { return j * y[0]; });
  EXPECT_NEAR(gradient[f.speed].value() / (gradient.times[1] * 10 / 0.15), 1, 0.01);
}

// In the second solve of this row, two nudges happen to carry a different column each across a
// kink.
TEST(Kinks, OfDifferentColumnsAreNoJump) {
  Parameters<double> parameters;
  const bench::LimitedAdvection f{parameters.add("speed", 0.15)};
  Matrix<double> y0(1, 12);
  for (Index i = 0; i < y0.size(); ++i) y0(0, i) = 0.5 + Random(1).uniform(146 * 12 + i);
  const auto gradient =
      loss_gradient(Cpu{1}, f, parameters, y0, {0, 1.5, 3}, [](Index /*row*/, int j, auto y) {
        return (j > 0 ? 1 : 0) * (pow(y[0] - 0.3, 2) + pow(y[1] - 0.2, 2));
      });
  EXPECT_NEAR(gradient[f.speed].value() * 0.15 / (1.5 * gradient.times[1] + 3 * gradient.times[2]),
              1, 0.01);
}

}  // namespace
}  // namespace costate::test
