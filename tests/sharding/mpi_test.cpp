// Runs as three processes.

#include <costate/sharding/mpi.hpp>

#include "support/hard_cases.hpp"
#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

/// The first two ranks each hold half of some rows, and the third holds none.
class HardCaseOnRanks : public testing::Test {
 protected:
  [[nodiscard]] Matrix<double> own(const Matrix<double>& rows) const {
    const Index half = rows.rows() / 2;
    return rows.middleRows(world_.rank() * half, world_.rank() < 2 ? half : 0);
  }

  Processes world_ = mpi_processes();
  Cpu devices_{1, world_};
  Parameters<double> parameters_;
};

TEST_F(HardCaseOnRanks, shard_invariance) {
  const HardDynamics f{Hard::rotation, parameters_.add("a", 1)};
  const Matrix<double> y0 = Eigen::RowVector2d(1, 0).replicate(4, 1);
  const Eigen::Array4d w(1, 2, 3, 20);
  const auto gradient = [&](const Cpu& devices, const Matrix<double>& rows,
                            const Matrix<double>& context) {
    return solve(devices, f, parameters_, {rows, context}, {0, 2}, hard_options(1e-4, 1e-4))
        .backward(rows / 4)[f.a]
        .value();
  };
  const double shared = gradient(devices_, own(y0), own(w));
  EXPECT_TRUE(matches(shared, (-2 * w * (2 * w).sin()).mean(), 0.02, 0));
  EXPECT_TRUE(matches(shared, gradient(Cpu(1), y0, w), 1e-12, 0));
}

TEST_F(HardCaseOnRanks, rank_fails) {
  const HardDynamics f{Hard::square, parameters_.add("a", 1)};
  EXPECT_TRUE(throws<SolveError>("rank 1: solve: row 1 failed at t = 0.5", [&] {
    return solve(devices_, f, parameters_, own(column({0.1, 2.0})), {0, 1}, hard_options());
  }));
  const auto path =
      solve(devices_, f, parameters_, own(column({0.1, 0.5})), {0, 1}, hard_options());
  EXPECT_TRUE(matches(path.backward(own(column({1.0, 1.0})))[f.a].value(), 1 + 1.0 / 81));
}

// y' = A y with A = [[-0.5, 0.5], [0.5, -29.5]], which is symmetric. By t = 1 only its slow mode is
// left.
TEST_F(HardCaseOnRanks, coupled_ranks) {
  const Coupled f(TowardMean{}, FirstColumn{}, 1);
  const Matrix<double> y0 = column({1.0, 2.0});
  const Matrix<double> k = column({1.0, 30.0});
  const double rate = -15 + std::hypot(14.5, 0.5);
  const Eigen::Vector2d mode = Eigen::Vector2d(0.5, rate + 0.5).normalized();
  const Matrix<double> flow = std::exp(rate) * mode * mode.transpose();

  Options options = hard_options();
  options.tile_rows = 1;
  const auto path = solve(devices_, f, parameters_, {own(y0), own(k)}, {0, 1}, options);
  const Matrix<double> y0_bar = path.backward(own(column({1.0, 0.0}))).y0;
  const Matrix<double> alone = solve(Cpu(1), f, parameters_, {y0, k}, {0, 1}, options).final_y();
  EXPECT_TRUE(same_bits(path.final_y(), own(alone)));
  if (world_.rank() < 2) {
    EXPECT_TRUE(matches(path.final_y().value(), own(flow * y0).value()));
    EXPECT_TRUE(matches(y0_bar.value(), flow(0, world_.rank())));
  }
  EXPECT_TRUE(throws<UsageError>("rank 1: solve: an index", [&] {
    return solve(devices_, f, parameters_, {own(y0), own(k).leftCols(world_.rank() == 1 ? 0 : 1)},
                 {0, 1}, options);
  }));
}

class CpuRanks : public testing::Test {
 protected:
  CpuRanks() { shared_.devices = Cpu(1 + world_.rank() % 2, world_); }

  Processes world_ = mpi_processes();
  Case<float> shared_{Equation::pendulum, 0.2};
};

