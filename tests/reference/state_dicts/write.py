"""Writes state dicts as PyTorch saves them, and what their models give for some rows.

bench/install-peers makes an environment that can run it.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils import parametrizations, prune

FOLDER = Path(__file__).parent


def normalised(wrap: Callable[[nn.Module], nn.Module] = lambda layer: layer) -> nn.Module:
    norm = nn.BatchNorm2d(2)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    return nn.Sequential(nn.Conv2d(1, 2, 3), norm, nn.Flatten(), wrap(nn.Linear(8, 2)))


def spectral(wrap: Callable[[nn.Module], nn.Module]) -> nn.Module:
    layers = wrap(nn.Conv2d(1, 2, 3)), wrap(nn.ConvTranspose2d(2, 3, 2))
    return nn.Sequential(*layers, nn.Flatten(), wrap(nn.Linear(27, 2)))


def main() -> None:
    torch.manual_seed(0)
    x = torch.randn(3, 1, 4, 4, dtype=torch.float64)
    expected = {"x": x.flatten(1)}

    def save(name: str, model: nn.Module) -> None:
        tensors = {key: values.contiguous() for key, values in model.state_dict().items()}
        save_file(tensors, FOLDER / f"{name}.safetensors")

    def record(
        name: str,
        model: nn.Module,
        wrap: Callable[[nn.Module], nn.Module] = lambda model: model,
    ) -> None:
        for _ in range(3):  # Moves the running statistics and the power iterations.
            model(torch.randn(5, 1, 4, 4))
        save(name, wrap(model))
        expected[name] = model.double().eval()(x).detach()

    record("batch_norm", normalised())
    record("half", normalised(), nn.Module.half)
    record("bfloat16", normalised(), nn.Module.bfloat16)
    record("data_parallel", normalised(), nn.DataParallel)
    record("compiled", normalised(), torch.compile)
    record("spectral_hook", spectral(nn.utils.spectral_norm))
    record("spectral_parametrized", spectral(parametrizations.spectral_norm))
    save("pruned", normalised(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)))
    save("orthogonal", normalised(parametrizations.orthogonal))

    buffered = normalised()
    buffered.register_buffer("mask", torch.ones(3, dtype=torch.bool))
    buffered.register_buffer("positions", torch.arange(3, dtype=torch.int32))
    record("buffers", buffered)

    recurrent = nn.ModuleDict({"gru": nn.GRU(4, 2, bidirectional=True), "lstm": nn.LSTM(4, 2)})
    save("recurrent", recurrent)
    steps: Tensor = x[:, 0].transpose(0, 1)
    for layer in recurrent.double().values():
        steps, _ = layer(steps)
    expected["recurrent"] = steps.transpose(0, 1).flatten(1).detach()
    save_file(expected, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    main()
