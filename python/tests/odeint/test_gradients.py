"""Gradients that other libraries get wrong or lose, against closed forms."""

import copy
import math

import costate
import pytest
import torch
from costate.torch import odeint, odeint_adjoint
from torch import nn

UNIT = [0.0, 1.0]


class Formula(nn.Module):
    def __init__(self, formula, k):
        super().__init__()
        self.formula, self.k = formula, nn.Parameter(torch.tensor(k))

    def forward(self, t, y):
        return self.formula(t, y, self.k)


def heat(t, y, k):
    return k * len(y) ** 2 * (y.roll(1) - 2 * y + y.roll(-1))


def epidemic(t, y, k):
    return torch.stack([-k * y[0] * y[1], k * y[0] * y[1] - 0.1 * y[1]])


def hill(t, y, k):
    return torch.stack([k - y[0], y[0] ** 2.5 / (0.5**2.5 + y[0] ** 2.5) - y[1]])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("case", ["heat 48", "heat 64", "epidemic", "hill"])
def test_ordinary_problems_are_right_with_the_defaults(case, dtype):
    if case.startswith("heat"):
        n = int(case[-2:])
        y0 = 0.5 + 0.25 * torch.sin(2 * math.pi * torch.arange(n) / n)
        rate = 4 * (n * math.sin(math.pi / n)) ** 2
        exact = -0.3 * rate * n / 32 * math.exp(-0.06 * rate)
        func, end, loss = Formula(heat, 0.1), 0.3, lambda y: y.square().sum() / 2
    elif case == "epidemic":  # This and the next are from SciPy's DOP853 at 1e-12.
        func, y0, end, exact = Formula(epidemic, 0.5), torch.tensor([1, 1e-7]), 45, -0.2331029765
    else:
        func, y0, end, exact = Formula(hill, 1.0), torch.zeros(2), 3, 0.38071838
    y = odeint_adjoint(func.to(dtype), y0.to(dtype), torch.tensor([0, end], dtype=dtype))[-1]
    (loss(y) if case.startswith("heat") else y[1]).backward()
    assert func.k.grad.item() == pytest.approx(exact, rel=1e-5 if dtype == torch.float64 else 1e-3)


def decay_gradient(func, *, parameter, solve=odeint_adjoint, **options):
    """That of y(1) from y(0) = 1."""
    y = solve(func, torch.ones(1), torch.tensor(UNIT), **options)[-1]
    return torch.autograd.grad(y, parameter)[0].item()


def hidden(k, y):
    """Like an extension in C++, it cannot be recorded."""
    with torch._C.DisableTorchFunction():
        return -k * y


def test_a_tensor_that_is_not_listed_gets_its_gradient():
    k = torch.tensor(0.5, requires_grad=True)
    double = 2 * k
    cases = [
        (lambda t, y: -k * y, -math.exp(-0.5)),
        (lambda t, y: -double * y, -2 * math.exp(-1)),
        (lambda t, y: -(double + k) * y, -3 * math.exp(-1.5)),  # No path may count twice.
        (lambda t, y: -k * y if t > 0.5 else 0 * y, -0.5 * math.exp(-0.25)),
        (lambda t, y: hidden(k, y), -math.exp(-0.5)),
        (lambda t, y: hidden(double, y) - y, -2 * math.exp(-2)),
        (lambda t, y: y @ -k.view(1, 1), -math.exp(-0.5)),
    ]
    for func, exact in cases:
        y = odeint_adjoint(func, torch.ones(1), torch.tensor(UNIT), adjoint_params=())[-1]
        assert torch.autograd.grad(y, k, retain_graph=True)[0].item() == pytest.approx(exact, 1e-4)


def test_a_tensor_that_is_swapped_before_the_backward_pass_is_named():
    func = Formula(lambda t, y, k: -k * y * func.rate, 1.0)
    func.rate = torch.tensor(0.5, requires_grad=True)
    y = odeint(func, torch.ones(1), torch.tensor(UNIT))
    func.rate = torch.tensor(0.5, requires_grad=True)
    with pytest.raises(costate.UsageError, match="the tensor 'rate'"):
        y.sum().backward()


def test_a_tensor_that_is_detached_before_the_backward_pass_is_named():
    func = Formula(lambda t, y, k: -k * y * func.rate, 1.0)
    func.rate = 0.5 * torch.ones((), requires_grad=True)
    y = odeint(func, torch.ones(1), torch.tensor(UNIT))
    func.rate = func.rate.detach()
    with pytest.raises(costate.UsageError, match=r"no longer uses the tensor of shape \(\)"):
        y.sum().backward()


