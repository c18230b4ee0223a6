// A functor that declares its state_size takes another path through a forward solve.

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

/// y1' = w y2, y2' = -w y1, y3' = c y3^2 + cos t, with w and c in the context.
struct Spinner {
  static constexpr bool branch_free = true;

  void operator()(auto t, auto y, auto context, auto /*p*/, auto dy) const {
    dy[0] = context[0] * y[1];
    dy[1] = -context[0] * y[0];
    dy[2] = context[1] * y[2] * y[2] + cos(t);
  }
};

struct SizedSpinner : Spinner {
  static constexpr int state_size = 3;
};

/// Rows start at (1, 0, 1), and each turns at a rate of its own.
template <class T>
InitialValues<T> spinners(Index rows) {
  Matrix<T> context = Matrix<T>::Zero(rows, 2);
  context.col(0).setLinSpaced(1, 9);
  return {Eigen::RowVector3<T>(1, 0, 1).replicate(rows, 1), context};
}

template <class T>
void expect_the_steppers_solve(const InitialValues<T>& initial, const Times& times,
                               const Options& options, double tolerance) {
  const Parameters<T> none;
  const auto stepped = solve(Cpu(1), Spinner{}, none, initial, times, options);
  const auto unrolled = solve(Cpu(1), SizedSpinner{}, none, initial, times, options);
  for (Index row = 0; row < initial.y0.rows(); ++row) {
    const RowReport& expected = stepped.reports()[static_cast<std::size_t>(row)];
    const RowReport& found = unrolled.reports()[static_cast<std::size_t>(row)];
    EXPECT_EQ(found.status, expected.status) << row;
    if (expected.status != Status::ok && expected.status != Status::step_limit) continue;
    EXPECT_EQ(std::tuple(found.steps, found.rejected, found.evaluations),
              std::tuple(expected.steps, expected.rejected, expected.evaluations))
        << options.method.name << ", row " << row;
    for (int j = 0; j < std::ssize(stepped.times(row)) && expected.status == Status::ok; ++j)
      EXPECT_LT((unrolled.y(j).row(row) - stepped.y(j).row(row)).norm(), tolerance);
  }
}

TEST(FixedSizePath, TakesTheSteppersSteps) {
  const Options tolerant{.rtol = 1e-4, .atol = 1e-4};
  for (Options options : {tolerant, Options{.steps = 24}}) {
    for (const char* name : {"dopri5", "cash_karp", "bosh3", "heun", "dop853"}) {
      options.method = method_named(name);
      expect_the_steppers_solve(spinners<double>(21), {0, 0.01, 0.9, 1.5}, options, 1e-10);
    }
  }
  expect_the_steppers_solve(spinners<double>(3), {{0, 2}, {1, -1}, {1, 1}}, tolerant, 1e-10);
  expect_the_steppers_solve(spinners<float>(37), {0, 1}, {.method = euler, .steps = 50}, 1e-5);
}

/// The fixed-size path hands the functor tiles of its own, which are narrower than the solve's.
struct CountedSpinner : SizedSpinner {
  static constexpr int tile_rows = 64;
  int* calls;  // In the stepper, and on the fixed-size path.

  void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    if constexpr (requires { y.tile; }) ++calls[y.tile.stride < tile_rows ? 1 : 0];
    Spinner::operator()(t, y, context, p, dy);
  }
};

TEST(FixedSizePath, IsTakenForNearlyAllSteps) {
  int calls[2] = {};
  solve(Cpu(1), CountedSpinner{{}, calls}, Parameters<double>(), spinners<double>(64), {0, 20},
        {.tile_rows = CountedSpinner::tile_rows});
  EXPECT_GT(calls[0], 0);
  EXPECT_GT(calls[1], 10 * calls[0]);
}

TEST(FixedSizePath, MatchesTheClosedFormInFloat) {
  const InitialValues<float> initial = spinners<float>(37);
  const Matrix<float> y =
      solve(Cpu(2), SizedSpinner{}, Parameters<float>(), initial, {0, 2}).final_y();
  EXPECT_TRUE(y.col(0).isApprox((2 * initial.context.col(0)).array().cos().matrix(), 1e-3F));
  EXPECT_TRUE(y.col(2).isApproxToConstant(1 + std::sin(2.0F), 1e-4F));
}

TEST(FixedSizePath, FailsTheRowsThatTheStepperFails) {
  InitialValues<double> initial = spinners<double>(11);
  initial.context(4, 1) = 5;  // It blows up.
  initial.y0(7, 0) = NAN;
  expect_the_steppers_solve(initial, {0, 2}, {.keep_good_rows = true}, 1e-10);
  expect_the_steppers_solve(spinners<double>(11), {0, 9}, {.max_steps = 90, .keep_good_rows = true},
                            1e-9);
}

TEST(FixedSizePath, StaysOutOfLockStep) {
  const auto path = solve(Cpu(1), LockStep(SizedSpinner{}), Parameters<double>(),
                          spinners<double>(24), {0, 2}, {.tile_rows = 8});
  EXPECT_TRUE(path.final_y().col(2).isApproxToConstant(1 + std::sin(2), 1e-5));
  EXPECT_EQ(path.reports().front().steps, path.reports().back().steps);
}

TEST(FixedSizePath, HasAGradientAndChecksItsSize) {
  const Parameters<double> none;
  const auto path = solve(Cpu(1), SizedSpinner{}, none, spinners<double>(5), {0, 1}, tight());
  // A rotation keeps the length of (y1, y2), and y3 moves by sin 1.
  EXPECT_TRUE(path.backward(path.final_y())
                  .y0.isApprox(Eigen::RowVector3d(1, 0, 1 + std::sin(1)).replicate(5, 1), 1e-8));
  EXPECT_TRUE(throws<UsageError>("2 columns, but the dynamics declare a state_size of 3", [&] {
    return solve(Cpu(1), SizedSpinner{}, none, {normal_rows(1, 2), normal_rows(1, 2)}, {0, 1});
  }));
}

struct NotBranchFree {
  static constexpr int state_size = 3;
};
struct NotConstant : Spinner {
  int state_size = 3;
};

TEST(FixedSizePath, RefusesASizeThatWouldBeIgnored) {
  const char* const words = "state_size that would be ignored";
  EXPECT_TRUE(throws<UsageError>(words, [] { detail::check_state_size<NotBranchFree>(3); }));
  EXPECT_TRUE(throws<UsageError>(words, [] {
    return solve(Cpu(1), NotConstant{}, Parameters<double>(), spinners<double>(1), {0, 1});
  }));
}

}  // namespace
}  // namespace costate::test
