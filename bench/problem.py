"""A workload as its folder holds it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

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
RESIDUAL_BLOCKS = ("blocks.0", "blocks.1")
RESIDUAL_FREQUENCIES = (1.0, 2.0, 4.0, 8.0)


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

    @property
    def fits_paths(self) -> bool:
        """Otherwise it is a flow. The targets are those of the last times."""
        return "target" in self.inputs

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

    def write(self, folder: Path) -> None:
        """The folder appears whole or not at all."""
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        save_file(self.weights, unfinished / "model.safetensors")
        expected = {"grad." + name: values for name, values in self.expected.items()}
        save_file(expected, unfinished / "expected.safetensors")
        for name, values in self.inputs.items():
            np.save(unfinished / f"{name}.npy", values)
        unfinished.rename(folder)

    def error_of(self, gradient: Arrays) -> float:
        """The relative Euclidean distance to the expected gradient."""
        pairs = [(np.asarray(gradient[name]), truth) for name, truth in self.expected.items()]
        difference = sum(np.sum((got - truth) ** 2) for got, truth in pairs)
        return float(np.sqrt(difference / sum(np.sum(truth**2) for _, truth in pairs)))
