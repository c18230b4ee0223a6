// Compiles the stepper, the controller, the adjoints and the layers into kernels, so that a
// host-only habit in them fails the build. The kernels are not run.

#include <costate/adjoint/detail/differentiable_solve.hpp>
#include <costate/adjoint/detail/row_field.hpp>
#include <costate/models/detail/flow_field.hpp>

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

struct Pendulum {
  Param damping;

#ifndef HOST_ONLY_FUNCTOR
  COSTATE_HD
#endif
  void
  operator()(auto t, auto y, auto p, auto dy) const {
    dy[0] = y[1];
    dy[1] = -sin(y[0]) - p[damping] * y[1] + cos(t);
  }
};

template <class T, class Dynamics>
struct Launch {
  Dynamics field;
  SolverSettings solver;
  AdjointSettings adjoint;
  Setting<T> setting;
  std::byte* workspace;
  T* gradient;
  int rows;
};

template <class T, class Dynamics>
__global__ void solve_tile(Launch<T, Dynamics> launch) {
  Arena arena(launch.workspace, launch.rows);
  DifferentiableSolve<T, Dynamics> solve(arena, launch.field, launch.solver, launch.adjoint,
                                         launch.setting, 2);
  solve.forward(OneThread{launch.rows});
  solve.backward(OneThread{launch.rows}, launch.gradient);
}

template __global__ void solve_tile(Launch<double, RowField<double, Pendulum>>);
#ifndef HOST_ONLY_FUNCTOR
template __global__ void solve_tile(Launch<float, FlowField<float>>);
#endif

}  // namespace costate::detail
