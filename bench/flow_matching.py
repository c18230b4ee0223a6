"""Times a step of flow matching in costate and in PyTorch.

    python bench/flow_matching.py [--columns 25] [--batch-size 512]

Both train the same residual network in float on all cores. A step draws a batch, the times and the
noise, and takes the loss, its gradient, the clipping and AdamW. It needs numpy and torch.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

PROGRAM = Path(__file__).resolve().parent.parent / "build/bin/costate"
WIDTH = 128
TIME_UNITS = 16
STEPS = 500


class ResidualNetwork(nn.Module):  # type: ignore[misc]
    def __init__(self, columns: int) -> None:
        super().__init__()
        self.time = nn.Linear(1, TIME_UNITS).requires_grad_(False)
        self.input = nn.Linear(columns + TIME_UNITS, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.output = nn.Linear(WIDTH, columns)

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        hidden = self.input(torch.cat([z, torch.tanh(self.time(t))], 1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(functional.silu(self.norm(hidden)))


def torch_step(data: Tensor, batch_size: int, compiled: bool) -> Callable[[], None]:
    network = ResidualNetwork(data.shape[1])
    optimizer = torch.optim.AdamW(network.parameters(), lr=5e-3, weight_decay=0.03, fused=True)

    def loss(x: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        cosine, sine = torch.cos(math.pi / 2 * t), torch.sin(math.pi / 2 * t)
        velocity = network(t, x * cosine + noise * sine) * (2 / math.pi)
        return functional.mse_loss(velocity, noise * cosine - x * sine)

    chosen = torch.compile(loss) if compiled else loss

    def step() -> None:
        x = data[torch.randint(len(data), (batch_size,))]
        optimizer.zero_grad()
        chosen(x, torch.rand(batch_size, 1) ** 2, torch.randn_like(x)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=True)
        optimizer.step()

    step()
    return step


def time_torch(step: Callable[[], None]) -> float:
    times = []
    for _ in range(STEPS):
        step()
        times.append(time.perf_counter())
    return float(np.median(np.diff(times)))


def time_costate(program: Path, folder: Path, batch_size: int) -> float:
    command = [str(program), "train", "data.npy", "--out", "m", "--metrics", "log"]
    command += ["--objective", "matching", "--devices", "cpu", "--validation", "0"]
    command += ["--iters", str(STEPS), "--batch-size", str(batch_size)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    events = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    return float(np.median(np.diff([e["seconds"] for e in events if e["event"] == "step"])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--columns", type=int, default=25)
    parser.add_argument("--batch-size", type=int, default=512)
    arguments = parser.parse_args()
    data = np.random.default_rng(0).laplace(size=(24_000, arguments.columns))
    rows = torch.tensor(data, dtype=torch.float32)
    eager, compiled = (torch_step(rows, arguments.batch_size, flag) for flag in (False, True))

    with tempfile.TemporaryDirectory() as name:
        np.save(Path(name) / "data.npy", data)
        turns = [
            (
                time_costate(arguments.program.resolve(), Path(name), arguments.batch_size),
                time_torch(eager),
                time_torch(compiled),
            )
            for _ in range(5)
        ]
    for label, times in zip(
        ("costate", "PyTorch", "PyTorch, compiled"), zip(*turns, strict=True), strict=True
    ):
        print(f"{label}: {1e3 * statistics.median(times):.2f} ms")
    ratios = [min(peers) / own for own, *peers in turns]
    print(f"{statistics.median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
