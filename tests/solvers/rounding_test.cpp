// Optimised, and with GCC tuned as for a processor on which it fuses only some multiply-adds.

#include <costate/models/layers.hpp>
#include <costate/sharding/solve.hpp>

#include "support/helpers.hpp"

namespace costate::test {
namespace {

void expect_same_bits_in_any_tile(const auto& f, const Parameters<float>& parameters) {
  const Matrix<float> y0 = normal_rows<float>(64, 3);
  const Cpu cpu(1);
  const auto in_tiles_of = [&](int rows) -> Matrix<float> {
    return solve(cpu, f, parameters, y0, {0, 3}, {.tile_rows = rows}).final_y();
  };
  const Matrix<float> alone = in_tiles_of(1);
  for (const int rows : {8, 16, 24, 32, 48, 64})
    EXPECT_TRUE(same_bits(in_tiles_of(rows), alone)) << rows;
}

// Each number of packs has its own kernels, and an odd width leaves a product a lone sum.
TEST(Rounding, ARowHasTheSameBitsInATileOfAnyWidth) {
  Parameters<float> p;
  const Mlp f(p, "f", {.sizes = {3, 13, 3}, .layer_type = LayerType::concatsquash});
  expect_same_bits_in_any_tile(f, p);
  expect_same_bits_in_any_tile(Sequential{{3},
                                          Linear(p, "in", {3, 5}),
                                          LayerNorm(p, "norm", {{5}}),
                                          Nonlinearity(Activation::gelu),
                                          Linear(p, "out", {5, 3})},
                               p);
}

}  // namespace
}  // namespace costate::test
