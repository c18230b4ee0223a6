"""Writes the references in this folder with PyTorch and torchdiffeq, in float64.

bench/install-peers makes an environment that can run it. ../README.md describes the files.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
import torchdiffeq
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

Tensors = dict[str, Tensor]
# Of a column that holds each row's time, and of the rows.
Dynamics = Callable[[Tensor, Tensor], Tensor]

ROWS = 5
TOLERANCE = 1e-12
LENGTHS = (6, 1, 3, 4, 2)
STEPS = max(LENGTHS)


def advance(f: Dynamics, y: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Time is mapped to [0, 1], so rows may have times of their own, with exact derivatives."""
    span = (end - start).expand(ROWS).unsqueeze(1)

    def scaled(s: Tensor, y: Tensor) -> Tensor:
        return span * f(start.reshape(-1, 1) + s * span, y)

    # A step must end at 1, because dopri8's interpolant is only of fourth order.
    options = {"step_t": torch.ones(1), "first_step": 0.1}
    ends = torch.tensor([0.0, 1.0])
    return torchdiffeq.odeint(
        scaled, y, ends, rtol=TOLERANCE, atol=TOLERANCE, method="dopri8", options=options
    )[-1]


def solve(f: Dynamics, y0: Tensor, times: Tensor) -> Tensor:
    """Each row's states side by side, the first included."""
    states = [y0]
    for start, end in itertools.pairwise(times.unbind(-1)):
        states.append(advance(f, states[-1], start, end))
    return torch.cat(states, 1)


def ode_block(f: Dynamics, y: Tensor) -> Tensor:
    def flat(t: Tensor, rows: Tensor) -> Tensor:
        return f(t, rows.view(y.shape)).flatten(1)

    return advance(flat, y.flatten(1), torch.zeros(()), torch.ones(())).view(y.shape)


def fourier(t: Tensor, *frequencies: float) -> Tensor:
    angles = t * torch.tensor(frequencies)
    return torch.cat([angles.sin(), angles.cos()], 1)


def perturbed(norm: nn.Module) -> nn.Module:
    """At 1 and 0, a norm's weight and bias would hide mistakes."""
    with torch.no_grad():
        for values in norm.parameters():
            values += 0.3 * torch.randn_like(values)
    return norm


