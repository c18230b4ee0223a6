"""The entry points, with torchdiffeq's arguments."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from .._errors import UsageError
from ._autograd import outside_checkpoints
from ._callback import Callbacks
from ._native import Native, native_or_why_not
from ._remedies import python_remedies
from ._settings import Settings, settings_for
from ._state import State

Dynamics = Callable[[Tensor, Any], Any]
States = Tensor | tuple[Tensor, ...]
Tolerance = float | Tensor | tuple[float | Tensor, ...] | None
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _never_compiled(function: _Function) -> _Function:
    """torch.compile then calls it as it is."""
    return cast(_Function, torch.compiler.disable(function))


def _solve(func: Dynamics, state: State, t: Tensor, settings: Settings) -> Any:
    if sum(state.sizes) == 0 and settings.event_fn is None:
        return state.unflatten(state.packed().reshape(0).expand(len(t), 0))
    with python_remedies(), outside_checkpoints():
        native = native_or_why_not(func, state, settings)
        if isinstance(native, Native):
            return native.solve(t)
        path, event_time = Callbacks(func, state, t, settings).solve()
    return (
        state.unflatten(path) if settings.event_fn is None else (event_time, state.unflatten(path))
    )


@_never_compiled
def odeint(
    func: Dynamics,
    y0: States,
    t: Tensor,
    *,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    method: str | None = None,
    options: dict[str, Any] | None = None,
    event_fn: Dynamics | None = None,
) -> Any:
    """Solves y' = func(t, y) from y(t[0]) = y0, and returns y at each time along a new first axis.

    The result has a gradient by y0, by t, and by every tensor that `func` uses. `func` must depend
    only on its arguments and on tensors that stay the same until the backward pass has run.

    Args:
        func: Takes a scalar tensor t and a state of the form of `y0`, and returns its derivative.
        y0: A tensor of float32 or float64, or a tuple of them.
        t: The times, which ascend or descend.
        rtol: The relative tolerance of a step. By default it is 1e-7, or 1e-6 if the state is
            float32 and `atol` is not set.
        atol: The absolute tolerance. By default it follows the size of each value. If neither is
            set, a gradient whose error is in doubt is computed again more tightly.
        method: "dopri5" (the default), "tsit5", "bosh3", "adaptive_heun", "dop853" or "cash_karp";
            or with fixed steps "euler", "midpoint", "heun2" or "rk4".
        options: For adaptive steps "first_step", "max_step", "max_num_steps", "jump_t" and
            "step_t". For fixed steps "step_size" or "grid_constructor". For both "route",
            "strategy" and "allow_discontinuous".
        event_fn: Ends the solve where any value of `event_fn(t, y)` reaches zero. `t[1]` then gives
            only the direction, and the result is that time and the states at the start and there.

    Raises:
        costate.UsageError: For a method or an option that costate lacks, or a wrong argument.
        costate.SolveError: If the solve fails. The backward pass can raise both too.
    """
    state = State(y0)
    settings = settings_for(func, state, t, method, options, [rtol], [atol], event_fn)
    return _solve(func, state, t, settings)


@_never_compiled
def odeint_adjoint(
    func: Dynamics,
    y0: States,
    t: Tensor,
    *,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    method: str | None = None,
    options: dict[str, Any] | None = None,
    event_fn: Dynamics | None = None,
    adjoint_rtol: Tolerance = None,
    adjoint_atol: Tolerance = None,
    adjoint_method: str | None = None,
    adjoint_options: dict[str, Any] | None = None,
    adjoint_params: Iterable[Tensor] | None = None,
) -> Any:
    """The same as `odeint`, which also uses the adjoint method, with a few more arguments.

    Args:
        adjoint_rtol: Both passes use the stricter of this and `rtol`.
        adjoint_atol: Both passes use the stricter of this and `atol`.
        adjoint_method: It must be the same as `method`.
        adjoint_options: `{"norm": "seminorm"}` leaves the parameters out of the backward pass's
            error control. Any other entry must be the same as in `options`.
        adjoint_params: These, or else the parameters of `func`, get a gradient of zeros if `func`
            does not use them. A tensor that it uses gets its gradient whether listed or not.
    """
    if adjoint_method not in (None, method or "dopri5"):
        raise UsageError("costate has no option 'adjoint_method' that differs from the method.")
    seminorm = False
    for name, value in (adjoint_options or {}).items():
        forward = (options or {}).get(name)
        if name == "norm" and value == "seminorm":
            seminorm = True
        elif forward is None or not _is_same(value, forward):
            raise UsageError(f"costate has no option {name!r} for the backward pass alone.")
    state = State(y0)
    tolerances = [rtol, adjoint_rtol], [atol, adjoint_atol]
    settings = settings_for(func, state, t, method, options, *tolerances, event_fn)
    settings.options.seminorm, settings.keeps_graphs = seminorm, False
    if adjoint_params is None and isinstance(func, torch.nn.Module):
        adjoint_params = func.parameters()
    settings.listed = [] if adjoint_params is None else list(adjoint_params)
    return _solve(func, state, t, settings)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return torch.equal(torch.as_tensor(first), torch.as_tensor(second))
    return bool(first == second)


def odeint_event(
    func: Dynamics,
    y0: States,
    t0: Tensor,
    *,
    event_fn: Dynamics,
    reverse_time: bool = False,
    odeint_interface: Callable[..., Any] = odeint,
    **kwargs: Any,
) -> tuple[Tensor, Any]:
    """Solves from `t0` until any value of `event_fn(t, y)` reaches zero.

    Returns that time, and the states at the start and there. The gradient accounts for how the
    time moves, also with the tensors that `event_fn` uses. `kwargs` go to `odeint_interface`,
    which is costate's `odeint` or `odeint_adjoint`.
    """
    if getattr(odeint_interface, "__module__", "").startswith("torchdiffeq."):
        raise UsageError("odeint_interface must be costate's, or the event's time has no gradient.")
    start = t0.reshape(-1)
    reach = 1 + start.detach().abs()
    t = torch.cat([start, start.detach() + (-reach if reverse_time else reach)])
    event_time, path = odeint_interface(func, y0, t, event_fn=event_fn, **kwargs)
    return event_time, path


class Route(NamedTuple):
    """How a solve runs. `name` is "native" or "callback", and `reason` explains the latter."""

    name: str
    reason: str = ""


def route_of(
    func: Dynamics,
    y0: States,
    t: Tensor,
    *,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    method: str | None = None,
    options: dict[str, Any] | None = None,
    event_fn: Dynamics | None = None,
) -> Route:
    """The route that `odeint` takes with these arguments. It calls `func`, but solves nothing."""
    state = State(y0)
    settings = settings_for(func, state, t, method, options, [rtol], [atol], event_fn)
    native = native_or_why_not(func, state, settings) if sum(state.sizes) else "y0 is empty"
    return Route("native") if isinstance(native, Native) else Route("callback", native)
