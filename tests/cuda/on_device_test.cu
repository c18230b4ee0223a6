// A functor whose steps stay in registers, on rows that stay on the GPU.

#include <costate/cuda.cuh>

#include <thrust/device_vector.h>

#include "cuda/models.hpp"

namespace costate::test {

/// Lorenz's equations, with rho as the context. Only the sized form has its steps in registers.
struct Convection {
  static constexpr bool branch_free = true;
  Param sigma;

  COSTATE_HD void operator()(auto /*t*/, auto y, auto rho, auto p, auto dy) const {
    dy[0] = p[sigma] * (y[1] - y[0]);
    dy[1] = y[0] * (rho[0] - y[2]) - y[1];
    dy[2] = y[0] * y[1] - 8.0 / 3 * y[2];
  }
};

struct SizedConvection : Convection {
  static constexpr int state_size = 3;
};

namespace {

class OnDevice : public testing::Test {
 protected:
  using Values = thrust::device_vector<double>;

  static Values on_gpu(const Matrix<double>& rows) {
    const std::vector<double> values(rows.data(), rows.data() + rows.size());
    return {values.begin(), values.end()};
  }
  static Matrix<double> on_host(const Values& values, Index columns) {
    Matrix<double> rows(std::ssize(values) / columns, columns);
    thrust::copy(values.begin(), values.end(), rows.data());
    return rows;
  }

  /// Solves and differentiates so many copies of the workload `lorenz`'s middle row.
  void solve_copies(Index rows, double end, std::optional<Adjoint> adjoint = {}) {
    tight_.adjoint = adjoint.value_or(Adjoint::automatic);
    // Kernels fill these, so that the only copies are the library's.
    Values y0(3 * static_cast<std::size_t>(rows), 1);
    const Values rho(static_cast<std::size_t>(rows), 14);
    Values states(y0.size());
    Values bars(y0.size());
    const auto path = solve(first_gpus(1), f_, parameters_, {cuda::rows(y0, 3), cuda::rows(rho, 1)},
                            {0, end}, cuda::output(states, 3), tight_);
    const auto expected =
        solve(Cpu(1), Convection(f_), parameters_,
              {Matrix<double>::Ones(1, 3), Matrix<double>{{14}}}, {0, end}, tight_);
    EXPECT_NEAR(states.back(), expected.final_y()(0, 2), 1e-9);
    std::cout << "units " << expected.reports()[0].steps + expected.reports()[0].rejected << '\n';
    if (!adjoint) return;
    EXPECT_NEAR(path.backward(cuda::rows(states, 3), cuda::output(bars, 3))[f_.sigma].value(),
                static_cast<double>(rows) * expected.backward(expected.final_y())[f_.sigma].value(),
                1e-6 * static_cast<double>(rows));
  }

