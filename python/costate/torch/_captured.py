"""Finds the tensors from outside a function that it uses, and that need a gradient.

No list of parameters is trusted. A recording shows the tensors that reach PyTorch's operations, and
autograd's graph shows those that passed through code which cannot be recorded.
"""

import gc
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ._recording import Recording, tensors_in

Tensors = dict[int, Tensor]  # By id.
Edge = tuple[Any, int]  # A node of autograd's graph, and the number of one of its outputs.


def by_id(tensors: Iterable[Tensor]) -> Tensors:
    return {id(tensor): tensor for tensor in tensors}


def _edges(results: Iterable[Tensor], stops_at: Callable[[Edge], bool]) -> Iterator[Edge]:
    """Those in the graph of `results`, up to and with the ones that it `stops_at`."""
    pending: list[Edge] = [(result.grad_fn, result.output_nr) for result in results]
    seen = set()
    while pending:
        node, _ = edge = pending.pop()
        if node is None:
            continue
        yield edge
        if node not in seen and not stops_at(edge):
            seen.add(node)
            pending += node.next_functions


def sources(results: Sequence[Tensor], stops: Tensors) -> Tensors:
    """What the graph of `results` begins with: tensors of `stops`, and any other leaves."""
    ends = {(own.grad_fn, own.output_nr): own for own in stops.values() if not own.is_leaf}
    found = [result for result in results if result.is_leaf and result.requires_grad]
    for edge in _edges(results, ends.__contains__):
        if edge in ends:
            found.append(ends[edge])
        elif not edge[0].next_functions and hasattr(edge[0], "variable"):
            found.append(edge[0].variable)
    return by_id(found)


def _made_in(recording: Recording) -> Tensors:
    made = by_id([recording.t, recording.y, *recording.leaves])
    for call in recording.calls:
        # An operation such as `to` may return its argument.
        inputs = by_id(tensors_in(call.args))
        made |= {id(own): own for own in tensors_in(call.result) if id(own) not in inputs}
    return made


def foreign(recording: Recording) -> Tensors:
    """The tensors that the function or one of its calls took, but that no call made."""
    made = _made_in(recording)
    taken = [tensor for call in recording.calls for tensor in call.inputs()]
    return {id(own): own for own in taken + tensors_in(recording.result) if id(own) not in made}


def has_hidden_code(recording: Recording, record: Callable[[], Recording]) -> bool:
    """Whether some tensors come from code that cannot be recorded, such as torch.func's.

    They are new in each of the recordings that `record` makes.
    """
    found = foreign(recording)
    if all(isinstance(tensor, torch.nn.Parameter) for tensor in found.values()):
        return False
    return bool(found.keys() - foreign(record()).keys())


def passed_in(recording: Recording) -> Tensors:
    return {key: tensor for key, tensor in foreign(recording).items() if tensor.requires_grad}


def reached(recording: Recording, known: Tensors) -> Tensors:
    """The tensors from outside at which the result's graph ends, or stops if they are `known`."""
    made = _made_in(recording)
    found = sources(tensors_in(recording.result), known)
    return {key: tensor for key, tensor in found.items() if key not in made}


def computed_before(first: Recording, second: Recording, known: Tensors, owner: Any) -> Tensors:
    """The tensors that hidden code took, and that are neither leaves nor `known`.

    Their nodes are in the graphs of both recordings. A node does not lead to its tensor, so that is
    looked for among all that `owner` refers to.
    """
    stops = {(own.grad_fn, own.output_nr) for own in known.values() if not own.is_leaf}
    older = {node for node, _ in _edges(tensors_in(second.result), lambda edge: edge in stops)}
    wanted = {
        edge
        for edge in _edges(tensors_in(first.result), lambda e: e in stops or e[0] in older)
        if edge[0] in older and edge not in stops and not hasattr(edge[0], "variable")
    }
    found: Tensors = {}
    pending, seen = deque([owner]), {id(owner)}
    while wanted and pending:
        value = pending.popleft()
        if issubclass(type(value), Tensor) and (value.grad_fn, value.output_nr) in wanted:
            wanted.remove((value.grad_fn, value.output_nr))
            found[id(value)] = value
        for other in gc.get_referents(value):
            if id(other) not in seen and not issubclass(type(other), type | ModuleType):
                seen.add(id(other))
                pending.append(other)
    return found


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
