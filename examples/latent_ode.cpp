// Forecasts oscillations that were sampled at irregular times. A GRU reads the start of a series
// and proposes a latent state, which a neural ODE carries on (Chen et al., "Neural ordinary
// differential equations", 2018).
//
//   latent_ode [STEPS]    writes latent_ode.svg

#include <costate/costate.hpp>

#include <iostream>

#include "picture.hpp"

namespace latent_ode {

using namespace costate;
using Table = Matrix<double>;

constexpr int seen = 12;
constexpr int points = 20;
constexpr int latent = 4;

struct Series {
  std::vector<std::vector<double>> times;  // 0, and then those of the values.
  Table values;
  Table history;  // The times and values that the encoder sees, the latest first.

  Series(int rows, Random random) : values(rows, points), history(rows, 2 * seen) {
    for (int row = 0; row < rows; ++row) {
      const Random own = random.stream(static_cast<std::uint64_t>(row));
      std::vector<double>& t = times.emplace_back(1, 0.0);
      for (int j = 0; j < points; ++j) {
        t.push_back(t.back() + 0.5 * own.uniform(j, 1));
        values(row, j) = (0.5 + own.uniform(0)) *
                             sin((1.5 + own.uniform(1)) * t.back() + 2 * M_PI * own.uniform(2)) +
                         0.05 * own.normal(j, 2);
        if (j < seen)
          history.row(row).segment<2>(2 * (seen - 1 - j)) << t.back() - 1.5, values(row, j);
      }
    }
  }
};

struct Model {
  Cpu devices;
  Options options{.rtol = 1e-3, .atol = 1e-3, .adjoint = Adjoint::discrete, .allow_unread = true};
  Parameters<float> p;
  Sequential<Gru, Linear> encoder{{seen, 2},
                                  Gru(p, "gru", {.inputs = 2, .hidden = 32, .last_only = true}),
                                  Linear(p, "posterior", {32, 2 * latent})};
  Mlp dynamics{p, "f", {.sizes = {latent, 32, 32, latent}}};
  Sequential<Linear> decoder{{points, latent}, Linear(p, "decoder", {latent, 1})};

  static Table states(const States<float>& path) {
    Table all(path.final_y().rows(), points * latent);
    for (int j = 0; j < points; ++j)
      all.middleCols(j * latent, latent) = path.y(j + 1).cast<double>();
    return all;
  }

  /// Of the negative evidence lower bound.
  [[nodiscard]] Gradient<float> gradient(const Series& batch, Random random) const {
    const ForwardPass posterior = forward_pass(devices, encoder, p, batch.history, options);
    const Index rows = batch.values.rows();
    const Matrix<float> spread =
        posterior.output().rightCols(latent).array().exp() *
        Table::NullaryExpr(
            rows, latent,
            [&](Index row, Index i) { return random.normal(row, static_cast<int>(i)); })
            .cast<float>()
            .array();
    const Path path = solve(devices, dynamics, p, posterior.output().leftCols(latent) + spread,
                            batch.times, options);
    const ModelGradient fit = loss_gradient(devices, decoder, p, states(path),
                                            GaussianLikelihood{0.1}, batch.values, options);

    std::vector<Matrix<float>> state_bars{Matrix<float>::Zero(rows, latent)};
    for (int j = 0; j < points; ++j)
      state_bars.emplace_back(fit.input.middleCols(j * latent, latent));
    Gradient total = path.backward(state_bars);
    Matrix<float> posterior_bar(rows, 2 * latent);
    posterior_bar << total.y0, total.y0.cwiseProduct(spread);
    total.add(fit);
    total.add(posterior.backward(posterior_bar));
    total.add(loss_gradient(devices, encoder, p, batch.history, GaussianKl{}, options));
    return total;
  }

  [[nodiscard]] Table forecast(const Series& batch) const {
    const Matrix<float> mean = infer(devices, encoder, p, batch.history).leftCols(latent);
    return infer(devices, decoder, p,
                 states(solve(devices, dynamics, p, mean, batch.times, options)))
        .cast<double>();
  }
};

/// Four series, one above another: what was seen in black, the rest in grey, and the forecast.
void draw(const Series& series, const Table& forecast) {
  Picture picture({0, -2}, {6.5, 14});
  for (int row = 0; row < 4; ++row) {
    Table curve(points, 2);
    curve.col(0) =
        Eigen::Map<const Vector<double>>(&series.times[static_cast<std::size_t>(row)][1], points);
    curve.col(1) = forecast.row(row).array() + 4 * row;
    picture.line(curve, "#1f77b4");
    curve.col(1) = series.values.row(row).array() + 4 * row;
    picture.dots(curve.topRows(seen), "black", 6);
    picture.dots(curve.bottomRows(points - seen), "#aaa", 6);
  }
  picture.save("latent_ode.svg");
}

}  // namespace latent_ode

int main(int argc, char** argv) try {
  namespace own = latent_ode;
  const int steps = argc > 1 ? std::stoi(argv[1]) : 2000;
  own::Model model;
  costate::Optimizer<float> optimizer(
      {.learning_rate = 0.01, .clip_norm = 100, .total_steps = steps});
  for (std::uint64_t step = 1; std::cmp_less_equal(step, steps); ++step)
    optimizer.step(model.p, model.gradient({32, costate::Random(step)}, costate::Random(~step)));

  const own::Series held_out(500, costate::Random(0));
  const own::Table forecast = model.forecast(held_out);
  own::draw(held_out, forecast);
  const own::Table future = held_out.values.rightCols(own::points - own::seen);
  const double error = (future - forecast.rightCols(future.cols())).array().square().mean();
  const double repeating =
      (future.colwise() - held_out.values.col(own::seen - 1)).array().square().mean();
  std::cout << "Mean squared error of the forecast: " << error
            << "\nOf repeating the last value: " << repeating << '\n';
  // Forecasting 0 would halve the error too.
  return error < repeating / 4 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
