"""Finds the tensors from outside a function that it uses, and that need a gradient.

No list of parameters is trusted. A recording shows the tensors that reach PyTorch's operations, and
autograd's graph shows those that passed through code which cannot be recorded.
"""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ._recording import Recording, tensors_in

Tensors = dict[int, Tensor]  # By id.


def by_id(tensors: Iterable[Tensor]) -> Tensors:
    return {id(tensor): tensor for tensor in tensors}


def sources(results: Iterable[Tensor], stops: Tensors) -> Tensors:
    """What the graph of `results` begins with: tensors of `stops`, and any other leaves."""
    edges = {(own.grad_fn, own.output_nr): own for own in stops.values() if not own.is_leaf}
    found: Tensors = {}
    pending: list[tuple[Any, int]] = []
    for result in results:
        if not result.is_leaf:
            pending.append((result.grad_fn, result.output_nr))
        elif result.requires_grad:
            found[id(result)] = result
    seen = {None}
    while pending:
        node, _ = edge = pending.pop()
        if edge in edges:
            found[id(edges[edge])] = edges[edge]
        elif node not in seen:
            seen.add(node)
            pending += node.next_functions
            if not node.next_functions and hasattr(node, "variable"):
                found[id(node.variable)] = node.variable
    return found


def _made_in(recording: Recording) -> Tensors:
    made = by_id([recording.t, recording.y, *recording.leaves])
    for call in recording.calls:
        # An operation such as `to` may return its argument.
        inputs = by_id(tensors_in(call.args))
        made |= {id(own): own for own in tensors_in(call.result) if id(own) not in inputs}
    return made


def foreign(recording: Recording) -> Tensors:
    """The tensors that a recorded call took, but that none made."""
    made = _made_in(recording)
    return {
        id(tensor): tensor
        for call in recording.calls
        for tensor in call.inputs()
        if id(tensor) not in made
    }


def passed_in(recording: Recording) -> Tensors:
    return {key: tensor for key, tensor in foreign(recording).items() if tensor.requires_grad}


def reached(recording: Recording, known: Tensors) -> Tensors:
    """The tensors from outside at which the result's graph ends, or stops if they are `known`."""
    made = _made_in(recording)
    found = sources(tensors_in(recording.result), known)
    return {key: tensor for key, tensor in found.items() if key not in made}


def independent(tensors: Tensors) -> Tensors:
    """Replaces each tensor that was computed from another of them by the leaves behind it.

    Autograd would count the path through both twice: inside the solve, and again after it.
    """
    for key, tensor in tensors.items():
        if tensor.is_leaf:
            continue
        others = {other: own for other, own in tensors.items() if other != key}
        behind = sources([tensor], others)
        if behind.keys() & others.keys():
            return independent(others | behind)
    return tensors


def name_of(tensor: Tensor, function: Any) -> str:
    """What the user calls `tensor`, as far as `function` shows that."""
    owner = getattr(function, "__self__", function)
    scopes: dict[str, Any] = dict(getattr(owner, "__dict__", {}))
    code = getattr(function, "forward", function)
    if inspect.isroutine(code) and hasattr(code, "__code__"):
        variables = inspect.getclosurevars(code)
        scopes |= {**variables.globals, **variables.nonlocals}
    modules = {"": owner} | {f"{name}.": value for name, value in scopes.items()}
    for prefix, root in modules.items():
        if isinstance(root, torch.nn.Module):
            for path, module in root.named_modules():
                own = {**vars(module), **dict(module.named_parameters(recurse=False))}
                scopes |= {f"{prefix}{path}{path and '.'}{k}": v for k, v in own.items()}
    names = [name for name, value in scopes.items() if value is tensor]
    return f"the tensor{f' {names[0]!r}' if names else ''} of shape {tuple(tensor.shape)}"
