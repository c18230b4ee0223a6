"""A flow as one of PyTorch's distributions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from .._columns import conditions_for
from .._errors import UsageError
from .._flow import Flow
from ._autograd import attach


class FlowDistribution(Distribution):
    """The density of a fitted `costate.Flow`. Its weights are constants to PyTorch.

    Args:
        flow: The flow.
        conditions: For a flow that has some, an array, a tensor or a data frame. Each of its rows
            gives one distribution of the batch.
        options: As for `Flow.score_samples`, such as `rtol=1e-4`.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real_vector

    def __init__(self, flow: Flow, conditions: Any = None, **options: Any) -> None:
        if isinstance(conditions, Tensor):
            if conditions.requires_grad:
                raise UsageError("A flow has no gradient by its `conditions`. Detach them.")
            conditions = conditions.cpu().numpy()
        self.flow, self.options = flow, options
        model = flow._model(flow.precision)
        wanted = conditions is not None or model.conditions > 0
        self._given = conditions_for(model, conditions) if wanted else None
        batch = () if self._given is None else (len(self._given.values),)
        super().__init__(torch.Size(batch), torch.Size([flow.n_features_in_]), validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density of each row. It has a first derivative by `value`."""
        if value.shape[-1:] != self.event_shape or not value.is_floating_point():
            raise UsageError(
                f"log_prob takes real rows of {self.event_shape[0]} values, but was given "
                f"{value.dtype} of the shape {tuple(value.shape)}."
            )
        shape = torch.broadcast_shapes(value.shape[:-1], self.batch_shape)
        x = value.expand(*shape, -1)
        rows = x.detach().reshape(-1, *self.event_shape).to("cpu", torch.float64).numpy()
        given = self._given
        if given is not None:
            given = given.rows(torch.arange(len(given.values)).expand(shape).reshape(-1).numpy())
        wants_gradient = x.requires_grad and torch.is_grad_enabled()
        found = torch.from_numpy(self.flow._score(rows, given, self.options, wants_gradient)).to(x)

        def pull_back(bar: Tensor) -> list[Tensor]:
            return [bar.unsqueeze(-1) * found[:, 1:].reshape(x.shape)]

        return attach([found[:, 0].reshape(shape).clone()], pull_back, [x])[0]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws rows. Their seed comes from PyTorch's generator, so each call gives others.

        They have PyTorch's default type, or float64 if the precision is "double".
        """
        count = torch.Size(sample_shape).numel()
        seed = int(torch.randint(2**62, ()))
        rows = self.flow.sample(count, self._given, **(self.options | {"seed": seed}))
        drawn = torch.from_numpy(rows).view(-1, count, *self.event_shape).transpose(0, 1)
        shape = (*sample_shape, *self.batch_shape, *self.event_shape)
        in_double = self.options.get("precision", self.flow.precision) == "double"
        dtype = torch.float64 if in_double else torch.get_default_dtype()
        return drawn.reshape(shape).to(torch.get_default_device(), dtype)
