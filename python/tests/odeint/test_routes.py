"""Which dynamics run natively, and that both routes give autograd's gradient."""

import functools
import random

import costate
import pytest
import torch
from costate.torch import odeint, route_of
from reference import assert_close, results, rk4
from torch import nn
from torch.nn import functional


class Field(nn.Module):
    def __init__(self, formula, *layers):
        super().__init__()
        self.formula, self.layers, self.calls = formula, nn.ModuleList(layers), 0

    def forward(self, t, y):
        self.calls += 1
        return self.formula(t, y, *self.layers)


def mlp(inputs=3, activation=nn.Tanh, bias=True):
    return nn.Sequential(nn.Linear(inputs, 8, bias), activation(), nn.Linear(8, 3, bias))


def plain(t, y, net):
    return net(y)


def residual(t, y, first, norm, block, last):
    angles = t * torch.tensor([1.0, 3.0])
    h = first(torch.cat([y, torch.cat([angles.sin(), angles.cos()]).expand(len(y), -1)], 1))
    h = h + block(norm(h))
    return last(h)


def timed_image(t, y, first, norm, last):
    return last(norm(first(torch.cat([torch.ones_like(y[:, :1]) * t, y], 1))).tanh())


ROWS = (5, 3)
NATIVE = {
    "tanh": (lambda: Field(plain, mlp()), ROWS),
    "one row": (lambda: Field(plain, mlp(activation=nn.Softplus, bias=False)), (3,)),
    "more axes": (lambda: Field(plain, mlp(activation=nn.SiLU)), (4, 2, 3)),
    "gelu": (lambda: Field(plain, mlp(activation=nn.GELU)), ROWS),
    "sigmoid": (lambda: Field(plain, mlp(activation=nn.Sigmoid)), ROWS),
    "matrix": (
        lambda: Field(lambda t, y, a: -0.5 * (y @ a.weight) + a.bias, nn.Linear(3, 3)),
        ROWS,
    ),
    "tied": (lambda: Field(lambda t, y, a: a(a(y).tanh()), nn.Linear(3, 3)), ROWS),
    "weight norm": (
        lambda: Field(plain, nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))),
        ROWS,
    ),
    "time first": (
        lambda: Field(lambda t, y, f: f(torch.cat([2 * t.expand(len(y), 1), y], -1)), mlp(4)),
        ROWS,
    ),
    "context": (
        lambda: Field(
            lambda t, y, f, e: f(torch.cat([e.weight, y], 1)), mlp(5), nn.Embedding(5, 2)
        ),
        ROWS,
    ),
    "residual": (
        lambda: Field(residual, nn.Linear(7, 3), nn.LayerNorm(3), mlp(), nn.Linear(3, 3)),
        ROWS,
    ),
    "image": (
        lambda: Field(
            timed_image, nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.Conv2d(4, 2, 1)
        ),
        (3, 2, 4, 4),
    ),
}
CALLBACK = {
    "pow": lambda t, y, f: f(y**3),
    "mean": lambda t, y, f: f(y - y.mean(0)),
    "settings": lambda t, y, f: functional.softplus(f(y), beta=2),
    "two branches": lambda t, y, f: f(y) + f(y.tanh()),
    "gt": lambda t, y, f: f(y) if t > 5 else -f(y),
    "depends on t": lambda t, y, f: f(y) * t,
}
TIMES = [0.2, 0.5, 0.9]


@pytest.mark.parametrize("name", NATIVE)
def test_networks_run_natively_and_agree_on_both_routes(name):
    make, shape = NATIVE[name]
    func, y0, t = make(), torch.randn(shape), torch.tensor(TIMES)
    assert route_of(func, y0, t) == ("native", "")
    weights = list(func.parameters())
    expected = results(rk4, func, y0, t, weights)
    func.calls = 0
    assert_close(results(odeint, func, y0, t, weights), expected, 1e-5)
    assert func.calls == 1
    through_python = functools.partial(odeint, options={"route": "callback"})
    assert_close(results(through_python, func, y0, t, weights), expected, 1e-5)


@pytest.mark.parametrize("cause", CALLBACK)
def test_other_dynamics_say_why_they_are_called_back(cause):
    func, y0, t = Field(CALLBACK[cause], mlp()), torch.randn(ROWS), torch.tensor(TIMES[::-1])
    route = route_of(func, y0, t)
    assert route.name == "callback"
    assert cause in route.reason
    with pytest.raises(costate.UsageError, match=cause):
        odeint(func, y0, t, options={"route": "native"})
    weights = list(func.parameters())
    assert_close(results(odeint, func, y0, t, weights), results(rk4, func, y0, t, weights), 1e-5)


