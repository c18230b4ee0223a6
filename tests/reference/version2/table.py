"""Works out the log densities of table.safetensors from the manual's formulas, with PyTorch.

Every Jacobian comes from automatic differentiation. bench/install-peers makes an environment.
"""

import json
import math
from pathlib import Path

import torch
import torchdiffeq
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.func import jacrev
from torch.nn import functional

FOLDER = Path(__file__).parent
TENSORS = {name: value.double() for name, value in load_file(FOLDER / "table.safetensors").items()}
METADATA = safe_open(FOLDER / "table.safetensors", "pt").metadata()
TRANSFORM = json.loads(METADATA["model"])["transform"]
FEATURES = 5
# Price, share, size, wait and error. Then a column for each of three kinds, and the area.
ROWS = [
    [0.4, 0.8, -2.5, 1.2, 0.3, 1, 0, 0, 1.5],
    [35.0, 0.1, 3.5, 6.0, -4.0, 0, 1, 0, 2.0],
    [2.0, 0.999, 0.5, 0.001, 40.0, 0, 0, 1, 0.2],
]


def power_map(x: Tensor, entry: dict[str, float]) -> Tensor:
    scale, power = entry.get("scale", 0), entry.get("power", 0)
    if scale == 0:
        return x
    angle = torch.asinh(x / scale)
    return torch.sinh(power * angle) / power if power else angle


def column_map(x: Tensor, entry: dict[str, float]) -> Tensor:
    if "upper" in entry:
        return torch.special.ndtri((x - entry["lower"]) / (entry["upper"] - entry["lower"]))
    if "lower" in entry:
        return torch.log(x - entry["lower"])
    return power_map(x - entry.get("centre", 0), entry)


def standardised(row: Tensor) -> Tensor:
    y = torch.stack([column_map(*pair) for pair in zip(row, TRANSFORM["columns"], strict=True)])
    u = TENSORS["transform.whitening"] @ (y - TENSORS["transform.mean"])
    v = torch.cat([u * power_map(u.norm(), TRANSFORM["tails"]) / u.norm(), y[FEATURES:]])
    return (v - TENSORS["standardization.mean"]) / TENSORS["standardization.scale"]


def weights(name: str) -> list[Tensor]:
    return [TENSORS[f"chain.0.odefunc.diffeq.{name}.{part}"] for part in ("weight", "bias")]


def velocity(z: Tensor, conditions: Tensor, t: Tensor) -> Tensor:
    def linear(name: str, h: Tensor) -> Tensor:
        return functional.linear(h, *weights(name))

    silu = functional.silu
    h = linear("input", torch.cat([z, conditions, linear("time", t.reshape(1)).tanh()]))
    h = h + linear("blocks.0.1", silu(linear("blocks.0.0", silu(h))))
    return linear("output", silu(functional.layer_norm(h, h.shape, *weights("norm"))))


def log_density(row: Tensor) -> Tensor:
    start, conditions = standardised(row).split([FEATURES, len(row) - FEATURES])
    log_det = jacrev(standardised)(row)[:FEATURES, :FEATURES].logdet()

    def slopes(t: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return velocity(state[0], conditions, t), jacrev(velocity)(state[0], conditions, t).trace()

    times = torch.tensor([0, TENSORS["chain.0.sqrt_end_time"].item() ** 2], dtype=torch.float64)
    z, change = torchdiffeq.odeint(slopes, (start, log_det), times, rtol=1e-11, atol=1e-11)
    return change[-1] - (z[-1].square().sum() + FEATURES * math.log(2 * math.pi)) / 2


if __name__ == "__main__":
    x = torch.tensor(ROWS, dtype=torch.float64)
    expected = {"x": x, "log_prob": torch.stack([log_density(row) for row in x])}
    save_file(expected, FOLDER / "table_expected.safetensors")
    print(expected["log_prob"])
