"""The native route. The dynamics run as the library's layers, and each row takes its own steps."""

import functools
import json
import math
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._devices import open_devices
from .._errors import Error, UsageError
from ..lib import _core
from ._autograd import attach, split_like
from ._captured import by_id, has_hidden_code
from ._recording import Recording
from ._replay import Replay
from ._settings import Settings
from ._state import State
from ._translation import Layer, Translation
from ._untranslatable import Untranslatable, require


class _Program(NamedTuple):
    network: _core.FloatNetwork
    structure: tuple[Any, ...]
    row_size: int
    weights: list[Tensor]
    context: Tensor | None


@dataclass
class _History:
    """What is known of one module or function."""

    # Whether each of its translations agreed with it.
    verdicts: dict[Hashable, bool] = field(default_factory=dict)
    latest: tuple[Replay, _Program] | None = None


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def _structure(layers: tuple[Layer, ...], weights: list[Tensor]) -> tuple[Any, ...]:
    """All about the layers but the values of their weights, which it appends to `weights`."""
    items = []
    for layer in layers:
        weights += layer.weights
        shapes = tuple(tuple(weight.shape) for weight in layer.weights)
        inner = _structure(layer.inner, weights)
        items.append((layer.type, tuple(layer.settings.items()), shapes, inner))
    return tuple(items)


@functools.lru_cache(maxsize=64)
def _network(structure: tuple[Any, ...], row: tuple[int, ...], single: bool) -> _core.FloatNetwork:
    definitions: list[dict[str, Any]] = []
    tensors: list[tuple[str, tuple[int, ...]]] = []

    def entry(kind: str, settings: Any, shapes: Any, inner: Any) -> dict[str, Any]:
        if inner:
            return {"type": kind, "layers": [entry(*item) for item in inner]}
        if not shapes:
            return {"type": kind, **dict(settings)}
        name = f"{kind} {len(definitions)}"
        definitions.append({"type": kind, "name": name, **dict(settings)})
        tensors.extend(zip((f"{name}.weight", f"{name}.bias"), shapes, strict=True))
        return {"type": kind, "name": name}

    layers = [entry(*item) for item in structure]
    architecture = json.dumps({"input": row, "definitions": definitions, "layers": layers})
    try:
        return (_core.FloatNetwork if single else _core.DoubleNetwork)(architecture, tensors)
    except Error as error:
        raise Untranslatable(f"the layers refuse it: {error}") from None


def _translate(recording: Recording) -> Translation:
    axes = recording.y.ndim
    require(axes > 0, "y is a scalar")
    try:
        return Translation(recording, axes - 1)
    except Untranslatable:
        if axes <= 2:
            raise
        return Translation(recording, 1)


def _random_state(y: Tensor) -> Tensor:
    return torch.get_rng_state() if y.is_cpu else torch.cuda.get_rng_state(y.device)


def _program(func: Any, t: float, state: State) -> tuple[_Program, Replay | None]:
    y0 = state.packed()

    def record() -> Recording:
        return Recording(func, state.time(t), y0)

    seeds = _random_state(y0)
    recording = record()
    require(torch.equal(seeds, _random_state(y0)), "it draws random numbers")
    translation = _translate(recording)
    require(not has_hidden_code(recording, record), "it has code that cannot be recorded")
    weights: list[Tensor] = []
    structure = _structure(translation.layers, weights)
    require(all(own.dtype == y0.dtype for own in weights), "it changes the precision")
    network = _network(structure, translation.row_shape, y0.dtype == torch.float32)
    context = torch.cat(translation.contexts, -1).to(y0.dtype) if translation.contexts else None
    program = _Program(network, structure, math.prod(translation.row_shape), weights, context)
    return program, translation.replay() if all(own.is_leaf for own in weights) else None


