"""Records the calls that a function makes to PyTorch."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# These read a tensor's form, and none of its values.
FORM_QUERIES = {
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
        if self.name in FORM_QUERIES:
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


class Substitution(TorchFunctionMode):
    """Hands PyTorch other tensors in place of those with the given ids."""

    def __init__(self, others: Mapping[int, Tensor]) -> None:
        self.others = others

    def _swapped(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._swapped, value))
        return self.others.get(id(value), value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = {name: self._swapped(value) for name, value in (kwargs or {}).items()}
        return func(*self._swapped(args), **named)


def uncompiled() -> Any:
    """A context in which code under `torch.compile` runs as it is written."""
    # Importing the compiler takes seconds.
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    return torch.compiler.set_stance("force_eager")


class Recording:
    """One call of `function(t, y)`, on copies that need a gradient.

    It keeps every tensor of the call alive, so that their ids tell them apart.
    """

    def __init__(self, function: Callable[[Tensor, Tensor], Any], t: Tensor, y: Tensor) -> None:
        self.has_graph = not torch.is_inference_mode_enabled()
        with torch.set_grad_enabled(self.has_graph), uncompiled():
            self.leaves = [value.detach().requires_grad_(self.has_graph) for value in (t, y)]
            # A leaf could not be changed in place.
            self.t, self.y = (leaf.clone() for leaf in self.leaves)
            with _Recorder() as recorder:
                self.result = function(self.t, self.y)
        self.calls = recorder.calls
