"""Continuous normalizing flows and neural ODEs, with gradients that are right or refused.

`Flow` learns a density. `costate.torch` solves ODEs in PyTorch, and needs PyTorch installed.
"""

import importlib
from types import ModuleType

from ._errors import DeviceError, Error, FileError, SolveError, UsageError
from ._flow import Flow
from .lib._core import version as __version__

__all__ = [
    "DeviceError",
    "Error",
    "FileError",
    "Flow",
    "SolveError",
    "UsageError",
    "__version__",
]


def __getattr__(name: str) -> ModuleType:
    # PyTorch is optional, and takes seconds to import.
    if name != "torch":
        raise AttributeError(f"module 'costate' has no attribute {name!r}")
    return importlib.import_module("costate.torch")
