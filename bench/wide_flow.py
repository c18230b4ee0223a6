"""Makes the workload cnf43d, whose weights and gradient are too large to keep in the repository."""

import itertools
from functools import partial
from pathlib import Path

import in_torchdiffeq
import numpy as np
import torch
import torchdiffeq
from problem import Arrays, Problem, layer_names
from torch import Tensor

WIDTHS = (43, 860, 860, 43)


def draw_inputs(rows: int, mixing: Tensor) -> Arrays:
    """Rows near a curved surface of few dimensions, and Hutchinson's vectors."""
    x = torch.tanh(torch.randn(rows, len(mixing)) @ mixing) + 0.3 * torch.randn(rows, WIDTHS[0])
    return {"x": x, "noise": torch.randn_like(x).sign()}


def train(mixing: Tensor) -> Arrays:
    weights: Arrays = {}
    for index, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
        main, gate, shift = (torch.nn.Linear(size, outputs) for size in (inputs, 1, 1))
        tensors = (main.weight, main.bias, gate.weight, gate.bias, shift.weight)
        weights.update(zip(layer_names(index), tensors, strict=True))
    optimizer = torch.optim.Adam(weights.values(), lr=1e-3)
    solve = partial(torchdiffeq.odeint, method="rk4", options={"step_size": 0.5})
    for _ in range(150):
        optimizer.zero_grad()
        in_torchdiffeq.flow_loss(weights, draw_inputs(64, mixing), True, solve).backward()
        optimizer.step()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def write_wide_flow(folder: Path) -> None:
    torch.manual_seed(0)
    mixing = torch.randn(8, WIDTHS[0]) / 2
    weights = train(mixing)
    inputs = {name: rows.numpy() for name, rows in draw_inputs(1000, mixing).items()}
    expected = in_torchdiffeq.exact_gradient("cnf43d", weights, inputs, 1e-7)
    end_time = {"chain.0.sqrt_end_time": np.ones((), np.float32)}
    Problem("cnf43d", weights | end_time, inputs, expected).write(folder)
