#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace costate {

struct GradientCheck {
  /// One input along one direction of unit length.
  struct Entry {
    std::string name;
    double gradient;
    double finite_difference;
    /// Their difference, relative to the norm of that input's gradient.
    double error;
  };
  std::vector<Entry> entries;

  [[nodiscard]] double worst_error() const {
    double worst = 0;
    for (const Entry& entry : entries) worst = std::max(worst, entry.error);
    return worst;
  }
  [[nodiscard]] bool passed(double tolerance = 1e-3) const { return worst_error() <= tolerance; }
};

}  // namespace costate
