// Forecasts oscillations from series of different lengths, with irregular times and missing values.
// A GRU reads the start of a series and proposes a latent state, which a neural ODE carries on
// (Chen et al., "Neural ordinary differential equations", 2018).
//
//   latent_ode [STEPS]    writes latent_ode.svg

#include <costate/costate.hpp>

#include <iostream>

#include "picture.hpp"

namespace latent_ode {

using namespace costate;
using Table = Matrix<double>;

constexpr int seen = 12;  // The encoder reads no later time than this.
constexpr int most = 22;
constexpr int latent = 4;

struct Series {
  std::vector<std::vector<double>> times;  // 0, and then from 16 to 22 more.
  Table values;                            // At each of the times.
  Table mask;                              // 0 at the first time, and at a fifth of the others.
  Table history;                           // The observed times and values, the latest first.
  Table lengths;                           // Of the history.

  Series(int rows, Random random)
      : values(Table::Zero(rows, 1 + most)),
        mask(values),
        history(Table::Zero(rows, 2 * seen)),
        lengths(rows, 1) {
    int longest = 0;
    for (int row = 0; row < rows; ++row)
      longest = std::max(longest, add(row, random.stream(static_cast<std::uint64_t>(row))));
    values.conservativeResize(rows, 1 + longest);
    mask.conservativeResize(rows, 1 + longest);
  }

  /// Returns the index of the row's last time.
  int add(int row, Random random) {
    const int last = most - static_cast<int>(7 * random.uniform(3));
    std::vector<double>& t = times.emplace_back(1, 0.0);
    for (int j = 1; j <= last; ++j) t.push_back(t.back() + 0.5 * random.uniform(j, 1));
    Index length = 0;
    for (int j = last; j > 0; --j) {
      if (random.uniform(j, 3) < 0.2) continue;
      const double now = t[static_cast<std::size_t>(j)];
      const double phase = (1.5 + random.uniform(1)) * now + 2 * M_PI * random.uniform(2);
      values(row, j) = (0.5 + random.uniform(0)) * sin(phase) + 0.05 * random.normal(j, 2);
      mask(row, j) = 1;
      if (j <= seen) history.row(row).segment<2>(2 * length++) << now - 1.5, values(row, j);
    }
    lengths(row, 0) = static_cast<double>(length);
    return last;
  }
};

struct Model {
  Cpu devices;
  Options options{.rtol = 1e-3, .atol = 1e-3, .adjoint = Adjoint::discrete, .allow_unread = true};
  Parameters<float> p;
  Sequential<Gru, Linear> encoder{
      {seen, 2},
      Gru(p, "gru", {.inputs = 2, .hidden = 32, .last_only = true, .length_column = 0}),
      Linear(p, "posterior", {32, 2 * latent})};
  Mlp dynamics{p, "f", {.sizes = {latent, 32, 32, latent}}};
  Linear readout{p, "decoder", {latent, 1}};

  /// It reads out the state at each time.
  [[nodiscard]] Sequential<Linear> decoder(const Series& batch) const {
    return Sequential({static_cast<int>(batch.values.cols()), latent}, readout);
  }

  /// Of the negative evidence lower bound.
  [[nodiscard]] Gradient<float> gradient(const Series& batch, Random random) const {
    const ForwardPass posterior =
        forward_pass(devices, encoder, p, {batch.history, batch.lengths}, options);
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
    const ModelGradient fit =
        loss_gradient(devices, decoder(batch), p, path.all_y(0), GaussianLikelihood{0.1},
                      {batch.values, batch.mask}, options);

    Gradient total = path.backward(fit.input);
    Matrix<float> posterior_bar(rows, 2 * latent);
    posterior_bar << total.y0, total.y0.cwiseProduct(spread);
    total.add(fit);
    total.add(posterior.backward(posterior_bar));
    total.add(
        loss_gradient(devices, encoder, p, {batch.history, batch.lengths}, GaussianKl{}, options));
    return total;
  }

  [[nodiscard]] Table forecast(const Series& batch) const {
    const Matrix<float> mean =
        infer(devices, encoder, p, {batch.history, batch.lengths}).leftCols(latent);
    const Path path = solve(devices, dynamics, p, mean, batch.times, options);
    return infer(devices, decoder(batch), p, path.all_y(0)).cast<double>();
  }
};

/// The mean squared error over the observed values that the encoder did not see.
double future_error(const Series& series, const Table& forecast) {
  Table weights = series.mask;
  weights.leftCols(1 + seen).setZero();
  return weights.cwiseProduct(forecast - series.values).squaredNorm() / weights.sum();
}

/// Four series, one above another: what was seen in black, the rest in grey, and the forecast.
void draw(const Series& series, const Table& forecast) {
  Picture picture({0, -2}, {6.5, 14});
  for (int row = 0; row < 4; ++row) {
    const std::vector<double>& t = series.times[static_cast<std::size_t>(row)];
    Table curve(std::ssize(t), 2);
    curve.col(0) = Eigen::Map<const Vector<double>>(t.data(), curve.rows());
    curve.col(1) = forecast.row(row).head(curve.rows()).array() + 4 * row;
    picture.line(curve, "#1f77b4");
    curve.col(1) = series.values.row(row).head(curve.rows()).array() + 4 * row;
    for (int j = 0; j < curve.rows(); ++j) {
      if (series.mask(row, j) == 1) picture.dots(curve.row(j), j <= seen ? "black" : "#aaa", 6);
    }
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
  const double error = own::future_error(held_out, forecast);
  const double repeating =
      own::future_error(held_out, held_out.history.col(1).replicate(1, forecast.cols()));
  std::cout << "Mean squared error of the forecast: " << error
            << "\nOf repeating the last value: " << repeating << '\n';
  // Forecasting 0 would halve the error too.
  return error < repeating / 4 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