def named(**modules: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict(modules)


def residual_block(width: int) -> nn.ModuleDict:
    norm = perturbed(nn.LayerNorm(width))
    return named(norm=norm, up=nn.Linear(width, width), down=nn.Linear(width, width))


def through(block: nn.ModuleDict, h: Tensor) -> Tensor:
    return h + block.down(functional.gelu(block.up(block.norm(h))))


def prefixed(prefix: str, names: Iterable[str], tensors: Iterable[Tensor]) -> Tensors:
    return {prefix + name: tensor for name, tensor in zip(names, tensors, strict=True)}


def loss_and_gradients(model: nn.Module, loss: Tensor, **inputs: Tensor) -> Tensors:
    leaves = dict(model.named_parameters()) | inputs
    gradients = torch.autograd.grad(loss, list(leaves.values()), retain_graph=True)
    return {"loss": loss} | prefixed("grad.", leaves, gradients)


def record(model: nn.Module, loss: Tensor, **inputs: Tensor) -> Tensors:
    weights: Tensors = model.state_dict(prefix="model.")
    return weights | inputs | loss_and_gradients(model, loss, **inputs)


def residual() -> Tensors:
    model = named(
        input=nn.Linear(3 + 6, 8),
        blocks=nn.ModuleList([residual_block(8), residual_block(8)]),
        norm=perturbed(nn.LayerNorm(8)),
        output=nn.Linear(8, 3),
    )

    def f(t: Tensor, y: Tensor) -> Tensor:
        h = model.input(torch.cat([y, fourier(t, 1, 2, 4)], 1))
        for block in model.blocks:
            h = through(block, h)
        return model.output(model.norm(h))

    x = torch.randn(ROWS, 3, requires_grad=True)
    times = torch.tensor([0.1, 0.25, 0.3, 0.65, 0.9, 1.0, 1.4], requires_grad=True)
    y = solve(f, x, times)
    targets = torch.randn_like(y)
    mask = (torch.rand_like(y) > 0.2).double()
    mask[:, :3] = 0
    mask[1, 4 * 3 :] = 0
    loss = (mask * (y - targets).square()).sum()
    return record(model, loss, x=x, times=times) | {"y": y, "targets": targets, "mask": mask}


def conditioned() -> Tensors:
    model = named(
        input=nn.Linear(3 + 1 + 2, 6),
        film=nn.Sequential(nn.Linear(4 + 2, 6), nn.SiLU(), nn.Linear(6, 2 * 6)),
        output=nn.Linear(6, 3),
    )
    x = torch.randn(ROWS, 3, requires_grad=True)
    context = torch.randn(ROWS, 2, requires_grad=True)
    times = (0.1 + 0.5 * torch.rand(ROWS, 4)).cumsum(1).requires_grad_()

    def f(t: Tensor, y: Tensor) -> Tensor:
        h = model.input(torch.cat([y, t, context], 1))
        scale, shift = model.film(torch.cat([fourier(t, 1.5, 3), context], 1)).chunk(2, 1)
        return model.output(torch.tanh(h * (1 + scale) + shift))

    y = solve(f, x, times)
    targets = torch.randn_like(y)
    loss = (y - targets).square().sum()

    named_leaves = dict(model.named_parameters()) | {"x": x, "context": context}
    leaves = list(named_leaves.values())
    along = [torch.randn_like(leaf) for leaf in leaves]
    # A pull-back is linear in its cotangent, so its own pull-back is the tangent.
    y_bar = torch.zeros_like(y, requires_grad=True)
    pulled = torch.autograd.grad(y, leaves, y_bar, create_graph=True)
    (jvp,) = torch.autograd.grad(pulled, y_bar, along, retain_graph=True)
    gradient = torch.autograd.grad(loss, leaves, create_graph=True)
    hvp = torch.autograd.grad(gradient, leaves, along, retain_graph=True)
    return (
        record(model, loss, x=x, context=context, times=times)
        | {"y": y, "targets": targets, "jvp": jvp}
        | prefixed("along.", named_leaves, along)
        | prefixed("hvp.", named_leaves, hvp)
    )


def convolutional() -> Tensors:
    field = named(
        norm1=perturbed(nn.GroupNorm(2, 4)),
        conv1=nn.Conv2d(1 + 4, 4, 3, padding=1),
        norm2=perturbed(nn.GroupNorm(2, 4)),
        conv2=nn.Conv2d(1 + 4, 4, 3, padding=1),
    )
    model = named(stem=nn.Conv2d(2, 4, 3, padding=1), field=field, head=nn.Linear(16, 3))

    def f(t: Tensor, y: Tensor) -> Tensor:
        clock = t.view(ROWS, 1, 1, 1).expand(ROWS, 1, 6, 6)
        h = field.conv1(torch.cat([clock, functional.silu(field.norm1(y))], 1))
        return field.conv2(torch.cat([clock, functional.gelu(field.norm2(h))], 1))

    x = torch.randn(ROWS, 2 * 6 * 6, requires_grad=True)
    images = ode_block(f, model.stem(x.view(ROWS, 2, 6, 6)))
    y = model.head(functional.avg_pool2d(images, 3).flatten(1))
    classes = torch.tensor([0, 2, 1, 2, 0])
    loss = functional.cross_entropy(y, classes)
    return record(model, loss, x=x) | {"y": y, "targets": classes.double().unsqueeze(1)}


def sequences(states: int) -> tuple[Tensor, Tensor, rnn.PackedSequence]:
    """x, the context, and x packed. The padding is not zero, so reading it shows."""
    x = torch.randn(ROWS, STEPS * 2, generator=torch.Generator().manual_seed(1), requires_grad=True)
    lengths = torch.tensor(LENGTHS)
    context = torch.cat([lengths.double().unsqueeze(1), torch.randn(ROWS, states) / 2], 1)
    packed = rnn.pack_padded_sequence(
        x.view(ROWS, STEPS, 2), lengths, batch_first=True, enforce_sorted=False
    )
    return x, context.requires_grad_(), packed


def ragged() -> Tensors:
    model = named(
        gru=nn.GRU(2, 4, bidirectional=True),
        field=nn.Sequential(nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, 8)),
        head=nn.Linear(8, 1),
    )
    x, context, packed = sequences(2 * 4)
    outputs, _ = model.gru(packed, torch.stack(context[:, 1:].chunk(2, 1)))
    encoded, _ = rnn.pad_packed_sequence(outputs, batch_first=True, total_length=STEPS)
    y = model.head(ode_block(lambda _, h: model.field(h), encoded.contiguous())).flatten(1)
    targets = torch.randn_like(y)
    mask = (torch.arange(STEPS) < torch.tensor(LENGTHS).unsqueeze(1)).double()
    mask[0, 1] = mask[0, 4] = mask[3, 0] = 0
    loss = ((mask * (y - targets).square()).sum(1) / mask.sum(1)).mean()
    return record(model, loss, x=x, context=context) | {"y": y, "targets": targets, "mask": mask}


