#pragma once

// One type of System for many tests, since each type takes seconds to compile. It has a change at
// the start, a scheduled one, an event that changes the state and one that stops the row. Each does
// nothing unless a test asks for it.

#include <costate/sharding/arguments/system.hpp>

#include <cstdint>
#include <utility>

namespace costate::test {

struct ToySystem {
  enum class Kind : std::uint8_t { decays, falls, swings, switches, jumps };

  /// The parameters are a, b and c, and the context ends with a value u.
  struct Dynamics {
    Kind kind;
    Param values;
    Param onset;

    COSTATE_HD void operator()(auto t, auto y, auto context, auto p, auto dy) const {
      const auto a = p(values, 0);
      const auto u = context[context.size() - 1];
      if (kind == Kind::decays) dy[0] = -a * u * y[0];
      if (kind == Kind::switches) dy[0] = y[0] < p(values, 1) ? a * y[0] : u;
      if (kind == Kind::jumps) dy[0] = t < p[onset] ? a * y[0] : u;
      if (kind != Kind::falls && kind != Kind::swings) return;
      dy[0] = y[1];
      dy[1] = kind == Kind::falls ? -a : -a * cos(0.3 * y[0]) + u * sin(t) * y[1];
    }
  };

  /// y[0] passes b, or t passes `clock`. If neither is asked for, it never occurs.
  struct Condition {
    Param values;
    bool is_level = false;
    double clock = 1e9;

    COSTATE_HD auto operator()(auto t, auto y, auto p) const -> decltype(t) {
      if (is_level) return y[0] - p(values, 1) + (y.size() > 1 ? wobble * y[1] * sin(t) : 0 * t);
      return t - clock;
    }
    double wobble = 0;
  };

  struct Bounce {
    Param values;

    COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto after) const {
      if (y.size() > 1) after[1] = -p(values, 2) * y[1];
    }
  };

  /// A second input multiplies the state first.
  struct Dose {
    COSTATE_HD void operator()(auto t, auto y, auto inputs, auto /*p*/, auto after) const {
      after[0] = (inputs.size() > 1 ? inputs[1] * cos(t * y[0]) : 0 * t + 1) * y[0] + inputs[0];
    }
  };

  struct Start {
    Param values;
    bool scales;

    COSTATE_HD void operator()(auto /*t*/, auto y, auto context, auto p, auto after) const {
      if (scales) after[0] = p(values, 2) * p(values, 2) * y[0] + context[0];
    }
  };

  Dynamics dynamics;
  Condition bounce{dynamics.values};
  Condition stop{dynamics.values};
  Times dose_times = std::vector<double>();
  Matrix<double> doses = {};
  int inputs = 1;
  bool scales_start = false;

  [[nodiscard]] auto system() const {
    return System(dynamics)
        .change_when(bounce, Bounce{dynamics.values})
        .stop_when(stop)
        .change_at(dose_times, doses, Dose{}, inputs)
        .change_at_start(Start{dynamics.values, scales_start});
  }
};

}  // namespace costate::test
