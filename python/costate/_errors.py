"""The library's exceptions. The compiled code raises them by these names."""

from typing import Any


class Error(RuntimeError):
    """The base of everything that costate raises."""


class UsageError(Error, ValueError):
    """The call itself is wrong: a shape, an option or the data."""


class FileError(Error, OSError):
    """A file cannot be read or written, or does not hold what it should."""


class DeviceError(Error):
    """A GPU has failed, or memory has run out."""


class SolveError(Error):
    """A solve failed numerically.

    Attributes:
        status: The name of the cause, such as "blow_up".
        row: The first row that failed, counted from 0. The callback route has only one.
        time: The time at which it failed.
    """

    def __init__(self, message: str, status: str, row: int, time: float) -> None:
        super().__init__(message)
        self.status = status
        self.row = row
        self.time = time

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.status, self.row, self.time)


for _error in (Error, UsageError, FileError, DeviceError, SolveError):
    _error.__module__ = "costate"
