#pragma once

// A year of irregular doses into one compartment, y' = -k y with k = a c. Its closed form is
//
//   y(t) = y0 exp(-k (t - t0)) + the sum over doses up to t of amount exp(-k (t - time)).

#include <costate/random.hpp>

#include <cmath>
#include <vector>

#include "support/hard_cases.hpp"

namespace costate::test {

struct AddDose {
  COSTATE_HD void operator()(auto /*t*/, auto y, auto inputs, auto /*p*/, auto after) const {
    after[0] = y[0] + inputs[0];
  }
};

struct YearOfDoses {
  static constexpr double rate = 0.125;

  std::vector<std::vector<double>> dose_times;
  Matrix<double> amounts;
  std::vector<double> times;

  /// Row r has about `daily` (r + 1) doses a day, with one at the first time and one at the last.
  YearOfDoses(Index rows, double daily) : dose_times(static_cast<std::size_t>(rows)) {
    const Random random(7);
    for (int month = 0; month <= 12; ++month) times.push_back(365 * month / 12.0);
    Index row = 0;
    Index longest = 0;
    for (std::vector<double>& own : dose_times) {
      const double gap = 1 / (daily * static_cast<double>(++row));
      for (own.push_back(0); own.back() < 365;)
        own.push_back(own.back() + 2 * gap * random.uniform(row, static_cast<int>(own.size())));
      own.back() = 365;
      longest = std::max(longest, std::ssize(own));
    }
    amounts.resize(rows, longest);
    for (Index i = 0; i < amounts.size(); ++i) amounts.data()[i] = 1 + random.uniform(i, 0);
  }

  /// Compares all that `path` gives, for the loss that is the sum of its outputs.
  template <class T>
  void check(const auto& path, Param a, const Matrix<T>& y0, const Matrix<T>& context,
             double tolerance) const {
    const Gradient<T> gradient = path.backward(Matrix<T>::Ones(y0.rows(), std::ssize(times)));
    double by_a = 0;
    Vector<double> by_times = Vector<double>::Zero(std::ssize(times));
    for (Index row = 0; row < y0.rows(); ++row) {
      const std::vector<double>& own = dose_times[static_cast<std::size_t>(row)];
      const double k = rate * context(row, 0);
      double by_k = 0;
      // Adds what an amount gives at each output, and returns the derivative by it.
      Vector<double> y = Vector<double>::Zero(std::ssize(times));
      const auto give = [&](double amount, double time) {
        double by_amount = 0;
        for (Index j = 0; j < y.size(); ++j) {
          const double age = times[static_cast<std::size_t>(j)] - time;
          const double share = age >= 0 ? std::exp(-k * age) : 0;
          y[j] += amount * share;
          by_k -= age * amount * share;
          by_amount += share;
        }
        return by_amount;
      };

      const double by_y0 = give(y0(row, 0), 0);
      EXPECT_TRUE(matches(gradient.y0(row, 0), by_y0, tolerance, 0));
      for (Index i = 0; i < amounts.cols(); ++i) {
        const bool is_given = i < std::ssize(own);
        const double by_amount =
            is_given ? give(amounts(row, i), own[static_cast<std::size_t>(i)]) : 0;
        ASSERT_TRUE(matches(gradient.change_inputs(row, i), by_amount, tolerance, 0)) << i;
        ASSERT_TRUE(
            matches(gradient.change_times(row, i), k * amounts(row, i) * by_amount, tolerance, 0))
            << i;
      }
      for (Index j = 0; j < y.size(); ++j)
        EXPECT_TRUE(matches(path.y(j)(row, 0), y[j], tolerance, 0));
      EXPECT_TRUE(matches(gradient.context(row, 0), rate * by_k, tolerance, 0));
      by_a += context(row, 0) * by_k;
      by_times -= k * y;
      by_times[0] += k * y0(row, 0) * by_y0;
    }
    EXPECT_TRUE(matches(gradient[a][0], by_a, tolerance, 0));
    for (Index j = 0; j < by_times.size(); ++j)
      EXPECT_TRUE(matches(gradient.times[j], by_times[j], tolerance, 0)) << j;
  }
};

}  // namespace costate::test
