// Runs the stepper, the controller, the adjoints and the layers inside a kernel, so that a
// host-only habit in them fails at once.

#include <costate/adjoint/detail/differentiable_solve.hpp>
#include <costate/adjoint/detail/row_field.hpp>
#include <costate/models/detail/flow_field.hpp>
#include <costate/solvers/dopri5.hpp>

#include <cstdio>

namespace costate::detail {

/// The simplest team there is: one GPU thread, which visits every site in turn.
struct OneThread {
  int rows;

  [[nodiscard]] COSTATE_HD int lanes() const { return rows; }

  template <class T, class Op, class... Arguments>
  COSTATE_HD void for_each(int features, Op op, const Arguments&... arguments) const {
    for (int i = 0; i < features * rows; ++i) op(Site<T>{i / rows, i % rows}, arguments...);
  }
  template <class Op, class... Arguments>
  COSTATE_HD void for_each_row(Op op, const Arguments&... arguments) const {
    for (int row = 0; row < rows; ++row) op(row, arguments...);
  }
  template <class Op, class... Arguments>
  [[nodiscard]] COSTATE_HD bool any_row(Op op, const Arguments&... arguments) const {
    bool any = false;
    for (int row = 0; row < rows; ++row) any = any || op(row, arguments...);
    return any;
  }
  template <class T, class Op, class... Arguments>
  COSTATE_HD void sum_features(Tile<T> sums, int features, Op op,
                               const Arguments&... arguments) const {
    for (int row = 0; row < rows; ++row) {
      T sum = 0;
      for (int i = 0; i < features; ++i) sum += op(Site<T>{i, row}, arguments...);
      sums(0, row) = sum;
    }
  }
  template <class T>
  COSTATE_HD void multiply(Channels<T> out, MatrixView<const T> weights, Channels<T> in) const {
    for (int i = 0; i < weights.rows; ++i) {
      for (int column = 0; column < in.columns(); ++column) {
        T sum = 0;
        for (int k = 0; k < weights.columns; ++k) sum += weights(i, k) * in[0](k, column);
        out[0](i, column) = sum;
      }
    }
  }
  template <class T>
  COSTATE_HD void add_outer_products(MatrixView<T> sums, Channels<T> left, Channels<T> right,
                                     Tile<T> weights) const {
    for (int column = 0; column < left.columns(); ++column) {
      const T weight = weights(0, column % rows);
      for (int i = 0; weight != 0 && i < sums.rows; ++i) {
        for (int j = 0; j < sums.columns; ++j)
          sums(i, j) += weight * left[0](i, column) * right[0](j, column);
      }
    }
  }
  template <class T>
  COSTATE_HD void add_row_sums(MatrixView<T> sums, Tile<T> tile, Tile<T> weights) const {
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; weights(0, row) != 0 && i < sums.rows; ++i)
        sums(i, 0) += weights(0, row) * tile(i, row);
    }
  }
};

/// y' = k y, where k is the first parameter.
struct Growth {
#ifndef HOST_ONLY_FUNCTOR
  COSTATE_HD
#endif
  void
  operator()(auto /*t*/, auto y, auto p, auto dy) const {
    dy[0] = p[Param{1, 0, 0, 1}] * y[0];
  }
};

constexpr int rows = 2;
constexpr double rate = 0.5;

/// Solves from y = 1 and y = 2 over [0, 1], and differentiates the sum of the final states by k.
template <class T, class Dynamics>
__global__ void solve_tile(Dynamics field, SolverSettings solver, AdjointSettings adjoint,
                           std::byte* workspace, double* result) {
  const T values[] = {rate, 0};
  const std::uint8_t trainable[] = {1, 1};
  T gradient[] = {0, 0};
  Outcome outcomes[rows] = {{{}, true}, {{}, true}};
  const OneThread team{rows};
  Arena arena(workspace, rows);
  const Setting<T> setting{{values, trainable, 1, 2, 1}, {}, outcomes, arena.tile<T>(1), {}};
  DifferentiableSolve<T, Dynamics> solve(arena, field, solver, adjoint, setting, 2);

  const int size = solve.outputs().size;
  fill(team, solve.outputs().state(0), size, 0);
  fill(team, solve.cotangents().outputs, 2 * size, 0);
  for (int row = 0; row < rows; ++row) {
    solve.outputs().times(0, row) = 0;
    solve.outputs().times(1, row) = 1;
    solve.outputs().state(0)(0, row) = static_cast<T>(1 + row);
    solve.cotangents().outputs(size, row) = 1;
  }
  solve.forward(team);
  solve.backward(team, gradient);
  *result = gradient[0];
}

template <class T, class Dynamics>
bool matches_closed_form(const Dynamics& field, Adjoint strategy) {
  constexpr std::size_t bytes = std::size_t{1} << 20;
  std::byte* workspace = nullptr;
  double* result = nullptr;
  if (cudaMalloc(&workspace, bytes) != cudaSuccess ||
      cudaMallocHost(&result, sizeof *result) != cudaSuccess)
    return false;
  // Rows that are masked out are still loaded. NaN shows that nothing comes of them.
  cudaMemset(workspace, 0xFF, bytes);
  *result = 0;
  solve_tile<T><<<1, 1>>>(field, {dopri5, {1e-6, 1e-6, 0, 1000, 4}}, {strategy, false, 1000, 0},
                          workspace, result);
  const bool ran = cudaDeviceSynchronize() == cudaSuccess;
  const double error = fabs(*result - 3 * exp(rate));
  std::printf("strategy %d: error %g\n", static_cast<int>(strategy), error);
  return cudaFree(workspace) == cudaSuccess && cudaFreeHost(result) == cudaSuccess && ran &&
         error < 1e-4;
}

}  // namespace costate::detail

int main() {
  using namespace costate;
  using namespace costate::detail;
  bool passed = true;
  for (const Adjoint strategy : {Adjoint::checkpointed, Adjoint::backsolve, Adjoint::discrete}) {
    passed = matches_closed_form<double>(RowField<double, Growth>(Growth{}, 1, 0, 2), strategy) &&
             passed;
#ifndef HOST_ONLY_FUNCTOR
    // The same equation as a flow of one linear layer.
    const NetworkShape linear{
        1, {{.inputs = 1, .outputs = 1, .weight = 0, .weight_stride = 1, .bias = 1}}};
    passed = matches_closed_form<float>(FlowField<float>(linear, {.differentiable = true}, {}),
                                        strategy) &&
             passed;
#endif
  }
  return passed ? 0 : 1;
}
