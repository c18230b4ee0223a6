import costate
import numpy as np
import pytest
import torch
from costate.torch import FlowDistribution


@pytest.fixture(scope="module")
def flow():
    random = np.random.default_rng(0)
    shift = random.uniform(-3, 3, (1000, 1))
    x = shift + random.normal(size=(1000, 2))
    return costate.Flow(iters=200, devices="cpu", precision="double", verbose=False).fit(x, shift)


def test_log_prob_has_the_gradient_of_finite_differences(flow):
    density = FlowDistribution(flow, torch.tensor([[-2.0], [0.0], [2.0]]))
    x = torch.randn(2, 3, 2, requires_grad=True)
    scores = flow.score_samples(x.detach().view(6, 2), [-2, 0, 2] * 2)
    assert density.log_prob(x).flatten().tolist() == pytest.approx(scores, abs=1e-7)
    assert torch.autograd.gradcheck(density.log_prob, x, eps=1e-3, atol=1e-4)
    assert density.log_prob(x[0, 0]).shape == (3,)


def test_samples_follow_their_conditions_and_pytorchs_seed(flow):
    density = FlowDistribution(flow, [[-2], [2]])
    drawn = density.sample((20, 25))
    assert drawn.shape == (20, 25, 2, 2)
    assert drawn.mean((0, 1, 3)).tolist() == pytest.approx([-2, 2], abs=0.3)
    assert not torch.equal(density.sample((20, 25)), drawn)
    torch.manual_seed(0)
    assert torch.equal(density.sample((20, 25)), drawn)


def test_conditions_that_need_a_gradient_are_refused(flow):
    with pytest.raises(costate.UsageError, match="`conditions`"):
        FlowDistribution(flow, torch.zeros(1, 1, requires_grad=True))
