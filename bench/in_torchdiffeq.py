"""The workloads in PyTorch, as torchdiffeq's and FFJORD's users write them."""

from collections.abc import Callable
from typing import Any

import torch
import torchdiffeq
from problem import RESIDUAL_BLOCKS, RESIDUAL_FREQUENCIES, Arrays, Problem, Step, layers_of
from torch import Tensor
from torch.nn import functional

STRATEGIES = ("backprop", "adjoint", "seminorm")
Solve = Callable[..., Any]
Dynamics = Callable[[Tensor, Tensor], Tensor]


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


def spiral_network(weights: Arrays) -> Dynamics:
    def dynamics(_: Tensor, y: Tensor) -> Tensor:
        hidden = functional.linear(y, weights["0.weight"], weights["0.bias"]).tanh()
        return functional.linear(hidden, weights["2.weight"], weights["2.bias"])

    return dynamics


def residual_network(weights: Arrays) -> Dynamics:
    frequencies = weights["input.bias"].new_tensor(RESIDUAL_FREQUENCIES)

    def linear(name: str, h: Tensor) -> Tensor:
        return functional.linear(h, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, h: Tensor) -> Tensor:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.layer_norm(h, scale.shape, scale, shift)

    def dynamics(t: Tensor, y: Tensor) -> Tensor:
        angles = t * frequencies
        features = torch.cat([angles.sin(), angles.cos()])
        h = linear("input", torch.cat([y, features.expand(len(y), -1)], 1))
        for block in RESIDUAL_BLOCKS:
            inner = functional.gelu(linear(f"{block}.up", norm(f"{block}.norm", h)))
            h = h + linear(f"{block}.down", inner)
        return linear("output", norm("norm", h))

    return dynamics


def path_loss(dynamics: Dynamics, inputs: Arrays, solve: Solve) -> Tensor:
    target = inputs["target"]
    path = solve(dynamics, inputs["y0"], inputs["times"])
    return functional.mse_loss(path[-len(target) :], target)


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
        if problem.fits_paths:
            network = spiral_network if problem.name == "spiral" else residual_network
            loss = path_loss(network(weights), inputs, solve)
        else:
            loss = flow_loss(weights, inputs, problem.uses_softplus, solve)
        gradients = torch.autograd.grad(loss, list(weights.values()))
        return {name: g.cpu().numpy() for name, g in zip(weights, gradients, strict=True)}

    return step


def exact_gradient(name: str, weights: Arrays, inputs: Arrays, tolerance: float) -> Arrays:
    """In float64. Backpropagating through so many steps would take gigabytes."""

    def in_double(arrays: Arrays) -> Arrays:
        return {key: values.astype("float64") for key, values in arrays.items()}

    exact = Problem(name, in_double(weights), in_double(inputs), {})
    return prepare(exact, "seminorm", tolerance, has_gpu())()
