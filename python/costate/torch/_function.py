"""A user's function of t and y, called with the precautions that it needs."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ._captured import has_hidden_code
from ._inputs import Inputs
from ._recording import Recording, substituted
from ._survey import Survey


class MoreInputs(Exception):
    """The function has used a tensor that the solve did not know of, so that must start again."""


class Graph(NamedTuple):
    """A result, and the two leaves that it was computed from."""

    result: Tensor
    t: Tensor
    y: Tensor


class Function:
    """What `call` uses is added to `inputs`, if a gradient may be asked for.

    Outside `graph`, its arguments need a gradient only as `t0` and `y0` do, so that it may hand
    them to NumPy where PyTorch itself would allow that.
    """

    def __init__(
        self,
        call: Callable[[Tensor, Tensor], Tensor],
        t0: Tensor,
        y0: Tensor,
        span: float,
        inputs: Inputs | None,
    ) -> None:
        self._call, self._inputs = call, inputs
        self._needs = t0.requires_grad, y0.requires_grad
        self._watches_next = self._gets_copies = False
        recording = self._record(t0, y0)
        self.survey = Survey(recording, span)
        if has_hidden_code(recording, lambda: self._record(t0, y0)):
            self.survey.suspect_hidden_code()
        if inputs is not None:
            inputs.note(lambda: self._record(t0, y0), recording, self.survey)
        # It holds on to a graph, so it is kept only if there may be a second survey.
        self._first = (recording, span) if self.survey.is_smooth else None
        plain = y0.is_cpu and not self.survey.may_branch and not self.survey.uses_autograd
        self._gets_copies = not plain or self._keeps_or_changes_y(t0.detach(), y0.detach())

    def stays_smooth(self, largest_state: float) -> bool:
        """Whether the survey's verdict holds for all that the solve has met. Ask it only once."""
        first, self._first = self._first, None
        if first is None or not self.survey.is_smooth or largest_state <= self.survey.reach:
            return self.survey.is_smooth
        return Survey(*first, reach=largest_state).is_smooth

    def watch_next_call(self) -> None:
        self._watches_next = True

    def value(self, t: Tensor, y: Tensor) -> Tensor:
        if not self._must_watch():
            return self.unwatched_value(t, y)
        by_time, by_state = self._needs
        return self._watched(t.requires_grad_(by_time), y.requires_grad_(by_state)).result

    def unwatched_value(self, t: Tensor, y: Tensor) -> Tensor:
        differentiates = self.survey.uses_autograd and not torch.is_inference_mode_enabled()
        with torch.set_grad_enabled(differentiates):
            if differentiates:
                t, y = t.requires_grad_(self._needs[0]), y.requires_grad_(self._needs[1])
            return self._called(t, y)

    def graph(self, t: Tensor, y: Tensor, by_time: bool = True) -> Graph:
        """It leads to the leaves of the inputs, and may refer to the memory of y."""
        t, y = t.requires_grad_(by_time), y.requires_grad_()
        if self._must_watch():
            return self._watched(t, y)
        with torch.enable_grad(), substituted(self._inputs.stand_ins if self._inputs else {}):
            return Graph(self._called(t, y), t, y)

    def _must_watch(self) -> bool:
        return self._inputs is not None and (self._watches_next or self.survey.may_branch)

    def _watched(self, t: Tensor, y: Tensor) -> Graph:
        assert self._inputs is not None
        self._watches_next = False
        recording = self._record(t, y)
        if self._inputs.note(lambda: self._record(t, y), recording, self.survey):
            raise MoreInputs
        return Graph(recording.result, *recording.leaves)

    def _record(self, t: Tensor, y: Tensor) -> Recording:
        if self._inputs is None:
            return Recording(self._call, t, y)
        with torch.enable_grad():
            return Recording(self._call, t, y, self._inputs.stand_ins)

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
