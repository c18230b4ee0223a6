"""Makes the workloads residual32 and residual256: networks fitted to a forced Lorenz 96 system.

Run as a program, it writes the first again. The second is too large to keep in the repository.
"""

import shutil
from pathlib import Path

import in_torchdiffeq
import torch
import torchdiffeq
from problem import RESIDUAL_BLOCKS, RESIDUAL_FREQUENCIES, Arrays, Problem
from torch import Tensor, nn

COLUMNS = 8
WIDTH_AND_ROWS = {"residual32": (32, 32), "residual256": (256, 1024)}


def lorenz96(t: Tensor, y: Tensor) -> Tensor:
    return (y.roll(-1, -1) - y.roll(2, -1)) * y.roll(1, -1) - y + 2 * torch.sin(4 * t)


def draw_paths(rows: int, times: Tensor) -> Tensor:
    return torchdiffeq.odeint(lorenz96, torch.randn(rows, COLUMNS), times, rtol=1e-5, atol=1e-5)


def train(width: int) -> Arrays:
    """Fits the slopes along the system's paths, which takes no solve of the network."""
    layers = {"input": nn.Linear(COLUMNS + 2 * len(RESIDUAL_FREQUENCIES), width)}
    for block in RESIDUAL_BLOCKS:
        layers[f"{block}.norm"] = nn.LayerNorm(width)
        layers[f"{block}.up"] = nn.Linear(width, width)
        layers[f"{block}.down"] = nn.Linear(width, width)
    layers |= {"norm": nn.LayerNorm(width), "output": nn.Linear(width, COLUMNS)}
    weights = dict(pair for name, layer in layers.items() for pair in layer.named_parameters(name))

    times = torch.linspace(0, 1, 33)
    paths = draw_paths(2048, times)
    network = in_torchdiffeq.residual_network(weights)
    optimizer = torch.optim.Adam(weights.values(), lr=0.25 / width)
    for _ in range(400):
        optimizer.zero_grad()
        for j in torch.randint(len(times), (4,)):
            y = paths[j, torch.randint(paths.shape[1], (32,))]
            nn.functional.mse_loss(network(times[j], y), lorenz96(times[j], y)).backward()
        optimizer.step()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def write_residual_fit(folder: Path) -> None:
    torch.manual_seed(0)
    width, rows = WIDTH_AND_ROWS[folder.name]
    weights = train(width)
    times = torch.linspace(0, 1, 7)
    paths = draw_paths(rows, times)
    target = paths[1:] + 0.1 * torch.randn_like(paths[1:])
    inputs = {"y0": paths[0].numpy(), "times": times.numpy(), "target": target.numpy()}
    expected = in_torchdiffeq.exact_gradient(folder.name, weights, inputs, 1e-9)
    Problem(folder.name, weights, inputs, expected).write(folder)


if __name__ == "__main__":
    kept = Path(__file__).resolve().parent / "workloads/residual32"
    shutil.rmtree(kept, ignore_errors=True)
    write_residual_fit(kept)
