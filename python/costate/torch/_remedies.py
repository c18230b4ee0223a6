"""The library's errors advise in the terms of C++. These are the same remedies in Python's."""

import contextlib
from collections.abc import Iterator

from .._errors import Error
from ..lib import _core

_MORE_STEPS = "Raise the option 'max_num_steps', or loosen rtol and atol."
_REMEDIES = {
    "stiff": _MORE_STEPS,
    "step_limit": _MORE_STEPS,
    "inaccurate_outputs": "Solve again with",
    "never_stopped": "Check event_fn, or raise the option 'max_num_steps'.",
    "discontinuous": (
        "Pass a trained time in the option 'jump_t', stop at the jump with odeint_event, or set "
        "the option 'allow_discontinuous' to differentiate as if the jump stood still."
    ),
    "abrupt_condition": (
        "Return continuous values that change sign. To stop at a time T too, return "
        "torch.stack([value, T - t])."
    ),
    "drift": "Leave out the option 'strategy'.",
    "unstable": "Leave out the option 'strategy'.",
    "not_repeatable": "Draw noise, or a mask for dropout, once before the solve.",
}
_IN_CPP = {_core.remedies()[status]: remedy for status, remedy in _REMEDIES.items()}
_IN_CPP["Pass its Param to jump_at, or freeze it."] = "Pass that tensor in 'jump_t', undetached."


@contextlib.contextmanager
def python_remedies() -> Iterator[None]:
    try:
        yield
    except Error as error:
        text = str(error)
        for theirs, ours in _IN_CPP.items():
            text = text.replace(theirs, ours)
        error.args = (text,)
        raise
