#pragma once

// The answers to bench/stiff_problems.hpp, from SciPy's LSODA at a tolerance of 1e-12, confirmed by
// its Radau. The gradients are central differences of it, good to 1e-4 in norm.

#include <costate/stiff.hpp>

#include <gtest/gtest.h>

#include "../../bench/stiff_problems.hpp"

namespace costate::test {

struct StiffAnswer {
  double loss;
  std::vector<double> by_log_rates;
  std::vector<std::vector<double>> states = {};  // At the times after the first.
};

inline StiffAnswer answer_to(stiff_problems::Robertson /*f*/) {
  return {2.3422320934658365,
          {-0.2343836141616151, -0.3781430113369843, 0.31605923431765603},
          {{0.9851721138610512, 3.3863953789727114e-05, 0.014794022185158162},
           {0.7158270687276855, 9.18553476488014e-06, 0.28416374573754893},
           {0.1832022577874104, 8.942371253413196e-07, 0.816796847975463},
           {0.017865921143309448, 7.274751468937846e-08, 0.982134006109174}}};
}

inline StiffAnswer answer_to(stiff_problems::Hires /*f*/) {
  return {
      2.192834607198271,
      {-0.013733716308639286, 59.370540706527024, 9.435533908019877},
      {{0.03165167570481997, 0.006481549531121236, 0.0045834510647393, 0.08974323273506866,
        0.1624514537527508, 0.6850438961441394, 0.005646700341920524, 5.329965807947766e-05},
       {0.005418869474921805, 0.0010594035749515258, 0.0009726850857786688, 0.0093830390479687,
        0.16336600735324525, 0.6558748346438164, 0.005644370380194928, 5.5629619805102884e-05},
       {0.002736512058134413, 0.0005351881526210713, 0.0004485092362424302, 0.004688137196376953,
        0.07083395788275387, 0.28046220455882076, 0.005571596134067612, 0.00012840386593242122}}};
}

inline StiffAnswer answer_to(stiff_problems::VanDerPol /*f*/) {
  return {
      3.3029366831964406,
      {2.299987929910152},
      {{1.596768951043887, -0.001030391187852056}, {1.7061677321525535, -0.0008928097010439986}}};
}

inline StiffAnswer answer_to(stiff_problems::Brusselator /*f*/) {
  return {1.38761114390421, {4.378767342677614, -3.671029433643946, 0.12793898016560945}};
}

/// The options that the answers are stated for.
inline Options stated(const Tableau& method, Adjoint adjoint = Adjoint::automatic) {
  return {.method = method, .rtol = 1e-6, .atol = 1e-10, .adjoint = adjoint};
}

inline Matrix<double> one_row(const std::vector<double>& values) {
  return Eigen::Map<const Matrix<double>>(values.data(), 1, std::ssize(values));
}

/// Solves problem F, whose functor `wrap` turns into the dynamics, and checks all that is known of
/// it.
template <class F, class Wrap = std::identity>
void expect_stiff_case(const auto& devices, const Options& options, const Wrap& wrap = {}) {
  stiff_problems::Data data = F::data();
  SCOPED_TRACE(detail::message(data.name, ", ", options.method.name, ", adjoint ",
                               static_cast<int>(options.adjoint)));
  Parameters<double> parameters;
  const F f{parameters.bind("k", data.rates.data(), {std::ssize(data.rates)})};
  const StiffAnswer answer = answer_to(f);
  const auto path = solve(devices, wrap(f), parameters, one_row(data.y0), data.times, options);

  const Matrix<double> weights = one_row(data.weights);
  std::vector<Matrix<double>> seeds(data.times.size(), weights);
  seeds[0].setZero();
  double loss = 0;
  for (Index j = 1; j < std::ssize(data.times); ++j) loss += path.y(j).cwiseProduct(weights).sum();
  EXPECT_NEAR(loss, answer.loss, 1e-4 * answer.loss);
  for (Index j = 1; const auto& state : answer.states) {
    for (Index i = 0; const double value : state)
      EXPECT_NEAR(path.y(j)(0, i++), value, 1e-4 * std::abs(value) + 1e-9);
    ++j;
  }
  const Matrix<double> found =
      path.backward(seeds).flat().transpose().cwiseProduct(one_row(data.rates));
  EXPECT_LT((found - one_row(answer.by_log_rates)).norm(),
            1e-3 * one_row(answer.by_log_rates).norm());
}

}  // namespace costate::test
