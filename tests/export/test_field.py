"""The smallest network with each habit of the field's own code."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from examples.lpn_128 import Eager
from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.runtime.models.manifest import FORMAT
from proxedge.runtime.models.network import Network
from proxedge.runtime.models.prior import Prior
from tests.export.networks import Convex, Formula, assert_same_answers
from tests.toys import HOST

UNIT = {"network_range": (0, 1), "sigma": 0.1}
LEVELLED = {"network_range": (0, 1), "sigma_range": (0, 0.2)}


class PadsIfItMust(nn.Module):
    def __init__(self, step=2):
        super().__init__()
        self.down, self.up = nn.Conv2d(1, 4, step, step), nn.ConvTranspose2d(4, 1, step, step)

    def forward(self, x):
        (rows, columns), step = x.shape[2:], self.down.stride[0]
        if rows % step or columns % step:
            x = functional.pad(x, (0, -columns % step, 0, -rows % step))
        return (x + self.up(self.down(x)))[..., :rows, :columns]


class KeepsConstants(nn.Conv2d):
    """It recasts a plain attribute, reads a buffer in Python, and clips its weights."""

    def __init__(self):
        super().__init__(1, 1, 3, padding=1)
        self.mean, self.gain = torch.ones(1, 1, 1, 1), nn.Buffer(torch.tensor(0.7))

    def forward(self, x):
        self.mean = self.mean.type_as(x)
        self.weight.data = self.weight.data.clamp(min=0)
        return super().forward(x - self.mean) * (self.gain.item() if self.gain > 0 else 1)


class RepeatsAFilter(nn.Conv2d):
    def __init__(self):
        super().__init__(1, 4, 1)
        self.taps = nn.Buffer(torch.rand(1, 1, 3, 3))

    def forward(self, x):
        h = functional.conv2d(super().forward(x), self.taps.tile([4, 1, 1, 1]), groups=4, padding=1)
        return h.mean(1, keepdim=True)


class GradientStep(Convex):
    def forward(self, x):
        with torch.enable_grad():
            x = x.requires_grad_()
            smooth = self.first(x).tanh().mean(1, keepdim=True)
            return smooth + torch.autograd.grad(smooth, x, x - smooth, create_graph=True)[0]


pytestmark = pytest.mark.filterwarnings("ignore:.*does not denoise")


def counts_its_batch(x):
    return torch.stack([x[index].tanh() for index in range(len(x))])


def attends_on_three_axes(x):
    rows = x[:, 0]
    return functional.scaled_dot_product_attention(rows, rows, rows, is_causal=True)[:, None]


@pytest.mark.parametrize(
    ("build", "multiple", "batch"),
    [
        (PadsIfItMust, 2, None),
        (lambda: nn.Sequential(nn.Conv2d(1, 4, 7, 7), nn.ConvTranspose2d(4, 1, 7, 7)), 7, None),
        (KeepsConstants, 1, None),
        (RepeatsAFilter, 1, None),
        (GradientStep, 1, None),
        (lambda: Formula(attends_on_three_axes), 1, None),
        (lambda: Formula(counts_its_batch), 1, 1),
        (lambda: Formula(lambda x: x - x.mean()), 1, 1),
    ],
)
def test_it_exports_unchanged_for_any_size(build, multiple, batch):
    module = build()
    model = to_model(module, **UNIT)
    manifest = model.manifest
    assert (manifest.multiple, manifest.batch, manifest.tile) == (multiple, batch, None)
    assert_same_answers(model, module, (3, 1, 14, 28))


def test_a_size_that_the_code_freezes_becomes_a_tile():
    module = Formula(lambda x: x * torch.from_numpy(np.hanning(int(x.shape[3]))).float())
    with pytest.warns(UserWarning, match="tiles of 128 × 128"):
        assert_same_answers(to_model(module, **UNIT), module, (2, 1, 128, 128))


def test_a_fixed_size_is_found():
    module = nn.Sequential(nn.Flatten(), nn.Linear(400, 400), nn.Unflatten(1, (1, 20, 20)))
    module.img_size = 20
    with pytest.warns(UserWarning, match="only 20 × 20"):
        assert to_model(module, **UNIT).manifest.tile == (20, 20)


def test_a_forward_that_differentiates_its_potential_is_an_lpn():
    module = Eager("lpn_mnist", 1, 4, 10, 0.01)
    with pytest.warns(UserWarning, match="only 28 × 28"):
        model = to_model(module, **UNIT)
    assert model.manifest.kind == "lpn"
    assert_same_answers(model, module, (2, 1, 28, 28))
    x = torch.rand(2, 1, 28, 28)
    np.testing.assert_allclose(Network(model, HOST)(x.numpy(), output=1), module.potential(x), 1e-5)


class Recomputed(torch.autograd.Function):
    """Gradient checkpointing by hand, which asks for its weights' slopes too."""

    @staticmethod
    def forward(context, layer, x, *weights):
        context.kept = layer, x, weights
        with torch.no_grad():
            return layer(x)

    @staticmethod
    def backward(context, cotangent):
        layer, x, weights = context.kept
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return None, *torch.autograd.grad(layer(x), (x, *weights), cotangent)


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 1, 1)

    def forward(self, x, step):
        h = Recomputed.apply(self.first, x, *self.first.parameters())
        h = checkpoint(torch.sin, h + step[:, None, None, None] / 1000, use_reentrant=True)
        return checkpoint(self.second, h, use_reentrant=False)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_gradient_checkpointing_is_seen_through():
    options = {"prediction": "noise", "schedule": "vp-linear", "network_range": (-1, 1)}
    model = to_model(Checkpointed().requires_grad_(False), vjp=True, **options)
    assert model.manifest.vjp
    assert model.manifest.checks["parity"].holds


def shrunk(x, level):
    return x / (1 + 5 * level)


TAKES_A_LEVEL = {
    "vector": lambda x, s: shrunk(x, s.view(len(x), 1, 1, 1)),
    "column": shrunk,
    "map": lambda x, s: shrunk(*torch.cat([x, s], 1).chunk(2, 1)),
    "channel": lambda x: shrunk(x[:, :1], x[:, 1, None]),
}


@pytest.mark.parametrize("form", TAKES_A_LEVEL)
def test_a_denoiser_keeps_its_noise_level(form):
    model = to_model(Formula(TAKES_A_LEVEL[form]), **LEVELLED)
    assert (model.manifest.kind, model.manifest.format) == ("denoiser", FORMAT)
    x, sigma = np.ones((3, 5, 7), np.float32), np.float32([0.01, 0.2, 0.8]).reshape(3, 1, 1)
    expected = shrunk(x, np.minimum(sigma, 0.2))  # above its range, the image is scaled down
    np.testing.assert_allclose(Prior(model, (5, 7), HOST)(x, sigma), expected, 1e-5)


def test_a_second_argument_that_is_named_sigma_is_found():
    class Named(nn.Module):
        def forward(self, x, sigma):
            return shrunk(x, sigma)

    with pytest.warns(UserWarning, match="assumed to know 0 to 0.1"):
        assert to_model(Named(), **UNIT).manifest.sigma_range == (0, 0.1)
    with pytest.raises(ProxedgeError, match="does not depend on its noise level"):
        to_model(Formula(lambda x, sigma: 2 * x), **LEVELLED)
