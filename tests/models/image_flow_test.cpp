#include <costate/solvers/methods/rk4.hpp>

#include "support/ffjord.hpp"

namespace costate::test {
namespace {

class ImageAdjoint : public testing::TestWithParam<Adjoint> {};

TEST_P(ImageAdjoint, AgreesWithFfjordInFloat) {
  expect_ffjord_image<float>(Cpu(2),
                             {.solver = {.rtol = 1e-4, .atol = 1e-4, .adjoint = GetParam()}});
}

TEST_P(ImageAdjoint, AgreesWithFfjordInDouble) {
  expect_ffjord_image<double>(Cpu(2),
                              {.solver = {.rtol = 1e-7, .atol = 1e-7, .adjoint = GetParam()}});
}

FlowConfig small_images(ImageConfig image) {
  return {.hidden = {3, 2},
          .layer_type = LayerType::concat,
          .activation = Activation::softplus,
          .image = std::move(image)};
}

Matrix<double> unit_pixels(Index rows, int columns) {
  return 0.5 + 0.4 * normal_rows(rows, columns).array().sin();
}

TEST(ImageFlow, DecodesWhatItEncodes) {
  const Flow<double> flow(
      small_images({.shape = {1, 16, 20}, .multiscale = true, .alpha = 0.05, .levels = 0}));
  const Matrix<double> x = unit_pixels(2, flow.features());
  const Options tight{.rtol = 1e-8, .atol = 1e-8};
  const Encoded encoded = encode(Cpu(2), flow, x, {.solver = tight, .trace = Trace::hutchinson});
  EXPECT_GT((encoded.z - x).norm(), 1);
  EXPECT_LT((decode(Cpu(2), flow, encoded.z, {tight}) - x).norm(), 1e-6);
}

// With strides, several rows in a tile, penalties and trained end times.
TEST_P(ImageAdjoint, HasTheGradientOfItsLoss) {
  FlowConfig config = small_images({.shape = {2, 4, 6}, .strides = {2, 1, -2}, .levels = 4});
  config.train_end_time = true;
  const Flow<double> flow(config);
  const Matrix<double> x = (4 * unit_pixels(3, 48)).array().floor();
  FlowOptions options{.solver = {.rtol = 1e-8, .atol = 1e-8, .adjoint = GetParam(), .tile_rows = 2},
                      .trace = Trace::hutchinson,
                      .kinetic_weight = 0.3,
                      .jacobian_weight = 0.2};
  EXPECT_LT(check_gradient(Cpu(2), flow, x, options).worst_error(), 1e-5);

  const Vector<double> kept = loss_gradient(Cpu(2), flow, x, options).flat();
  options.solver.memory_per_row = 0;
  EXPECT_TRUE(same_bits(loss_gradient(Cpu(2), flow, x, options).flat(), kept));
}

INSTANTIATE_TEST_SUITE_P(ImageFlow, ImageAdjoint, testing::ValuesIn(strategies));

// Fixed steps move with the end time, so this needs the convolutions' derivative by t.
TEST(ImageFlow, TrainsItsEndTimeWithFixedSteps) {
  FlowConfig config = small_images({.shape = {1, 4, 4}, .strides = {2, 1, -2}, .levels = 0});
  config.train_end_time = true;
  const FlowOptions options{.solver = {.method = rk4, .steps = 2, .tile_rows = 2}};
  EXPECT_LT(check_gradient(Cpu(2), Flow<double>(config), unit_pixels(3, 16), options).worst_error(),
            1e-6);
}

// With no dynamics and no logit, a pixel's density is normal around the middle of its range.
TEST(ImageFlow, DequantisesAndCountsBits) {
  Flow<double> flow(small_images({.shape = {1, 30, 30}, .alpha = 0, .levels = 2}));
  for (const ParameterBlock& block : flow.parameters().blocks()) {
    if (block.role == Role::trained) flow.parameters().edit(block.handle).setZero();
  }
  const Encoded encoded =
      encode(Cpu(1), flow, Matrix<double>::Ones(2, 900), {.trace = Trace::hutchinson});
  EXPECT_GT(encoded.z.minCoeff(), 0);
  EXPECT_LT(encoded.z.maxCoeff(), 0.5);
  EXPECT_NEAR(encoded.z.mean(), 0.25, 0.02);
  EXPECT_NE(encoded.z.row(0), encoded.z.row(1));
  EXPECT_NEAR(bits_per_dimension(flow, -encoded.log_density[0]),
              1 + (encoded.z.row(0).squaredNorm() / 900 + std::log(2 * M_PI)) / (2 * M_LN2), 1e-12);
}

TEST(ImageFlow, KeepsItsGoodRows) {
  const Flow<double> flow(small_images({.shape = {1, 3, 3}, .levels = 0}));
  Matrix<double> x = unit_pixels(2, 9);
  x(1, 4) = 1.5;
  EXPECT_TRUE(throws<SolveError>("row 1 failed: a pixel is outside",
                                 [&] { return log_density(Cpu(1), flow, x); }));
  const FlowGradient both =
      loss_gradient(Cpu(1), flow, x, {.solver = {.tile_rows = 2, .keep_good_rows = true}});
  EXPECT_EQ(both.failed_rows, 1);
  EXPECT_TRUE(both.flat().isApprox(loss_gradient(Cpu(1), flow, x.topRows(1)).flat(), 1e-12));
}

TEST(ImageFlow, RefusesWhatItCannotDo) {
  const auto refused = [](const char* part, const ImageConfig& image) {
    EXPECT_TRUE(throws<UsageError>(part, [&] { return Flow<float>(small_images(image)); }));
  };
  refused("channels, height and width", {.shape = {8, 8}});
  refused("cannot halve 9 x 9", {.shape = {1, 18, 18}, .multiscale = true});
  refused("2 strides for 3 layers", {.shape = {1, 8, 8}, .strides = {1, 1}});
  refused("turn [1, 7, 7] into [1, 6, 6]", {.shape = {1, 7, 7}, .strides = {2, 1, -2}});
}

}  // namespace
}  // namespace costate::test
