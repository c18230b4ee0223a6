"""A user's function of t and y, called with the precautions that it needs."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ._inputs import Inputs
from ._recording import Recording
from ._survey import Survey


class MoreInputs(Exception):
    """The function has used a tensor that the solve did not know of, so that must start again."""


class Graph(NamedTuple):
    """A result, and the two leaves that it was computed from."""

    result: Tensor
    t: Tensor
    y: Tensor


class Function:
    """What `call` uses is added to `inputs`, if a gradient may be asked for."""

    def __init__(
        self,
        call: Callable[[Tensor, Tensor], Tensor],
        t0: Tensor,
        y0: Tensor,
        span: float,
        inputs: Inputs | None,
    ) -> None:
        self._call, self._inputs = call, inputs
        recording = Recording(call, t0, y0)
        self.survey = Survey(recording, span)
        if inputs is not None:
            inputs.note(call, recording, self.survey)
        self._watches_next = self._gets_copies = False
        plain = y0.is_cpu and not self.survey.may_branch and not self.survey.uses_autograd
        self._gets_copies = not plain or self._keeps_or_changes_y(t0, y0)

    def watch_next_call(self) -> None:
        self._watches_next = True

    def value(self, t: Tensor, y: Tensor) -> Tensor:
        return self.graph(t, y).result if self._must_watch() else self.unwatched_value(t, y)

    def unwatched_value(self, t: Tensor, y: Tensor) -> Tensor:
        differentiates = self.survey.uses_autograd and not torch.is_inference_mode_enabled()
        with torch.set_grad_enabled(differentiates):
            if differentiates:
                t, y = t.requires_grad_(), y.requires_grad_()
            return self._called(t, y)

    def graph(self, t: Tensor, y: Tensor, by_time: bool = True) -> Graph:
        """The graph may refer to the memory of y."""
        if self._inputs is not None and self._must_watch():
            self._watches_next = False
            recording = Recording(self._call, t, y)
            if self._inputs.note(self._call, recording, self.survey):
                raise MoreInputs
            return Graph(recording.result, *recording.leaves)
        with torch.enable_grad():
            t, y = t.requires_grad_(by_time or self.survey.uses_autograd), y.requires_grad_()
            return Graph(self._called(t, y), t, y)

    def _must_watch(self) -> bool:
        return self._inputs is not None and (self._watches_next or self.survey.may_branch)

    def _called(self, t: Tensor, y: Tensor) -> Tensor:
        return self._call(t.clone(), y.clone()) if self._gets_copies else self._call(t, y)

    def _keeps_or_changes_y(self, t0: Tensor, y0: Tensor) -> bool:
        """If so, it must not be given the solver's own memory."""
        memory = y0.numpy().copy()
        t, y = t0.clone(), torch.from_numpy(memory)
        self.unwatched_value(t, y)
        changed = not (torch.equal(y, y0) and torch.equal(t, t0))
        alive = weakref.ref(memory)
        del y, memory
        return changed or alive() is not None
