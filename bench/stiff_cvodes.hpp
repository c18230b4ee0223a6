#pragma once

// A stiff problem in SUNDIALS CVODES: BDF with an analytic Jacobian and a direct solver. One object
// serves one thread, and keeps its memory from row to row.

#include <costate/errors.hpp>

#include <cvodes/cvodes.h>
#include <nvector/nvector_serial.h>
#include <sunlinsol/sunlinsol_band.h>
#include <sunlinsol/sunlinsol_dense.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "stiff_derivatives.hpp"

namespace costate::stiff_problems {

enum class CvodesMode : std::uint8_t { solve, sensitivities, adjoint };

template <class F>
class Cvodes {
 public:
  Cvodes(CvodesMode mode, double rtol, double atol) : mode_(mode), rtol_(rtol), atol_(atol) {
    check(SUNContext_Create(nullptr, &context_));
    y_ = N_VNew_Serial(size_, context_);
    N_VConst(0, y_);
    memory_ = CVodeCreate(CV_BDF, context_);
    check(CVodeInit(memory_, slope, 0, y_));
    check(CVodeSetUserData(memory_, this));
    check(CVodeSStolerances(memory_, rtol, atol));
    check(CVodeSetMaxNumSteps(memory_, most_steps));
    make_linear_solver(0);
    check(CVodeSetLinearSolver(memory_, solvers_[0], matrices_[0]));
    check(CVodeSetJacFn(memory_, jacobian));
    tangents_ = N_VCloneVectorArray(rates, y_);
    adjoint_ = N_VClone(y_);
    integrals_ = N_VNew_Serial(rates, context_);
    for (int j = 0; j < rates; ++j) N_VConst(0, tangents_[j]);
    if (mode == CvodesMode::sensitivities) {
      check(CVodeSensInit1(memory_, rates, CV_SIMULTANEOUS, tangent_slope, tangents_));
      check(CVodeSensEEtolerances(memory_));
    }
    if (mode == CvodesMode::adjoint) check(CVodeAdjInit(memory_, 4096, CV_HERMITE));
  }
  Cvodes(const Cvodes&) = delete;
  Cvodes& operator=(const Cvodes&) = delete;
  ~Cvodes() {
    CVodeFree(&memory_);
    for (int i = 0; i < 2; ++i) {
      SUNLinSolFree(solvers_[i]);
      SUNMatDestroy(matrices_[i]);
    }
    N_VDestroyVectorArray(tangents_, rates);
    for (N_Vector vector : {y_, adjoint_, integrals_}) N_VDestroy(vector);
    SUNContext_Free(&context_);
  }

  /// Writes the states at the times after the first, and adds k dloss/dk to `gradient`.
  void run(const double* y0, double* states, double* gradient) {
    std::copy_n(y0, size_, values(y_));
    check(CVodeReInit(memory_, 0, y_));
    for (int j = 0; j < rates; ++j) N_VConst(0, tangents_[j]);
    if (mode_ == CvodesMode::sensitivities)
      check(CVodeSensReInit(memory_, CV_SIMULTANEOUS, tangents_));
    if (mode_ == CvodesMode::adjoint) check(CVodeAdjReInit(memory_));
    for (std::size_t time = 1; time < data_.times.size(); ++time, states += size_) {
      double t = 0;
      int checkpoints = 0;
      check(mode_ == CvodesMode::adjoint
                ? CVodeF(memory_, data_.times[time], y_, &t, CV_NORMAL, &checkpoints)
                : CVode(memory_, data_.times[time], y_, &t, CV_NORMAL));
      std::copy_n(values(y_), size_, states);
      if (mode_ != CvodesMode::sensitivities) continue;
      check(CVodeGetSens(memory_, &t, tangents_));
      for (int j = 0; j < rates; ++j) {
        for (int i = 0; i < size_; ++i) gradient[j] += weights()[i] * values(tangents_[j])[i];
      }
    }
    if (mode_ == CvodesMode::adjoint) run_backward(gradient);
  }

 private:
  static constexpr int rates = 3;
  static constexpr long most_steps = 1'000'000;
  static constexpr bool banded = std::is_same_v<F, Brusselator>;

  static void check(int flag) {
    if (flag < 0) throw Error(detail::message("CVODES failed with flag ", flag, "."));
  }
  static double* values(N_Vector vector) { return NV_DATA_S(vector); }
  static const double* rates_in(void* self) {
    return static_cast<Cvodes*>(self)->data_.rates.data();
  }
  static double& entry(SUNMatrix matrix, int i, int j) {
    if constexpr (banded) {
      return SM_ELEMENT_B(matrix, i, j);
    } else {
      return SM_ELEMENT_D(matrix, i, j);
    }
  }
  [[nodiscard]] const double* weights() const { return data_.weights.data(); }

