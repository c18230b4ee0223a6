"""Times one loss and gradient of an image flow in costate and under torchdiffeq's adjoint.

    python bench/image_flow.py MODEL IMAGES-idx3-ubyte.gz

MODEL is a multiscale flow of concat layers with softplus and stride 1. Both sides use Dopri5,
float, all cores or with --gpu one GPU, the same pixels and the same Hutchinson vectors. Errors are
relative to costate's gradient in double at a tolerance of 1e-8. It needs numpy, safetensors, torch
and torchdiffeq.
"""

import argparse
import gzip
import json
import math
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from torchdiffeq import odeint_adjoint

ALPHA = 1e-6
Weights = dict[str, Tensor]


def cross_block(
    weights: Weights, block: str, z: Tensor, noise: Tensor, solver: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """The block's output, and the integral of its trace."""
    layer = block + "odefunc.diffeq.layers.{}._layer.{}"
    depth = sum(name.startswith(block) and name.endswith(".bias") for name in weights)
    layers = [
        (weights[layer.format(i, "weight")], weights[layer.format(i, "bias")]) for i in range(depth)
    ]
    probe = noise[:, : z[0].numel()].reshape(z.shape)

    def dynamics(t: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        wants_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            start = state[0] if wants_graph else state[0].detach().requires_grad_()
            x = start
            for i, (weight, bias) in enumerate(layers):
                x = functional.conv2d(
                    torch.cat([t.expand_as(x[:, :1]), x], 1), weight, bias, padding=1
                )
                x = functional.softplus(x) if i + 1 < depth else x
            (row,) = torch.autograd.grad(x, start, probe, create_graph=wants_graph)
        return x if wants_graph else x.detach(), (row * probe).flatten(1).sum(1)

    times = z.new_tensor([0.0, weights[block + "sqrt_end_time"].item() ** 2])
    trained = [tensor for pair in layers for tensor in pair]
    path, traces = odeint_adjoint(
        dynamics, (z, z.new_zeros(len(z))), times, adjoint_params=trained, **solver
    )
    return path[-1], traces[-1]


def mean_loss(weights: Weights, x: Tensor, noise: Tensor, solver: dict[str, Any]) -> Tensor:
    """The mean negative log density, without the terms that no weight affects."""
    ends = [name.split(".") for name in weights if name.endswith("sqrt_end_time")]
    z = torch.logit(ALPHA + (1 - 2 * ALPHA) * x)
    loss = x.new_zeros(len(x))
    last_scale, last_place = 0, 0
    for scale, place in sorted((int(parts[1]), int(parts[3])) for parts in ends):
        if scale > last_scale:
            z, left = z.chunk(2, dim=1)
            loss = loss + left.square().flatten(1).sum(1) / 2
        elif place > last_place + 1:
            z = functional.pixel_unshuffle(z, 2)
        z, trace = cross_block(weights, f"transforms.{scale}.chain.{place}.", z, noise, solver)
        loss = loss - trace
        last_scale, last_place = scale, place
    return (loss + z.square().flatten(1).sum(1) / 2).mean()


def time_peer(
    weights: Weights, x: Tensor, noise: Tensor, solver: dict[str, Any], truth: Weights, repeat: int
) -> tuple[float, float]:
    """The median seconds, and the gradient's relative error."""
    trained = [weights[name].requires_grad_() for name in truth]
    seconds = []
    for _ in range(repeat):
        start = time.perf_counter()
        gradient = torch.autograd.grad(mean_loss(weights, x, noise, solver), trained)
        gradient = tuple(tensor.cpu() for tensor in gradient)  # This waits for a GPU.
        seconds.append(time.perf_counter() - start)
    error = sum(
        float((got - wanted).square().sum())
        for got, wanted in zip(gradient, truth.values(), strict=True)
    )
    size = sum(float(wanted.square().sum()) for wanted in truth.values())
    return statistics.median(seconds), math.sqrt(error / size)


def read_images(path: Path, count: int) -> Tensor:
    """The first images of a gzipped IDX file of bytes, dequantised to [0, 1]."""
    data = gzip.decompress(path.read_bytes())
    _, _, height, width = np.frombuffer(data, ">u4", 4).tolist()
    pixels = torch.tensor(np.frombuffer(data, np.uint8, count * height * width, 16))
    return (pixels + torch.rand(len(pixels))).reshape(count, 1, height, width) / 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--program", default="build/bin/costate")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--tolerances", type=float, nargs="+", default=[1e-1, 1e-2, 1e-3, 1e-4])
    arguments = parser.parse_args()

    torch.manual_seed(0)
    weights = {
        name: tensor
        for name, tensor in load_file(arguments.model).items()
        if name.startswith("transforms.")
    }
    x = read_images(arguments.images, arguments.rows)
    noise = 2.0 * torch.randint(2, (len(x), x[0].numel())) - 1

    with tempfile.TemporaryDirectory() as folder:

        def costate(flags: str) -> str:
            command = [str(Path(arguments.program).resolve()), *flags.split()]
            return subprocess.run(
                command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        save_file(weights, Path(folder, "state"))
        np.save(Path(folder, "x.npy"), x.numpy())
        np.save(Path(folder, "noise.npy"), noise.numpy())
        shape = ",".join(map(str, x.shape[1:]))
        costate(
            "import state --out model --nonlinearity softplus --multiscale "
            f"--image-shape {shape} --alpha {ALPHA}"
        )
        lines = costate(
            f"bench model x.npy --noise noise.npy --rows {len(x)} --all-workers "
            f"--devices {'cuda:0' if arguments.gpu else 'cpu'} "
            "--adjoint discrete "
            f"--solver dopri5 --rtols {','.join(map(str, arguments.tolerances))} "
            f"--repeat {arguments.repeat} --json --save-gradient truth"
        )
        truth = load_file(Path(folder, "truth"))

    if arguments.gpu:
        torch.backends.cudnn.allow_tf32 = False  # costate multiplies in float.
        weights = {name: tensor.cuda() for name, tensor in weights.items()}
        x, noise = x.cuda(), noise.cuda()
    for ours in map(json.loads, lines.splitlines()):
        tolerance = ours["rtol"]
        results = {"costate": (ours["median_ms"] / 1000, ours["gradient_error"])}
        for name, options in (("torchdiffeq", {}), ("torchdiffeq, seminorm", {"norm": "seminorm"})):
            solver = {"rtol": tolerance, "atol": tolerance, "adjoint_options": options}
            results[name] = time_peer(weights, x, noise, solver, truth, arguments.repeat)
        for name, (seconds, error) in results.items():
            print(
                f"{name:22} tolerance {tolerance:.0e}  {seconds:7.3f} s  error {error:.1e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
