"""The workloads in PyTorch, as torchdiffeq's and FFJORD's users write them."""

from collections.abc import Callable
from typing import Any

import torch
import torchdiffeq
from problem import Arrays, Problem, Step, layers_of
from torch import Tensor
from torch.nn import functional

STRATEGIES = ("backprop", "adjoint", "seminorm")
Solve = Callable[..., Any]


def has_gpu() -> bool:
    return bool(torch.cuda.is_available())


def flow_loss(weights: Arrays, inputs: Arrays, softplus: bool, solve: Solve) -> Tensor:
    """The mean negative log density, without its constant."""
    x = inputs["x"]
    layers = layers_of(weights)
    activate = functional.softplus if softplus else torch.tanh
    if "noise" in inputs:
        vectors = [inputs["noise"]]
    else:
        vectors = [unit.expand_as(x) for unit in torch.eye(x.shape[1]).to(x)]

    def network(t: Tensor, h: Tensor) -> Tensor:
        for index, (matrix, bias, gate_weight, gate_bias, shift) in enumerate(layers):
            gate = torch.sigmoid(gate_weight[:, 0] * t + gate_bias)
            h = functional.linear(activate(h) if index else h, matrix, bias)
            h = torch.addcmul(shift[:, 0] * t, h, gate)
        return h

    def dynamics(t: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        recording = torch.is_grad_enabled()
        with torch.enable_grad():
            z = state[0] if recording and state[0].requires_grad else state[0].detach()
            slope = network(t, z.requires_grad_())
        trace = torch.zeros_like(state[1])
        for vector in vectors:
            (pulled,) = torch.autograd.grad(
                slope, z, vector, retain_graph=True, create_graph=recording
            )
            trace = trace + (pulled * vector).sum(1)
        return slope if recording else slope.detach(), trace

    path, log_det = solve(dynamics, (x, x.new_zeros(len(x))), x.new_tensor([0, 1]))
    return (path[-1].square().sum(1) / 2 - log_det[-1]).mean()


def spiral_loss(weights: Arrays, inputs: Arrays, solve: Solve) -> Tensor:
    def dynamics(_: Tensor, y: Tensor) -> Tensor:
        hidden = functional.linear(y, weights["0.weight"], weights["0.bias"]).tanh()
        return functional.linear(hidden, weights["2.weight"], weights["2.bias"])

    return functional.mse_loss(solve(dynamics, inputs["y0"], inputs["times"]), inputs["target"])


def prepare(problem: Problem, strategy: str, tolerance: float, on_gpu: bool) -> Step:
    device = "cuda" if on_gpu else "cpu"
    weights = {
        name: torch.tensor(values, device=device, requires_grad=True)
        for name, values in problem.weights.items()
    }
    inputs = {name: torch.tensor(values, device=device) for name, values in problem.inputs.items()}

    def solve(*arguments: object) -> object:
        if strategy == "backprop":
            return torchdiffeq.odeint(*arguments, rtol=tolerance, atol=tolerance)
        return torchdiffeq.odeint_adjoint(
            *arguments,
            rtol=tolerance,
            atol=tolerance,
            adjoint_params=tuple(weights.values()),
            adjoint_options={"norm": "seminorm"} if strategy == "seminorm" else None,
        )

    def step() -> Arrays:
        if problem.name == "spiral":
            loss = spiral_loss(weights, inputs, solve)
        else:
            loss = flow_loss(weights, inputs, problem.uses_softplus, solve)
        gradients = torch.autograd.grad(loss, list(weights.values()))
        return {name: g.cpu().numpy() for name, g in zip(weights, gradients, strict=True)}

    return step
