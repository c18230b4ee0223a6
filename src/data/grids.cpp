#include "data/grids.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "data/split.hpp"

namespace costate::program {

Grid grid_of(const Vector<double>& values) {
  double parts = 1;
  for (int decimals = 0; decimals <= 6; ++decimals, parts *= 10) {
    const double first = std::round(values[0] * parts);
    std::int64_t divisor = 0;
    const auto fits = [&](double value) {
      const double count = std::round(value * parts);
      if (std::abs(count) > 1e15) return false;
      divisor = std::gcd(divisor, static_cast<std::int64_t>(count - first));
      // The file may hold floats.
      return value == count / parts || value == static_cast<float>(count / parts);
    };
    if (!std::ranges::all_of(values, fits)) continue;
    const double step = std::max(static_cast<double>(divisor), 1.0);
    return {step / parts, std::fmod(std::fmod(first, step) + step, step) / parts};
  }
  return {};
}

bool is_crowded(const Matrix<double>& rows, Index columns) {
  double cells = 1;
  for (Index i = 0; i < columns; ++i) {
    const Vector<double> values = sorted_sample(rows.col(i));
    const double step = grid_of(values).step;
    if (step == 0) return false;
    cells *= 1 + 2 * (values[3 * values.size() / 4] - values[values.size() / 4]) / step;
    if (cells > 2 * static_cast<double>(rows.rows())) return false;
  }
  return true;
}

}  // namespace costate::program
