"""The callback route. The library's solver calls the dynamics on the whole state."""

import contextlib
import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._errors import SolveError, UsageError
from ..lib import _core
from ._autograd import attach, split_like
from ._captured import Tensors, by_id, independent, name_of, passed_in, reached
from ._recording import Recording, Substitution, uncompiled
from ._settings import Settings
from ._state import State
from ._survey import Survey

Function = Callable[[Tensor, Tensor], Tensor]


class _MoreInputs(Exception):
    """The solve met a tensor that it had not registered, and must start again."""


class Callbacks:
    """A problem as python/bindings/callback_field.hpp sees it.

    Its arrays are rows on the host, in the state's precision. Those that the solver passes refer to
    its own memory. The `inputs` are the tensors from outside that get a gradient.
    """

    def __init__(self, func: Any, state: State, t: Tensor, settings: Settings) -> None:
        self._func, self._state, self._settings = func, state, settings
        self._wants_graph = torch.is_grad_enabled()
        self._wants_time = t.requires_grad
        self._autocast = {
            "device_type": (kind := state.device.type),
            "dtype": torch.get_autocast_dtype(kind),
            "enabled": torch.is_autocast_enabled(kind),
            "cache_enabled": False,
        }
        self._is_backward = self._must_watch = self._must_watch_gap = False

        listed = [*settings.listed, *(func.parameters() if _is_module(func) else ())]
        self.inputs: list[Tensor] = []
        self.network_values = 0
        self._candidates = by_id(own for own in listed if own.requires_grad)
        self._used: Tensors = {}
        self.jumps: list[float] = [] if settings.jumps is None else settings.jumps.tolist()
        self.trains_jumps = settings.jumps is not None and settings.jumps.requires_grad
        self.has_event = settings.event_fn is not None

        start, y0 = self._time(settings.times[0]), state.flat().detach()
        recording = Recording(self._slope, start, y0)
        self._survey = Survey(recording, abs(settings.times[-1] - settings.times[0]))
        self._note_inputs(self._slope, recording)
        if self.has_event:
            with torch.inference_mode(False):
                self._signs = self._event_values(start, y0.clone()).detach().sign()
            if not self._signs.all():
                raise UsageError("event_fn is zero at the start. Move y0 a little off the event.")
            recording = Recording(self._gap, start, y0)
            self._gap_may_branch = Survey(recording, math.inf).may_branch
            self._note_inputs(self._gap, recording)
        self.reads_time = self._survey.reads_time
        self.is_smooth = self._survey.is_smooth
        del recording
        self._copies = self._survey.may_branch or self._keeps_or_changes_y(start, y0)

    # What the solver calls.

    def named_values(self) -> list[tuple[str, object]]:
        names = {}
        if _is_module(self._func):
            names = {id(own): name for name, own in self._func.named_parameters()}
        return [
            (names.get(id(own), f"captured tensor {i}"), self._export(own))
            for i, own in enumerate(self.inputs)
        ]

    def evaluate(self, t: float, y: object, nudged: object | None) -> object:
        """f(t, y). `nudged` has values to use in place of those of the inputs."""
        time, state = self._time(t), self._import(y)
        if nudged is not None:
            values = split_like(self._import(nudged), self.inputs)
            others = {id(own): new.to(own) for own, new in zip(self.inputs, values, strict=True)}
            with uncompiled(), Substitution(others):
                return self._export(self._plain_slope(time, state))
        if self._must_watch or (self._survey.may_branch and self._wants_graph):
            self._must_watch = False
            return self._export(self._watched(self._slope, time, state).result)
        return self._export(self._plain_slope(time, state))

    def pull_back(self, t: float, y: object, cotangent: object) -> list[object | None]:
        """`cotangent` times the derivative of f by t, by y and by each of the inputs."""
        slope, time, state = self._graph(self._slope, t, self._import(y), self._survey.may_branch)
        return self._bars(slope, self._import(cotangent), time if self._wants_time else None, state)

    def condition(self, t: float, y: list[float]) -> tuple[float, list[object | None]]:
        """The value whose zero is the event, and its derivatives as in `pull_back`."""
        with torch.inference_mode(False):
            state = torch.tensor(y, dtype=self._state.dtype, device=self._state.device)
            watch = self._gap_may_branch or self._must_watch_gap
            self._must_watch_gap = False
            gap, *leaves = self._graph(self._gap, t, state, watch)
            return gap.item(), self._bars(gap, torch.ones_like(gap), *leaves)

    # The user's functions, on one row.

    def _slope(self, t: Tensor, y: Tensor) -> Tensor:
        return self._state.flatten_slope(self._func(t, self._state.unflatten(y)))

    def _gap(self, t: Tensor, y: Tensor) -> Tensor:
        """It starts positive, and reaches zero when any value of `event_fn` does."""
        return (self._event_values(t, y) * self._signs).min()

    def _event_values(self, t: Tensor, y: Tensor) -> Tensor:
        assert self._settings.event_fn is not None
        values = self._settings.event_fn(t, self._state.unflatten(y))
        if not isinstance(values, Tensor) or not values.is_floating_point():
            raise UsageError("event_fn must return a tensor of real numbers that change sign.")
        return values

    def _plain_slope(self, t: Tensor, y: Tensor) -> Tensor:
        differentiates = self._survey.uses_autograd and not torch.is_inference_mode_enabled()
        with torch.set_grad_enabled(differentiates):
            y.requires_grad_(differentiates)
            return self._slope(t, y.clone() if self._copies else y)

    def _graph(self, function: Function, t: float, y: Tensor, watch: bool) -> list[Tensor]:
        """The function's value, and the leaves t and y of its graph."""
        if watch:
            recording = self._watched(function, self._time(t), y)
            return [recording.result, *recording.leaves]
        with torch.enable_grad():
            time = self._time(t).requires_grad_(self._wants_time or self.has_event)
            y.requires_grad_()
            return [
                function(time.clone(), y.clone()) if self._copies else function(time, y),
                time,
                y,
            ]

    def _keeps_or_changes_y(self, t: Tensor, y0: Tensor) -> bool:
        """Whether the dynamics must be given copies, and not the solver's own memory."""
        if not y0.is_cpu or self._survey.uses_autograd:
            return True
        memory = y0.numpy().copy()
        self._copies = False
        y = torch.from_numpy(memory)
        self._plain_slope(t, y)
        changed = not torch.equal(y, y0)
        alive = weakref.ref(memory)
        del y, memory
        return changed or alive() is not None

    # The inputs.

    def _watched(self, function: Function, t: Tensor, y: Tensor) -> Recording:
        recording = Recording(function, t, y)
        if self._note_inputs(function, recording):
            raise _MoreInputs
        return recording

    def _note_inputs(self, function: Function, recording: Recording) -> bool:
        """Adds what `recording` uses to the inputs, and says whether any is new."""
        if not recording.has_graph:
            return False
        known = self._candidates | self._used
        found = passed_in(recording)
        found |= reached(recording, known | found)
        if found.keys() - known.keys():
            # Hidden code makes new tensors at each call, but those from outside stay.
            again = Recording(function, *recording.leaves)
            lasting = found.keys() & (passed_in(again).keys() | known.keys())
            if passed_in(recording).keys() - lasting:
                self._survey.suspect_hidden_code()
            found = {key: found[key] for key in found if key in lasting}
            behind = reached(again, known | found)
            found |= {k: v for k, v in reached(recording, known | found).items() if k in behind}
        if self._survey.has_hidden_code:  # It may use a parameter only in a comparison.
            found |= self._candidates
        new = {key: tensor for key, tensor in found.items() if key not in self._used}
        if new and self._is_backward:
            raise UsageError(
                f"In the backward pass, func uses {name_of(next(iter(new.values())), self._func)}, "
                "which it did not use in the solve, so that would get no gradient. Change nothing "
                "that func reads until backward has run."
            )
        self._used |= new
        if new:
            self._register()
        return bool(new) and self._wants_graph

    def _register(self) -> None:
        tensors = independent(self._used).values() if self._wants_graph else []
        for tensor in tensors:
            if tensor.is_complex():
                raise UsageError(
                    f"costate has no gradient for {name_of(tensor, self._func)}, as it is complex."
                )
        weights = self._survey.weights
        self.inputs = sorted(
            (own for own in tensors if own.numel()), key=lambda own: id(own) not in weights
        )
        self.network_values = sum(own.numel() for own in self.inputs if id(own) in weights)

    def _bars(
        self, result: Tensor, cotangent: Tensor, t: Tensor | None, y: Tensor
    ) -> list[object | None]:
        wanted = [t, y, *self.inputs]
        if not result.requires_grad:
            return [None] * len(wanted)
        # The graph may run on behind an input, and later calls need that part again.
        bars = torch.autograd.grad(
            result, wanted[t is None :], cotangent, retain_graph=True, allow_unused=True
        )
        return [None] * (t is None) + [None if bar is None else self._export(bar) for bar in bars]

    # Between tensors and the solver's arrays.

    def _time(self, t: float) -> Tensor:
        return torch.scalar_tensor(t, dtype=self._state.dtype, device=self._state.device)

    def _import(self, array: object) -> Tensor:
        return torch.from_dlpack(array).to(self._state.device)

    def _export(self, tensor: Tensor) -> object:
        if tensor.is_sparse:
            tensor = tensor.to_dense()
        return to_dlpack(tensor.to("cpu", self._state.dtype).contiguous())

    # The solve.

    def solve(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The states [times x values], and the time of the event."""
        settings, y0 = self._settings, self._state.flat()
        states = torch.empty(len(settings.times), len(y0), dtype=y0.dtype, device="cpu")
        single = y0.dtype == torch.float32
        run = _core.FloatCallbackSolve if single else _core.DoubleCallbackSolve
        solved = None
        while solved is None:
            with contextlib.suppress(_MoreInputs):
                solved = run(
                    self, settings.options, settings.times, self._export(y0), to_dlpack(states)
                )
        if self.has_event and math.isnan(solved.event_time):
            end = settings.times[-1]
            raise SolveError(f"solve: there is no event up to t = {end}.", "never_stopped", 0, end)
        inputs = self.inputs
        unused = [own for own in settings.listed if own.requires_grad and id(own) not in self._used]
        jumps = [settings.jumps] if self.trains_jumps and settings.jumps is not None else []

        def pull_back(states_bar: Tensor, event_bar: Tensor) -> list[Tensor | None]:
            y0_bar = states.new_empty(len(y0))
            flat = states.new_empty(sum(own.numel() for own in inputs + jumps))
            self._is_backward = self._must_watch = self._must_watch_gap = True
            with torch.autocast(**self._autocast):
                times_bar = solved.backward(
                    self,
                    self._export(states_bar),
                    event_bar.item(),
                    to_dlpack(y0_bar),
                    to_dlpack(flat),
                )
            if self.has_event:  # Fixed steps move with the start, and t[1] gives only a direction.
                times_bar = [sum(times_bar) if settings.options.steps else times_bar[0], 0]
            bars = zip(split_like(flat, inputs + jumps), inputs + jumps, strict=True)
            return [
                y0_bar.to(y0.device),
                t.new_tensor(times_bar) if t.requires_grad else None,
                *(bar.to(own) for bar, own in bars),
                *(torch.zeros_like(own) for own in unused),
            ]

        outputs = [states.to(y0.device, copy=True), t.new_tensor(solved.event_time)]
        path, event_time = attach(outputs, pull_back, [y0, t, *inputs, *jumps, *unused])
        return path, event_time


def _is_module(func: object) -> bool:
    return isinstance(func, torch.nn.Module)
