// A layer's three matrix products on one tile, beside Eigen's. The arguments are the layer's
// width and the tile's channels.

#include <costate/matrix.hpp>
#include <costate/sharding/workers/cpu_engine.hpp>
#include <costate/tile/cpu_team.hpp>

#include "workloads.hpp"

namespace costate::detail {
namespace {

constexpr int lanes = 32;

class Products : public benchmark::Fixture {
 public:
  using benchmark::Fixture::SetUp;
  using benchmark::Fixture::TearDown;

  void SetUp(benchmark::State& state) override {
    width_ = static_cast<int>(state.range(0));
    const auto channels = static_cast<int>(state.range(1));
    Arena arena(memory_.reserve(std::size_t{1} << 24), lanes);
    in_ = {arena.per_row<float>(width_ * channels), channels, lanes};
    out_ = {arena.per_row<float>(width_ * channels), channels, lanes};
    ones_ = arena.row_values<float>();
    as_eigen(in_).setRandom();
    as_eigen(out_).setRandom();
    fill(team_, ones_, 1, 1);
    weights_.setRandom(width_, width_);
  }

 protected:
  template <class Work>
  void time(benchmark::State& state, const Work& work) const {
    for ([[maybe_unused]] const auto iteration : state) {
      work();
      benchmark::ClobberMemory();
    }
    const double multiply_adds = 1.0 * width_ * width_ * in_.columns();
    state.counters["flops"] = {2 * multiply_adds, benchmark::Counter::kIsIterationInvariantRate};
    state.counters["peak_flops"] = 2 * bench::measure_peak(1, 0.05);
  }

  [[nodiscard]] Eigen::Map<Matrix<float>> as_eigen(WithTangents<float> tile) const {
    return {tile.data, width_, tile.columns()};
  }

  template <class T>
  MatrixView<T> weights() {
    return {weights_.data(), width_, width_, width_, 1};
  }

  ProductState products_;
  CpuTeam team_{lanes, products_};
  Workspace memory_;
  int width_ = 0;
  WithTangents<float> in_{};
  WithTangents<float> out_{};
  Tile<float> ones_;
  Matrix<float> weights_;
};

#define PRODUCT_BENCHMARK(name, work)                            \
  BENCHMARK_DEFINE_F(Products, name)(benchmark::State & state) { \
    time(state, [&] { work; });                                  \
  }                                                              \
  BENCHMARK_REGISTER_F(Products, name)->Args({60, 2})->Args({64, 3})->Args({860, 4})

PRODUCT_BENCHMARK(Forward, team_.multiply(out_, weights<const float>(), in_));
PRODUCT_BENCHMARK(EigenForward, as_eigen(out_).noalias() = weights_ * as_eigen(in_));
PRODUCT_BENCHMARK(Backward, team_.multiply(out_, weights<const float>().transposed(), in_));
PRODUCT_BENCHMARK(EigenBackward, as_eigen(out_).noalias() = weights_.transpose() * as_eigen(in_));
PRODUCT_BENCHMARK(Gradient, team_.add_outer_products(weights<float>(), out_, in_, ones_));
PRODUCT_BENCHMARK(EigenGradient, weights_.noalias() += as_eigen(out_) * as_eigen(in_).transpose());

}  // namespace
}  // namespace costate::detail
