import pytest
import torch

from proxedge.export.training.lpn import FrameLPN, FrozenLPN


@pytest.fixture(params=[0.0, 0.5])
def network(request):
    """The constraints must hold for any parameters, not only for trained ones."""
    torch.manual_seed(0)
    network = FrameLPN(0.05).requires_grad_(False)
    for parameter in network.parameters():
        parameter += request.param * torch.randn_like(parameter)
    return network


def test_the_exported_form_is_the_trained_one_and_the_gradient_of_its_potential(network):
    x = (0.1 * torch.randn(2, 1, 12, 20)).requires_grad_()
    prox, potential = network.frozen()(x)
    torch.testing.assert_close(prox, network(x), atol=1e-6, rtol=0)
    torch.testing.assert_close(prox, torch.autograd.grad(potential.sum(), x)[0], atol=1e-6, rtol=0)
    assert (prox - x).abs().max() > 1e-3


def test_a_colour_frame_is_tight_too():
    network = FrameLPN(0.05, colours=3, groups=8).requires_grad_(False)
    network.filters += 0.3 * torch.randn_like(network.filters)
    x = 0.1 * torch.randn(2, 3, 12, 20)
    torch.testing.assert_close(network.frozen()(x)[0], network(x), atol=1e-6, rtol=0)
    assert all(check.holds for check in network.frozen().proofs().values())


@pytest.mark.parametrize("size", [0.01, 0.1, 100])
def test_the_potential_is_strongly_convex_and_grows_slowly(network, size):
    frozen = network.frozen().double()
    x = size * torch.randn(1, 1, 8, 12, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(lambda x: frozen(x)[0], x).view(96, 96)
    assert torch.linalg.eigvalsh(jacobian).min() > 1e-3
    assert frozen(x)[1] < 0.99995 * x.square().sum() / 2
    assert all(check.holds for check in frozen.proofs().values())


@pytest.mark.parametrize("broken", ["frame", "members"])
def test_a_broken_premise_fails_the_proof(network, broken):
    weights = network.weights()
    getattr(weights, broken).mul_(-1.01)
    assert not FrozenLPN(weights).proofs()["convex"].holds
