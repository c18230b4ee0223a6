#include "data/toys.hpp"

#include <costate/random.hpp>

#include <algorithm>
#include <array>
#include <complex>
#include <numbers>

namespace costate::program {
namespace {

using Point = std::complex<double>;
using std::numbers::pi;

Point noise(const Random& random, Index row) {
  return {random.normal(row, 2), random.normal(row, 3)};
}

Point eight_gaussians(const Random& random, Index row) {
  const double angle = floor(8 * random.uniform(row)) * pi / 4;
  return (std::polar(4.0, angle) + 0.5 * noise(random, row)) / 1.414;
}

Point checkerboard(const Random& random, Index row) {
  const double x = 4 * random.uniform(row, 0) - 2;
  const double y = random.uniform(row, 1) + random.sign(row, 2) - 1 + fmod(floor(x) + 2, 2);
  return {2 * x, 2 * y};
}

Point two_spirals(const Random& random, Index row) {
  const double turn = 3 * pi * sqrt(random.uniform(row, 0));
  const Point width{random.uniform(row, 4), random.uniform(row, 5)};
  const double side = random.sign(row, 1);
  return side * (std::polar(turn, pi - turn) + width / 2.0) / 3.0 + 0.1 * noise(random, row);
}

Point moons(const Random& random, Index row) {
  const Point arc = std::polar(1.0, pi * random.uniform(row, 0));
  const Point point = random.sign(row, 1) > 0 ? arc : Point(1, 0.5) - arc;
  return 2.0 * (point + 0.1 * noise(random, row)) - Point(1, 0.2);
}

struct Toy {
  std::string_view name;
  Point (*draw)(const Random&, Index);
};

constexpr std::array<Toy, 4> toys{{{"8gaussians", eight_gaussians},
                                   {"checkerboard", checkerboard},
                                   {"2spirals", two_spirals},
                                   {"moons", moons}}};

}  // namespace

bool is_toy(std::string_view name) { return std::ranges::count(toys, name, &Toy::name) > 0; }

std::string toy_names() {
  std::string names;
  for (const Toy& toy : toys) names.append(names.empty() ? "" : ", ").append(toy.name);
  return names;
}

Matrix<double> draw_toy(std::string_view name, ToyDraw draw) {
  const Toy& toy = *std::ranges::find(toys, name, &Toy::name);
  const Random random(draw.seed);
  Matrix<double> points(draw.rows, 2);
  for (Index row = 0; row < draw.rows; ++row) {
    const Point point = toy.draw(random, row);
    points.row(row) << point.real(), point.imag();
  }
  return points;
}

}  // namespace costate::program
