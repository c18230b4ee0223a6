// Random fields, times, methods and shardings. The seed is fixed, so a failure repeats.

#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/check_gradient.hpp>

#include "support/helpers.hpp"
#include "support/problems.hpp"

namespace costate::test {
namespace {

/// y_i' = sin(sum_j W_ij y_j + c t) - d_i y_i, with a signal for c. It is smooth and cannot blow
/// up.
struct RandomField {
  Param weights;
  Param damping;

  void operator()(auto t, auto y, auto context, auto p, auto dy) const {
    for (int i = 0; i < y.size(); ++i) {
      auto sum = context[0] * t + context[context.size() - 1];
      for (int j = 0; j < y.size(); ++j) sum += p(weights, i * y.size() + j) * y[j];
      dy[i] = sin(sum) - p(damping, i) * y[i];
    }
  }
};

class Property : public testing::TestWithParam<std::uint64_t> {
 protected:
  Property() {
    static constexpr std::array methods{&dopri5, &tsit5, &dop853, &cash_karp};
    options_.method = *methods.at(static_cast<std::size_t>(up_to(4) - 1));
    options_.tile_rows = up_to(5);
    options_.memory_per_row = std::size_t{1} << (8 + up_to(10));
    options_.pcoeff = up_to(2) == 1 ? 0.4 : 0;
    options_.icoeff = options_.pcoeff > 0 ? 0.3 : 1;
    for (std::vector<double>& list : times_) {
      const double direction = up_to(2) == 1 ? 1 : -1;
      list.push_back(between(-1, 1));
      for (int more = up_to(3); more > 0; --more)
        list.push_back(list.back() + direction * between(0.05, 0.6));
    }
    if (up_to(2) == 1) return;
    Signal signal{
        {-3, between(-1, 0), between(0, 1), 3}, {}, static_cast<Interpolation>(up_to(3) - 1)};
    for (int k = 0; k < 4; ++k) signal.samples.push_back(normals(count_, 1));
    signal_ = std::move(signal);
  }

  double between(double low, double high) {
    return std::lerp(low, high, Random(GetParam()).uniform(draws_++));
  }
  int up_to(int most) { return 1 + static_cast<int>(between(0, most)); }
  Matrix<double> normals(Index rows, int columns) {
    return normal_rows(rows, columns, 1000 * GetParam() + static_cast<std::uint64_t>(draws_++));
  }

  /// The system for `count` rows from `first` on.
  [[nodiscard]] System<RandomField> system(Index first, Index count) const {
    if (!signal_) return System(field_);
    Signal part = *signal_;
    for (Matrix<double>& sample : part.samples) sample = sample.middleRows(first, count).eval();
    return System(field_).driven_by(part);
  }

  [[nodiscard]] auto path(const Matrix<double>& y0, const Times& times) const {
    return solve(devices_, system(0, count_), parameters_, {y0, context_}, times, options_);
  }

  int draws_ = 0;
  int size_ = up_to(4);
  int count_ = 1 + up_to(8);
  Cpu devices_{up_to(3)};
  Parameters<double> parameters_;
  RandomField field_{parameters_.add("weights", normals(size_, size_)),
                     parameters_.add("damping", 0.5 * normals(size_, 1))};
  Matrix<double> y0_ = normals(count_, size_);
  Matrix<double> context_ = normals(count_, 1);
  std::vector<std::vector<double>> times_{static_cast<std::size_t>(count_)};
  std::optional<Signal> signal_;
  Options options_ = tight();
};

TEST_P(Property, StrategiesAgreeWithEachOtherAndWithDifferences) {
  const auto gradient = [&](Adjoint adjoint) {
    options_.adjoint = adjoint;
    return loss_gradient(devices_, system(0, count_), parameters_, {y0_, context_}, times_,
                         MixedLoss{}, options_);
  };
  const auto expected = gradient(Adjoint::checkpointed);
  EXPECT_LT(check_gradient(devices_, system(0, count_), parameters_, {y0_, context_}, times_,
                           MixedLoss{}, options_)
                .worst_error(),
            1e-5);
  for (const Adjoint adjoint : {Adjoint::backsolve, Adjoint::discrete}) {
    const auto other = gradient(adjoint);
    EXPECT_TRUE(other.flat().isApprox(expected.flat(), 1e-6));
    EXPECT_TRUE(other.y0.isApprox(expected.y0, 1e-6));
    EXPECT_TRUE(other.context.isApprox(expected.context, 1e-6));
    EXPECT_TRUE(other.row_times.isApprox(expected.row_times, 1e-6));
  }
}

TEST_P(Property, ARowAloneEqualsThatRowInABatch) {
  options_.adjoint = strategies.at(static_cast<std::size_t>(up_to(3) - 1));
  const int row = up_to(count_) - 1;
  const auto batch = path(y0_, times_);
  const auto alone = solve(Cpu(1), system(row, 1), parameters_, {y0_.row(row), context_.row(row)},
                           times_[static_cast<std::size_t>(row)], options_);
  EXPECT_TRUE(same_bits(alone.final_y(), batch.final_y().row(row)));
  const auto shared = batch.backward(y0_);
  EXPECT_TRUE(same_bits(alone.backward(y0_.row(row)).y0, shared.y0.row(row)));
  devices_ = Cpu(devices_.workers() % 3 + 1);
  EXPECT_TRUE(same_bits(path(y0_, times_).backward(y0_).flat(), shared.flat()));
}

TEST_P(Property, ForwardThenBackReturnsToTheStart) {
  const Matrix<double> end = path(y0_, times_).final_y();
  for (std::vector<double>& list : times_) std::ranges::reverse(list);
  EXPECT_TRUE(path(end, times_).final_y().isApprox(y0_, 1e-8));
}

INSTANTIATE_TEST_SUITE_P(Seeded, Property, testing::Range<std::uint64_t>(0, 12));

}  // namespace
}  // namespace costate::test
