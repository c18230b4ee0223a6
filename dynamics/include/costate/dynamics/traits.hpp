#pragma once

#include <initializer_list>

namespace costate::detail {

/// What a type of dynamics, or of field, might do. The code for what it cannot do is left out of
/// its kernels. Dynamics set the second group, and their fields whatever a solve must know.
struct Traits {
  // Of the code in a field.
  bool user_code = false;  // It may jump, or fail to repeat.
  bool scans = false;      // Some of it runs on enclosures.
  bool opaque = false;     // Some of it can only be sampled.
  bool lacks_derivative = false;
  bool weighs_time =
      false;  // A network in it may take t, with weights that can make a short pulse.
  bool rounds_time = false;            // It sees t in the solve's precision.
  bool events = false;                 // Its state can change at the ends of segments.
  bool shifts = false;                 // There it also moves tangents in time.
  bool compacts_rows = false;          // Its tape and what it saves are in an order of its own.
  bool standardized = false;           // Its columns are known to be of size 1.
  bool skips_stability_check = false;  // Of the discrete adjoint.
  bool resident = false;  // Its network lives in a GPU block, and holds sums of its own there.
  bool stiff = false;     // It is a StiffField, which brings the stages of a stiff method.
  bool erased = false;    // It is an AnyField, which has the traits of all fields that it may hold.

  // Of how the dynamics can run.
  bool network = false;
  bool stacked = false;  // That network is a list of layers, which the host drives.
  bool hand_written = false;
  bool uses_eigen = false;
  bool float_only = false;
  bool streamed = false;    // On a GPU, the host must drive them.
  bool lock_step = false;   // All rows take the same steps.
  bool piecewise = false;   // They are a System.
  bool fixed_size = false;  // They are a small functor whose state_size is known when compiling.

  /// Those of dynamics that are made of two parts. Only a functor that stands alone is fixed_size.
  friend constexpr Traits operator|(Traits a, Traits b) {
    for (const auto member :
         {&Traits::user_code,        &Traits::scans,        &Traits::opaque,
          &Traits::lacks_derivative, &Traits::stiff,        &Traits::weighs_time,
          &Traits::rounds_time,      &Traits::events,       &Traits::shifts,
          &Traits::compacts_rows,    &Traits::standardized, &Traits::skips_stability_check,
          &Traits::resident,         &Traits::erased,       &Traits::network,
          &Traits::stacked,          &Traits::hand_written, &Traits::uses_eigen,
          &Traits::float_only,       &Traits::streamed,     &Traits::lock_step,
          &Traits::piecewise})
      a.*member = a.*member || b.*member;
    a.fixed_size = false;
    return a;
  }
};

inline constexpr Traits lock_step_traits{.streamed = true, .lock_step = true};

}  // namespace costate::detail
