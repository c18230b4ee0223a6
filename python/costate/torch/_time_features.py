"""Tensors whose every value is w t, sin(w t) or cos(w t), for a constant w of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._recording import Call
from ._untranslatable import Untranslatable, require

_KINDS = ("t", "sin", "cos")
# These only move or repeat the values of one tensor, and are members of it.
_MOVES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "expand_as", "repeat"),
    *("contiguous", "clone"),
}


@dataclass
class TimeFeatures:
    """Two tensors of the features' shape, on the host."""

    kinds: Tensor  # Indices into _KINDS.
    rates: Tensor  # w.

    @staticmethod
    def of_time() -> "TimeFeatures":
        return TimeFeatures(_ZERO, _ONE)

    @staticmethod
    def after(call: Call, values: Mapping[int, Any]) -> "TimeFeatures":
        """The result of a call whose inputs are constants, or are in `values` by their id."""
        name, args, kwargs = call.name, call.args, call.kwargs
        require(call.result.is_floating_point() and bool(args), f"it calls {name} on t")
        if name in ("cat", "concat", "stack"):
            require(all(id(part) in values for part in args[0]), "it joins constants to t")
            parts, join = [values[id(part)] for part in args[0]], getattr(torch, name)
            return TimeFeatures(
                join([part.kinds for part in parts], *args[1:], **kwargs),
                join([part.rates for part in parts], *args[1:], **kwargs),
            )
        if name == "mul" and len(args) == 2 and id(args[0]) not in values:
            args = args[::-1]
        source = values.get(id(args[0]))
        if not isinstance(source, TimeFeatures):
            raise Untranslatable(f"it calls {name} on t")
        if name in ("to", "type_as", "float", "double"):
            require(call.result.element_size() >= 4, "it changes the precision")
            return source
        if name in _MOVES or name == "getitem":
            member = "__getitem__" if name == "getitem" else name
            return TimeFeatures(
                getattr(source.kinds, member)(*args[1:], **kwargs),
                getattr(source.rates, member)(*args[1:], **kwargs),
            )
        require(not kwargs and not source.kinds.any(), f"it calls {name} on a function of t")
        if name in _KINDS[1:]:
            return TimeFeatures(source.kinds + _KINDS.index(name), source.rates)
        require(name == "mul" and id(args[1]) not in values, f"it calls {name} on t")
        factor = args[1]
        if isinstance(factor, Tensor):
            require(not factor.requires_grad, "it trains a factor on t")
            factor = factor.cpu()
        rates = source.rates * factor
        return TimeFeatures(source.kinds.expand(rates.shape), rates)

    def along(self, axis: int) -> list[tuple[tuple[str, float], float]]:
        """For each index of `axis`: ("t", 0) and its factor, or a wave with its frequency and 1."""
        lists = []
        for values in (self.kinds, self.rates):
            rows = values.movedim(axis, -1).reshape(-1, values.shape[axis])
            first = rows[0]
            require(torch.equal(rows, first.expand_as(rows)), "its features of t differ by row")
            lists.append(first.tolist())
        return [
            (("t", 0), rate) if kind == 0 else ((_KINDS[kind], rate), 1.0)
            for kind, rate in zip(*lists, strict=True)
        ]


_ZERO = torch.zeros((), dtype=torch.int64, device="cpu")
_ONE = torch.ones((), dtype=torch.float64, device="cpu")
