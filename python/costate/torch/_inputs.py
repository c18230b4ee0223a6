"""The tensors from outside that the functions of one solve use, and that get a gradient."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from .._errors import UsageError
from ._captured import Tensors, by_id, independent, name_of, passed_in, reached
from ._recording import Recording
from ._survey import Survey


class Inputs:
    """`expected` are known to come from outside. `owner` is where names are looked for."""

    def __init__(self, expected: Iterable[Tensor], owner: Any) -> None:
        self._expected = by_id(tensor for tensor in expected if tensor.requires_grad)
        self._owner = owner
        self._weights: set[int] = set()
        self.used: Tensors = {}
        # Autograd's graph has them as its inputs from now on, so no other can be added.
        self.are_final = False
        # Those to differentiate by. The weights of layers come first, and hold so many values.
        self.tensors: list[Tensor] = []
        self.weight_count = 0

    def note(self, function: Callable[..., Any], recording: Recording, survey: Survey) -> bool:
        """Adds what a recording of `function` uses, and says whether any of that is new."""
        found = self._found_in(function, recording, survey)
        new = {key: tensor for key, tensor in found.items() if key not in self.used}
        for tensor in new.values():
            if self.are_final:
                raise UsageError(
                    f"In the backward pass, func uses {name_of(tensor, self._owner)}, which it did "
                    "not use in the solve, so that would get no gradient. Change nothing that func "
                    "reads until backward has run."
                )
            if tensor.is_complex():
                name = name_of(tensor, self._owner)
                raise UsageError(f"costate has no gradient for {name}, which is complex.")
        if new:
            self.used |= new
            self._weights |= survey.weights
            chosen = [own for own in independent(self.used).values() if own.numel()]
            self.tensors = sorted(chosen, key=lambda own: id(own) not in self._weights)
            self.weight_count = sum(own.numel() for own in chosen if id(own) in self._weights)
        return bool(new)

    def _found_in(
        self, function: Callable[..., Any], recording: Recording, survey: Survey
    ) -> Tensors:
        known = self._expected | self.used
        passed = passed_in(recording)
        found = passed | reached(recording, known | passed)
        if found.keys() - known.keys():
            # Hidden code makes new tensors at each call, but those from outside stay.
            again = Recording(function, *recording.leaves)
            lasting = passed_in(again).keys() | known.keys()
            if passed.keys() - lasting:
                survey.suspect_hidden_code()
            found = {key: tensor for key, tensor in passed.items() if key in lasting}
            behind = reached(again, known | found)
            found |= {k: v for k, v in reached(recording, known | found).items() if k in behind}
        # Hidden code may use a parameter only in a comparison, which no graph shows.
        return found | self._expected if survey.has_hidden_code else found
