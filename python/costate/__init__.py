"""Continuous normalizing flows and neural ODEs, with gradients that are right or refused.

`Flow` learns a density. `costate.torch` solves ODEs in PyTorch, and needs PyTorch installed.
"""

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
