"""Records the calls that a function makes to PyTorch."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.overrides import TorchFunctionMode

from .._errors import UsageError

# These read a tensor's form, and none of its values.
_FORM_QUERIES = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "len", "dtype", "device", "is_cuda"),
    *("is_floating_point", "is_complex", "is_contiguous", "requires_grad", "layout", "stride"),
    *("ones_like", "zeros_like", "new_ones", "new_zeros", "is_nested"),
}
# These read only the form of all but their first argument.
_FORM_OF_OTHERS = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
# And these only that of the first.
_FORM_OF_FIRST = {"full_like", "new_full", "new_tensor"}
_COMMUTED = {"__iadd__": "add", "__imul__": "mul", "__radd__": "add", "__rmul__": "mul"}


class Call(NamedTuple):
    function: Any
    name: str  # Without underscores around it, so `add_` and `__add__` are both "add".
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    has_graph: bool  # Whether autograd was recording.

    def inputs(self) -> list[Tensor]:
        """The tensors whose values it reads."""
        if self.name in _FORM_QUERIES:
            return []
        if self.name in _FORM_OF_OTHERS:
            return tensors_in(self.args[:1])
        args = self.args[1:] if self.name in _FORM_OF_FIRST else self.args
        return tensors_in((*args, *self.kwargs.values()))


def tensors_in(values: Any) -> list[Tensor]:
    if not isinstance(values, tuple | list):
        return [values] if isinstance(values, Tensor) else []
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, tuple | list):
            found += tensors_in(value)
    return found


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    if name == "__get__":  # A property.
        name = getattr(function.__self__, "__name__", "")
    return _COMMUTED.get(name) or str(name).strip("_")


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        self.calls: list[Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        self.calls.append(Call(func, _name_of(func), args, kwargs, result, torch.is_grad_enabled()))
        return result


class _Substitution(TorchFunctionMode):
    def __init__(self, others: Mapping[int, Tensor]) -> None:
        self.others = others

    def _swapped(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._swapped, value))
        return self.others.get(id(value), value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = {name: self._swapped(value) for name, value in (kwargs or {}).items()}
        return func(*self._swapped(args), **named)


class _Uncompiled:
    """A context in which code under `torch.compile` runs as it is written.

    The setting belongs to the process, so the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._stance = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._depth == 0:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._stance.close()


uncompiled = _Uncompiled()


@contextlib.contextmanager
def substituted(others: Mapping[int, Tensor]) -> Iterator[None]:
    """Hands PyTorch `others` in place of the tensors that have their keys as ids."""
    if not others:
        yield
        return
    with uncompiled, _Substitution(others):
        yield


class Recording:
    """One call of `function(t, y)`, on copies that need a gradient if `t` and `y` do.

    It keeps every tensor of the call alive, so that their ids tell them apart. Its calls show the
    function's own tensors, even where PyTorch was handed `stand_ins` for them.
    """

    def __init__(
        self,
        function: Callable[[Tensor, Tensor], Any],
        t: Tensor,
        y: Tensor,
        stand_ins: Mapping[int, Tensor] | None = None,
    ) -> None:
        self.has_graph = torch.is_grad_enabled()
        self.leaves = [own.detach().requires_grad_(own.requires_grad) for own in (t, y)]
        # A leaf could not be changed in place.
        self.t, self.y = (leaf.clone() for leaf in self.leaves)
        with uncompiled, substituted(stand_ins or {}), _Recorder() as recorder:
            self.result = function(self.t, self.y)
        self.calls = recorder.calls
        if any(unpack_dual(own).tangent is not None for own in tensors_in(self.result)):
            raise UsageError("costate has no derivatives in forward mode, but func uses a dual.")
