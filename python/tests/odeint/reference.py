"""Classical Runge-Kutta steps that autograd differentiates, which share nothing with costate."""

import torch


def rk4(func, y0, t, steps=40):
    path = [y0]
    for start, end in zip(t[:-1], t[1:], strict=True):
        y, h = path[-1], (end - start) / steps
        for k in range(steps):
            s = start + k * h
            a = func(s, y)
            b = func(s + h / 2, y + h / 2 * a)
            c = func(s + h / 2, y + h / 2 * b)
            y = y + h / 6 * (a + 2 * b + 2 * c + func(s + h, y + h * c))
        path.append(y)
    return torch.stack(path)


def results(solve, func, y0, t, others=()):
    """The path, and the gradient of a loss on it by y0, t and the other tensors."""
    y0, t = y0.clone().requires_grad_(), t.clone().requires_grad_()
    path = solve(func, y0, t)
    loss = (path * torch.linspace(-1, 2, path.numel()).view(path.shape).to(path)).sin().sum()
    return [path, *torch.autograd.grad(loss, [y0, t, *others], retain_graph=True)]


def assert_close(found, expected, tolerance):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert (one - other).abs().max() <= tolerance * other.abs().max() + 1e-12
