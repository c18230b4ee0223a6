"""Times the workload lorenz in Diffrax, with each row's own steps, on JAX's default device."""

import argparse
import statistics
import time
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

jax.config.update("jax_enable_x64", True)


def slope(_: Array, y: Array, rho: Array) -> Array:
    return jnp.stack([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def final_state(solver: diffrax.AbstractSolver, tolerance: float, rho: Array) -> Array:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(slope),
        solver,
        t0=0.0,
        t1=1.0,
        dt0=None,
        y0=jnp.array([1.0, 0.0, 0.0]),
        args=rho,
        stepsize_controller=diffrax.PIDController(tolerance, tolerance),
        adjoint=diffrax.ForwardMode(),  # A plain loop, which keeps nothing for a gradient.
    ).ys[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1 << 21)
    rhos = np.linspace(0, 21, parser.parse_args().rows)
    solve = jax.jit(jax.vmap(partial(final_state, diffrax.Dopri5(), 1e-8)))

    # As in costate, the rows come from the host and the results go back to it.
    ends = np.asarray(solve(rhos))
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        np.asarray(solve(rhos))
        seconds.append(time.perf_counter() - start)

    every = max(1, len(rhos) // 1024)
    exact = jax.jit(jax.vmap(partial(final_state, diffrax.Dopri8(), 1e-13)))(rhos[::every])
    error = np.linalg.norm(ends[::every] - exact) / np.linalg.norm(exact)
    print(
        f"Diffrax on the {jax.default_backend()}, {len(rhos)} rows: "
        f"{1e3 * statistics.median(seconds):.4g} ms, error {error:.1e}"
    )


if __name__ == "__main__":
    main()
