"""A tensor or a tuple of tensors, as the one row of values that a solver sees."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._errors import UsageError


class State:
    """The form of y0."""

    def __init__(self, y0: Any) -> None:
        self.given = y0
        self.is_tuple = isinstance(y0, tuple)
        self.parts: tuple[Tensor, ...] = y0 if self.is_tuple else (y0,)
        if not self.parts or not all(isinstance(part, Tensor) for part in self.parts):
            raise UsageError("y0 must be a tensor, or a tuple of tensors.")
        self.dtype = functools.reduce(torch.promote_types, (part.dtype for part in self.parts))
        if self.dtype not in (torch.float32, torch.float64):
            raise UsageError(f"y0 is {self.dtype}, but costate solves in float32 or float64.")
        self.device = self.parts[0].device
        self.shapes = [part.shape for part in self.parts]
        self.sizes = [part.numel() for part in self.parts]
        self.packed_shape = (sum(self.sizes),) if self.is_tuple else tuple(self.shapes[0])

    def packed(self) -> Tensor:
        """y0 as one tensor: itself, or the values of a tuple in a row."""
        if not self.is_tuple:
            return self.parts[0]
        return torch.cat([part.reshape(-1) for part in self.parts])

    def time(self, t: float) -> Tensor:
        """t as the dynamics get it: a scalar of the state's precision, on its device."""
        return torch.scalar_tensor(t, dtype=self.dtype, device=self.device)

    def unpack(self, packed: Tensor) -> Any:
        return self.unflatten(packed) if self.is_tuple else packed

    def unflatten(self, values: Tensor) -> Any:
        """Gives the last axis of `values` the form of y0."""
        before = values.shape[:-1]
        if not self.is_tuple:
            return values.view(before + self.shapes[0])
        # Not split(), whose views autograd forbids changing in place.
        parts, first = [], 0
        for shape, size in zip(self.shapes, self.sizes, strict=True):
            parts.append(values.narrow(-1, first, size).view(before + shape))
            first += size
        return tuple(parts)

    def pack_slope(self, slope: Any) -> Tensor:
        """Packs what the dynamics returned. It may broadcast to y, but not beyond it."""
        usual = isinstance(slope, Tensor) and not self.is_tuple and slope.dtype is self.dtype
        if usual and slope.shape == self.packed_shape:
            return slope  # type: ignore[no-any-return]
        parts = slope if self.is_tuple else (slope,)
        if not isinstance(parts, tuple | list) or len(parts) != len(self.parts):
            raise UsageError(f"func must return a tuple of {len(self.parts)} tensors, as y0 is.")
        rows = []
        for part, shape in zip(parts, self.shapes, strict=True):
            if not isinstance(part, Tensor) or part.is_complex():
                raise UsageError(f"func returned a {_kind_of(part)}, and not a real tensor.")
            if part.shape != shape and part.squeeze().shape != tuple(n for n in shape if n != 1):
                try:
                    part = part.expand(shape)
                except RuntimeError:
                    raise UsageError(
                        f"func returned the shape {tuple(part.shape)} for a y of {tuple(shape)}."
                    ) from None
            rows.append(part.reshape(-1))
        return torch.cat(rows).view(self.packed_shape).to(self.dtype)

    def spread(self, tolerance: Any, name: str) -> Tensor:
        """A tolerance for each value, from one for all, for each tensor or for each value."""
        each = tolerance if self.is_tuple and isinstance(tolerance, tuple | list) else None
        try:
            rows = [
                torch.as_tensor(own, dtype=torch.float64).detach().cpu().expand(shape).reshape(-1)
                for own, shape in zip(
                    each or [tolerance] * len(self.parts), self.shapes, strict=True
                )
            ]
        except (RuntimeError, TypeError, ValueError):
            raise UsageError(f"{name} is neither a number nor of the form of y0.") from None
        return torch.cat(rows)


def _kind_of(value: object) -> str:
    return f"tensor of {value.dtype}" if isinstance(value, Tensor) else type(value).__name__