@pytest.mark.parametrize("solver", [{}, {"method": "rk4", "options": {"step_size": 0.05}}])
def test_hooks_act_once_and_a_computed_tensor_gets_its_own_gradient(solver):
    k = torch.tensor(0.25, requires_grad=True)
    triple = 3 * k
    y = odeint(lambda t, y: -(triple + k) * y, torch.ones(1), torch.tensor(UNIT), **solver)[-1]
    triple.retain_grad()
    k.register_hook(lambda bar: bar / 10)
    y.backward()
    assert [triple.grad.item(), k.grad.item()] == pytest.approx([-1 / math.e, -0.4 / math.e], 1e-5)


def test_a_chain_of_solves_that_capture_each_other_costs_their_sum():
    k, calls = torch.tensor(0.5, requires_grad=True), []
    y = torch.ones(1)
    for _ in range(6):
        y = odeint(lambda t, y, u=k * y: calls.append(t) or u - k * 0 * y, y, torch.tensor(UNIT))[
            -1
        ]
    forward = len(calls)
    y.backward()
    assert k.grad.item() == pytest.approx(6 * 1.5**5)  # Of (1 + k)^6.
    assert len(calls) < 10 * forward


@pytest.mark.parametrize("form", ["returned", "vmap", "beside its source"])
def test_a_computed_tensor_gets_its_gradient_through_hidden_code(form):
    k = torch.tensor([0.5], requires_grad=True)
    h = 2 * k
    func, exact = {
        "returned": (lambda t, y: h, 1),
        "vmap": (lambda t, y: torch.vmap(torch.mul)(y, h), math.e),
        "beside its source": (lambda t, y: hidden(h, y) + 2 * k * y, -1),
    }[form]
    y = odeint(func, torch.ones(1), torch.tensor(UNIT))[-1]
    assert torch.autograd.grad(y + h, h)[0].item() == pytest.approx(1 + exact, abs=1e-5)


def test_one_sample_that_decays_is_resolved_beside_the_others():
    k = torch.tensor([0.1] * 255 + [35.0], dtype=torch.float32, requires_grad=True)
    y = odeint(lambda t, y: -k * y, torch.ones_like(k), torch.tensor(UNIT))[-1]
    assert torch.autograd.grad(y.log().sum(), k)[0].tolist() == pytest.approx([-1] * 256, 1e-2)


def test_a_pulse_in_a_state_that_starts_at_rest_is_found():
    def gate(t, y, k):
        pulse = torch.sigmoid(1000 * (y[0] - 3)) * torch.sigmoid(1000 * (3.3 - y[0]))
        return torch.stack([t, k * pulse])

    func = Formula(gate, 1.0)
    odeint(func, torch.zeros(2), torch.tensor([0.0, 4.0]))[-1, 1].backward()
    assert func.k.grad.item() == pytest.approx(math.sqrt(6.6) - math.sqrt(6), 1e-4)


def test_rounding_near_an_equilibrium_is_no_jump():
    func = Formula(lambda t, y, k: k - k * y.exp(), 1.1).float()
    y = odeint(func, torch.ones(1, dtype=torch.float32), torch.tensor([0.0, 1.0, 30.0]))
    y[1].backward()
    u = (1 - 1 / math.e) * math.exp(-1.1)  # y = -log(1 - u).
    assert func.k.grad.item() == pytest.approx(-u / (1 - u), 1e-4)


def test_a_branch_on_a_shape_is_followed():
    rates = [torch.tensor(rate, requires_grad=True) for rate in (1.0, 2.0)]
    knots = torch.tensor([0.25])
    y = odeint(lambda t, y: rates[len(knots[knots <= t])], torch.zeros(()), torch.tensor(UNIT))[-1]
    assert torch.stack(torch.autograd.grad(y, rates)).tolist() == pytest.approx([0.25, 0.75], 1e-4)


def test_a_cotangent_that_has_overflowed_gives_nan():
    func = Formula(lambda t, y, k: -k * y, 1.0)
    (math.inf * odeint(func, torch.ones(1), torch.tensor(UNIT))[-1]).backward()
    assert func.k.grad.isnan()


def test_dynamics_that_change_before_the_backward_pass_are_refused():
    factor = 1
    func = Formula(lambda t, y, k: -factor * k * y, 1.0)
    y = odeint(func, torch.ones(1), torch.tensor(UNIT))
    factor = 2
    with pytest.raises(costate.UsageError, match="does not solve as it did before"):
        y.sum().backward()


def test_fixed_steps_keep_their_graphs_as_backpropagation_does():
    factor = 1
    func = Formula(lambda t, y, k: -factor * k * y, 0.5)
    y = odeint(func, torch.ones(1), torch.tensor([0.0, 0.5, 1.0]), method="euler")[-1]
    factor = 2
    y.backward()
    assert func.k.grad.item() == pytest.approx(-0.75, 1e-12)  # Of (1 - k / 2)^2.


