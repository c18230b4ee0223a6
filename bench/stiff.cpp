// Times the stiff methods, CVODES and Odeint's rosenbrock4. bench/stiff.py runs it, and
// docs/performance.md gives the method.
//
//   bench_stiff PROBLEM ROWS SOLVER RTOL         prints the seconds and the error
//   bench_stiff PROBLEM ROWS SOLVER RTOL error   prints only the error
//   bench_stiff PROBLEM ROWS                     prints the problem and its answer, as JSON
//   bench_stiff PLOT.png                         draws time against error, for one row

#include <costate/random.hpp>
#include <costate/stiff.hpp>

#include <nlohmann/json.hpp>

#include <chrono>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <thread>

#include "plot/axes.hpp"
#include "stiff_cvodes.hpp"
#include "stiff_odeint.hpp"

namespace costate::stiff_problems {
namespace {

constexpr double atol_over_rtol = 1e-4;
constexpr Index checked_rows = 32;

struct Result {
  Matrix<double> states;                               // At the times after the first.
  Eigen::Vector3d gradient = Eigen::Vector3d::Zero();  // k dloss/dk, if there is one.
};

using Run = std::function<Result()>;
using Solver = std::function<Run(const Matrix<double>& y0, double rtol)>;

/// After the first, each row has every value scaled by a factor from 0.5 to 1.5.
Matrix<double> initial_states(const Data& data, Index rows) {
  Matrix<double> y0 =
      Eigen::Map<const Matrix<double>>(data.y0.data(), 1, std::ssize(data.y0)).replicate(rows, 1);
  for (Index i = y0.cols(); i < y0.size(); ++i) y0.data()[i] *= 0.5 + Random(1).uniform(i);
  return y0;
}

template <class F>
Solver own(const Tableau& method, std::optional<Adjoint> adjoint) {
  return [=](const Matrix<double>& y0, double rtol) -> Run {
    const auto data = std::make_shared<Data>(F::data());
    const auto parameters = std::make_shared<Parameters<double>>();
    const F f{parameters->bind("k", data->rates.data(), {3})};
    const Options options{.method = method,
                          .rtol = rtol,
                          .atol = rtol * atol_over_rtol,
                          .adjoint = adjoint.value_or(Adjoint::automatic)};
    return [=, cpu = Cpu()] {
      if (!adjoint) {
        const auto path = solve(cpu, f, *parameters, y0, data->times, options);
        return Result{path.all_y().rightCols(y0.cols() * (std::ssize(data->times) - 1))};
      }
      const auto loss = [weights = data->weights.data()](Index /*row*/, int j, auto y) {
        auto sum = 0 * y[0];
        for (int i = 0; j > 0 && i < y.size(); ++i) sum += weights[i] * y[i];
        return sum;
      };
      const auto gradient = loss_gradient(cpu, f, *parameters, y0, data->times, loss, options);
      return Result{{}, gradient.flat().cwiseProduct(Eigen::Vector3d(data->rates.data()))};
    };
  };
}

template <class F>
Solver in_cvodes(CvodesMode mode) {
  return [=](const Matrix<double>& y0, double rtol) -> Run {
    const Index threads = std::min<Index>(engine_of(Cpu()).threads(), y0.rows());
    std::vector<std::shared_ptr<Cvodes<F>>> solvers(static_cast<std::size_t>(threads));
    for (auto& solver : solvers)
      solver = std::make_shared<Cvodes<F>>(mode, rtol, rtol * atol_over_rtol);
    return [=, columns = y0.cols() * (std::ssize(F::data().times) - 1)] {
      Matrix<double> states(y0.rows(), columns);
      Matrix<double> gradients = Matrix<double>::Zero(y0.rows(), 3);
      const auto work = [&](Index thread) {
        for (Index row = thread * y0.rows() / threads; row < (thread + 1) * y0.rows() / threads;
             ++row)
          solvers[static_cast<std::size_t>(thread)]->run(&y0(row, 0), &states(row, 0),
                                                         &gradients(row, 0));
      };
      std::vector<std::jthread> others;
      for (Index thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
      work(0);
      others.clear();
      return Result{states, gradients.colwise().sum()};
    };
  };
}

/// For one row. It has only dense matrices.
template <class F>
Run in_odeint(const Matrix<double>& y0, double rtol) {
  return [=, data = F::data()] {
    const double* const k = data.rates.data();
    const auto jacobian = [&](const double* y, double* matrix) {
      by_state(F{}, y, k, [&](int i, int j, double value) { matrix[i * y0.cols() + j] = value; });
    };
    std::vector<double> states =
        solve_in_odeint([&](const double* y, double* dy) { evaluate(F{}, y, k, dy); }, jacobian,
                        data.y0, data.times, rtol, rtol * atol_over_rtol);
    return Result{Eigen::Map<Matrix<double>>(states.data(), 1, std::ssize(states))};
  };
}

struct Problem {
  Data data;
  std::map<std::string, Solver> solvers;

  template <class F>
  static Problem of() {
    return {F::data(),
            {{"rosenbrock", own<F>(rosenbrock, {})},
             {"esdirk", own<F>(esdirk, {})},
             {"cvodes", in_cvodes<F>(CvodesMode::solve)},
             {"rosenbrock4", in_odeint<F>},
             {"rosenbrock-checkpointed", own<F>(rosenbrock, Adjoint::checkpointed)},
             {"esdirk-discrete", own<F>(esdirk, Adjoint::discrete)},
             {"cvodes-sensitivities", in_cvodes<F>(CvodesMode::sensitivities)},
             {"cvodes-adjoint", in_cvodes<F>(CvodesMode::adjoint)}}};
  }

  /// Of the first few rows.
  [[nodiscard]] Result answer(Index rows) const {
    return solvers.at("cvodes-sensitivities")(initial_states(data, std::min(rows, checked_rows)),
                                              1e-12)();
  }

  /// That of a gradient is relative to its norm. That of states is the largest relative error.
  [[nodiscard]] double error(const std::string& solver, double rtol, const Result& exact) const {
    const Result found = solvers.at(solver)(initial_states(data, exact.states.rows()), rtol)();
    if (solver.find('-') != std::string::npos)
      return (found.gradient - exact.gradient).norm() / exact.gradient.norm();
    return ((found.states - exact.states).array().abs() / (exact.states.array().abs() + 1e-5))
        .maxCoeff();
  }

  /// The median of the runs in `budget` seconds.
  [[nodiscard]] double seconds(const std::string& solver, double rtol, Index rows,
                               double budget) const {
    const Run run = solvers.at(solver)(initial_states(data, rows), rtol);
    std::vector<double> times;
    double total = 0;
    while (total < budget || times.size() < 3) {
      const auto start = std::chrono::steady_clock::now();
      run();
      times.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      total += times.back();
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }
};

void plot(const std::vector<Problem>& problems, const char* file) {
  const std::map<std::string, program::Colour> colours{{"rosenbrock", {20, 80, 190}},
                                                       {"esdirk", {140, 185, 245}},
                                                       {"cvodes", {205, 85, 0}},
                                                       {"rosenbrock4", {10, 120, 55}}};
  program::Canvas canvas(1930, 560);
  program::Box box{110, 50, 440, 440};
  for (const Problem& problem : problems) {
    const Result exact = problem.answer(1);
    const double least = problem.data.y0.size() > 100 ? -3.6 : -5;
    const program::Panel panel{
        box, {-10, -2, "log10 of the error"}, {least, least + 3.2, "log10 of the seconds"}};
    canvas.clip_to(box);
    for (const auto& [solver, colour] : colours) {
      for (int third = 6; third <= 30; ++third) {
        const double rtol = std::pow(10, -third / 3.0);
        const double seconds = problem.seconds(solver, rtol, 1, 0.02);
        canvas.dot(panel.x(std::log10(problem.error(solver, rtol, exact))),
                   panel.y(std::log10(seconds)), 3.4, colour);
        if (std::log10(seconds) > least + 3.2) break;
      }
    }
    draw_axes(canvas, panel, problem.data.name);
    box.left += 560;
  }
  for (int y = box.top + 12; const auto& [solver, colour] : colours)
    draw_key(canvas, box.left - 96, std::exchange(y, y + 26), colour,
             solver == "rosenbrock4" ? "Odeint rosenbrock4" : solver);
  if (!(std::ofstream(file, std::ios::binary) << canvas.png()))
    throw FileError(detail::message(file, ": cannot write."));
}

void run(const std::vector<std::string>& arguments) {
  const std::vector problems{Problem::of<Robertson>(), Problem::of<Hires>(),
                             Problem::of<Brusselator>()};
  if (arguments.size() == 1) return plot(problems, arguments[0].c_str());
  detail::require(arguments.size() == 2 || arguments.size() >= 4,
                  "Usage: bench_stiff PLOT.png | PROBLEM ROWS [SOLVER RTOL]");
  const auto problem =
      std::ranges::find(problems, arguments[0], [](const Problem& each) { return each.data.name; });
  detail::require(problem != problems.end(), "There is no problem '", arguments[0], "'.");
  const Index rows = std::stol(arguments[1]);
  const Result exact = problem->answer(rows);
  const auto flat = [](const auto& values) {
    return std::vector(values.data(), values.data() + values.size());
  };
  if (const Data& data = problem->data; arguments.size() == 2) {
    std::cout << nlohmann::json{
        {"rates", data.rates},          {"times", data.times},
        {"weights", data.weights},      {"y0", flat(initial_states(data, rows))},
        {"states", flat(exact.states)}, {"gradient", flat(exact.gradient)}};
    return;
  }
  const double rtol = std::stod(arguments[3]);
  if (arguments.size() == 4) std::cout << problem->seconds(arguments[2], rtol, rows, 0.2) << ' ';
  std::cout << problem->error(arguments[2], rtol, exact) << '\n';
}

}  // namespace
}  // namespace costate::stiff_problems

int main(int argc, char** argv) try {
  costate::stiff_problems::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
