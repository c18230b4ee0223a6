"""torchdiffeq's arguments: states, methods, options, events and errors."""

import math

import costate
import numpy as np
import pytest
import torch
from costate.torch import odeint, odeint_adjoint, odeint_event
from torch import nn


def decay(t, y):
    return -y


def test_tuple_states_keep_their_shapes():
    a, b = torch.ones(2, 3, requires_grad=True), torch.tensor(0.0, requires_grad=True)
    t = torch.tensor([0.0, 1.0, 2.0], requires_grad=True)
    first, second = odeint(lambda t, y: (-y[0], y[0].sum()), (a, b), t, rtol=(1e-8, 1e-9))
    assert (first.shape, second.shape) == ((3, 2, 3), (3,))
    second[-1].backward()
    rate = 6 * math.exp(-2)
    assert second[-1].item() == pytest.approx(6 - rate)
    assert a.grad.flatten().tolist() == pytest.approx([1 - math.exp(-2)] * 6)
    assert t.grad.tolist() == pytest.approx([-rate, 0, rate], 1e-5)


@pytest.mark.parametrize("method", ["tsit5", "bosh3", "adaptive_heun", "dop853", "cash_karp"])
def test_adaptive_methods(method):
    y = odeint(decay, torch.ones(1), torch.tensor([1.0, 0.0]), method=method)
    assert y[-1].item() == pytest.approx(math.e, 1e-5)


@pytest.mark.parametrize("method, order", [("euler", 1), ("midpoint", 2), ("heun2", 2), ("rk4", 4)])
def test_fixed_steps_are_differentiated_exactly(method, order):
    def factor(h):
        return sum((-h) ** k / math.factorial(k) for k in range(order + 1))

    y0, t = torch.ones(1, requires_grad=True), torch.tensor([0.0, 0.25, 1.0])
    for options, exact in [
        (None, factor(0.25) * factor(0.75)),
        ({"step_size": 0.4}, factor(0.4) ** 2 * factor(0.2)),
        ({"grid_constructor": lambda f, y0, t: torch.linspace(0, 1, 3)}, factor(0.5) ** 2),
    ]:
        y = odeint(decay, y0, t, method=method, options=options)[-1]
        assert [y.item(), torch.autograd.grad(y, y0)[0].item()] == pytest.approx([exact] * 2, 1e-12)


@pytest.mark.parametrize(
    "arguments, name",
    [
        ({"method": "dopri8"}, "dopri8"),
        ({"method": "implicit_adams"}, "implicit_adams"),
        ({"options": {"safety": 0.8}}, "safety"),
        ({"options": {"min_step": 0.1}}, "min_step"),
        ({"options": {"step_size": 0.1}}, "step_size"),
        ({"method": "rk4", "options": {"perturb": True}}, "perturb"),
        ({"adjoint_method": "rk4"}, "adjoint_method"),
        ({"adjoint_options": {"norm": abs}}, "norm"),
        ({"adjoint_options": {"max_step": 0.1}}, "max_step"),
    ],
)
def test_what_costate_lacks_is_refused_by_name(arguments, name):
    with pytest.raises(costate.UsageError, match=name):
        odeint_adjoint(decay, torch.ones(1), torch.tensor([0.0, 1.0]), **arguments)


def test_a_callback_of_steps_is_refused():
    func = nn.Identity()
    func.callback_step = print
    with pytest.raises(costate.UsageError, match="callback_step"):
        odeint(func, torch.ones(1), torch.tensor([0.0, 1.0]))