  void make_linear_solver(int i) {
    matrices_[i] =
        banded ? SUNBandMatrix(size_, 2, 2, context_) : SUNDenseMatrix(size_, size_, context_);
    solvers_[i] = (banded ? SUNLinSol_Band : SUNLinSol_Dense)(y_, matrices_[i], context_);
  }

  void run_backward(double* gradient) {
    N_VConst(0, adjoint_);
    N_VConst(0, integrals_);
    for (std::size_t time = data_.times.size() - 1; time > 0; --time) {
      double t = data_.times[time];
      for (int i = 0; i < size_; ++i) values(adjoint_)[i] += weights()[i];
      if (backward_ < 0) create_backward(t);
      check(CVodeReInitB(memory_, backward_, t, adjoint_));
      check(CVodeQuadReInitB(memory_, backward_, integrals_));
      check(CVodeB(memory_, data_.times[time - 1], CV_NORMAL));
      check(CVodeGetB(memory_, backward_, &t, adjoint_));
      check(CVodeGetQuadB(memory_, backward_, &t, integrals_));
    }
    for (int j = 0; j < rates; ++j) gradient[j] += values(integrals_)[j];
  }

  void create_backward(double t) {
    check(CVodeCreateB(memory_, CV_BDF, &backward_));
    check(CVodeInitB(memory_, backward_, adjoint_slope, t, adjoint_));
    check(CVodeSetUserDataB(memory_, backward_, this));
    check(CVodeSStolerancesB(memory_, backward_, rtol_, std::max(atol_, 1e-2 * rtol_)));
    check(CVodeSetMaxNumStepsB(memory_, backward_, most_steps));
    make_linear_solver(1);
    check(CVodeSetLinearSolverB(memory_, backward_, solvers_[1], matrices_[1]));
    check(CVodeSetJacFnB(memory_, backward_, adjoint_jacobian));
    check(CVodeQuadInitB(memory_, backward_, integrand, integrals_));
    check(CVodeQuadSStolerancesB(memory_, backward_, rtol_, rtol_));
    check(CVodeSetQuadErrConB(memory_, backward_, SUNTRUE));
  }

  static int slope(double /*t*/, N_Vector y, N_Vector dy, void* self) {
    evaluate(F{}, values(y), rates_in(self), values(dy));
    return 0;
  }

  static int jacobian(double /*t*/, N_Vector y, N_Vector /*dy*/, SUNMatrix matrix, void* self,
                      N_Vector /*spare*/, N_Vector /*spare*/, N_Vector /*spare*/) {
    by_state(F{}, values(y), rates_in(self),
             [&](int i, int j, double value) { entry(matrix, i, j) = value; });
    return 0;
  }

  static int tangent_slope(int /*count*/, double /*t*/, N_Vector y, N_Vector /*dy*/, int rate,
                           N_Vector tangent, N_Vector result, void* self, N_Vector /*spare*/,
                           N_Vector /*spare*/) {
    const double* const k = rates_in(self);
    const double* const in = values(tangent);
    double* const out = values(result);
    N_VConst(0, result);
    by_state(F{}, values(y), k, [&](int i, int j, double value) { out[i] += value * in[j]; });
    by_rates(F{}, values(y), [&](int i, int j, double value) {
      if (j == rate) out[i] += k[j] * value;
    });
    return 0;
  }

  static int adjoint_slope(double /*t*/, N_Vector y, N_Vector adjoint, N_Vector result,
                           void* self) {
    const double* const in = values(adjoint);
    double* const out = values(result);
    N_VConst(0, result);
    by_state(F{}, values(y), rates_in(self),
             [&](int i, int j, double value) { out[j] -= value * in[i]; });
    return 0;
  }

  static int adjoint_jacobian(double /*t*/, N_Vector y, N_Vector /*adjoint*/, N_Vector /*slope*/,
                              SUNMatrix matrix, void* self, N_Vector /*spare*/, N_Vector /*spare*/,
                              N_Vector /*spare*/) {
    by_state(F{}, values(y), rates_in(self),
             [&](int i, int j, double value) { entry(matrix, j, i) = -value; });
    return 0;
  }

  static int integrand(double /*t*/, N_Vector y, N_Vector adjoint, N_Vector result, void* self) {
    const double* const k = rates_in(self);
    const double* const in = values(adjoint);
    double* const out = values(result);
    N_VConst(0, result);
    by_rates(F{}, values(y), [&](int i, int j, double value) { out[j] -= k[j] * value * in[i]; });
    return 0;
  }

  Data data_ = F::data();
  int size_ = static_cast<int>(data_.y0.size());
  CvodesMode mode_;
  double rtol_;
  double atol_;
  SUNContext context_ = nullptr;
  void* memory_ = nullptr;
  int backward_ = -1;
  N_Vector y_ = nullptr;
  N_Vector* tangents_ = nullptr;
  N_Vector adjoint_ = nullptr;
  N_Vector integrals_ = nullptr;
  SUNMatrix matrices_[2] = {};
  SUNLinearSolver solvers_[2] = {};
};

}  // namespace costate::stiff_problems
