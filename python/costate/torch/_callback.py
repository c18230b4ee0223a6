"""The callback route. The library's solver calls the dynamics on the whole state."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._errors import SolveError, UsageError
from ..lib import _core
from ._autograd import attach, split_like
from ._function import Function, Graph, MoreInputs
from ._inputs import Inputs
from ._recording import substituted
from ._settings import Settings
from ._state import State

Call = Callable[[Tensor, Tensor], Tensor]


def _gap_to_event(event_fn: Callable[..., Any], state: State, t0: Tensor, y0: Tensor) -> Call:
    """A function that starts positive, and reaches zero when any value of `event_fn` does."""
    values = event_fn(t0.clone(), state.unpack(y0.clone()))
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise UsageError("event_fn must return a tensor of real numbers that change sign.")
    signs = values.detach().sign()
    if not signs.all():
        raise UsageError("event_fn is zero at the start. Move y0 a little off the event.")
    return lambda t, y: (event_fn(t, state.unpack(y)) * signs).min()


class Callbacks:
    """A problem as python/bindings/callback_field.hpp sees it.

    Its arrays are on the host, in the state's precision. Those that the solver passes refer to its
    own memory.
    """

    def __init__(self, func: Any, state: State, t: Tensor, settings: Settings) -> None:
        self._state, self._t, self._settings = state, t, settings
        self._on_host = state.device.type == "cpu"
        named = dict(func.named_parameters()) if isinstance(func, torch.nn.Module) else {}
        self._names = {id(tensor): name for name, tensor in named.items()}
        self._inputs = Inputs([*settings.listed, *named.values()], func)
        watched = self._inputs if torch.is_grad_enabled() else None

        def slope(t: Tensor, y: Tensor) -> Tensor:
            return state.pack_slope(func(t, state.unpack(y)))

        t0, y0 = state.time(settings.times[0]), state.packed()
        t0.requires_grad_(t.requires_grad)
        self._slope = Function(slope, t0, y0, abs(settings.times[-1] - settings.times[0]), watched)
        self._gap = None
        if settings.event_fn is not None:
            with torch.inference_mode(False):  # The search for the event needs its rate.
                t0, y0 = t0.detach().clone(), y0.detach().clone()
                gap = _gap_to_event(settings.event_fn, state, t0, y0)
                self._gap = Function(gap, t0, y0, math.inf, watched)

        survey, options = self._slope.survey, settings.options
        self.has_event = self._gap is not None
        self.reads_time = survey.reads_time
        self.is_smooth = survey.is_smooth and not settings.is_fixed  # Those are not sampled.
        self.jumps: list[float] = [] if settings.jumps is None else settings.jumps.tolist()
        self.trains_jumps = settings.jumps is not None and settings.jumps.requires_grad

        self._graphs: defaultdict[float, list[Graph]] = defaultdict(list)
        differentiable = self._inputs.tensors or any(own.requires_grad for own in (t, *state.parts))
        self._keeps_graphs = bool(watched and differentiable) and self._can_keep_graphs()
        # The checkpointed adjoint takes y from the solve, so stages at one time share their graph.
        self._shares_graphs = settings.strategy == "checkpointed"
        # The inputs that some derivative has reached, if it matters that all are.
        self._reached: set[int] | None = None
        compares = survey.is_discrete and not survey.has_hidden_code
        if settings.is_fixed and compares and not options.allow_discontinuous:
            self._reached = set()
        # The search for jumps takes time, and may take a float's rounding for one.
        options.allow_discontinuous |= not survey.may_jump

    def _can_keep_graphs(self) -> bool:
        """Whether the backward pass will pull back the very evaluations of the solve.

        It does not if most are only samples, or if it may take other steps.
        """
        settings = self._settings
        return (
            settings.keeps_graphs
            and settings.strategy == "discrete"
            and not (self.has_event or self.jumps)
            and (settings.is_fixed or (self.is_smooth and not settings.options.refine))
        )

    # What the solver calls.

    @property
    def network_values(self) -> int:
        return self._inputs.weight_count

    def named_values(self) -> list[tuple[str, object]]:
        return [
            (self._names.get(id(tensor), f"captured tensor {i}"), self._export(tensor))
            for i, tensor in enumerate(self._inputs.tensors)
        ]

    def evaluate(self, t: float, y: object, nudged: object | None) -> object:
        """f(t, y). `nudged` has values to use in place of those of the inputs."""
        state = self._import(y)
        if nudged is not None:
            tensors = self._inputs.tensors
            values = zip(tensors, split_like(torch.from_dlpack(nudged), tensors), strict=True)
            with substituted({id(own): new.to(own) for own, new in values}):
                return self._export(self._slope.unwatched_value(self._state.time(t), state))
        if not self._keeps_graphs:
            return self._export(self._slope.value(self._state.time(t), state))
        graph = self._kept_graph(t, state) if self._inputs.are_final else None
        return self._export((graph or self._new_graph(t, state.clone())).result)

    def pull_back(self, t: float, y: object, cotangent: object) -> list[object | None]:
        """`cotangent` times the derivative of f by t, by y and by each of the inputs."""
        state = self._import(y)
        graph = self._kept_graph(t, state) or self._new_graph(t, state)
        return self._bars(graph, self._import(cotangent), self._t.requires_grad)

    def condition(self, t: float, y: list[float]) -> tuple[float, list[object | None]]:
        """The value whose zero is the event, and its derivatives as in `pull_back`."""
        assert self._gap is not None
        with torch.inference_mode(False):
            state = torch.tensor(y, dtype=self._state.dtype, device=self._state.device)
            graph = self._gap.graph(self._state.time(t), state.view(self._state.packed_shape))
            return graph.result.item(), self._bars(graph, None, by_time=True)

    # Autograd.

    def _kept_graph(self, t: float, y: Tensor) -> Graph | None:
        return next((own for own in self._graphs.get(t, ()) if torch.equal(own.y, y)), None)

    def _new_graph(self, t: float, y: Tensor) -> Graph:
        if self._shares_graphs:
            self._graphs.clear()
        graph = self._slope.graph(self._state.time(t), y, self._t.requires_grad)
        if self._shares_graphs or (self._keeps_graphs and not self._inputs.are_final):
            self._graphs[t].append(graph)
        return graph

    def _bars(self, graph: Graph, cotangent: Tensor | None, by_time: bool) -> list[object | None]:
        if not graph.result.requires_grad:
            return [None] * (2 + len(self._inputs.tensors))
        wanted = [graph.t] * by_time + [graph.y, *self._inputs.leaves()]
        # Later calls may need the graph again, or the part of it that lies outside the function.
        bars = torch.autograd.grad(
            graph.result, wanted, cotangent, retain_graph=True, allow_unused=True
        )
        if self._reached is not None:
            pairs = zip(self._inputs.tensors, bars[1 + by_time :], strict=True)
            self._reached.update(id(tensor) for tensor, bar in pairs if bar is not None)
        return [None] * (not by_time) + [bar if bar is None else self._export(bar) for bar in bars]

    # Between tensors and the solver's arrays.

    def _import(self, array: object) -> Tensor:
        tensor = torch.from_dlpack(array).view(self._state.packed_shape)
        return tensor if self._on_host else tensor.to(self._state.device)

    def _export(self, tensor: Tensor) -> object:
        if tensor.is_sparse or not tensor.is_cpu or tensor.dtype is not self._state.dtype:
            tensor = tensor.to_dense().to("cpu", self._state.dtype)
        return to_dlpack(tensor.contiguous())

    # The solve.

    def solve(self) -> tuple[Tensor, Tensor]:
        """The states [times x values], and the time of the event."""
        settings, t, y0 = self._settings, self._t, self._state.packed()
        states = torch.empty(len(settings.times), y0.numel(), dtype=y0.dtype, device="cpu")
        run = _core.FloatCallbackSolve if y0.dtype == torch.float32 else _core.DoubleCallbackSolve
        solved = None
        while solved is None:
            self._graphs.clear()
            with contextlib.suppress(MoreInputs):
                start = self._export(y0)
                solved = run(self, settings.options, settings.times, start, to_dlpack(states))
                if self.is_smooth and not self._slope.stays_smooth(solved.largest_state):
                    self.is_smooth, solved = False, None
        if self.has_event and math.isnan(solved.event_time):
            end = settings.times[-1]
            raise SolveError(f"solve: there is no event up to t = {end}.", "never_stopped", 0, end)

        self._inputs.are_final = True
        trained = list(self._inputs.tensors)
        if settings.jumps is not None and self.trains_jumps:
            trained.append(settings.jumps)
        unused = settings.unused(self._inputs.used)
        kind = y0.device.type
        autocast = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)

        def pull_back(states_bar: Tensor, event_bar: Tensor) -> list[Tensor | None]:
            y0_bar = states.new_empty(y0.shape)
            flat = states.new_empty(sum(map(Tensor.numel, trained)))
            for function in filter(None, (self._slope, self._gap)):
                function.watch_next_call()
            if self._inputs.begin_backward():
                self._graphs.clear()
            calls_again = not self._graphs
            try:
                with torch.autocast(kind, *autocast, cache_enabled=False):
                    seeds = self._export(states_bar), event_bar.item()
                    times_bar = solved.backward(self, *seeds, to_dlpack(y0_bar), to_dlpack(flat))
            except MoreInputs:
                raise UsageError("func has changed since the solve.") from None
            finally:
                self._graphs.clear()
            if self._reached is not None and len(set(settings.times)) > 1:
                self._inputs.require_derivatives(self._reached)
            if calls_again:
                self._inputs.require_all_used_again()
            if self.has_event:  # Fixed steps move with the start, and t[1] gives only a direction.
                times_bar = [sum(times_bar) if settings.options.steps else times_bar[0], 0]
            return [
                y0_bar.to(y0.device),
                t.new_tensor(times_bar) if t.requires_grad else None,
                *(bar.to(own) for bar, own in zip(split_like(flat, trained), trained, strict=True)),
                *map(torch.zeros_like, unused),
            ]

        outputs = [states.to(y0.device, copy=True), t.new_tensor(solved.event_time)]
        path, event_time = attach(outputs, pull_back, [y0, t, *trained, *unused])
        return path, event_time
