"""The small stiff problems in Diffrax's Kvaerno5, with each row's own steps, on every core."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from compare import Timing
from jax import Array
from numpy.typing import NDArray

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

Values: TypeAlias = NDArray[np.float64]
ATOL_OVER_RTOL = 1e-4
CHECKED_ROWS = 32


def robertson(_: Array, y: Array, k: Array) -> Array:
    first, second = k[0] * y[0] - k[2] * y[1] * y[2], k[1] * y[1] ** 2
    return jnp.stack([-first, first - second, second])


def hires(_: Array, y: Array, k: Array) -> Array:
    binding = k[0] * y[5] * y[7]
    return jnp.stack(
        [
            -k[1] * y[0] + 0.43 * y[1] + k[2] * y[2] + 0.0007,
            k[1] * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            k[2] * y[1] + k[1] * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -binding + 0.69 * y[3] + k[1] * y[4] - 0.43 * y[5] + 0.69 * y[6],
            binding - 1.81 * y[6],
            1.81 * y[6] - binding,
        ]
    )


class Solver:
    """`problem` is what bench_stiff prints. Its gradient by three rates is in forward mode."""

    def __init__(self, name: str, problem: dict[str, list[float]], gradient: bool) -> None:
        times, rates, weights = (jnp.array(problem[key]) for key in ("times", "rates", "weights"))
        self.y0 = np.reshape(problem["y0"], (-1, len(weights)))
        self.exact = np.array(problem["gradient" if gradient else "states"])
        self.gradient = gradient
        self.threads = min(len(os.sched_getaffinity(0)), len(self.y0))
        self.pool = ThreadPoolExecutor(self.threads)

        def states(k: Array, y0: Array, rtol: Array) -> Array:
            return diffrax.diffeqsolve(
                diffrax.ODETerm({"robertson": robertson, "hires": hires}[name]),
                diffrax.Kvaerno5(),
                t0=times[0],
                t1=times[-1],
                dt0=None,
                y0=y0,
                args=k,
                saveat=diffrax.SaveAt(ts=times[1:]),
                stepsize_controller=diffrax.PIDController(rtol, ATOL_OVER_RTOL * rtol),
                adjoint=diffrax.ForwardMode(),
                max_steps=20_000,
                throw=False,
            ).ys

        def result(y0: Array, rtol: Array) -> Array:
            if not gradient:
                return states(rates, y0, rtol)
            return rates * jax.jacfwd(lambda k: (states(k, y0, rtol) @ weights).sum())(rates)

        # A single row needs no vmap, whose loops would slow it.
        one = len(self.y0) == 1
        self.solve = jax.jit(
            (lambda y0, rtol: result(y0[0], rtol)[None]) if one else jax.vmap(result, (0, None))
        )

    def run(self, y0: Values, tolerance: float) -> Values:
        """Each thread takes its rows in batches of the size that is checked."""
        batches = np.split(y0, max(1, len(y0) // CHECKED_ROWS))
        spread = self.pool.map if len(batches) > 1 else map
        return np.concatenate(
            [*spread(lambda rows: np.asarray(self.solve(rows, tolerance)), batches)]
        )

    def error(self, tolerance: float) -> float:
        found = self.run(self.y0[:CHECKED_ROWS], tolerance)
        if self.gradient:
            return float(np.linalg.norm(found.sum(0) - self.exact) / np.linalg.norm(self.exact))
        return float(np.max(np.abs(found.ravel() - self.exact) / (np.abs(self.exact) + 1e-5)))

    def time(self, tolerance: float) -> Timing:
        seconds: list[float] = []
        while sum(seconds) < 0.2:
            start = time.perf_counter()
            self.run(self.y0, tolerance)
            seconds.append(time.perf_counter() - start)
        return Timing(statistics.median(seconds), self.error(tolerance))
