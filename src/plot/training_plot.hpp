#pragma once

#include <costate/matrix.hpp>

#include <functional>
#include <string>
#include <vector>

#include "plot/axes.hpp"

namespace costate::program {

struct LossCurves {
  std::vector<CurvePoint> training;
  std::vector<CurvePoint> validation;
  const char* quantity = "negative log density (nats)";
};

struct TrainingResults {
  const Matrix<double>& data;
  const std::vector<std::string>& columns;
  Matrix<double> samples;
  /// Null for a conditional flow, whose marginal density is estimated from the samples.
  std::function<Vector<double>(const Matrix<double>&)> log_density;
  const LossCurves& curves;
};

/// A PNG of the data, the density, samples and the loss. Of more than two columns it shows
/// the first two, whose density it estimates from the samples.
std::string plot_training(const TrainingResults& results);

}  // namespace costate::program