TEST_F(CpuRanks, GiveTheBitsOfOneProcess) {
  const Case<float> alone(Equation::pendulum, 0.2);
  for (const Index rows : {131, 40}) {  // With two tiles, the last rank has no rows.
    const Matrix<float> y0 = normal_rows<float>(rows, 2);
    const RowShare own = local_rows(shared_.devices, shared_.f, shared_.parameters, rows);
    const auto expected = alone.mixed_gradient(y0, {0, 1, 2});
    const auto gradient = shared_.mixed_gradient(y0.middleRows(own.first, own.count), {0, 1, 2});
    EXPECT_EQ(gradient.loss, expected.loss);
    EXPECT_TRUE(same_bits(gradient.flat(), expected.flat()));
    EXPECT_TRUE(same_bits(gradient.times, expected.times));
    EXPECT_TRUE(same_bits(gradient.y0, expected.y0.middleRows(own.first, own.count)));
  }
}

TEST_F(CpuRanks, SumAnySplit) {
  const Matrix<float> y0 = normal_rows<float>(6, 2);
  const int first = world_.rank() * (world_.rank() + 1) / 2;
  const auto gradient = shared_.gradient_of_sum(y0.middleRows(first, world_.rank() + 1), {0, 1});
  EXPECT_TRUE(gradient.flat().isApprox(
      Case<float>(Equation::pendulum, 0.2).gradient_of_sum(y0, {0, 1}).flat(), 1e-5F));
}

TEST_F(CpuRanks, AllThrowWhatOneDoes) {
  Matrix<float> y0 = normal_rows<float>(10, 2);
  if (world_.rank() > 0) y0(3, 0) = NAN;
  try {
    static_cast<void>(shared_.solve(y0, {0, 1}));
    ADD_FAILURE() << "nothing was thrown";
  } catch (const SolveError& error) {
    EXPECT_EQ(error.row(), 13);
    EXPECT_EQ(error.status(), Status::non_finite_input);
  }
  EXPECT_TRUE(throws<UsageError>("rank 2: solve: y0 has no columns", [&] {
    return shared_.solve(normal_rows<float>(10, world_.rank() == 2 ? 0 : 2), {0, 1});
  }));
}

TEST_F(CpuRanks, RefuseOptionsOrParametersThatDiffer) {
  EXPECT_TRUE(throws<UsageError>("ranks 0 and 1 differ", [&] {
    return shared_.solve(normal_rows<float>(4, 2), {0, 1}, {.steps = 1 + world_.rank()});
  }));
  EXPECT_TRUE(throws<UsageError>("ranks 0 and 1 differ", [&] {
    return shared_.solve(normal_rows<float>(4, 2), {0, 1}, {.allow_unread = world_.rank() == 1});
  }));
  if (world_.rank() == 2) shared_.parameters.set(shared_.f.k, 0.3);
  EXPECT_TRUE(throws<UsageError>("ranks 0 and 2 differ", [&] {
    return shared_.mixed_gradient(normal_rows<float>(4, 2), {0, 1});
  }));
}

TEST_F(CpuRanks, AllThrowWhatBackwardFindsOnOne) {
  const auto path = shared_.solve(normal_rows<float>(4, 2), {0, 1});
  EXPECT_TRUE(throws<UsageError>("rank 1: backward: the states are 4 x 2", [&] {
    return path.backward(Matrix<float>::Ones(world_.rank() == 1 ? 3 : 4, 2));
  }));

  double rate = 1;
  const auto captured = [&](auto /*t*/, auto y, auto /*p*/, auto dy) { dy[0] = -rate * y[0]; };
  const Parameters<double> none;
  const auto decay = solve(shared_.devices, captured, none, column({1.0}), {0, 1});
  if (world_.rank() == 2) rate = 2;
  EXPECT_TRUE(
      throws<UsageError>("rank 2: backward", [&] { return decay.backward(column({1.0})); }));
}

TEST_F(CpuRanks, GiveUpOnOneThatIsAbsent) {
  MPI_Barrier(MPI_COMM_WORLD);
  shared_.devices = Cpu(1, mpi_processes(MPI_COMM_WORLD, 2));
  if (world_.rank() == 1) return;
  EXPECT_TRUE(throws<DeviceError>("did not answer within 2 s",
                                  [&] { return shared_.solve(normal_rows<float>(4, 2), {0, 1}); }));
}

}  // namespace
}  // namespace costate::test
