"""Puts a result that the library has computed into autograd's graph."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import SolveError, UsageError
from ._remedies import python_remedies

# From the cotangents of the outputs to those of the inputs. None is zero.
PullBack = Callable[..., Sequence[Tensor | None]]


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, outputs: Sequence[Tensor], pull_back: PullBack, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.pull_back = pull_back
        ctx.save_for_backward(*inputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *bars: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors  # PyTorch raises here if one was changed in place.
        try:
            with python_remedies():
                results = ctx.pull_back(*(bar.detach() for bar in bars))
        except SolveError as error:
            if error.status != "non_finite_loss":
                raise
            # As in PyTorch's own operations. A GradScaler counts on it.
            results = [torch.full_like(own, torch.nan) for own in inputs]
        if torch.is_grad_enabled():
            # With create_graph=True. A gradient without a graph would differentiate to zero.
            results = [
                bar if bar is None else attach([bar], _refuse, [*inputs, *bars])[0]
                for bar in results
            ]
        return None, None, *results


def _refuse(*_: Tensor) -> Sequence[Tensor]:
    raise UsageError("costate gives PyTorch first derivatives only, and this asks for a second.")


def attach(
    outputs: Sequence[Tensor], pull_back: PullBack, inputs: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """The `outputs`, as functions of the `inputs` whose derivative is `pull_back`."""
    return _Attached.apply(outputs, pull_back, *inputs)  # type: ignore[no-any-return]


def outside_checkpoints() -> contextlib.AbstractContextManager[Any]:
    """Keeps a solve's own graphs from activation checkpointing, which could not repeat them."""
    # Hooks that nothing needs would hinder torch.func, and only newer versions can be asked.
    hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
    if hooks is None or hooks(False) is None:
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)


def split_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Views of `flat` with the shapes of `tensors`. Values after those are left out."""
    sizes = [tensor.numel() for tensor in tensors]
    parts = flat.split_with_sizes([*sizes, flat.numel() - sum(sizes)])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=False)]
