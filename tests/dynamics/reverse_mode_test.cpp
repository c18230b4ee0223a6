// Functors with so many inputs that they are differentiated on a tape.

#include <costate/costate.hpp>

#include "support/helpers.hpp"

namespace costate::test {
namespace {

template <class N>
N every_function(const N& a, const N& b) {
  N sum =
      sqrt(a) * cbrt(b) + exp(a) / expm1(b) - log(a) * log1p(b) + sin(a * b) - cos(a - b) * tan(a);
  sum += asin(a) * acos(b) + atan(a) * sinh(b) + cosh(a) * tanh(b) + erf(a) * fabs(-b) +
         abs(a) * floor(b + 2);
  sum -= fmax(a, b) * fmin(a, b) + pow(a, b) + pow(a, 3) + pow(2, b) + fmod(5 * a, b) +
         atan2(a, b) + ceil(a);
  sum *= where(a < b, a, 2 * b);
  return sum /= +a + 1;
}

TEST(ReverseMode, EveryFunctionHasTheDerivativeOfFiniteDifferences) {
  using detail::Recorded;
  for (const auto& [a, b] : {std::pair(0.3, 0.7), std::pair(0.8, 0.35)}) {
    detail::Tape<double> tape(2);
    const Recorded<double> result =
        every_function(Recorded<double>(a, 1, 1), Recorded<double>(b, 1, 2));
    tape.add(result.node, 1, result.slope);
    tape.sweep();
    const double h = 1e-6;
    EXPECT_NEAR(result.value, every_function(a, b), 1e-14);
    EXPECT_NEAR(tape.bar_of_input(0),
                (every_function(a + h, b) - every_function(a - h, b)) / (2 * h), 1e-7);
    EXPECT_NEAR(tape.bar_of_input(1),
                (every_function(a, b + h) - every_function(a, b - h)) / (2 * h), 1e-7);
  }
}

/// y' = -rate[i] table[i] context y, with a term whose derivative is 0 x infinity.
template <bool BranchFree>
struct Cells {
  static constexpr bool branch_free = BranchFree;
  Param table;
  Param rates;
  int* calls;

  void operator()(auto /*t*/, auto y, auto context, auto p, auto dy) const {
    ++*calls;
    for (int i = 0; i < y.size(); ++i)
      dy[i] = -p(rates, i) * p(table, i) * context[0] * y[i] + sqrt(0 * y[i] * y[i]);
  }
};

template <class T, bool BranchFree>
int calls_for_gradient(int cells, int table_size) {
  std::vector<T> table(static_cast<std::size_t>(table_size), T(0.5));
  const Matrix<T> rates = normal_rows<T>(1, cells).cwiseAbs();
  Vector<T> bound = rates.transpose();
  Parameters<T> parameters;
  const Param gain = parameters.add("gain", 3);
  int calls = 0;
  const Cells<BranchFree> f{parameters.bind("table", table.data(), {table_size}),
                            parameters.bind("rates", bound.data(), {cells}), &calls};
  parameters.freeze(f.table);
  const Matrix<T> y0 = normal_rows<T>(1, cells, 2);
  const auto loss = [gain](Index /*row*/, int j, auto y, auto p) {
    auto sum = 0 * y[0];
    for (int i = 0; j > 0 && i < y.size(); ++i) sum += p[gain] * y[i];
    return sum;
  };
  const auto gradient =
      loss_gradient(Cpu(1), f, parameters, {y0, Matrix<T>{{2}}}, {0, 1}, loss, {.steps = 20});
  const Matrix<T> decay = (-rates).array().exp();
  const Matrix<T> end = decay.cwiseProduct(y0);
  EXPECT_TRUE(gradient.y0.isApprox(3 * decay, T(1e-5)));
  EXPECT_TRUE(gradient.flat().tail(cells).isApprox(-3 * end.transpose(), T(1e-5)));
  EXPECT_TRUE(gradient.flat().segment(1, table_size).isZero(0));
  EXPECT_NEAR(gradient[gain].value(), end.sum(), 1e-4);
  EXPECT_NEAR(gradient.context(0, 0), -1.5 * end.cwiseProduct(rates).sum(), 1e-4);
  return calls;
}

TEST(ReverseMode, TheCallsOfAFunctorDoNotGrowWithItsSize) {
  EXPECT_EQ((calls_for_gradient<double, false>(30, 30)),
            (calls_for_gradient<double, false>(300, 300)));
  EXPECT_EQ((calls_for_gradient<float, true>(30, 30)), (calls_for_gradient<float, true>(300, 300)));
}

TEST(ReverseMode, AFrozenBlockIsLeftOutOfEveryStep) {
  EXPECT_EQ((calls_for_gradient<double, false>(2, 16)),
            (calls_for_gradient<double, false>(2, 5000)));
  Parameters<double> parameters;
  std::vector<double> values(400);
  for (int i = 0; i < 4; ++i) {
    const Param block = parameters.bind(detail::message("block", i),
                                        &values.at(100U * static_cast<unsigned>(i)), {100});
    if (i % 2 == 0) parameters.freeze(block);
  }
  detail::Snapshot<double> snapshot;
  snapshot.take(parameters, "test");
  const detail::Reach reach = detail::Parts().reach_beside(*snapshot.layout);
  EXPECT_EQ(reach.size, 200);
  EXPECT_EQ(reach.index_of(305), 105);
  EXPECT_EQ(reach.offset_of(105), 305);
  EXPECT_EQ(reach.index_of(299), detail::Reach::beyond);
}

}  // namespace
}  // namespace costate::test
