"""Each rule of differentiation against autograd, on sizes that tracing never saw."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as f

from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.export.gradients import RULES
from proxedge.runtime.models.network import Network
from tests.toys import HOST


class Branches(nn.Module):
    """The sum of several branches, each of which gets 16 channels and may return any shape."""

    def __init__(self, *branches):
        super().__init__()
        self.lift = nn.Conv2d(1, 16, 1)
        self.branches = branches
        self.layers = nn.ModuleList(b for b in branches if isinstance(b, nn.Module))

    def forward(self, x):
        h = self.lift(x)
        return sum(branch(h).sin().flatten(1).mean(1) for branch in self.branches)


def normalisations():
    layers = [nn.GroupNorm(4, 16), nn.BatchNorm2d(16), nn.InstanceNorm2d(16, affine=True)]
    for layer in layers:
        nn.init.normal_(layer.weight)
    layers[1].running_var.uniform_(0.5, 2)
    shifted = [nn.Sequential(nn.Tanh(), layer) for layer in layers]
    return [*shifted, lambda h: f.layer_norm(h.permute(0, 2, 3, 1), [16])]


def attention(h):
    tokens = f.avg_pool2d(h, 8).flatten(2).transpose(1, 2)[:, None]
    return f.scaled_dot_product_attention(tokens, 2 * tokens, tokens.cos())


def gram(h):
    mean = h.mean((2, 3))
    return torch.addmm(mean, mean, torch.eye(16) + 0.1, alpha=0.5, beta=2)


CASES = {
    "smooth": lambda: [
        *(nn.Softplus(5), nn.Sigmoid(), nn.Tanh(), nn.SiLU(), nn.GELU(), nn.GELU("tanh")),
        *(nn.ELU(0.5), nn.CELU(0.5), nn.Mish(), torch.exp, torch.cos, torch.neg),
        lambda h: (h**2 + 1).sqrt() - (h**2 + 2).log() + (h**2 + 1).rsqrt() + 2**h,
        lambda h: h / (1 + h.square()) + (2 + h.sin()).reciprocal() + h.double().float(),
    ],
    "kinked": lambda: [
        *(nn.ReLU(), nn.LeakyReLU(0.2), nn.PReLU(16), nn.SELU(), torch.abs),
        lambda h: h.clamp(-0.2, 0.3) + torch.maximum(h, h**2) + torch.minimum(h, -h.cos()),
        lambda h: torch.where(h > 0, h**2, -h),
    ],
    "reductions": lambda: [
        lambda h: h * h.mean((2, 3), keepdim=True) + h.sum(1, keepdim=True),
        lambda h: h.norm(dim=1) + h.logsumexp(1) + h.softmax(1)[:, 3],
        lambda h: h[:, :1].expand_as(h) * h,
        nn.AdaptiveAvgPool2d(1),
    ],
    "normalisations": normalisations,
    "convolutions": lambda: [
        *(
            nn.Conv2d(16, 2, 3, padding=1),
            nn.Conv2d(16, 2, (1, 4)),
            nn.Conv2d(16, 2, 3, dilation=2),
        ),
        *(nn.Conv2d(16, 2, 3, 2, 1), nn.Conv2d(16, 2, 4, 2, 1), nn.Conv2d(16, 2, 2, 2)),
        *(nn.Conv2d(16, 2, 5, 3), nn.Conv2d(16, 2, 1, 2), nn.Conv2d(16, 2, 3, (2, 1), 2)),
        *(nn.Conv2d(16, 4, 3, 2, groups=4), nn.Conv2d(16, 2, 4, padding="same")),
        nn.ConvTranspose2d(16, 2, 3, 2, 1, output_padding=1),
    ],
    "padding": lambda: [
        *(
            nn.Conv2d(16, 2, 3, padding=1, padding_mode=m)
            for m in ("reflect", "replicate", "circular")
        ),
        lambda h: f.pad(h, (1, 2, -1, 0), value=0.5),
    ],
    "resampling": lambda: [
        *(nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=1.5, mode="bicubic")),
        *(
            nn.Upsample((9, 7), mode="bilinear"),
            nn.Upsample((9, 7), mode="bilinear", align_corners=True),
        ),
        *(
            nn.AvgPool2d(2),
            nn.AvgPool2d(3, 2, 1),
            nn.AvgPool2d((3, 2), 2, 1, count_include_pad=False),
        ),
        nn.Sequential(nn.PixelShuffle(2), nn.Conv2d(4, 2, 3)),
    ],
    "slices": lambda: [
        lambda h: h[..., 1:, :-1] - h[..., :-1, 1:],
        lambda h: h[:, 1::3, ::2].flip(3) * h[:, 2:3, ::2] + h[:, [1, 1, -1, 0, 2], ::2],
        lambda h: torch.cat([h.chunk(4, 1)[2], 2 * h, h[:, -1].unsqueeze(1)], 1),
        lambda h: h.split([3, 9, 4], 1)[1].roll(2, 3),
        lambda h: h.reshape(h.shape[0], -1, 1).squeeze(2).squeeze(1),
    ],
    "products": lambda: [
        *(attention, gram),
        lambda h: torch.einsum("bchw,bdhw->bcd", h, h.cos()) / 1000,
        lambda h: h.permute(0, 2, 3, 1) @ torch.linspace(-1, 1, 16),
        lambda h: torch.eye(16).flip(0) @ h.flatten(2),
    ],
}
UNIT = {"network_range": (0, 1), "sigma": 0.1, "kind": "denoiser"}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("case", "tile"), [*((case, None) for case in CASES), ("convolutions", (19, 26))]
)
@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_a_derived_gradient_is_autograd_s(case, tile, monkeypatch):
    # These potentials are random, and one's gradient happens to look like a noise predictor.
    monkeypatch.setattr("proxedge.export.describing.check_denoising", lambda *_: None)
    torch.manual_seed(0)
    module = Branches(*CASES[case]()).eval()
    network = Network(to_model(module, tile=tile, **UNIT), HOST)
    x = torch.rand(2, 1, *(tile or (21, 26)), requires_grad=True)
    (expected,) = torch.autograd.grad(module(x).sum(), x)
    np.testing.assert_allclose(
        network(x.detach().numpy()), expected, atol=2e-5 * expected.abs().max()
    )


@pytest.mark.parametrize(
    ("branch", "message"),
    [
        (nn.MaxPool2d(2), r"gradient of MaxPool is not supported.*layers\.0 \(test_gradients"),
        (lambda h: h.cumsum(1), "gradient of CumSum"),
        (lambda h: torch.fft.rfft2(h).abs(), "gradient of DFT"),
        (lambda h: h * h.detach(), "differs from PyTorch"),
    ],
)
def test_an_unsupported_operation_is_named(branch, message, capfd):
    with pytest.raises(ProxedgeError, match=message):
        to_model(Branches(branch), **UNIT)
    assert capfd.readouterr().out == ""


def test_the_docs_list_every_rule(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "reference" / "models.md").read_text("utf-8")
    assert [op for op in RULES if f"`{op}`" not in page] == []
