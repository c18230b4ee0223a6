"""scikit-learn's mixture and zuko's spline flow, each fitted on one thread for given CPU seconds.

Each holds out a tenth of the training rows to choose by, and returns the mean negative log density
of the test rows.
"""

import copy
import math
import time
import warnings
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
import zuko
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

Rows: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Prepared:
    """Standardised rows, and the mean log Jacobian that takes a density back to the data."""

    rows: Rows
    log_jacobian: float


def prepare(training: Rows, test: Rows, logarithms: bool) -> list[Prepared]:
    """The rows to fit, those held out, and the test rows."""
    shuffled = np.random.default_rng(0).permutation(training)
    parts = [*np.split(shuffled, [len(shuffled) - len(shuffled) // 10]), test]
    # asinh is a logarithm above its scale, and also takes a zero.
    scale = np.median(np.abs(training), axis=0) / 30
    mapped = [np.arcsinh(part / scale) if logarithms else part for part in parts]
    mean, deviation = mapped[0].mean(0), mapped[0].std(0)
    return [
        Prepared(
            (y - mean) / deviation,
            -np.log(deviation * (np.hypot(x, scale) if logarithms else np.ones_like(x)))
            .sum(1)
            .mean(),
        )
        for x, y in zip(parts, mapped, strict=True)
    ]


def mixture(training: Rows, test: Rows, seconds: float) -> float:
    """Tries ever more components, with logarithms and without, until the time is spent."""
    threadpool_limits(1)
    warnings.simplefilter("ignore", ConvergenceWarning)
    end = time.process_time() + seconds
    choices = [prepare(training, test, logarithms) for logarithms in (False, True)]
    scores = []
    components = 1
    while time.process_time() < end and components <= len(training) // 10:
        for fitted, *others in choices:
            model = GaussianMixture(components, random_state=0).fit(fitted.rows)
            scores.append([model.score(part.rows) + part.log_jacobian for part in others])
        components = math.ceil(1.5 * components)
    return -float(max(scores)[1])


def spline_flow(training: Rows, test: Rows, seconds: float) -> float:
    """Anneals Adam's rate over the time, and keeps the best of fifty checks."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    parts = prepare(training, test, logarithms=False)
    fitted, held_out, tested = (torch.tensor(part.rows, dtype=torch.float32) for part in parts)
    flow = zuko.flows.NSF(training.shape[1], transforms=3, hidden_features=(128, 128))
    optimizer = torch.optim.Adam(flow.parameters(), fused=True)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def loss_of(rows: torch.Tensor) -> float:
        return -float(flow().log_prob(rows).mean())

    best, least = copy.deepcopy(flow.state_dict()), math.inf
    start = time.process_time()
    for check in range(1, 51):
        while (share := (time.process_time() - start) / seconds) < check / 50:
            optimizer.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * share))
            optimizer.zero_grad()
            (-flow().log_prob(fitted[torch.randint(len(fitted), (256,))]).mean()).backward()
            torch.nn.utils.clip_grad_norm_(flow.parameters(), 1, foreach=True)
            optimizer.step()
        if (loss := loss_of(held_out)) < least:
            best, least = copy.deepcopy(flow.state_dict()), loss
    flow.load_state_dict(best)
    return float(loss_of(tested) - parts[2].log_jacobian)
