#pragma once

// The log density at the end of a run, beside that of the Gaussian which the flow's transform
// gives.

#include <fmt/format.h>

#include <optional>
#include <string>

#include "commands/check_scores.hpp"
#include "commands/flow_weights.hpp"
#include "commands/numerical_failure.hpp"

namespace costate::program {

struct Verdict {
  double loss = 0;
  std::optional<std::string> fault;  // Why the model could not be scored.
  std::optional<double> gaussian_loss;

  template <class T>
  Verdict(const Workers& workers, const FinalScore& score, const Flow<T>& flow)
      : fault(numerical_failure([&] { loss = score.loss(workers, flow); })) {
    Flow<T> gaussian = flow.copy();
    if (fault || !make_gaussian(gaussian)) return;
    numerical_failure([&] { gaussian_loss = score.loss(workers, gaussian); });
  }

  [[nodiscard]] bool is_worse() const { return gaussian_loss && *gaussian_loss < loss; }

  /// To follow the name of the file. `rows` were scored of the `held_out` ones.
  template <class T>
  [[nodiscard]] std::string text(const Flow<T>& flow, bool is_gaussian, Index rows,
                                 Index held_out) const {
    if (fault) return ", but its rows could not be scored. " + *fault;
    if (held_out == 0) return "";
    return fmt::format(
        ", held-out negative log density {}{}{}",
        density_text(flow, is_gaussian ? gaussian_loss.value_or(0) : loss),
        rows < held_out ? fmt::format(" on {} rows", rows) : "",
        gaussian_loss ? fmt::format(", where the Gaussian baseline has {:g}", *gaussian_loss) : "");
  }
};

}  // namespace costate::program
