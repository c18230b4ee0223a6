"""A workload as its folder holds it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

Arrays = dict[str, Any]
# Runs one loss and gradient to its end, on whichever device, and returns the gradient.
Step = Callable[[], Arrays]

LAYER_PARTS = (
    "_layer.weight",
    "_layer.bias",
    "_hyper_gate.weight",
    "_hyper_gate.bias",
    "_hyper_bias.weight",
)


def layer_names(index: int) -> list[str]:
    return [f"chain.0.odefunc.diffeq.layers.{index}.{part}" for part in LAYER_PARTS]


def layers_of(weights: Arrays) -> list[list[Any]]:
    """The tensors of a concatsquash network, layer by layer in the order of LAYER_PARTS."""
    depth = len(weights) // len(LAYER_PARTS)
    return [[weights[name] for name in layer_names(index)] for index in range(depth)]


def write_copies(folder: Path, copies: int, parent: Path) -> Path:
    """A flow's workload with its rows repeated. The loss is a mean, so its gradient stays."""
    target = parent / folder.name
    target.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        if path.suffix == ".npy":
            np.save(target / path.name, np.tile(np.load(path), (copies, 1)))
        else:
            shutil.copyfile(path, target / path.name)
    return target


@dataclass(frozen=True)
class Problem:
    name: str
    weights: Arrays
    inputs: Arrays
    expected: Arrays

    @property
    def uses_softplus(self) -> bool:
        return self.name == "cnf43d"

    @staticmethod
    def read(folder: Path) -> "Problem":
        expected = {
            name.removeprefix("grad."): values
            for name, values in load_file(folder / "expected.safetensors").items()
            if name.startswith("grad.")
        }
        model = load_file(folder / "model.safetensors")
        inputs = {path.stem: np.load(path) for path in folder.glob("*.npy")}
        return Problem(folder.name, {name: model[name] for name in expected}, inputs, expected)

    def error_of(self, gradient: Arrays) -> float:
        """The relative Euclidean distance to the expected gradient."""
        pairs = [(np.asarray(gradient[name]), truth) for name, truth in self.expected.items()]
        difference = sum(np.sum((got - truth) ** 2) for got, truth in pairs)
        return float(np.sqrt(difference / sum(np.sum(truth**2) for _, truth in pairs)))
