#pragma once

// Every method, and the choice of one by name.

#include <costate/errors.hpp>
#include <costate/solvers/methods/bosh3.hpp>
#include <costate/solvers/methods/cash_karp.hpp>
#include <costate/solvers/methods/dop853.hpp>
#include <costate/solvers/methods/dopri5.hpp>
#include <costate/solvers/methods/euler.hpp>
#include <costate/solvers/methods/heun.hpp>
#include <costate/solvers/methods/midpoint.hpp>
#include <costate/solvers/methods/rk38.hpp>
#include <costate/solvers/methods/rk4.hpp>
#include <costate/solvers/methods/tsit5.hpp>

#include <array>
#include <string>
#include <string_view>

namespace costate {
namespace detail {

inline constexpr std::array all_methods{&dopri5, &tsit5, &dop853, &cash_karp, &bosh3,
                                        &heun,   &rk4,   &rk38,   &midpoint,  &euler};

}  // namespace detail

/// The method whose constant has this name. torchdiffeq's names for `heun` are accepted too.
inline const Tableau& method_named(std::string_view name) {
  if (name == "adaptive_heun" || name == "heun2") return heun;
  detail::require(
      name != "rosenbrock" && name != "esdirk",
      "A stiff method cannot be chosen by name. Include <costate/stiff.hpp>, and use costate::",
      name, ".");
  std::string known;
  for (const Tableau* method : detail::all_methods) {
    if (name == method->name) return *method;
    known += detail::message(known.empty() ? "" : ", ", method->name);
  }
  throw UsageError(detail::message("'", name, "' is not a solver. Choose from ", known, "."));
}

/// The method that torchdiffeq means by a name. Its "rk4" is the 3/8 rule, not the classical
/// method.
inline const Tableau& torchdiffeq_method(std::string_view name) {
  return method_named(name == "rk4" ? "rk38" : name);
}

}  // namespace costate
