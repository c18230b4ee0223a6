"""From torchdiffeq's arguments to the library's options."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._errors import UsageError
from ..lib import _core
from ._state import State

_ADAPTIVE = ("dopri5", "tsit5", "bosh3", "adaptive_heun", "dop853", "cash_karp")
_FIXED = ("euler", "midpoint", "heun2", "rk4")
_CALLBACKS = [
    f"callback_{kind}{suffix}"
    for kind in ("step", "accept_step", "reject_step")
    for suffix in ("", "_adjoint")
]
# Options of which we have only one value.
_ONLY = {"dtype": torch.float64, "interp": "cubic", "min_step": 0, "perturb": False}
_FOR_ALL = {"route", "strategy", "allow_discontinuous"}
_FOR_ADAPTIVE = {"first_step", "max_step", "max_num_steps", "jump_t", "step_t", "dtype", "min_step"}
_FOR_FIXED = {"step_size", "grid_constructor", "interp", "perturb"}
# As in torchdiffeq, a search for an event ends after so many fixed steps.
_EVENT_STEPS = 20_000


@dataclass
class Settings:
    options: _core.Options
    times: list[float]
    route: str = "automatic"
    # The times at which a step must end, distinct and ascending.
    jumps: Tensor | None = None
    event_fn: Callable[..., Any] | None = None
    # Tensors that get a gradient of zeros, and not None, if the dynamics do not use them.
    listed: list[Tensor] = field(default_factory=list)
    # Whether the backward pass may need memory in proportion to the number of steps.
    keeps_graphs: bool = True

    @property
    def is_fixed(self) -> bool:
        return bool(self.options.steps or self.options.grid)

    @property
    def strategy(self) -> str:
        if self.options.adjoint is _core.Adjoint.automatic:
            return "discrete" if self.is_fixed else "checkpointed"
        return self.options.adjoint.name

    def unused(self, used: Container[int]) -> list[Tensor]:
        return [own for own in self.listed if own.requires_grad and id(own) not in used]


def _checked(method: str, options: dict[str, Any]) -> dict[str, Any]:
    if method not in _ADAPTIVE + _FIXED:
        hint = " Its method of order 8 is 'dop853'." if method == "dopri8" else ""
        known = ", ".join(_ADAPTIVE + _FIXED)
        raise UsageError(f"costate has no method {method!r}.{hint} Choose from {known}.")
    options = {name: value for name, value in options.items() if value is not None}
    allowed = _FOR_ALL | (_FOR_FIXED if method in _FIXED else _FOR_ADAPTIVE)
    for name, value in options.items():
        if name not in allowed:
            raise UsageError(
                f"costate has no option {name!r} for the method {method!r}. "
                f"It has {', '.join(sorted(allowed))}."
            )
        if name in _ONLY and value != _ONLY[name]:
            raise UsageError(f"costate has no option {name}={value!r}, only {_ONLY[name]!r}.")
    return options


def _choice(options: dict[str, Any], name: str, choices: tuple[str, ...]) -> str:
    value = options.get(name, choices[0])
    if value not in choices:
        raise UsageError(f"The option {name!r} is {value!r}. Choose from {', '.join(choices)}.")
    return str(value)


def _positive(options: dict[str, Any], name: str) -> float:
    value = options[name]
    if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise UsageError(f"The option {name!r} has no gradient. Detach it.")
    if not float(value) > 0:
        raise UsageError(f"The option {name!r} is {float(value)}, but must be positive.")
    return float(value)


def _tolerance(given: list[Any], state: State, name: str) -> float | list[float] | None:
    """The strictest of the tolerances that are given: one number, or one for each value of y."""
    given = [tolerance for tolerance in given if tolerance is not None]
    if all(isinstance(tolerance, int | float) for tolerance in given):
        return min(given, default=None)
    each = torch.stack([state.spread(tolerance, name) for tolerance in given]).amin(0)
    return float(each[0]) if bool((each == each[0]).all()) else each.tolist()


def _set_tolerances(to: _core.Options, state: State, rtols: list[Any], atols: list[Any]) -> None:
    rtol, atol = _tolerance(rtols, state, "rtol"), _tolerance(atols, state, "atol")
    to.refine = rtol is None and atol is None
    # Float needs room below its tolerance, in which to check a doubtful gradient.
    to.rtol = 1e-6 if to.refine and state.dtype == torch.float32 else 1e-7
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None:
            setattr(to, name + "s" if isinstance(value, list) else name, value)


def _grid(options: dict[str, Any], func: Any, state: State, t: Tensor) -> list[float]:
    times: list[float] = t.tolist()
    if "step_size" in options and "grid_constructor" in options:
        raise UsageError("The options 'step_size' and 'grid_constructor' exclude each other.")
    if "grid_constructor" in options:
        times = options["grid_constructor"](func, state.given, t).tolist()
    elif "step_size" in options and all(map(math.isfinite, times)):
        span = times[-1] - times[0]
        step = math.copysign(_positive(options, "step_size"), span)
        # What the rounding of t leaves over is no step of its own.
        slack = 2 * torch.finfo(t.dtype).eps * max(abs(times[0]), abs(times[-1]))
        count = max(math.ceil((abs(span) - slack) / abs(step)), 1)
        times = [times[0] + k * step for k in range(count)] + [times[-1]]
    return sorted(times)


def _jumps(options: dict[str, Any]) -> Tensor | None:
    # A list may hold trained tensors, which one as_tensor would detach.
    lists = [options[name] for name in ("jump_t", "step_t") if name in options]
    parts = [part for own in lists for part in (own if isinstance(own, list | tuple) else [own])]
    given = [torch.as_tensor(part, dtype=torch.float64).cpu().reshape(-1) for part in parts]
    if not any(len(times) for times in given):
        return None
    jumps = torch.cat(given)
    if jumps.requires_grad:
        return jumps.sort().values
    return jumps.new_tensor(sorted(set(jumps.tolist())))


def settings_for(
    func: Any,
    state: State,
    t: Tensor,
    method: str | None,
    options: dict[str, Any] | None,
    rtols: list[Any],
    atols: list[Any],
    event_fn: Callable[..., Any] | None = None,
) -> Settings:
    if not isinstance(t, Tensor) or t.ndim != 1 or not t.is_floating_point() or len(t) == 0:
        raise UsageError("t must be a tensor of one dimension, with at least one real time.")
    attributes = getattr(func, "__dict__", {})
    for name in _CALLBACKS:
        if name in attributes or hasattr(type(func), name):
            raise UsageError(f"costate has no option {name!r}, and would never call it. Remove it.")
    method = method or "dopri5"
    options = _checked(method, options or {})
    to = _core.Options(method)
    route = _choice(options, "route", ("automatic", "native", "callback"))
    settings = Settings(to, t.tolist(), route, _jumps(options), event_fn)
    strategies = ("automatic", "checkpointed", "discrete", "backsolve")
    to.adjoint = _core.Adjoint[_choice(options, "strategy", strategies)]
    to.allow_discontinuous = bool(options.get("allow_discontinuous"))

    span = math.inf
    if method not in _FIXED:
        _set_tolerances(to, state, rtols, atols)
        if "first_step" in options:
            to.first_step = _positive(options, "first_step")
        if "max_step" in options and (longest := _positive(options, "max_step")) < math.inf:
            to.longest_step = longest
        if "max_num_steps" in options:
            to.max_steps = int(min(_positive(options, "max_num_steps"), 2**31 - 1))
    elif event_fn is None:
        to.grid = _grid(options, func, state, t)
    elif "step_size" in options and "grid_constructor" not in options:
        to.steps = _EVENT_STEPS
        span = _EVENT_STEPS * _positive(options, "step_size")
    else:
        raise UsageError("With fixed steps, an event needs the option 'step_size', and no grid.")

    if event_fn is not None:
        if len(t) != 2 or settings.times[0] == settings.times[1]:
            raise UsageError(
                "With event_fn, t needs the start, and one time to show the direction."
            )
        start, toward = settings.times
        settings.times = [start, start + math.copysign(span, toward - start)]
    return settings
