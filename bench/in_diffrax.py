"""The workloads in JAX, compiled whole."""

import os
from collections.abc import Callable
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from problem import RESIDUAL_BLOCKS, RESIDUAL_FREQUENCIES, Arrays, Problem, Step, layers_of

# By default JAX takes most of a GPU's memory, which the other libraries need too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# It would also multiply in TF32, which neither of the others does.
jax.config.update("jax_default_matmul_precision", "highest")

STRATEGIES = ("checkpoint", "backsolve")
Solve = Callable[..., diffrax.Solution]
Dynamics = Callable[[Array, Array, Arrays], Array]
COMPILED: dict[object, jax.stages.Compiled] = {}


def has_gpu() -> bool:
    return bool(jax.default_backend() == "gpu")


def flow_loss(weights: Arrays, inputs: Arrays, softplus: bool, solve: Solve) -> Array:
    """The mean negative log density, without its constant."""
    x = inputs["x"]
    activate = jax.nn.softplus if softplus else jnp.tanh
    if "noise" in inputs:
        vectors = [inputs["noise"]]
    else:
        vectors = [np.broadcast_to(unit, x.shape) for unit in np.eye(x.shape[1], dtype=x.dtype)]

    def dynamics(t: Array, state: tuple[Array, Array], weights: Arrays) -> tuple[Array, Array]:
        def network(h: Array) -> Array:
            for index, layer in enumerate(layers_of(weights)):
                matrix, bias, gate_weight, gate_bias, shift = layer
                gate = jax.nn.sigmoid(gate_weight[:, 0] * t + gate_bias)
                h = ((activate(h) if index else h) @ matrix.T + bias) * gate + shift[:, 0] * t
            return h

        slope, along = jax.linearize(network, state[0])
        return slope, sum(jnp.sum(along(jnp.asarray(v)) * v, axis=1) for v in vectors)

    start = (x, jnp.zeros(len(x)))
    path, log_det = solve(dynamics, start, weights, diffrax.SaveAt(t1=True)).ys
    return jnp.mean(jnp.sum(path[0] ** 2, axis=1) / 2 - log_det[0])


def linear(weights: Arrays, name: str, h: Array) -> Array:
    return h @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def spiral_network(_: Array, y: Array, weights: Arrays) -> Array:
    return linear(weights, "2", jnp.tanh(linear(weights, "0", y)))


def residual_network(t: Array, y: Array, weights: Arrays) -> Array:
    def norm(name: str, h: Array) -> Array:
        standard = jax.nn.standardize(h, epsilon=1e-5)
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def gelu(h: Array) -> Array:
        # jax.nn.gelu's exact form calls erfc, which is slower than erf.
        return h / 2 * (1 + jax.lax.erf(h * 0.5**0.5))

    angles = t * jnp.asarray(RESIDUAL_FREQUENCIES)
    features = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)])
    h = linear(weights, "input", jnp.concatenate([y, jnp.tile(features, (len(y), 1))], axis=1))
    for block in RESIDUAL_BLOCKS:
        inner = gelu(linear(weights, f"{block}.up", norm(f"{block}.norm", h)))
        h = h + linear(weights, f"{block}.down", inner)
    return linear(weights, "output", norm("norm", h))


def path_loss(dynamics: Dynamics, weights: Arrays, inputs: Arrays, solve: Solve) -> Array:
    target = inputs["target"]
    save = diffrax.SaveAt(ts=inputs["times"][-len(target) :])
    return jnp.mean((solve(dynamics, inputs["y0"], weights, save).ys - target) ** 2)


def loss_at(problem: Problem, strategy: str) -> Callable[[Arrays, Arrays, Array], Array]:
    """The loss of weights and inputs. The tolerance is an argument, so it is compiled once."""

    def solve(
        tolerance: Array,
        dynamics: Callable[..., object],
        y0: object,
        weights: Arrays,
        save: diffrax.SaveAt,
    ) -> diffrax.Solution:
        # With a checkpoint for every step that these solves take, nothing is computed again.
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=64)
        if strategy == "backsolve":
            backward = diffrax.PIDController(
                tolerance, tolerance, norm=diffrax.adjoint_rms_seminorm
            )
            adjoint = diffrax.BacksolveAdjoint(stepsize_controller=backward)
        return diffrax.diffeqsolve(
            diffrax.ODETerm(dynamics),
            diffrax.Dopri5(),
            t0=0.0,
            t1=1.0,
            dt0=None,
            y0=y0,
            args=weights,
            saveat=save,
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            adjoint=adjoint,
            max_steps=256,
        )

    def loss(weights: Arrays, inputs: Arrays, tolerance: Array) -> Array:
        if problem.fits_paths:
            network = spiral_network if problem.name == "spiral" else residual_network
            return path_loss(network, weights, inputs, partial(solve, tolerance))
        softplus = problem.uses_softplus
        return flow_loss(weights, inputs | constants, softplus, partial(solve, tolerance))

    # The backward solve's dynamics cannot refer to a traced value.
    constants = {name: values for name, values in problem.inputs.items() if name == "noise"}
    return loss


def prepare(problem: Problem, strategy: str, tolerance: float, on_gpu: bool) -> Step:
    device = jax.devices("gpu" if on_gpu else "cpu")[0]
    arguments = jax.device_put((problem.weights, problem.inputs, np.float32(tolerance)), device)
    key = (problem.name, strategy, device, *(values.shape for values in problem.inputs.values()))
    if key not in COMPILED:
        differentiate = jax.jit(jax.value_and_grad(loss_at(problem, strategy)))
        COMPILED[key] = differentiate.lower(*arguments).compile()
    compiled = COMPILED[key]

    def step() -> Arrays:
        gradient: Arrays = jax.block_until_ready(compiled(*arguments))[1]
        return gradient

    return step
