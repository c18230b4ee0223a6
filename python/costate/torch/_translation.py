"""Translates a recording into the library's layers.

Each tensor that depends on y stands for a chain of layers. One that depends only on t stands for
features of it. Any other is a constant, such as a weight. A constant may have been computed from
parameters, and autograd carries its gradient on from there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ._recording import Call, Recording
from ._replay import Replay
from ._time_features import TimeFeatures
from ._untranslatable import Untranslatable, require

_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "tanh": {},
    "relu": {"inplace": None},
    "silu": {"inplace": None},
    "elu": {"alpha": 1, "inplace": None},
    "gelu": {"approximate": "none"},
    "softplus": {"beta": 1, "threshold": 20},
}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as"}
_IDENTITIES = {"contiguous", "clone", "to", "type_as", "float", "double"}
# These may return a view, but of a tensor that nobody else has.
_OWN_VIEWS = {"linear", "matmul", "layer_norm", "group_norm"}


@dataclass(eq=False)
class Layer:
    type: str  # As in a file's architecture, like the keys of `settings`.
    settings: dict[str, Any] = field(default_factory=dict)
    weights: tuple[Tensor, ...] = ()  # The weight and the bias.
    inner: tuple["Layer", ...] = ()


@dataclass
class Chain:
    layers: tuple[Layer, ...] = ()
    # If set, the tensor is this matrix times the layers' output, along its first axis.
    mixing: Tensor | None = None

    def then(self, *layers: Layer) -> "Chain":
        require(self.mixing is None, "it joins t or constants to y, but not for a linear layer")
        return Chain(self.layers + layers)


def _arguments(call: Call, **defaults: Any) -> dict[str, Any]:
    """The arguments after the first, by the names and in the order of `defaults`."""
    require(
        0 < len(call.args) <= len(defaults) + 1 and call.kwargs.keys() <= defaults.keys(),
        f"it gives {call.name} arguments that no layer has",
    )
    return defaults | dict(zip(defaults, call.args[1:], strict=False)) | call.kwargs


def _square(value: Any, what: str) -> int:
    sides = set(value) if isinstance(value, tuple | list) else {value}
    require(len(sides) == 1 and isinstance(min(sides), int), f"its {what} is not one whole number")
    return int(min(sides))


class Translation:
    """The dynamics as `layers`, on rows that are y without its first `batch_axes` axes.

    `contexts` are constants with a row for each of those. Raises Untranslatable.
    """

    def __init__(self, recording: Recording, batch_axes: int) -> None:
        y = recording.y
        self._axis = batch_axes
        self._batch = y.shape[:batch_axes]
        self._dtype = y.dtype
        self.row_shape = tuple(y.shape[batch_axes:])
        self.contexts: list[Tensor] = []
        # Whether a weight or a context is a copy, which goes stale when its source changes.
        self._has_copies = False
        self._time_factors: list[Tensor] = []
        self._recording = recording
        self._aliased: set[int] = set()
        self._values: dict[int, Chain | TimeFeatures | Untranslatable] = {
            id(y): Chain(),
            id(recording.t): TimeFeatures.of_time(),
        }
        for call in recording.calls:
            varying = [self._values[key] for key in map(id, call.inputs()) if key in self._values]
            if varying:
                require(call.has_graph == recording.has_graph, "it has a derivative of its own")
                self._values[id(call.result)] = self._translate(call, varying)
        result = recording.result
        require(isinstance(result, Tensor) and result.shape == y.shape, "it changes the shape of y")
        self.layers = self._chain(result).then().layers
        require(bool(self.layers), "it has no layer")

    def replay(self) -> Replay | None:
        """What shows that this translation still holds, unless it cannot outlast one solve."""
        if self._has_copies or self.contexts:
            return None
        return Replay(self._recording, self._values, self._time_factors)

    def _translate(self, call: Call, varying: list[Any]) -> Chain | TimeFeatures | Untranslatable:
        for value in varying:
            if isinstance(value, Untranslatable):
                raise value
        result = call.result
        require(isinstance(result, Tensor), f"it calls {call.name} on t or y")
        source = call.args[0] if call.args else None
        if result is source and call.name not in _RESHAPES | _IDENTITIES | {"dropout"}:
            require(id(source) not in self._aliased, "it changes a view in place")
        elif result is not source and result._base is not None and call.name not in _OWN_VIEWS:
            self._aliased |= {id(source), id(result)}
        if all(isinstance(value, TimeFeatures) for value in varying):
            self._time_factors += filter(self._is_constant, call.inputs())
            return TimeFeatures.after(call, self._values)
        if call.name == "getitem":  # As in ones_like(y[:, :1]), which reads only a shape.
            return Untranslatable("it takes a part of y")
        rule: Callable[[Call], Chain] | None = getattr(self, "_on_" + call.name, None)
        if call.name in _ACTIVATIONS:
            rule = self._activation
        elif call.name in _RESHAPES | _IDENTITIES:
            rule = self._reshape
        if rule is None:
            raise Untranslatable(f"it calls {call.name}, which is no layer")
        require(result.dtype == self._dtype, "it changes the precision")
        require(
            result.ndim > self._axis and result.shape[: self._axis] == self._batch,
            "it mixes the rows of the batch",
        )
        return rule(call)

    def _chain(self, tensor: Any) -> Chain:
        value = self._values.get(id(tensor))
        if isinstance(value, Chain):
            return value
        raise (
            value if isinstance(value, Untranslatable) else Untranslatable("it is no network of y")
        )

    def _constant(self, value: Any) -> Any:
        require(self._is_constant(value), "it has a factor or a weight that depends on t or y")
        require(
            not isinstance(value, Tensor) or value.layout == torch.strided, "it has sparse weights"
        )
        return value

    def _is_constant(self, value: Any) -> bool:
        return id(value) not in self._values

    # Layers without weights.

    def _activation(self, call: Call) -> Chain:
        usual = _ACTIVATIONS[call.name]
        given = _arguments(call, **usual)
        require(
            all(value is None or given[name] == value for name, value in usual.items()),
            f"its {call.name} has other settings than the layer",
        )
        return self._chain(call.args[0]).then(Layer("Nonlinearity", {"activation": call.name}))

    def _on_sigmoid(self, call: Call) -> Chain:
        _arguments(call)
        return self._chain(call.args[0]).then(Layer("Sigmoid"))

    def _on_leaky_relu(self, call: Call) -> Chain:
        slope = _arguments(call, negative_slope=0.01, inplace=False)["negative_slope"]
        return self._chain(call.args[0]).then(Layer("LeakyRelu", {"slope": float(slope)}))

    def _on_dropout(self, call: Call) -> Chain:
        given = _arguments(call, p=0.5, training=True, inplace=False)
        require(not given["training"] or given["p"] == 0, "it has dropout")
        return self._chain(call.args[0])

    def _reshape(self, call: Call) -> Chain:
        source = call.args[0]
        require(source.device == call.result.device, "it moves y to another device")
        if source.shape == call.result.shape:
            return self._chain(source)
        shape = tuple(call.result.shape[self._axis :])
        return self._chain(source).then(Layer("Reshape", {"shape": shape}))

    # Layers with weights.

    def _weighted(
        self, chain: Chain, kind: str, settings: dict[str, Any], weight: Tensor, bias: Tensor | None
    ) -> Chain:
        if bias is None:
            count = settings.get("outputs")
            bias = weight.new_zeros(weight.shape if count is None else count)
        return chain.then(Layer(kind, settings, (self._constant(weight), self._constant(bias))))

    def _unmixed(self, source: Any, weight: Tensor) -> tuple[Chain, Tensor]:
        """Moves a chain's mixing into the weight, whose second axis meets it."""
        chain = self._chain(source)
        if chain.mixing is None:
            return chain, weight
        self._has_copies = True
        mixing = chain.mixing.to(weight)
        return Chain(chain.layers), (self._constant(weight).movedim(1, -1) @ mixing).movedim(-1, 1)

    def _dense(self, source: Any, weight: Any, bias: Any) -> Chain:
        require(self._constant(weight).ndim == 2, "it multiplies by something other than a matrix")
        require(bias is None or bias.shape == weight.shape[:1], "it has a bias of another shape")
        require(
            self._chain(source).mixing is None or source.ndim == self._axis + 1,
            "it joins t or constants to y along another axis than a layer reads",
        )
        chain, weight = self._unmixed(source, weight)
        settings = {"inputs": weight.shape[1], "outputs": weight.shape[0], "timed": False}
        return self._weighted(chain, "Linear", settings, weight, bias)

    def _on_linear(self, call: Call) -> Chain:
        return self._dense(call.args[0], **_arguments(call, weight=None, bias=None))

    def _on_matmul(self, call: Call) -> Chain:
        matrix = self._constant(_arguments(call, other=None)["other"])
        require(matrix.ndim == 2, "it multiplies by something other than a matrix")
        self._has_copies = True
        return self._dense(call.args[0], matrix.t(), None)

    _on_mm = _on_matmul

    def _on_conv2d(self, call: Call) -> Chain:
        given = _arguments(call, weight=None, bias=None, stride=1, padding=0, dilation=1, groups=1)
        require(
            _square(given["dilation"], "dilation") == given["groups"] == 1,
            "it has a dilated or a grouped convolution",
        )
        require(call.result.ndim == self._axis + 3, "it mixes the rows of the batch")
        chain, weight = self._unmixed(call.args[0], given["weight"])
        kernel = _square(tuple(weight.shape[2:]), "kernel")
        same = given["padding"] == "same" and kernel % 2 == 1
        settings = {
            "inputs": weight.shape[1],
            "outputs": weight.shape[0],
            "kernel": kernel,
            "stride": _square(given["stride"], "stride"),
            "padding": kernel // 2 if same else _square(given["padding"], "padding"),
            "transposed": False,
            "timed": False,
        }
        return self._weighted(chain, "Conv2d", settings, weight, given["bias"])

    def _norm(
        self, call: Call, kind: str, settings: dict[str, Any], given: dict[str, Any]
    ) -> Chain:
        weight = given["weight"]
        if weight is None:
            weight = call.result.new_ones(settings.get("shape") or settings["channels"])
        settings["epsilon"] = given["eps"]
        return self._weighted(self._chain(call.args[0]), kind, settings, weight, given["bias"])

    def _on_layer_norm(self, call: Call) -> Chain:
        given = _arguments(call, normalized_shape=(), weight=None, bias=None, eps=1e-5)
        shape = tuple(given["normalized_shape"])
        require(len(shape) <= call.result.ndim - self._axis, "it mixes the rows of the batch")
        return self._norm(call, "LayerNorm", {"shape": shape}, given)

    def _on_group_norm(self, call: Call) -> Chain:
        given = _arguments(call, num_groups=1, weight=None, bias=None, eps=1e-5)
        require(self._axis == 1, "it mixes the rows of the batch")
        settings = {"groups": given["num_groups"], "channels": call.result.shape[1]}
        return self._norm(call, "GroupNorm", settings, given)

    # Arithmetic.

    def _affine(self, source: Tensor, scale: Any = None, shift: Any = None) -> Chain:
        """Makes a constant factor or term part of the linear layer before it."""
        chain = self._chain(source).then()
        require(
            bool(chain.layers) and chain.layers[-1].type == "Linear",
            "it scales or shifts something other than the output of a linear layer",
        )
        self._has_copies = True
        last = chain.layers[-1]
        weight, bias = last.weights
        given = self._constant(shift if scale is None else scale)
        if isinstance(given, Tensor):
            require(given.shape[:-1].numel() == 1, "it scales or shifts each row in its own way")
            given = given.reshape(-1).to(bias)
            require(len(given) in (1, len(bias)), "it changes the shape of y")
        if scale is None:
            bias = bias + given
        else:
            weight, bias = (weight.t() * given).t(), bias * given
        return Chain((*chain.layers[:-1], Layer("Linear", last.settings, (weight, bias))))

    def _operands(self, call: Call) -> tuple[Any, Any]:
        """Those of a commutative operation, with a constant last."""
        first, second = call.args[0], _arguments(call, other=None)["other"]
        return (second, first) if self._is_constant(first) else (first, second)

    def _on_mul(self, call: Call) -> Chain:
        source, factor = self._operands(call)
        return self._affine(source, scale=factor)

    def _on_neg(self, call: Call) -> Chain:
        return self._affine(call.args[0], scale=-1)

    def _on_add(self, call: Call) -> Chain:
        first, second = self._operands(call)
        if self._is_constant(second):
            return self._affine(first, shift=second)
        require(first.shape == second.shape, "it adds tensors of different shapes")
        chains = (self._chain(own).then().layers for own in (first, second))
        trunk, longer = sorted(chains, key=len)
        require(
            len(trunk) < len(longer) and longer[: len(trunk)] == trunk,
            "it adds two branches, of which neither is the other's input",
        )
        return Chain((*trunk, Layer("Residual", inner=longer[len(trunk) :])))

    def _on_cat(self, call: Call) -> Chain:
        """The layers give y, t, its waves and then the context. `mixing` restores the order."""
        given = _arguments(call, dim=0, axis=None)
        axis = given["dim"] if given["axis"] is None else given["axis"]
        require(axis % call.result.ndim == self._axis, "it joins along another axis than the first")
        parts = call.args[0]
        main = [part for part in parts if isinstance(self._values.get(id(part)), Chain)]
        require(len(main) == 1, "it joins several branches")
        # For each column of the result: the column of the layers' output, and a factor on that.
        columns: list[tuple[Any, float]] = []
        contexts = []
        for part in parts:
            count, value = part.shape[self._axis], self._values.get(id(part))
            if isinstance(value, TimeFeatures):
                columns += value.along(self._axis)
                continue
            columns += [((id(part), i), 1.0) for i in range(count)]
            if part is not main[0]:
                require(part.ndim == self._axis + 1, "it joins a constant image to y")
                contexts.append(part)

        waves = list(dict.fromkeys(key[1] for key, _ in columns if key[0] in ("sin", "cos")))
        order: list[Any] = [(id(main[0]), i) for i in range(main[0].shape[self._axis])]
        sources = []
        if any(key == ("t", 0) for key, _ in columns):
            order.append(("t", 0))
            sources.append(Layer("Time", {"frequencies": ()}))
        if waves:
            order += [(kind, frequency) for kind in ("sin", "cos") for frequency in waves]
            sources.append(Layer("Time", {"frequencies": tuple(waves)}))
        for part in contexts:
            order += [(id(part), i) for i in range(part.shape[-1])]
            first = sum(own.shape[-1] for own in self.contexts)
            sources.append(Layer("Context", {"columns": part.shape[-1], "first": first}))
            self.contexts.append(part)

        chain = self._chain(main[0]).then(*(Layer("Concat", inner=(own,)) for own in sources))
        if columns != [(key, 1.0) for key in order]:
            place = {key: i for i, key in enumerate(order)}
            chain.mixing = torch.zeros(len(columns), len(order), dtype=self._dtype, device="cpu")
            chain.mixing[range(len(columns)), [place[key] for key, _ in columns]] = torch.tensor(
                [factor for _, factor in columns], dtype=self._dtype, device="cpu"
            )
        return chain

    _on_concat = _on_concatenate = _on_cat
