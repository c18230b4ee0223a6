// Problems with closed forms, drawn over many scales of state and time. With default options, none
// may be more than 1% off without an error. COSTATE_DRAWS sets how many are drawn.

#include <costate/costate.hpp>

#include <complex>
#include <cstdlib>
#include <iostream>

#include "runtime/solves.hpp"
#include "support/default_cases.hpp"

namespace costate::test {
namespace {

enum class Family : std::uint8_t {
  decay,
  growth,
  oscillator,
  chain,
  logistic,
  relaxation,
  ring,
  window,
  bump,
  threshold
};
constexpr int families = 10;

/// With s = t - t0, and a trained rate k:
struct Draw {
  Family family;
  double size;  // Of the state.
  double t0;
  double span;
  double k;
  double shape;   // A damping ratio, a ratio of rates, a first fraction, or the size of a jump.
  double gain;    // From one column to the next.
  double centre;  // Of an input or a threshold, as a share of the span.
  double width;

  static constexpr int cells = 24;
  using Complex = std::complex<long double>;

  explicit Draw(int index) : family(static_cast<Family>(index % families)) {
    const Random random = Random(16).stream(static_cast<std::uint64_t>(index));
    int used = 0;
    const auto between = [&](double low, double high) {
      return low * pow(high / low, random.uniform(used++));
    };
    size = between(1e-12, 1e12);
    span = between(1e-6, 1e6);
    t0 = index % 3 == 0 ? span * between(0.1, 100) : 0;
    const double most[families] = {60, 60, 100, 30, 30, 15, 10, 20, 20, 10};
    k = between(0.05, most[index % families]) / span;
    const double least_shape = family == Family::oscillator ? 1e-4 : 1e-8;
    shape = family == Family::chain ? between(2, 100) : between(least_shape, 0.9);
    gain = between(1e-9, 1e9);
    centre = 0.2 + 0.6 * random.uniform(used++);
    width = family == Family::bump ? between(0.0025, 0.03) : between(1e-7, 0.19);
  }

  [[nodiscard]] Matrix<double> y0() const {
    switch (family) {
      case Family::oscillator:
        return Matrix<double>{{size, 0}};
      case Family::chain:
        return Matrix<double>{{0, size}};
      case Family::logistic:
        return Matrix<double>{{size * shape}};
      case Family::ring:
        return size * Eigen::Map<const Matrix<double>>(sine_on_ring(cells).data(), 1, cells);
      case Family::decay:
      case Family::growth:
        return Matrix<double>{{size}};
      default:
        return Matrix<double>{{0}};
    }
  }

  [[nodiscard]] double threshold() const { return size * k * span * centre; }
  [[nodiscard]] double onset() const { return t0 + centre * span; }

  void operator()(auto t, auto y, auto rate, auto dy) const {
    switch (family) {
      case Family::decay:
      case Family::growth:
        dy[0] = (family == Family::decay ? -rate : rate) * y[0];
        return;
      case Family::oscillator:
        dy[0] = y[1] / gain;
        dy[1] = -rate * rate * gain * y[0] - 2 * shape * rate * y[1];
        return;
      case Family::chain:
        dy[1] = -shape * rate * y[1];
        dy[0] = -gain * dy[1] - rate * y[0];
        return;
      case Family::logistic:
        dy[0] = rate * y[0] * (1 - y[0] / size);
        return;
      case Family::relaxation:
        dy[0] = rate * (size - y[0]);
        return;
      case Family::ring:
        return OrdinaryDynamics{Ordinary::heat, {}}.on_ring(y, rate / 40, dy);
      case Family::window:
        dy[0] = -rate * y[0] + (t >= onset() && t < onset() + width * span ? size / span : 0);
        return;
      case Family::bump:
        dy[0] = -rate * y[0] + size / span * exp(-pow((t - onset()) / (width * span), 2));
        return;
      case Family::threshold:
        dy[0] = rate * size * (y[0] > threshold() ? 1 + shape : 1);
        return;
    }
  }

  [[nodiscard]] int column() const { return family == Family::ring ? cells / 4 : 0; }

