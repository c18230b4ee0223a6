"""The tensors from outside that the functions of one solve use, and that get a gradient.

Each stage is differentiated by them, and autograd then carries their whole gradient on. So a stage
must neither run their hooks nor reach what they were computed from. A tensor that has either is
replaced by a *stand-in* while a stage's graph is built, which is a leaf with the same values.
"""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from .._errors import UsageError
from ._captured import Tensors, by_id, computed_before, name_of, passed_in, reached, sources
from ._recording import Recording
from ._survey import Survey


def _has_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks) or tensor.retains_grad


class Inputs:
    """`expected` are known to come from outside. `owner` is where names are looked for."""

    def __init__(self, expected: Iterable[Tensor], owner: Any) -> None:
        self._expected = by_id(tensor for tensor in expected if tensor.requires_grad)
        self._owner = owner
        self._weights: set[int] = set()
        self._direct: set[int] = set()  # Hidden code takes these, and would not see a stand-in.
        self._used_again: set[int] = set()
        self.used: Tensors = {}
        self.stand_ins: Tensors = {}  # By the id of the tensor that each stands for.
        # Autograd's graph has them as its inputs from now on, so no other can be added.
        self.are_final = False
        # Those that get a gradient. The weights of layers come first, and hold so many values.
        self.tensors: list[Tensor] = []
        self.weight_count = 0

    def leaves(self) -> list[Tensor]:
        """What a stage is differentiated by, for each of `tensors`."""
        return [self.stand_ins.get(id(tensor), tensor) for tensor in self.tensors]

    def note(self, record: Callable[[], Recording], recording: Recording, survey: Survey) -> bool:
        """Adds what `recording` uses, and says whether that has changed `tensors` or `leaves`.

        `record` makes the same recording again, with the present stand-ins.
        """
        found = self._found_in(record, recording, survey)
        self._used_again |= found.keys()
        new = [tensor for key, tensor in found.items() if key not in self.used]
        for tensor in new:
            if self.are_final:
                self._refuse_change(tensor, "uses {}, which it did not use in the solve")
            if tensor.is_complex():
                name = name_of(tensor, self._owner)
                raise UsageError(f"costate has no gradient for {name}, which is complex.")
        self.used |= found
        self._weights |= survey.weights
        changed = bool(new)
        while True:
            if self._add_stand_ins():
                recording = record()
            bypassed = reached(recording, self.used).keys() & self.stand_ins.keys()
            if not bypassed:
                break
            changed = True
            self._direct |= bypassed
            self.stand_ins = {k: own for k, own in self.stand_ins.items() if k not in bypassed}
        if changed or self.are_final:
            self._require_separable()
        if new:
            chosen = [tensor for tensor in self.used.values() if tensor.numel()]
            self.tensors = sorted(chosen, key=lambda own: id(own) not in self._weights)
            self.weight_count = sum(own.numel() for own in chosen if id(own) in self._weights)
        return changed

    def require_derivatives(self, reached_ids: set[int]) -> None:
        """For fixed steps, whose solver does not look for jumps."""
        for tensor in self.tensors:
            if id(tensor) not in reached_ids:
                raise UsageError(
                    f"func uses {name_of(tensor, self._owner)} only where it has no derivative, as "
                    "in a comparison, so fixed steps would give it a gradient of zero. Use "
                    "adaptive steps and the option 'jump_t', or set 'allow_discontinuous'."
                )

    def begin_backward(self) -> bool:
        """Says whether a hook has been added since the solve, whose graphs would run it."""
        self._used_again.clear()
        for tensor in self.used.values():
            if not tensor.requires_grad:
                self._refuse_change(tensor, "finds {} frozen")
        return self._add_stand_ins()

    def require_all_used_again(self) -> None:
        for key in self.used.keys() - self._used_again:
            self._refuse_change(self.used[key], "no longer uses {}")

    def _refuse_change(self, tensor: Tensor, what: str) -> None:
        raise UsageError(
            f"In the backward pass, func {what.format(name_of(tensor, self._owner))}, so its "
            "gradient would be wrong. The backward pass calls func again, and func must then read "
            "the same tensors as it did in the solve."
        )

    def _add_stand_ins(self) -> bool:
        # Any other may lie behind a computed tensor that has no stand-in.
        for_all = any(not self.used[key].is_leaf for key in self._direct)
        wanted = {
            key: tensor.detach().requires_grad_()
            for key, tensor in self.used.items()
            if (for_all or not tensor.is_leaf or _has_hooks(tensor))
            and key not in self.stand_ins
            and key not in self._direct
        }
        self.stand_ins |= wanted
        return bool(wanted)

    def _require_separable(self) -> None:
        direct = {key: self.used[key] for key in self._direct}
        for key, tensor in direct.items():
            others = {other: own for other, own in direct.items() if other != key}
            if _has_hooks(tensor):
                fault = "so its hook or retain_grad would act at every stage. Remove that."
            elif not tensor.is_leaf and sources([tensor], others).keys() & others.keys():
                fault = "and also one that it was computed from. Compute it inside func."
            else:
                continue
            raise UsageError(
                f"func passes {name_of(tensor, self._owner)} to code that costate cannot see into, "
                f"such as an autograd.Function or torch.func, {fault}"
            )

    def _found_in(
        self, record: Callable[[], Recording], recording: Recording, survey: Survey
    ) -> Tensors:
        known = self._expected | self.used
        ours = by_id(self.stand_ins.values())

        def behind(own: Recording, stops: Tensors) -> Tensors:
            return {k: v for k, v in reached(own, known | stops).items() if k not in ours}

        passed = {key: own for key, own in passed_in(recording).items() if key not in ours}
        found = passed | behind(recording, passed)
        # Hidden code may reach even known tensors only through one that was computed from them.
        first = not self.used and survey.has_hidden_code
        if first or found.keys() - known.keys() or found.keys() - passed.keys() - self.used.keys():
            # Hidden code makes new tensors at each call, but those from outside stay.
            again = record()
            lasting = passed_in(again).keys() | known.keys()
            found = {key: tensor for key, tensor in passed.items() if key in lasting}
            found |= computed_before(recording, again, known | found, self._owner)
            also = behind(again, found)
            found |= {key: own for key, own in behind(recording, found).items() if key in also}
        # Hidden code may use a parameter only in a comparison, which no graph shows.
        return found | self._expected if survey.has_hidden_code else found
