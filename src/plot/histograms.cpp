#include "plot/histograms.hpp"

namespace costate::program {

Index bin_of(const Axis& axis, double value, Index bins) {
  const double fraction = axis.fraction(value);
  return fraction >= 0 && fraction < 1 ? static_cast<Index>(fraction * static_cast<double>(bins))
                                       : -1;
}

std::vector<CurvePoint> histogram(const Axis& axis, const Vector<double>& values, Index bins) {
  const auto count = static_cast<double>(bins);
  Vector<double> heights = Vector<double>::Zero(bins);
  for (const double value : values) {
    const Index bin = bin_of(axis, value, bins);
    if (bin >= 0)
      heights[bin] += count / (axis.high - axis.low) / static_cast<double>(values.size());
  }
  std::vector<CurvePoint> outline;
  for (Index bin = 0; bin < bins; ++bin) {
    for (const Index edge : {bin, bin + 1})
      outline.push_back({axis.at(static_cast<double>(edge) / count), heights[bin]});
  }
  return outline;
}

}  // namespace costate::program