  /// That column at the end, where x is the rate times the span.
  [[nodiscard]] Complex solution(Complex x) const {
    const long double pi = std::numbers::pi_v<long double>;
    const long double one = 1;
    const long double s = size;
    const long double r = shape;
    const long double w = width;
    const long double left = 1 - centre;
    switch (family) {
      case Family::decay:
        return s * exp(-x);
      case Family::growth:
        return s * exp(x);
      case Family::oscillator: {
        const long double root = sqrtl(1 - r * r);
        return s * exp(-r * x) * (cos(root * x) + r / root * sin(root * x));
      }
      case Family::chain:
        return s * gain * r / (r - 1) * (exp(-x) - exp(-r * x));
      case Family::logistic:
        return s / (one + (1 / r - 1) * exp(-x));
      case Family::relaxation:
        return s * (one - exp(-x));
      case Family::ring:
        return s / 2 + s / 4 * exp(-x * powl(cells * sinl(pi / cells), 2) / 10.0L);
      case Family::window:
        return s * exp(-x * left) * (exp(x * w) - one) / x;
      case Family::bump:
        return s * w * sqrtl(pi) * exp(x * x * (w * w / 4) - x * left);
      case Family::threshold:
        return (1 + r) * s * x - r * threshold();
    }
    return 0;
  }

  [[nodiscard]] double value() const { return static_cast<double>(solution(k * span).real()); }
  /// A complex step, since differences would lose a gradient that is 1e-12 of the value.
  [[nodiscard]] double gradient() const {
    return static_cast<double>(solution({k * span, 1e-30L}).imag() * 1e30L * span);
  }
};

struct Drawn {
  Draw draw;
  Param k;
  void operator()(auto t, auto y, auto p, auto dy) const { draw(t, y, p[k], dy); }
};

struct Answer {
  double value;
  double gradient;
};

Answer answer(const Cpu& cpu, const auto& f, const Parameters<double>& parameters, const Draw& draw,
              bool in_two_calls) {
  const std::vector times{draw.t0, draw.t0 + draw.span};
  if (!in_two_calls) {
    const auto result = loss_gradient(cpu, f, parameters, draw.y0(), times,
                                      OrdinaryLoss{Measure::column, draw.column()});
    return {result.loss, result.flat()[0]};
  }
  const auto path = solve(cpu, f, parameters, draw.y0(), times);
  Matrix<double> by_state = Matrix<double>::Zero(1, path.final_y().cols());
  by_state(0, draw.column()) = 1;
  return {path.final_y()(0, draw.column()), path.backward(by_state).flat()[0]};
}

/// A threshold is a jump that moves. It is tried as it is, and then declared, as the error says.
Answer answer(const Cpu& cpu, const Draw& draw, bool in_two_calls) {
  Parameters<double> parameters;
  const Drawn f{draw, parameters.add("k", draw.k)};
  try {
    return answer(cpu, f, parameters, draw, in_two_calls);
  } catch (const SolveError& error) {
    if (draw.family != Family::threshold || error.status() != Status::discontinuous) throw;
  }
  const auto condition = [level = draw.threshold()](auto /*t*/, auto y, auto /*p*/) {
    return y[0] - level;
  };
  return answer(cpu, System(f).switch_when(condition), parameters, draw, in_two_calls);
}

TEST(ClosedForms, AreRightOrRefused) {
  const char* const wanted = std::getenv("COSTATE_DRAWS");  // NOLINT(concurrency-mt-unsafe)
  const int draws = wanted != nullptr ? std::stoi(wanted) : 1000;
  const Cpu cpu{1};
  int refused = 0;
  double worst = 0;
  for (int index = 0; index < draws; ++index) {
    const Draw draw(index);
    try {
      const Answer found = answer(cpu, draw, index / families % 2 == 1);
      const double error = std::max(fabs(found.value / draw.value() - 1),
                                    fabs(found.gradient / draw.gradient() - 1));
      EXPECT_LT(error, 0.01) << "draw " << index;
      worst = std::max(worst, error);
    } catch (const SolveError& error) {
      std::cout << "Draw " << index << ": " << error.what() << '\n';
      ++refused;
    }
  }
  std::cout << refused << " of " << draws << " refused; the largest error is " << worst << ".\n";
  EXPECT_LE(refused, draws / 100);
}

}  // namespace
}  // namespace costate::test
