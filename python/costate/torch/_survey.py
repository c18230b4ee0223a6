"""What one recording shows of a function, and so which precautions its solve needs."""

import math
from typing import Any

from torch import Tensor

from ._recording import Call, Recording, tensors_in

# Their results change no faster than the sum of their inputs.
_LINEAR = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "repeat"),
    *("expand_as", "view_as", "reshape_as", "permute", "transpose", "t", "T", "mT", "contiguous"),
    *("clone", "cat", "concat", "stack", "getitem", "narrow", "split", "chunk", "unbind", "roll"),
    *("flip", "to", "type_as", "neg", "add", "sub", "rsub", "sum", "mean", "pad", "avg_pool2d"),
    "requires_grad",
}
_LAYERS = {"linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "layer_norm", "group_norm"}
_PRODUCTS = {"mul", "matmul", "mm", "mv", "bmm", "einsum"}
# These bend over a distance of about 1.
_BENDS = {"tanh", "sigmoid", "softplus", "silu", "gelu", "elu", "sin", "cos"}
# These have no such distance. They pass only as the units of a network.
_KINKS = {"relu", "leaky_relu"}
# These may be sharp, but do not jump.
_CONTINUOUS = {
    *("div", "truediv", "rdiv", "rtruediv", "reciprocal", "pow", "rpow", "square", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "erf", "tan", "atan", "sinh", "cosh", "abs", "clamp", "clip"),
    *("maximum", "minimum", "amax", "amin", "norm", "linalg_vector_norm", "softmax", "logsumexp"),
    *("prod", "cumsum", "diff", "dot", "outer", "addcmul", "addmm", "setitem", "grad"),
    *(_LINEAR | _LAYERS | _PRODUCTS | _BENDS | _KINKS),
}
# Beside comparisons and indices, these can make a shape depend on values.
_COUNTS = {"unique", "unique_consecutive", "arange"}
# As for the library's networks, a unit whose input changes less over the span hides no pulse.
_GENTLE_CHANGE = 50


class Survey:
    """The properties of the function that a recording was made of, over a `span` of time.

    Attributes:
        may_branch: A value of t or y left PyTorch, so other calls may run other code.
        reads_time: The result may depend on t.
        is_smooth: It has no jump, and no feature that a step could pass over.
        uses_autograd: It takes derivatives itself.
        may_jump: It does something that is not known to be continuous.
        is_discrete: It compares or counts values of t or y.
        reach: How far y is taken to move. Unless it is given, it is a guess from the start.
        weights: The ids of the tensors that it uses as those of a layer.
    """

    def __init__(self, recording: Recording, span: float, reach: float = 0) -> None:
        self.may_branch = self.uses_autograd = self.has_hidden_code = False
        self.is_smooth = math.isfinite(span)
        self.weights: set[int] = set()
        self._units: set[int] = set()  # The outputs of layers, and sums with them.
        self.is_discrete = self.may_jump = False
        results = tensors_in(recording.result)
        # Roughly how far each tensor that depends on t or y moves over the span.
        self.reach = reach or _size(recording.y) + span * max(map(_size, results), default=0)
        self._changes = {id(recording.t): span, id(recording.y): self.reach}
        self.reads_time = any(result is recording.t for result in results)
        for call in recording.calls:
            inputs = call.inputs()
            self.reads_time |= any(tensor is recording.t for tensor in inputs)
            self.uses_autograd |= call.name in ("grad", "backward")
            self.may_branch |= self.is_discrete and call.name in ("shape", "size", "len", "numel")
            if call.name in _LAYERS:
                self.weights.update(map(id, inputs[1:]))
            if call.name in _LAYERS or (call.name == "add" and self._units & set(map(id, inputs))):
                self._units.add(id(call.result))
            if any(id(tensor) in self._changes for tensor in inputs):
                self._follow(call, inputs)
        if not all(id(result) in self._changes for result in results):
            self.suspect_hidden_code()

    def suspect_hidden_code(self) -> None:
        """For code that a recording does not show, such as an extension in C++."""
        self.has_hidden_code = self.may_branch = self.reads_time = self.uses_autograd = True
        self.is_smooth, self.may_jump = False, True

    def _follow(self, call: Call, inputs: list[Tensor]) -> None:
        results = tensors_in(call.args[0] if call.name == "setitem" else call.result)
        self.may_branch |= not results and call.name != "backward"
        change = self._change_in(call, inputs) if self.is_smooth else math.inf
        self.is_discrete |= call.name in _COUNTS or not all(
            own.is_floating_point() for own in results
        )
        self.is_smooth = change < math.inf and not self.is_discrete
        self.may_jump |= self.may_branch or self.is_discrete or call.name not in _CONTINUOUS
        self.may_jump |= "rounding_mode" in call.kwargs
        # A tuple's length may be such a count too.
        self.may_branch |= self.is_discrete and call.name in ("unbind", "split", "chunk")
        self._changes.update((id(result), change) for result in results)

    def _change_in(self, call: Call, inputs: list[Tensor]) -> float:
        """That of the call's result. It is infinite if the call may not be smooth."""
        changes = [self._changes.get(id(tensor), 0.0) for tensor in inputs]
        if call.name in _LINEAR and "alpha" not in call.kwargs:
            return sum(changes) if call.name in ("add", "sub") else max(changes)
        if call.name in _BENDS or (call.name in _KINKS and id(inputs[0]) in self._units):
            return changes[0] if changes[0] <= _GENTLE_CHANGE else math.inf
        if call.name in _LAYERS and not any(changes[1:]):
            return changes[0] * (_size(inputs[1]) if len(inputs) > 1 else 1)
        factors: list[Any] = inputs + [n for n in call.args if isinstance(n, int | float)]
        if call.name in ("div", "truediv") and not call.kwargs:
            if id(call.args[1]) in self._changes:
                return math.inf
            least = abs(call.args[1]).min() if len(inputs) > 1 else abs(call.args[1])
            return changes[0] / float(least) if least > 0 else math.inf
        if call.name == "square" or (call.name == "pow" and _is_low_power(call)):
            factors = [inputs[0]] * (2 if call.name == "square" else int(call.args[1]))
        elif call.name not in _PRODUCTS:
            return math.inf
        # The product rule, with each factor at its largest.
        moves = [self._changes.get(id(factor), 0.0) for factor in factors]
        sizes = [_size(factor) + move for factor, move in zip(factors, moves, strict=True)]
        return sum(math.prod([move, *sizes[:i], *sizes[i + 1 :]]) for i, move in enumerate(moves))


def _is_low_power(call: Call) -> bool:
    return (
        len(call.args) == 2 and isinstance(call.args[1], int | float) and call.args[1] in (2, 3, 4)
    )


def _size(value: Tensor | float) -> float:
    if not isinstance(value, Tensor):
        return abs(value)
    if value.is_sparse or value.is_sparse_csr:
        return math.inf
    return float(value.detach().abs().max()) if value.numel() and value.is_floating_point() else 1
