// It compiles as it is, and each macro makes a newcomer's mistake.

#include <costate/sharding/arguments/system.hpp>
#include <costate/sharding/solve.hpp>

#ifdef DECOMPOSITION
#include <costate/dynamics/functions/to_eigen.hpp>

#include <Eigen/QR>
#endif

struct Mistaken {
  costate::Param rate;
#if defined(MISSING_ARGUMENT)
  void operator()(auto /*t*/, auto y, auto dy) const { dy[0] = y[0]; }
#elif defined(NOT_CONST)
  void operator()(auto /*t*/, auto y, auto p, auto dy) { dy[0] = p[rate] * y[0]; }
#elif defined(DOUBLE_TIME)
  void operator()(double t, auto y, auto p, auto dy) const { dy[0] = t * p[rate] * y[0]; }
#elif defined(INDEX)
  void operator()(auto /*t*/, auto y, auto p, auto dy) const { dy[0] = p[0] * y[0]; }
#elif defined(DECOMPOSITION)
  void operator()(auto /*t*/, auto y, auto /*p*/, auto dy) const {
    const auto matrix = costate::to_eigen<2, 2>(y);
    dy[0] = matrix.householderQr().solve(matrix.col(0))[0];
  }
#elif defined(STD_FUNCTION)
  void operator()(auto /*t*/, auto y, auto p, auto dy) const { dy[0] = p[rate] * std::sin(y[0]); }
#elif defined(DOUBLE_VARIABLE)
  void operator()(auto /*t*/, auto y, auto p, auto dy) const {
    double r = p[rate];
    dy[0] = r * y[0];
  }
#else
  // The errors for the last two mistakes must leave these forms alone.
  void operator()(auto t, auto y, auto p, auto dy) const {
    using std::pow;
    dy[0] = t < 1 ? p[rate] * pow(y[0], 2) : 0.0;
  }
#endif
};

double mistaken_loss(const Mistaken& f, const costate::Parameters<double>& parameters,
                     const costate::Matrix<double>& y0) {
#if defined(LOSS)
  const auto loss = [](auto y) { return y[0]; };
  return costate::loss_gradient(costate::Cpu{}, f, parameters, y0, {0, 1}, loss).loss;
#elif defined(condition_is_a_comparison)
  static_cast<void>(
      costate::System(f).stop_when([](auto /*t*/, auto y, auto /*p*/) { return y[0] < 0; }));
  return 0;
#else
  return costate::solve(costate::Cpu{}, f, parameters, y0, {0, 1}).backward(y0).y0.sum();
#endif
}
