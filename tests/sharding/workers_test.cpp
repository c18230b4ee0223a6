#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "runtime/flows.hpp"
#include "runtime/model_files.hpp"
#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

TEST(Workers, GiveTheSameGradientBits) {
  Case<float> problem(Equation::pendulum, 0.2);
  const Matrix<float> y0 = normal_rows<float>(131, 2);
  for (const Adjoint adjoint : strategies) {
    problem.devices = Cpu(1);
    const auto expected = problem.mixed_gradient(y0, {0, 1, 2}, {.adjoint = adjoint});
    for (const int threads : {2, 3, 8}) {  // Eight is more than there are tiles.
      problem.devices = Cpu(threads);
      const auto gradient = problem.mixed_gradient(y0, {0, 1, 2}, {.adjoint = adjoint});
      EXPECT_EQ(gradient.loss, expected.loss);
      EXPECT_TRUE(same_bits(gradient.flat(), expected.flat()));
      EXPECT_TRUE(same_bits(gradient.times, expected.times));
      EXPECT_TRUE(same_bits(gradient.y0, expected.y0));
    }
  }
}

TEST(Workers, TrainByteIdenticalModelFiles) {
  const TemporaryDirectory directory;
  const Matrix<double> data = normal_rows(101, 3).array().cube();
  const auto train = [&](int threads) {
    FlowModel<float> model{Flow<float>(
        {.features = 3, .hidden = {12}, .blocks = 2, .batch_norm = true, .train_end_time = true})};
    Trainer trainer(Cpu(threads), model.flow,
                    Optimizer<float>({.learning_rate = 0.01, .clip_norm = 1}),
                    {.solver = {.rtol = 1e-3, .atol = 1e-3},
                     .trace = Trace::hutchinson,
                     .kinetic_weight = 0.01});
    const double first_loss = trainer.step(data).loss;
    for (int step = 2; step < 50; ++step) trainer.step(data);
    EXPECT_LT(trainer.step(data).loss, first_loss - 1);
    model.optimizer = trainer.optimizer().state();
    save_model(directory / "model", model);
    return detail::read_file(directory / "model");
  };
  const std::string expected = train(1);
  for (const int threads : {2, 3, 8}) EXPECT_TRUE(train(threads) == expected) << threads;
}

TEST(Workers, GiveEachOfTwoCallersItsOwnSumsOrRefuse) {
  const Cpu shared(1);
  const auto call_often = [&](double k) {
    Case problem(Equation::growth, k);
    problem.devices = shared;
    for (int served = 0; served < 100;) {
      try {
        const auto gradient = problem.gradient_of_sum(column({1.0}), {0, 1});
        EXPECT_NEAR(gradient[problem.f.k].value(), std::exp(k), 1e-3);
        ++served;
      } catch (const UsageError& error) {
        EXPECT_TRUE(contains(error.what(), "in the middle of another solve"));
      }
    }
  };
  const std::jthread other(call_often, 1.0);
  call_often(-1.0);
}

TEST(Workers, ReportTheFirstFailedRow) {
  Case problem(Equation::square, 1);
  Matrix<double> y0 = Matrix<double>::Constant(200, 1, 0.1);
  y0(77, 0) = 2;  // Slow to fail, unlike the next.
  y0(150, 0) = NAN;
  for (const int threads : {1, 3, 8}) {
    problem.devices = Cpu(threads);
    EXPECT_TRUE(
        throws<SolveError>("row 77 failed", [&] { return problem.solve(y0, {0, 1}, tight()); }));
    EXPECT_EQ(problem.solve(y0.topRows(70), {0, 1}).final_y().rows(), 70);
  }
}

TEST(Workers, PassOnWhatTheDynamicsThrow) {
  Case problem(Equation::unit_only, 1);
  problem.devices = Cpu(3);
  EXPECT_TRUE(throws<std::domain_error>(
      "outside the interval", [&] { return problem.solve(normal_rows(100, 1), {0, 2}); }));
}