def test_a_trained_jump_is_refused_until_it_is_declared():
    func = Formula(lambda t, y, k: -y * (t > k), 0.3)
    with pytest.raises(costate.SolveError, match="'jump_t'") as failure:
        decay_gradient(func, parameter=func.k)
    assert failure.value.status == "discontinuous"
    found = decay_gradient(func, parameter=func.k, options={"jump_t": [func.k]})
    assert found == pytest.approx(math.exp(-0.7), 1e-6)
    with pytest.raises(costate.UsageError, match="the tensor 'k' .* only where it has no deriv"):
        decay_gradient(func, parameter=func.k, method="rk4")


@pytest.mark.parametrize(
    "pulse",
    [
        lambda t: torch.exp(-(((t - 0.6) / 0.005) ** 2)) / (0.005 * math.sqrt(math.pi)),
        lambda t: 50 * (torch.sigmoid(3000 * (t - 0.6)) - torch.sigmoid(3000 * (t - 0.62))),
        lambda t: 2500 * (torch.relu(t - 0.6) - 2 * torch.relu(t - 0.62) + torch.relu(t - 0.64)),
    ],
)
def test_a_short_pulse_is_not_stepped_over(pulse):
    func = Formula(lambda t, y, k: k * pulse(t), 2.0)
    assert decay_gradient(func, parameter=func.k) == pytest.approx(1, 1e-4)


def test_dynamics_may_take_derivatives_themselves():
    def force(t, y, k):
        with torch.enable_grad():
            y = y.requires_grad_()
            return -torch.autograd.grad((k * y**2 / 2).sum(), y, create_graph=True)[0]

    func = Formula(force, 0.5)
    assert decay_gradient(func, parameter=func.k) == pytest.approx(-math.exp(-0.5), 1e-5)


def test_a_second_derivative_is_an_error_and_not_zero():
    y0 = torch.ones(1, requires_grad=True)
    y = odeint(lambda t, y: -y * y, y0, torch.tensor(UNIT))[-1]
    (first,) = torch.autograd.grad(y, y0, create_graph=True)
    assert first.item() == pytest.approx(0.25, 1e-5)
    with pytest.raises(costate.UsageError, match="first derivatives only"):
        (first + y0).backward()


class Block(nn.Module):
    """Its dynamics are a network, or with `cubed` one that must be called back."""

    def __init__(self, cubed):
        super().__init__()
        self.cubed = cubed
        self.net = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 2))

    def forward(self, t, y):
        return self.net(y**3 if self.cubed else y)


class Model(nn.Module):
    def __init__(self, cubed):
        super().__init__()
        self.block = Block(cubed)

    def forward(self, x):
        return odeint_adjoint(self.block, x, torch.tensor(UNIT))[-1].square().mean()


def gradients_of(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([own.grad.flatten() for own in model.parameters()])


@pytest.mark.parametrize("cubed", [False, True])
def test_a_replica_gets_the_gradient_of_the_plain_module(cubed, monkeypatch):
    from torch.nn.parallel import _functions, replicate

    # PyTorch's own replicate(), with copies on the CPU for those that it would make on GPUs.
    monkeypatch.setattr(
        _functions.Broadcast, "apply", lambda devices, *tensors: [own.clone() for own in tensors]
    )
    model, x = Model(cubed), torch.randn(8, 2)
    replica = replicate(model, [0])[0]
    assert not list(replica.parameters())
    expected = gradients_of(model, model(x))
    assert expected.abs().min() > 0
    assert torch.equal(gradients_of(model, replica(x)), expected)


@pytest.mark.parametrize("cubed", [False, True])
def test_checkpointing_and_compiling_change_no_gradient(cubed):
    from torch.utils.checkpoint import checkpoint

    model, x = Model(cubed), torch.randn(8, 2)
    saving = gradients_of(model, checkpoint(model, x, use_reentrant=False))
    assert torch.equal(saving, gradients_of(model, model(x)))
    assert torch.equal(saving, gradients_of(model, torch.compile(model, backend="eager")(x)))


def train_on_rank(rank, models, x, folder):
    torch.set_default_dtype(torch.float64)
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2
    )
    found = []
    for model in copy.deepcopy(models):
        wrapped = nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # The second step fails if the first left out a parameter.
            gradients = gradients_of(model, wrapped(x.chunk(2)[rank]))
        found.append(gradients)
    torch.save(found, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_get_the_gradient_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    models, x = [Model(False), Model(True)], torch.randn(8, 2)
    torch.multiprocessing.spawn(train_on_rank, (models, x, tmp_path), nprocs=2)
    expected = [gradients_of(model, model(x)) for model in models]
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=0, atol=1e-6)
