"""Threads and GPUs, which are kept between calls."""

import functools
import os

from .lib import _core


@functools.cache
def open_devices(name: str, kernels: str = "automatic", tf32: bool = False) -> _core.Devices:
    """`name` is as for the program's --devices."""
    return _core.Devices(name, kernels, tf32)


# A child has none of its parent's threads.
os.register_at_fork(after_in_child=open_devices.cache_clear)
