#pragma once

// On the CPU, all dynamics share one solver and one set of adjoints. The tests, examples and
// benchmarks share one copy of those.

#include <costate/adjoint/piecewise_adjoint.hpp>
#include <costate/dynamics/fields/any_field.hpp>
#include <costate/dynamics/solve/plain_solve.hpp>
#include <costate/tile/cpu_team.hpp>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a keyword and a type
#define COSTATE_SOLVES(linkage, T)                                                             \
  linkage template void PlainSolve<T, AnyField<T, CpuTeam>>::forward(CpuTeam) const;           \
  linkage template void DifferentiableSolve<T, AnyField<T, CpuTeam>>::forward(CpuTeam);        \
  linkage template void DifferentiableSolve<T, AnyField<T, CpuTeam>>::backward(CpuTeam, T*);   \
  linkage template void PiecewiseSolve<T, AnyField<T, CpuTeam>, PlainSolve>::forward(CpuTeam); \
  linkage template void PiecewiseSolve<T, AnyField<T, CpuTeam>, DifferentiableSolve>::forward( \
      CpuTeam);                                                                                \
  linkage template void PiecewiseAdjoint<T, AnyField<T, CpuTeam>>::backward(CpuTeam, T*);
// NOLINTEND(bugprone-macro-parentheses)

namespace costate::detail {

COSTATE_SOLVES(extern, float)
COSTATE_SOLVES(extern, double)

}  // namespace costate::detail
