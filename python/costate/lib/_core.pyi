"""What python/bindings binds. An `Array` is contiguous, and is passed by DLPack."""

import enum
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._tables import Table
from ..torch._callback import Callbacks

Array: TypeAlias = object
Writer: TypeAlias = Callable[[bytes], None]

version: str

def remedies() -> dict[str, str]: ...
def run_program(words: Sequence[bytes]) -> int: ...
def read_file(path: bytes) -> bytes: ...
def write_model(path: bytes, contents: bytes, force: bool) -> None: ...
def folded(name: str) -> str: ...

class Devices:
    def __init__(self, devices: str, kernels: str, tf32: bool) -> None: ...

class ProgressStyle(enum.Enum):
    hidden = 0
    lines = 1
    rewritten = 2

def train(words: Sequence[bytes], data: Table, write: Writer, progress: ProgressStyle) -> None: ...

class Model:
    def __init__(self, path: bytes, in_double: bool) -> None: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def features(self) -> int: ...
    @property
    def conditions(self) -> int: ...
    def score(
        self, devices: Devices, words: Sequence[bytes], data: Table, write: Writer
    ) -> NDArray[np.float64]: ...
    def sample(
        self, devices: Devices, words: Sequence[bytes], given: Table | None, write: Writer
    ) -> NDArray[np.float64]: ...

class Adjoint(enum.Enum):
    automatic = 0
    checkpointed = 1
    backsolve = 2
    discrete = 3

class Options:
    rtol: float
    atol: float
    rtols: list[float]
    atols: list[float]
    steps: int
    grid: list[float]
    max_steps: int
    first_step: float
    longest_step: float
    adjoint: Adjoint
    seminorm: bool
    allow_discontinuous: bool
    refine: bool
    def __init__(self, method: str) -> None: ...

class FloatNetworkSolve:
    def backward(
        self,
        states_bar: Array,
        y0_bar: Array,
        context_bar: Array | None,
        parameters_bar: Array,
        stream: int,
    ) -> list[float]: ...

class FloatNetwork:
    def __init__(self, architecture: str, shapes: Sequence[tuple[str, Sequence[int]]]) -> None: ...
    def solve(
        self,
        devices: Devices,
        options: Options,
        times: Sequence[float],
        weights: Sequence[Array],
        y0: Array,
        context: Array | None,
        states: Array,
        stream: int,
    ) -> FloatNetworkSolve: ...

class FloatCallbackSolve:
    def __init__(
        self,
        callbacks: Callbacks,
        options: Options,
        times: Sequence[float],
        y0: Array,
        states: Array,
    ) -> None: ...
    @property
    def largest_state(self) -> float: ...
    @property
    def event_time(self) -> float: ...
    def backward(
        self,
        callbacks: Callbacks,
        states_bar: Array,
        event_time_bar: float,
        y0_bar: Array,
        parameters_bar: Array,
    ) -> list[float]: ...

DoubleNetworkSolve = FloatNetworkSolve
DoubleNetwork = FloatNetwork
DoubleCallbackSolve = FloatCallbackSolve