TEST(Workers, FollowTheCallersRounding) {
  Case problem(Equation::pendulum, 0.2);
  const Cpu started_before(4);
  const Matrix<double> y0 = normal_rows(1000, 2);
  std::fesetround(FE_UPWARD);
  const Matrix<double> expected = problem.solve(y0, {0, 5}).final_y();
  problem.devices = started_before;
  const Matrix<double> shared = problem.solve(y0, {0, 5}).final_y();
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(same_bits(shared, expected));
}

TEST(Workers, RefuseANestedSolve) {
  const Case inner(Equation::growth, 1);
  const auto nested = [&](auto /*t*/, auto /*y*/, auto /*p*/, auto dy) {
    dy[0] = inner.solve(column({1.0}), {0, 1}).final_y().value();
  };
  EXPECT_TRUE(throws<UsageError>("another solve", [&] {
    return solve(inner.devices, nested, inner.parameters, column({0.0}), {0, 1});
  }));
  EXPECT_TRUE(throws<UsageError>("Parameters of its own", [&] {
    return solve(Cpu(1), nested, inner.parameters, column({0.0}), {0, 1});
  }));
  EXPECT_TRUE(throws<UsageError>("threads is 0", [] { return Cpu(0); }));
}

#ifdef __SANITIZE_THREAD__
constexpr bool under_thread_sanitizer = true;
#else
constexpr bool under_thread_sanitizer = false;
#endif

TEST(Workers, AreNotInheritedThroughFork) {
  Case problem(Equation::pendulum, 0.2);
  problem.devices = Cpu(3);
  const Matrix<double> y0 = normal_rows(100, 2);
  const auto final_y = [&] { return Matrix<double>(problem.solve(y0, {0, 1}).final_y()); };
  const Matrix<double> expected = final_y();
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);  // Ends a child that hangs.
    const bool refused = throws<UsageError>("inherited through fork", final_y);
    // ThreadSanitizer lets the child of a process with threads start none.
    problem.devices = Cpu(under_thread_sanitizer ? 1 : 2);
    _exit(refused && same_bits(final_y(), expected) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(same_bits(final_y(), expected));
}

/// y' = -(k + other) y, which reads `other` from the registry itself, and not through p.
struct Captures {
  Parameters<double> parameters;
  Param k = parameters.add("k", 1);
  Cpu devices{2};

  [[nodiscard]] auto gradient(const Parameters<double>& registry, Param other, bool in_loss) const {
    const auto f = [&](auto /*t*/, auto y, auto p, auto dy) {
      dy[0] = -(p[k] + (in_loss ? 0 : registry[other].value())) * y[0];
    };
    const auto loss = [&](Index /*row*/, int j, auto y) {
      return j * y[0] / (in_loss ? registry[other].value() : 1);
    };
    return loss_gradient(devices, f, parameters, Matrix<double>::Ones(100, 1), {0, 1}, loss);
  }
};

TEST(CapturedParameters, parameter_read_two_ways) {
  const Captures problem;
  EXPECT_TRUE(throws<UsageError>("'k' was read from the captured Parameters", [&] {
    return problem.gradient(problem.parameters, problem.k, /*in_loss=*/false);
  }));
  EXPECT_EQ(problem.parameters[problem.k].value(), 1);
}

TEST(CapturedParameters, parameter_in_the_loss) {
  const Captures problem;
  EXPECT_TRUE(throws<UsageError>("through the argument p", [&] {
    return problem.gradient(problem.parameters, problem.k, /*in_loss=*/true);
  }));
}

TEST(CapturedParameters, MayBeReadIfTheSolveDoesNotTrainThem) {
  Captures problem;
  const Param frozen = problem.parameters.add("frozen", 1, Role::frozen);
  Parameters<double> others;
  const Param foreign = others.add("foreign", 1);
  for (const auto& gradient : {problem.gradient(problem.parameters, frozen, /*in_loss=*/false),
                               problem.gradient(others, foreign, /*in_loss=*/false)}) {
    EXPECT_NEAR(gradient.y0(0, 0) / gradient.loss, 0.01, 1e-6);
    EXPECT_NEAR(gradient[problem.k].value() / gradient.loss, -1, 1e-4);
  }
}

}  // namespace
}  // namespace costate::test
