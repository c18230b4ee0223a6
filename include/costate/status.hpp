#pragma once

#include <cstdint>

namespace costate {

// Every way a row can end: its name, what happened, and what to do about it. Those before
// `non_finite_input` have no time, and from `foreign_parameter` on they are mistakes in the call.
#define COSTATE_STATUS_LIST(X)                                                                    \
  X(ok, "the row was solved", "")                                                                 \
  X(non_finite_row, "the model's input is not finite", "Clean it.")                               \
  X(non_finite_output, "the model's output is not finite", "Check the scale of that row.")        \
  X(pixel_range, "a pixel is outside the range of the flow",                                      \
    "Give whole numbers below its levels, or values from 0 to 1 if its levels are 0.")            \
  X(inaccurate, "the gradient still changes at the tightest tolerance that the precision allows", \
    "Solve in double or over a shorter span, or set rtol to take the gradient unchecked.")        \
  X(inaccurate_outputs, "the outputs of the first solve are more than 1% off",                    \
    "Use loss_gradient, which tightens the tolerance by itself, or solve again with")             \
  X(non_finite_input, "the initial state, its context or its signal is not finite",               \
    "Clean the input.")                                                                           \
  X(non_finite_dynamics, "the dynamics returned NaN or infinity, or left part of dy unwritten",   \
    "Check the dynamics at that time.")                                                           \
  X(coarse_time, "the time is too large for the precision in which the dynamics see it",          \
    "Count time from the start of the solve, or solve in double.")                                \
  X(blow_up, "the solution blew up: it overflowed, or the step fell to the resolution of time",   \
    "Check whether the solution exists on the whole interval.")                                   \
  X(stiff, "the problem is stiff: stability held the steps small until max_steps ran out",        \
    "Include <costate/stiff.hpp> and set method to costate::rosenbrock, or raise max_steps.")     \
  X(singular_matrix,                                                                              \
    "the matrix of a stiff method's step is singular, and no shorter step is left",               \
    "Take more steps, or adaptive ones.")                                                         \
  X(newton_failure, "Newton's method does not converge, and no shorter step is left",             \
    "Take more steps, or adaptive ones. Check that the dynamics do not jump there.")              \
  X(wrong_sparsity, "the Jacobian has an entry outside the pattern of Options::jacobian",         \
    "Give a pattern that holds every entry, or Sparsity::dense().")                               \
  X(step_limit, "max_steps ran out", "Raise max_steps, or loosen rtol and atol.")                 \
  X(sliding, "max_steps ran out while a comparison in the dynamics changed at nearly every step", \
    "If the state slides along a jump, smooth it with tanh or stop there; else raise max_steps.") \
  X(pole, "max_steps ran out while the state was held near the zero of a denominator",            \
    "In s / (k + s), raise k, or include <costate/stiff.hpp> and set method to "                  \
    "costate::rosenbrock.")                                                                       \
  X(step_floor, "a step of shortest_step missed the tolerance",                                   \
    "Lower shortest_step, or loosen rtol and atol.")                                              \
  X(never_stopped, "the end time is infinite, and no event stopped the row",                      \
    "Check the condition and its crossing, give a finite end time, or raise max_steps.")          \
  X(non_finite_event, "the condition of an event, or the state after a change, is not finite",    \
    "Check the event, or the scheduled change and its inputs, at that time.")                     \
  X(abrupt_condition, "the condition of an event jumps at zero, or is clipped to zero",           \
    "Return a continuous number that changes sign, such as y[0] - level; join several by fmin.")  \
  X(resting_condition,                                                                            \
    "a condition that rested at zero starts to move, and nothing declares when",                  \
    "Declare what sets it moving with System::jump_at or System::switch_when.")                   \
  X(slow_edge, "an event lies where the dynamics end, and the row slows to a halt there",         \
    "Move the event a little inside their domain: y[0] - 1e-3 in place of y[0].")                 \
  X(event_limit, "max_events ran out",                                                            \
    "Raise max_events. If they pile up, or the state slides along a switch, stop before that.")   \
  X(coincident,                                                                                   \
    "a switch or a jump falls on another discontinuity, so neither time has a derivative of its " \
    "own",                                                                                        \
    "Declare that time once.")                                                                    \
  X(discontinuous,                                                                                \
    "the dynamics jump there, or nearly, and the gradient would miss how that moves",             \
    "Declare it with System::switch_when or System::jump_at, or set allow_discontinuous.")        \
  X(drift, "the state solved backward drifted from the one solved forward",                       \
    "Use the checkpointed or the discrete adjoint.")                                              \
  X(unstable,                                                                                     \
    "stability and not accuracy held the steps, so their derivative is not the gradient",         \
    "Use the checkpointed adjoint.")                                                              \
  X(too_stiff, "the problem is too stiff for a gradient in float", "Solve in double.")            \
  X(non_finite_loss, "the loss or its derivative is not finite", "Check the loss for that row.")  \
  X(non_finite_gradient, "a derivative of the dynamics is not finite, or was left unwritten",     \
    "Check that the dynamics are differentiable at that time.")                                   \
  X(stopped, "its callback stopped it", "")                                                       \
  X(batch_mate, "a row that shares its steps failed", "See that row.")                            \
  X(foreign_parameter, "the dynamics read a Param that these Parameters did not issue",           \
    "Pass the Parameters whose add() or bind() returned the handle.")                             \
  X(network_parameter, "a functor read a block of the network that it is combined with",          \
    "Give the functor a block of its own.")                                                       \
  X(index_out_of_range, "an index into y, dy, the context or a parameter block is out of range",  \
    "Check the columns of y0, with those of any Integrals, and of the context; read a block of "  \
    "several values as p(block, i).")                                                             \
  X(wrong_shape, "the dynamics wrote too few values", "Write every element.")                     \
  X(not_repeatable, "the dynamics are not repeatable: the same arguments gave different results", \
    "Draw noise once for the solve: use Mlp::with_dropout, or pass it as the context.")           \
  X(changed_dynamics, "a row does not solve as it did before",                                    \
    "Between a solve and its backward pass, change nothing that the dynamics read.")

enum class Status : std::uint8_t {
#define COSTATE_STATUS_NAME(name, cause, remedy) name,
  COSTATE_STATUS_LIST(COSTATE_STATUS_NAME)
#undef COSTATE_STATUS_NAME
};

struct StatusText {
  const char* name;
  const char* cause;
  const char* remedy;
};

inline StatusText describe(Status status) {
#define COSTATE_STATUS_TEXT(name, cause, remedy) {#name, cause, remedy},
  static constexpr StatusText texts[] = {COSTATE_STATUS_LIST(COSTATE_STATUS_TEXT)};
#undef COSTATE_STATUS_TEXT
  return texts[static_cast<int>(status)];
}

#undef COSTATE_STATUS_LIST

/// How the solve of one row went.
struct RowReport {
  Status status = Status::ok;
  double time = 0;      ///< Where the row failed, if it did.
  int steps = 0;        ///< Accepted steps of the forward solve.
  int rejected = 0;     ///< Rejected steps of the forward solve.
  int evaluations = 0;  ///< Evaluations of the dynamics in the forward solve.
  int events = 0;       ///< Events that occurred.
  /// Steps of the backward solve. `discrete` has none of its own.
  int backward_steps = 0;
  int backward_rejected = 0;
  /// An estimate of the relative error of the row's gradient. NaN with fixed steps.
  double gradient_error = 0;
  double rtol = 0;  ///< Of the solve that gave the gradient.
};

}  // namespace costate
