"""Checks that a function still makes the calls of a recording, without computing them.

Translating again at every solve would take longer than a small solve does. Yet anything in Python
may have changed what the function does, and only running its code can show that.
"""

from collections.abc import Callable, Container, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._recording import Call, Recording, uncompiled


class _Differs(BaseException):
    """It is no Exception, so that the user's code does not catch it."""


class Replay:
    """A recording that later calls are compared with.

    `varying` has the ids of its tensors that depend on t or y. Any other argument of a call on
    those must be the same again: a tensor of `by_value` in its values, and any other as an object.
    """

    def __init__(
        self, recording: Recording, varying: Container[int], by_value: list[Tensor]
    ) -> None:
        self._recording, self._varying = recording, varying
        self._form = _form_of(recording.y)
        self._values = {id(tensor): tensor.clone() for tensor in by_value}
        self._calls = [(call, id(call.result) in varying) for call in recording.calls]
        # A weight stays the same object through `module.double()` and `weight.data = ...`.
        self._constants = [
            (tensor, tensor.shape, tensor.dtype)
            for call, varies in self._calls
            for tensor in (call.inputs() if varies else [])
            if id(tensor) not in varying
        ]

    def matches(self, function: Callable[[Tensor, Tensor], Any], y: Tensor) -> bool:
        recording = self._recording
        if _form_of(y) != self._form or any(
            tensor.shape != shape or tensor.dtype != dtype
            for tensor, shape, dtype in self._constants
        ):
            return False
        follower = _Follower(iter(self._calls), self._varying, self._values)
        try:
            with uncompiled, follower:
                result = function(recording.t, recording.y)
        except _Differs:
            return False
        return result is recording.result and next(follower.calls, None) is None


def _form_of(y: Tensor) -> tuple[Any, ...]:
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled(y.device.type)
    return y.shape, y.dtype, y.device, modes, torch.is_inference_mode_enabled()


class _Follower(TorchFunctionMode):
    """Answers each call on t or y with its recorded result, and makes the others."""

    def __init__(
        self, calls: Iterator[tuple[Call, bool]], varying: Container[int], values: dict[int, Tensor]
    ) -> None:
        self.calls, self.varying, self.values = calls, varying, values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, varies = next(self.calls, (None, False))
        if call is None or func != call.function:
            raise _Differs
        kwargs = kwargs or {}
        if not varies:
            # What was a constant must not depend on t or y now.
            inputs = Call(func, call.name, args, kwargs, None, False).inputs()
            if any(id(tensor) in self.varying for tensor in inputs):
                raise _Differs
            return func(*args, **kwargs)
        if not (
            torch.is_grad_enabled() == call.has_graph
            and self._is_same(args, call.args)
            and kwargs.keys() == call.kwargs.keys()
            and all(self._is_same(value, call.kwargs[name]) for name, value in kwargs.items())
        ):
            raise _Differs
        return call.result

    def _is_same(self, new: Any, old: Any) -> bool:
        if isinstance(old, Tensor):
            values = self.values.get(id(old))
            if values is None:
                return new is old
            usable = isinstance(new, Tensor) and not new.requires_grad
            return usable and new.device == values.device and torch.equal(new, values)
        if isinstance(old, tuple | list):
            same = isinstance(new, tuple | list) and len(new) == len(old)
            return same and all(map(self._is_same, new, old))
        return type(new) is type(old) and bool(new == old)
