// Fits one compartment with first-order absorption to data/theophylline.csv, with Ceres.

#include <costate/costate.hpp>

#include <ceres/ceres.h>

#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>

struct Oral {           // y is the dose left in the gut, and the concentration.
  costate::Param logs;  // Of the elimination rate, the absorption rate and the clearance.
  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    const auto absorbed = exp(p(logs, 1)) * y[0];
    dy[0] = -absorbed;
    dy[1] = exp(p(logs, 0)) * (absorbed / exp(p(logs, 2)) - y[1]);
  }
};

struct Subject : ceres::SizedCostFunction<ceres::DYNAMIC, 3> {
  costate::Cpu devices{1};
  double dose = 0;
  std::vector<double> times, measured;
  using CostFunction::set_num_residuals;

  bool Evaluate(const double* const* x, double* residuals, double** jacobians) const override {
    costate::Parameters<double> parameters;
    const Oral f{parameters.add("logs", Eigen::Vector3d(x[0]))};
    const auto found = costate::sensitivities(devices, f, parameters, Eigen::RowVector2d(dose, 0),
                                              times, {.parameters = {f.logs}}, {.rtol = 1e-9});
    for (int j = 0; j < num_residuals(); ++j) {
      residuals[j] = found.states.y(j)(0, 1) - measured[static_cast<std::size_t>(j)];
      for (int k = 3 * j; const auto& by_log : found.parameters) {
        if (jacobians != nullptr && jacobians[0] != nullptr) jacobians[0][k++] = by_log.y(j)(0, 1);
      }
    }
    return true;
  }
};

int main(int argc, char** argv) try {
  std::ifstream file(argc > 1 ? argv[1] : "data/theophylline.csv");
  std::map<int, Subject> subjects;
  file.ignore(1000, '\n');
  char comma = 0;
  for (int id = 0; file >> id >> comma;) {
    Subject& own = subjects[id];
    file >> own.dose >> comma >> own.times.emplace_back() >> comma >> own.measured.emplace_back();
    own.set_num_residuals(static_cast<int>(own.times.size()));
  }
  if (subjects.empty() || !file.eof())
    throw std::runtime_error("Give the path of theophylline.csv.");

  Eigen::Vector3d logs(-2, 0, -3);
  ceres::Problem problem({.cost_function_ownership = ceres::DO_NOT_TAKE_OWNERSHIP});
  for (auto& [id, subject] : subjects) problem.AddResidualBlock(&subject, nullptr, logs.data());
  ceres::Solver::Summary summary;
  ceres::Solver::Options options;
  options.function_tolerance = 1e-14;
  ceres::Solve(options, &problem, &summary);

  ceres::Covariance covariance({.algorithm_type = ceres::DENSE_SVD});
  Eigen::Matrix3d inverse;  // Of the product of the Jacobian's transpose with itself.
  if (!summary.IsSolutionUsable() || !covariance.Compute({logs.data()}, &problem)) return 1;
  covariance.GetCovarianceBlock(logs.data(), logs.data(), inverse.data());
  const double variance = 2 * summary.final_cost / (summary.num_residuals - 3);
  for (int k = 0; const char* name : {"elimination rate", "absorption rate", "clearance"}) {
    std::cout << std::fixed << std::setprecision(5) << "log " << name << ' ' << logs[k]
              << ", standard error " << std::sqrt(variance * inverse(k, k)) << '\n';
    ++k;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
