"""The compiled library. Nothing here is public."""

import contextlib
import platform
from pathlib import Path

# Loading the library on an older processor would end in an illegal instruction.
with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as _lines:
    _flags = next((line.split() for line in _lines if line.startswith("flags")), [])
    if platform.machine() == "x86_64" and not {"avx2", "fma"} <= set(_flags):
        raise ImportError("costate needs AVX2 and FMA, which this processor lacks.")
