"""Times a whole step of training from Python, with costate.torch and with torchdiffeq.

A step is the solve, the loss, the backward pass and Adam's update, whose rate is 0 so that every
step does the same work. docs/performance.md describes the rules.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import costate.torch
import torch
import torchdiffeq
from in_torchdiffeq import path_loss, residual_network, spiral_network
from problem import Problem

TOLERANCES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7)
WANTED_ERROR = 1e-3
TURNS = 7


class Dynamics(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.named = {
            name: torch.nn.Parameter(torch.tensor(values))
            for name, values in problem.weights.items()
        }
        self.weights = torch.nn.ParameterList(self.named.values())
        network = spiral_network if problem.name == "spiral" else residual_network
        self.network = network(self.named)

    def forward(self, t: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.network(t, y)


class Training:
    def __init__(self, problem: Problem, solve: Callable[..., Any], label: str) -> None:
        self.solve, self.label = solve, label
        self.dynamics = Dynamics(problem)
        self.inputs = {name: torch.tensor(values) for name, values in problem.inputs.items()}
        self.optimizer = torch.optim.Adam(self.dynamics.parameters(), lr=0)
        self.step()
        self.error = problem.error_of({k: own.grad for k, own in self.dynamics.named.items()})

    def step(self) -> None:
        self.optimizer.zero_grad()
        path_loss(self.dynamics, self.inputs, self.solve).backward()
        self.optimizer.step()

    def milliseconds(self, seconds: float = 0.4) -> float:
        count, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            self.step()
            count += 1
        return 1000 * (time.perf_counter() - start) / count


def at_equal_accuracy(problem: Problem, solve: Callable[..., Any], label: str) -> Training:
    for tolerance in TOLERANCES:
        own = partial(solve, rtol=tolerance, atol=tolerance)
        training = Training(problem, own, f"{label}, {tolerance:g}")
        if training.error <= WANTED_ERROR:
            return training
    raise SystemExit(f"{label} does not reach {WANTED_ERROR:g} on {problem.name}.")


def report(problem: Problem, peer: Training, ours: list[Training]) -> None:
    turns = [[own.milliseconds() for own in (peer, *ours)] for _ in range(TURNS)]
    for i, own in enumerate((peer, *ours)):
        ratios = [turn[0] / turn[i] for turn in turns]
        print(
            f"| {problem.name} | {own.label} | {statistics.median(t[i] for t in turns):.2f} ms "
            f"| {own.error:.1e} | {statistics.median(ratios):.1f} "
            f"({min(ratios):.1f} to {max(ratios):.1f}) |",
            flush=True,
        )


def compare(problem: Problem) -> None:
    def ours(route: str, strategy: str) -> Callable[..., Any]:
        return partial(costate.torch.odeint, options={"route": route, "strategy": strategy})

    routes = ("native", "callback")
    peers = {
        "torchdiffeq odeint": torchdiffeq.odeint,
        "torchdiffeq odeint_adjoint": torchdiffeq.odeint_adjoint,
        "torchdiffeq seminorm": partial(
            torchdiffeq.odeint_adjoint, adjoint_options={"norm": "seminorm"}
        ),
    }
    peer = min(
        (at_equal_accuracy(problem, solve, name) for name, solve in peers.items()),
        key=Training.milliseconds,
    )
    equal = [
        at_equal_accuracy(problem, ours(route, strategy), f"{route} {strategy}")
        for strategy in ("discrete", "checkpointed")
        for route in routes
    ]
    report(problem, peer, equal)

    usual = [Training(problem, ours(route, "automatic"), f"{route}, defaults") for route in routes]
    for name in ("torchdiffeq odeint", "torchdiffeq odeint_adjoint"):
        report(problem, Training(problem, peers[name], f"{name}, defaults"), usual)


if __name__ == "__main__":
    print("| Workload | Solver | A step | Error | Times as fast |\n|---|---|---|---|---|")
    for name in ("spiral", "residual32"):
        compare(Problem.read(Path(__file__).parent / "workloads" / name))