class Native:
    """Dynamics that have been translated. Raises Untranslatable for any others."""

    def __init__(self, func: Any, state: State, settings: Settings) -> None:
        require(not state.is_tuple, "the state is a tuple")
        require(settings.event_fn is None, "there is an event")
        require(settings.jumps is None, "there is a jump_t or a step_t")
        require(not (settings.options.rtols or settings.options.atols), "the tolerances differ")
        require(state.device.type in ("cpu", "cuda"), f"y0 is on {state.device}")
        self._settings, self._y0 = settings, state.packed()
        self._devices = self._open_devices()
        owner = func if isinstance(func, torch.nn.Module) else getattr(func, "__code__", type(func))
        history = _histories.setdefault(owner, _History())
        if (latest := history.latest) and latest[0].matches(func, self._y0):
            self._program = latest[1]
            return
        history.latest = None
        self._program, replay = _program(func, settings.times[0], state)
        structure = self._program.structure
        if structure not in history.verdicts:
            verdict = self._agrees_with(func, state)
            if verdict is None:
                return
            history.verdicts[structure] = verdict
        require(history.verdicts[structure], "its translation gives other values than it does")
        history.latest = (replay, self._program) if replay else None

    def _open_devices(self) -> _core.Devices:
        if self._y0.is_cpu:
            return open_devices(f"cpu:{torch.get_num_threads()}")
        try:
            return open_devices(f"cuda:{self._y0.device.index}")
        except Error as error:
            raise Untranslatable(str(error)) from None

    def _stream(self) -> int:
        return 0 if self._y0.is_cpu else torch.cuda.current_stream(self._y0.device).cuda_stream

    def _run(
        self, options: _core.Options, times: list[float], y0: Tensor
    ) -> tuple[Tensor, _core.FloatNetworkSolve]:
        """The states [rows x times x values], which must stay as they are for the backward pass."""
        network, _, size, weights, context = self._program
        states = y0.new_empty(y0.numel() // size, len(times), size)
        solved = network.solve(
            self._devices,
            options,
            times,
            [to_dlpack(weight.cpu().contiguous()) for weight in weights],
            to_dlpack(y0.detach().contiguous()),
            None if context is None else to_dlpack(context.detach()),
            to_dlpack(states),
            self._stream(),
        )
        return states, solved

    def _agrees_with(self, func: Any, state: State) -> bool | None:
        """Compares the two at other times and states. One Euler step of size 1 adds f to y.

        None if both are zero, as a new network often is, which shows nothing.
        """
        y0, times = self._y0.detach(), self._settings.times
        options = _core.Options("euler")
        options.steps = 1
        generator = torch.Generator().manual_seed(0)
        epsilon = torch.finfo(y0.dtype).eps
        for share in (0.38, 1):
            t = times[0] + share * (times[-1] - times[0])
            noise = torch.rand(y0.shape, generator=generator, dtype=y0.dtype, device="cpu")
            y = y0 + share * (noise.to(y0.device) - 0.5) * (1 + y0.abs())
            with torch.no_grad():
                slope = func(state.time(t), y.clone())
            try:
                stepped = self._run(options, [t, t + 1], y)[0][:, 1].view(y.shape)
            except Error:
                return False
            # PyTorch's softplus is cut off at 2e-9, and its GPUs convolve to three digits.
            rounding = max(1000 * epsilon, 1e-8) if y.is_cpu else 1e-2
            allowed = rounding * slope.abs().max() + 4 * epsilon * y.abs()
            if not bool(((stepped - y - slope).abs() <= allowed).all()):
                return False
        return True if slope.any() else None

    def solve(self, t: Tensor) -> Tensor:
        """The states, with the times along the first axis."""
        y0, weights, context = self._y0, self._program.weights, self._program.context
        states, solved = self._run(self._settings.options, self._settings.times, y0)
        rows, count, size = states.shape
        unused = self._settings.unused(by_id(weights))
        extra = [] if context is None else [context]

        def pull_back(path_bar: Tensor) -> list[Tensor | None]:
            y0_bar = states.new_empty(y0.shape)
            extra_bars = [states.new_empty(own.shape) for own in extra]
            flat = states.new_empty(sum(map(Tensor.numel, weights)), device="cpu")
            times_bar = solved.backward(
                to_dlpack(path_bar.reshape(count, rows, size).transpose(0, 1).contiguous()),
                to_dlpack(y0_bar),
                to_dlpack(extra_bars[0]) if extra else None,
                to_dlpack(flat),
                self._stream(),
            )
            return [
                y0_bar,
                t.new_tensor(times_bar) if t.requires_grad else None,
                *split_like(flat.to(y0.device), weights),
                *extra_bars,
                *(torch.zeros_like(own) for own in unused),
            ]

        path = y0.new_empty(count, *y0.shape)
        path.view(count, rows, size).copy_(states.transpose(0, 1))
        return attach([path], pull_back, [y0, t, *weights, *extra, *unused])[0]


def native_or_why_not(func: Any, state: State, settings: Settings) -> Native | str:
    if settings.route == "callback":
        return "the option 'route' asks for it"
    try:
        return Native(func, state, settings)
    except Untranslatable as reason:
        if settings.route == "native":
            raise UsageError(f"func cannot take the native route: {reason}.") from None
        return str(reason)