  Parameters<double> parameters_;
  SizedConvection f_{{parameters_.add("sigma", 10)}};
  Matrix<double> y0_ = normal_rows(70, 3);
  Matrix<double> rho_ = Vector<double>::LinSpaced(70, 0, 21);
  Options tight_{.rtol = 1e-8, .atol = 1e-8};
};

TEST_F(OnDevice, StepsInRegistersAreTheSteppersSteps) {
  y0_(5, 1) = NAN;
  y0_(40, 0) = 1e155;  // Its products overflow on the way.
  rho_(66, 0) = 1e9;   // It runs out of steps.
  for (Options options : {Options{}, tight_, Options{.method = bosh3, .pcoeff = 0.4, .icoeff = 0.3},
                          Options{.method = rk4, .steps = 20}}) {
    options.keep_good_rows = true;
    options.max_steps = 400;
    const auto run = [&](const auto& devices, const auto& dynamics) {
      return solve(devices, dynamics, parameters_, {y0_, rho_}, {0, 0.1, 0.5}, options);
    };
    const auto expected = run(Cpu(1), Convection(f_));
    const auto path = run(first_gpus(1), f_);
    int failed = 0;
    for (std::size_t row = 0; row < 70; ++row) {
      const RowReport& report = expected.reports()[row];
      EXPECT_EQ(path.reports()[row].status, report.status) << row;
      if (report.status != Status::ok) {
        ++failed;
        continue;
      }
      EXPECT_EQ(path.reports()[row].evaluations, report.evaluations) << row;
      const auto at = static_cast<Index>(row);
      EXPECT_TRUE(path.all_y().row(at).isApprox(expected.all_y().row(at), 1e-10)) << row;
    }
    EXPECT_EQ(failed, 3);
    for (const int count : {2, 3, 8}) {
      if (count <= cuda::availability().gpus && options.steps == 0 && options.pcoeff == 0)
        EXPECT_TRUE(same_bits(run(first_gpus(count), f_).all_y(), path.all_y())) << count;
    }
  }
}

TEST_F(OnDevice, AdjointsInRegistersAreTheGeneralOnes) {
  parameters_.add("frozen", 1, Role::frozen);
  y0_(5, 1) = NAN;
  rho_(66, 0) = 1e9;
  const std::array methods{dopri5, bosh3, tsit5, cash_karp, heun, dop853};
  for (int draw = 0; draw < 12; ++draw) {
    SCOPED_TRACE(draw);
    Options options{.method = methods.at(static_cast<std::size_t>(draw / 2)),
                    .adjoint = draw % 2 == 0 ? Adjoint::checkpointed : Adjoint::discrete};
    options.seminorm = draw == 4;
    options.steps = draw / 2 == 4 ? 12 : 0;
    options.memory_per_row = draw < 2 ? 4096 : options.memory_per_row;
    options.max_steps = 100;
    options.keep_good_rows = true;
    const Index rows = draw < 2 ? 70 : 6 + static_cast<Index>(30 * Random(1).uniform(draw));
    std::vector<std::vector<double>> times;
    times.reserve(static_cast<std::size_t>(rows));
    for (Index row = 0; row < rows; ++row)
      times.push_back(
          {0, 0.1 * Random(2).uniform(row, draw), 0.15 + 0.05 * Random(3).uniform(row)});
    const auto run = [&](const auto& devices, const auto& dynamics) {
      return solve(devices, dynamics, parameters_, {y0_.topRows(rows), rho_.topRows(rows)}, times,
                   options)
          .backward(normal_rows(rows, 9, 4));
    };
    const Gradient<double> expected = run(Cpu(1), Convection(f_));
    const Gradient<double> gradient = run(first_gpus(1), f_);
    expect_close(gradient, expected, 1e-9);
    EXPECT_TRUE(gradient.y0.isApprox(expected.y0, 1e-9));
    EXPECT_TRUE(gradient.context.isApprox(expected.context, 1e-9));
    EXPECT_TRUE(gradient.row_times.isApprox(expected.row_times, 1e-9));
    for (std::size_t row = 0; row < expected.reports.size(); ++row) {
      EXPECT_EQ(gradient.reports[row].status, expected.reports[row].status) << row;
      EXPECT_EQ(gradient.reports[row].backward_steps, expected.reports[row].backward_steps) << row;
    }
    for (const int count : {2, 3, 8}) {
      if (draw < 2 && count <= cuda::availability().gpus)
        EXPECT_TRUE(same_bits(run(first_gpus(count), f_).flat(), gradient.flat())) << count;
    }
  }
}

TEST_F(OnDevice, GivesTheBitsOfRowsFromTheHost) {
  const auto expected = solve(first_gpus(1), f_, parameters_, {y0_, rho_}, {0, 0.05, 0.2});
  const Values y0 = on_gpu(y0_);
  const Values rho = on_gpu(rho_);
  for (const Matrix<double>& wanted : {expected.final_y(), expected.all_y()}) {
    const Index columns = wanted.cols();
    // With several GPUs, the others' rows come back to the first.
    const cuda::Gpus gpus = first_gpus(columns == 3 ? 1 : cuda::availability().gpus);
    Values states(static_cast<std::size_t>(wanted.size()));
    const auto path = solve(gpus, f_, parameters_, {cuda::rows(y0, 3), cuda::rows(rho, 1)},
                            {0, 0.05, 0.2}, cuda::output(states, columns));
    EXPECT_TRUE(same_bits(on_host(states, columns), wanted));

    Values by_y0(y0.size());
    Values by_rho(rho.size());
    const Gradient<double> gradient =
        path.backward(cuda::rows(states, columns), cuda::output(by_y0, 3), cuda::output(by_rho, 1));
    const Gradient<double> from_host = expected.backward(wanted);
    EXPECT_TRUE(same_bits(gradient.flat(), from_host.flat()));
    EXPECT_TRUE(same_bits(gradient.times, from_host.times));
    EXPECT_TRUE(same_bits(on_host(by_y0, 3), from_host.y0));
    EXPECT_TRUE(same_bits(on_host(by_rho, 1), from_host.context));
  }
}

// The simulator reports a race unless the solve waits for the stream, to read and to write.
TEST_F(OnDevice, FollowsTheCallersStreams) {
  const detail::Stream writer = detail::make_stream(0);
  const detail::Stream reader = detail::make_stream(0);
  const Values given = on_gpu(Matrix<double>{{0, 0, 1}});
  const Values rho(1, 28);
  Values y0(3, 7);
  Values states(3, 5);
  Values earlier(3);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  detail::copy_async(y0.data().get(), given.data().get(), 3 * sizeof(double), writer.get());
  detail::copy_async(earlier.data().get(), states.data().get(), 3 * sizeof(double), reader.get());
  solve(first_gpus(1), f_, parameters_, {cuda::rows(y0, 3, writer.get()), cuda::rows(rho, 1)},
        {0, 1}, cuda::output(states, 3, reader.get()), tight_);
  EXPECT_NEAR(states[2], exp(-8.0 / 3), 1e-7);
  EXPECT_EQ(earlier[2], 5);
}

TEST_F(OnDevice, OutlivesTheStreamsOfItsSolve) {
  detail::Stream stream = detail::make_stream(0);
  const Values y0 = on_gpu(Matrix<double>{{0, 0, 1}});
  const Values rho(1, 28);
  Values states(3);
  Values by_y0(3);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  const auto path = solve(first_gpus(1), f_, parameters_,
                          {cuda::rows(y0, 3, stream.get()), cuda::rows(rho, 1, stream.get())},
                          {0, 0.1}, cuda::output(states, 3, stream.get()), tight_);
  stream.reset();
  static_cast<void>(path.backward(cuda::rows(y0, 3), cuda::output(by_y0, 3)));
  EXPECT_NEAR(by_y0[2], exp(-0.8 / 3), 1e-7);
}

TEST_F(OnDevice, DoesNotDropARowThatFailsOnlyInBackward) {
  Values y0 = on_gpu(Matrix<double>{{1, 1, 1}, {1, 2, 3}, {NAN, 0, 0}});
  const Values rho(3, 1);
  const Values seeds(9, 1);
  Values states(9);
  const auto path = solve(first_gpus(1), f_, parameters_, {cuda::rows(y0, 3), cuda::rows(rho, 1)},
                          {0, 0.01}, cuda::output(states, 3), {.keep_good_rows = true});
  EXPECT_GT(path.backward(cuda::rows(seeds, 3))[f_.sigma].value(), 0);
  EXPECT_EQ(path.backward(cuda::rows(seeds, 3)).failed_rows, 1);
  Values spoilt = seeds;
  spoilt[0] = NAN;
  EXPECT_EQ(path.backward(cuda::rows(spoilt, 3)).failed_rows, 2);
  y0[4] = NAN;
  EXPECT_TRUE(throws<UsageError>("does not solve as it did",
                                 [&] { return path.backward(cuda::rows(seeds, 3)); }));
}

TEST_F(OnDevice, NamesWhatIsWrong) {
  const cuda::Gpus gpu = first_gpus(1);
  Values y0(6, 1);
  const Values rho(2, 1);
  Values states(6);
  thrust::device_vector<float> floats(6);
  const auto into = [&](const cuda::Output& output) {
    return solve(gpu, f_, parameters_, {cuda::rows(y0, 3), cuda::rows(rho, 1)}, {0, 0.01}, output);
  };
  EXPECT_TRUE(throws<UsageError>("is 3 x 2, but it needs 2 rows of 3 or 6",
                                 [&] { return into(cuda::output(states, 2)); }));
  EXPECT_TRUE(throws<UsageError>("which is double", [&] { return into(cuda::output(floats, 3)); }));
  EXPECT_TRUE(throws<UsageError>("overlaps y0", [&] { return into(cuda::output(y0, 3)); }));
  const auto path = into(cuda::output(states, 3));
  EXPECT_TRUE(throws<UsageError>("on the host", [&] { return path.backward(normal_rows(2, 3)); }));
  EXPECT_TRUE(throws<UsageError>("overlaps the states", [&] {
    return path.backward(cuda::rows(y0, 3), cuda::output(states, 3));
  }));
  y0[4] = 2;
  EXPECT_TRUE(throws<UsageError>("does not solve as it did",
                                 [&] { return path.backward(cuda::rows(states, 3)); }));
}

// counts_test.cpp takes the differences between these.
using CountedOnDevice = OnDevice;
TEST_F(CountedOnDevice, SolveShort) { solve_copies(32, 1); }
TEST_F(CountedOnDevice, SolveLong) { solve_copies(32, 2); }
TEST_F(CountedOnDevice, DiscreteShort) { solve_copies(32, 0.1, Adjoint::discrete); }
TEST_F(CountedOnDevice, DiscreteLong) { solve_copies(32, 0.5, Adjoint::discrete); }
TEST_F(CountedOnDevice, CheckpointedShort) { solve_copies(32, 0.1, Adjoint::checkpointed); }
TEST_F(CountedOnDevice, CheckpointedLong) { solve_copies(32, 0.5, Adjoint::checkpointed); }
TEST_F(CountedOnDevice, FewRows) { solve_copies(32, 0.01, Adjoint::checkpointed); }
TEST_F(CountedOnDevice, ManyRows) { solve_copies(320, 0.01, Adjoint::checkpointed); }

}  // namespace
}  // namespace costate::test
