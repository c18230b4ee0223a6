// Evaluations against error, for our methods and Boost.Odeint's. It counts and does not time, so it
// is also a test: it fails if a method of ours needs a tenth more than Odeint's same method.
//
//   bench_work_precision [PLOT.png]

#include <costate/sharding/solve.hpp>
#include <costate/solvers/methods.hpp>

#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/generation.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_cash_karp54.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_fehlberg78.hpp>

#include <fstream>
#include <functional>
#include <iomanip>
#include <iostream>

#include "classic_problems.hpp"
#include "plot/axes.hpp"
#include "runtime/solves.hpp"

namespace costate::bench {
namespace {

namespace odeint = boost::numeric::odeint;
using program::CurvePoint;  // x is log10 of the error, and y that of the evaluations.

struct Run {
  std::vector<double> y;
  int evaluations = 0;
};

template <class Stepper>
Run with_odeint(const ClassicProblem& problem, double tolerance) {
  using State = typename Stepper::state_type;
  using Real = typename State::value_type;
  State y(problem.y0.begin(), problem.y0.end());
  Run run;
  const auto system = [&](const State& x, State& dxdt, Real t) {
    ++run.evaluations;
    ClassicDynamics{problem.kind}(t, Eigen::Map<const Vector<Real>>(x.data(), std::ssize(x)), 0,
                                  dxdt.data());
  };
  odeint::integrate_adaptive(odeint::make_controlled<Stepper>(tolerance, tolerance), system, y,
                             Real(0), Real(problem.end), Real(1e-3));
  run.y.assign(y.begin(), y.end());
  return run;
}

Run with_costate(const Tableau& method, const ClassicProblem& problem, double tolerance) {
  const auto path = solve(
      Cpu(1), ClassicDynamics{problem.kind}, Parameters<double>(),
      Eigen::Map<const Matrix<double>>(problem.y0.data(), 1, std::ssize(problem.y0)),
      {0, problem.end}, {.method = method, .rtol = tolerance, .atol = tolerance, .tile_rows = 1});
  return {{path.final_y().data(), path.final_y().data() + problem.y0.size()},
          path.reports()[0].evaluations};
}

struct Series {
  std::string name;
  program::Colour colour;
  std::function<Run(const ClassicProblem&, double)> run;
  double finest = 1e-12;
};

/// Each of Odeint's is a paler shade of the one before it.
std::vector<Series> all_series() {
  using State = std::vector<double>;
  const auto ours = [](const Tableau& method) {
    return std::bind_front(with_costate, std::cref(method));
  };
  return {
      {"dopri5", {20, 80, 190}, ours(dopri5)},
      {"Odeint dopri5", {140, 185, 245}, with_odeint<odeint::runge_kutta_dopri5<State>>},
      {"cash_karp", {205, 85, 0}, ours(cash_karp)},
      {"Odeint cash_karp54", {250, 190, 130}, with_odeint<odeint::runge_kutta_cash_karp54<State>>},
      {"dop853", {10, 120, 55}, ours(dop853)},
      {"Odeint fehlberg78", {140, 215, 165}, with_odeint<odeint::runge_kutta_fehlberg78<State>>},
      {"tsit5", {140, 55, 170}, ours(tsit5)},
      {"bosh3", {90, 90, 90}, ours(bosh3), 1e-8}};
}

/// Eight tolerances a decade. The error is the largest of any component at the end.
std::vector<CurvePoint> sweep(const Series& series, const ClassicProblem& problem,
                              const Run& reference) {
  std::vector<CurvePoint> curve;
  for (int eighth = 32; std::pow(10, -eighth / 8.0) >= series.finest; ++eighth) {
    const Run run = series.run(problem, std::pow(10, -eighth / 8.0));
    double error = 0;
    for (std::size_t i = 0; i < run.y.size(); ++i)
      error = std::max(error, std::abs(run.y[i] - reference.y[i]));
    curve.push_back({std::log10(error), std::log10(run.evaluations)});
  }
  return curve;
}

/// The least evaluations from which on every tighter run meets the error. Errors can cancel by
/// luck in a single run.
double needed(const std::vector<CurvePoint>& curve, double log_error) {
  std::size_t i = curve.size() - 1;
  while (i > 0 && curve[i - 1].x <= log_error) --i;
  if (i == 0) return std::pow(10, curve[0].y);
  const CurvePoint loose = curve[i - 1];
  return std::pow(10,
                  std::lerp(loose.y, curve[i].y, (log_error - loose.x) / (curve[i].x - loose.x)));
}

/// Prints our evaluations over Odeint's at each error, and returns the worst.
double compare(const std::vector<CurvePoint>& ours, const std::vector<CurvePoint>& theirs) {
  double worst = 0;
  for (int log_error = -3; log_error >= -7; --log_error) {
    const double ratio = needed(ours, log_error) / needed(theirs, log_error);
    std::cout << std::setw(7) << ratio;
    worst = std::max(worst, ratio);
  }
  std::cout << '\n';
  return worst;
}

int run(const char* plot) {
  using Precise = odeint::runge_kutta_fehlberg78<std::vector<long double>, long double>;
  const std::vector<Series> series = all_series();
  program::Canvas canvas(1990, 560);
  std::cout << "Our evaluations over Odeint's, at errors of 1e-3 to 1e-7\n"
            << std::fixed << std::setprecision(2);
  double worst = 0;
  program::Box box{110, 50, 440, 440};
  for (const ClassicProblem& problem : classic_problems()) {
    const Run reference = with_odeint<Precise>(problem, 1e-17);
    const program::Panel panel{
        box, {-11, -1, "log10 of the error"}, {2.4, 4.6, "log10 of the evaluations"}};
    std::vector<std::vector<CurvePoint>> curves;
    for (const Series& each : series) {
      curves.push_back(sweep(each, problem, reference));
      canvas.clip_to(box);
      for (const CurvePoint& point : curves.back())
        canvas.dot(panel.x(point.x), panel.y(point.y), 2.6, each.colour);
    }
    draw_axes(canvas, panel, problem.name);
    for (const std::size_t i : {0U, 2U}) {
      std::cout << std::setw(16) << problem.name << std::setw(11) << series[i].name;
      worst = std::max(worst, compare(curves[i], curves[i + 1]));
    }
    box.left += 560;
  }
  for (int y = box.top + 12; const Series& each : series)
    draw_key(canvas, box.left - 96, std::exchange(y, y + 26), each.colour, each.name);
  if (plot != nullptr && !(std::ofstream(plot, std::ios::binary) << canvas.png()))
    throw FileError(detail::message(plot, ": cannot write."));
  return worst <= 1.1 ? 0 : 1;
}

}  // namespace
}  // namespace costate::bench

int main(int argc, char** argv) try {
  return costate::bench::run(argc > 1 ? argv[1] : nullptr);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
