#pragma once

// Three problems of Hairer, Norsett and Wanner, "Solving ODEs I", as a functor for any number type.

#include <costate/math.hpp>

#include <cstdint>
#include <vector>

namespace costate::bench {

enum class Classic : std::uint8_t { arenstorf, pleiades, van_der_pol };

struct ClassicProblem {
  Classic kind;
  const char* name;
  double end;
  std::vector<double> y0;
};

inline std::vector<ClassicProblem> classic_problems() {
  return {
      {Classic::arenstorf,
       "Arenstorf orbit",
       17.0652165601579625588917206249,
       {0.994, 0, 0, -2.00158510637908252240537862224}},
      {Classic::pleiades, "Pleiades", 3, {3, 3, -1, -3, 2, -2,   2,    3, -3, 2, 0,     0, -4, 4,
                                          0, 0, 0,  0,  0, 1.75, -1.5, 0, 0,  0, -1.25, 1, 0,  0}},
      {Classic::van_der_pol, "van der Pol", 20, {2, 0}}};
}

struct ClassicDynamics {
  Classic kind;

  void operator()(auto /*t*/, auto y, auto /*p*/, auto dy) const {
    const int half = static_cast<int>(y.size()) / 2;  // The positions, and then their speeds.
    for (int i = 0; i < half; ++i) dy[i] = y[half + i];
    if (kind == Classic::van_der_pol) dy[1] = (1 - y[0] * y[0]) * y[1] - y[0];
    if (kind == Classic::arenstorf) orbit(y, dy);
    if (kind == Classic::pleiades) attract(y, dy);
  }

 private:
  static auto cubed_distance(auto x, auto y) { return (x * x + y * y) * sqrt(x * x + y * y); }

  static void orbit(auto y, auto dy) {
    constexpr double moon = 0.012277471;
    constexpr double earth = 1 - moon;
    const auto to_earth = earth / cubed_distance(y[0] + moon, y[1]);
    const auto to_moon = moon / cubed_distance(y[0] - earth, y[1]);
    dy[2] = y[0] + 2 * y[3] - to_earth * (y[0] + moon) - to_moon * (y[0] - earth);
    dy[3] = y[1] - 2 * y[2] - (to_earth + to_moon) * y[1];
  }

  /// Seven stars in a plane, with masses 1 to 7.
  static void attract(auto y, auto dy) {
    for (int i = 0; i < 7; ++i) {
      dy[14 + i] = dy[21 + i] = 0;
      for (int j = 0; j < 7; ++j) {
        if (j == i) continue;
        const auto pull = (j + 1) / cubed_distance(y[j] - y[i], y[7 + j] - y[7 + i]);
        dy[14 + i] += pull * (y[j] - y[i]);
        dy[21 + i] += pull * (y[7 + j] - y[7 + i]);
      }
    }
  }
};

}  // namespace costate::bench