@pytest.mark.parametrize("route", ["native", "callback"])
@pytest.mark.parametrize("strategy", ["checkpointed", "discrete", "backsolve"])
def test_every_strategy_in_float(route, strategy):
    func, y0, t = Field(plain, mlp()), torch.randn(ROWS), torch.tensor(TIMES)
    expected = results(rk4, func, y0, t, list(func.parameters()))
    solve = functools.partial(odeint, options={"route": route, "strategy": strategy})
    found = results(solve, func.float(), y0.float(), t.float(), list(func.parameters()))
    assert {result.dtype for result in found} == {torch.float32}
    assert_close(found, expected, 1e-4)


def test_what_a_recording_cannot_show_is_not_taken_natively():
    def aliased(t, y, a):
        h = a(y)
        h.view(-1, 3).tanh_()  # This changes h too.
        return h

    for formula, cause in [
        (
            lambda t, y, a: a(y) + torch.func.grad(torch.sin)(t),
            "it has code that cannot be recorded",
        ),
        (aliased, "it changes a view in place"),
        (lambda t, y, a: a(y) * torch.rand(()), "it draws random numbers"),
        (lambda t, y, a: a(y) * random.random(), "its translation gives other values than it does"),
    ]:
        route = route_of(Field(formula, nn.Linear(3, 3)), torch.randn(ROWS), torch.tensor(TIMES))
        assert route == ("callback", cause)


def test_a_module_that_changes_is_translated_again():
    func, y0, t = Field(plain, mlp()), torch.randn(ROWS), torch.tensor(TIMES)
    odeint(func, y0, t)
    func.layers[0][1] = nn.ELU()
    assert_close([odeint(func, y0, t)], [rk4(func, y0, t)], 1e-5)


def test_a_change_in_python_is_seen_by_the_next_solve():
    rates, hooked = torch.tensor([1.0, 3.0]), []
    func = Field(lambda t, y, f: f(torch.cat([y, (t * rates).sin().expand(5, -1)], 1)), mlp(5))
    first = func.layers[0][0]
    y0, t = torch.randn(ROWS), torch.tensor(TIMES)
    for change in [
        lambda: None,
        lambda: rates.data.mul_(2),
        lambda: first.weight.data.neg_(),
        lambda: setattr(first, "bias", nn.Parameter(torch.ones(8))),
        lambda: hooked.append(first.register_forward_hook(lambda layer, x, h: 2 * h)),
        lambda: first.weight.data.neg_(),
        lambda: hooked[0].remove(),
    ]:
        change()
        for _ in range(2):
            assert_close([odeint(func, y0, t)], [rk4(func, y0, t)], 1e-5)


def test_a_derivative_of_its_own_is_kept():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, bar: -bar)

    func = Field(lambda t, y, f: f(Reversed.apply(y)), mlp())
    y0, t = torch.randn(ROWS), torch.tensor(TIMES)
    assert_close(results(odeint, func, y0, t)[:2], results(rk4, func, y0, t)[:2], 1e-5)


def test_the_callback_gets_the_whole_batch_in_the_solvers_memory():
    seen = []

    def func(t, y):
        with torch._C.DisableTorchFunction():  # A look at y's memory would count as a branch.
            seen.append((y.shape, y.untyped_storage().resizable()))
        return -y * y

    counts = []
    for rows in (1, 300):
        seen.clear()
        y0 = torch.ones(rows, 2, requires_grad=True)
        odeint(func, y0, torch.tensor([0.0, 1.0])).sum().backward()
        assert {shape for shape, _ in seen} == {y0.shape}
        # PyTorch cannot resize memory that it has been lent.
        assert not seen[-1][1]
        counts.append(len(seen))
    assert counts[0] == counts[1]


def test_the_native_route_gives_the_same_bits_on_any_number_of_threads():
    func, y0, t = Field(plain, mlp()), torch.randn(500, 3), torch.tensor(TIMES)
    threads, found = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        found.append(results(odeint, func, y0, t, list(func.parameters())))
    torch.set_num_threads(threads)
    assert all(map(torch.equal, *found))