def ragged_lstm() -> Tensors:
    model = named(lstm=nn.LSTM(2, 3, bidirectional=True))
    x, context, packed = sequences(4 * 3)
    h, c, reverse_h, reverse_c = context[:, 1:].chunk(4, 1)
    _, (final, _) = model.lstm(packed, (torch.stack([h, reverse_h]), torch.stack([c, reverse_c])))
    y = torch.cat(final.unbind(), 1)
    return record(model, y.square().mean(), x=x, context=context) | {"y": y}


def flow() -> Tensors:
    model = named(input=nn.Linear(3 + 4 + 2, 6), block=residual_block(6), output=nn.Linear(6, 3))
    x = torch.randn(ROWS, 3 + 2, requires_grad=True)
    noise = torch.randn(ROWS, 3).sign()

    def f(vectors: list[Tensor], t: Tensor, state: Tensor) -> Tensor:
        """The state is z, and then the integral of the trace."""
        z = state[:, :3]
        h = model.input(torch.cat([z, fourier(t, 1, 2), x[:, 3:]], 1))
        slope = model.output(through(model.block, h))
        terms = [torch.autograd.grad(slope, z, v, create_graph=True)[0] * v for v in vectors]
        return torch.cat([slope, torch.cat(terms, 1).sum(1, keepdim=True)], 1)

    def log_prob(vectors: list[Tensor]) -> Tensor:
        end = ode_block(partial(f, vectors), functional.pad(x[:, :3], (0, 1)))
        return end[:, 3] - (end[:, :3].square() + math.log(2 * math.pi)).sum(1) / 2

    exact = log_prob([unit.expand(ROWS, 3) for unit in torch.eye(3)])
    estimate = log_prob([noise])
    hutchinson = loss_and_gradients(model, -estimate.mean(), x=x) | {"log_prob": estimate}
    return (
        record(model, -exact.mean(), x=x)
        | {"log_prob": exact, "noise": noise}
        | prefixed("hutchinson.", hutchinson, hutchinson.values())
    )


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    for make in (residual, conditioned, convolutional, ragged, ragged_lstm, flow):
        torch.manual_seed(0)
        tensors = {name: values.detach().contiguous().clone() for name, values in make().items()}
        save_file(tensors, Path(__file__).with_name(f"{make.__name__}.safetensors"))


if __name__ == "__main__":
    main()