@pytest.mark.parametrize("solver", [{}, {"method": "rk4", "options": {"step_size": 0.03}}])
def test_an_event_moves_with_everything_that_decides_it(solver):
    height, gravity, floor, start = values = [
        torch.tensor(value, requires_grad=True) for value in (5.0, 8.0, 1.0, 2.0)
    ]
    time, (_, speed) = odeint_event(
        lambda t, y: (y[1], -gravity),
        (height, torch.tensor(0.0)),
        start,
        event_fn=lambda t, y: torch.stack([y[0] - floor, t - 100]),
        **solver,
    )
    fall = torch.sqrt(2 * (height - floor) / gravity)
    for found, exact in [(time, start + fall), (speed[-1], 0 * start - gravity * fall)]:
        torch.testing.assert_close(found, exact)
        torch.testing.assert_close(
            *(torch.autograd.grad(own, values, retain_graph=True) for own in (found, exact))
        )


def test_an_event_backward_in_time_and_one_that_never_comes():
    start, y0 = torch.tensor(0.0), torch.ones(1)
    time, _ = odeint_event(decay, y0, start, event_fn=lambda t, y: y - 2, reverse_time=True)
    assert time.item() == pytest.approx(-math.log(2), 1e-6)
    with pytest.raises(costate.SolveError) as failure:
        odeint_event(decay, y0, start, event_fn=lambda t, y: y - 2, options={"max_num_steps": 30})
    assert failure.value.status == "never_stopped"


def test_failures_have_their_classes_and_a_users_exception_is_unchanged():
    with pytest.raises(costate.SolveError) as failure:
        odeint(lambda t, y: y * y, torch.ones(1), torch.tensor([0.0, 2.0]))
    assert (failure.value.status, failure.value.time) == ("blow_up", pytest.approx(1, 1e-4))
    with pytest.raises(costate.UsageError, match="mask for dropout"):
        odeint(lambda t, y: nn.functional.dropout(y), torch.ones(50), torch.tensor([0.0, 1.0]))
    with pytest.raises(costate.UsageError, match=r"shape \(2,\) for a y of \(3,\)"):
        odeint(lambda t, y: y[:2], torch.ones(3), torch.tensor([0.0, 1.0]))

    own, limit = KeyError("mine"), 0.5

    def func(t, y):
        if t > limit:
            raise own
        return -y

    y0, t = torch.ones(1, requires_grad=True), torch.tensor([0.0, 1.0])
    with pytest.raises(KeyError) as forward:
        odeint(func, y0, t)
    limit = 2
    y = odeint(func, y0, t)
    limit = 0.5
    with pytest.raises(KeyError) as backward:
        y.sum().backward()
    assert forward.value is backward.value is own


def test_dynamics_may_keep_or_change_their_argument():
    kept = []

    def keeping(t, y):
        kept.append((t, y, y.clone()))
        return -y

    y0, t = torch.ones(2, requires_grad=True), torch.tensor([0.0, 1.0])
    for func in (keeping, lambda t, y: y.mul_(-1)):
        y = odeint(func, y0, t)[-1].sum()
        assert torch.autograd.grad(y, y0)[0].tolist() == pytest.approx([1 / math.e] * 2, 1e-6)
    assert all(torch.equal(y, copy) for _, y, copy in kept)


def test_dynamics_may_use_numpy_for_what_needs_no_gradient():
    k, t = torch.tensor(2.0, requires_grad=True), torch.tensor([0.0, 1.0])
    y = odeint(lambda t, y: k * np.interp(t, [0, 1], [0, 3]), torch.zeros(()), t)[-1]
    assert torch.autograd.grad(y, k)[0].item() == pytest.approx(1.5)
    y = odeint(lambda t, y: torch.from_numpy(-y.numpy()), torch.ones(1), t)[-1]
    assert y.item() == pytest.approx(1 / math.e, 1e-6)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_solves_without_a_graph(mode):
    layer = nn.Linear(2, 2, bias=False)
    y0, t = torch.randn(4, 2), torch.tensor([0.0, 1.0])
    exact = y0 @ torch.matrix_exp(layer.weight.detach()).T
    for route in ("native", "callback"):
        with mode():
            y = odeint(lambda t, y: layer(y), y0, t, options={"route": route})
        assert not y.requires_grad
        torch.testing.assert_close(y[-1], exact, rtol=0, atol=1e-6)
