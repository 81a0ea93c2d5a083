import numpy as np
import pytest
import torch
from torch import nn

import proxedge
from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.files.native.models import write_model
from proxedge.runtime.models.network import Network
from proxedge.runtime.models.prior import Prior
from tests.export.networks import Formula
from tests.toys import HOST, small_protocol

MEAN, SPREAD = 0.4, 0.2
BETAS = np.linspace(1e-4, 0.02, 1000)


def posterior_mean(noisy, sigma, mean=MEAN, spread=SPREAD):
    return mean + (noisy - mean) * spread**2 / (spread**2 + sigma**2)


def ideal(prediction, kept=None):
    """The best network for a Gaussian prior, from each convention's own definition."""

    def network(x, t):
        t = t[:, None, None, None]
        if prediction == "edm":
            sigma = (4 * t).exp()
            size = (sigma**2 + 0.25).sqrt()
            clean = posterior_mean(x * size, sigma)
            return (clean - 0.25 / size * x) * size / (0.5 * sigma)
        signal, noise = (1, t) if kept is None else (kept(t).sqrt(), (1 - kept(t)).sqrt())
        clean = posterior_mean(x / signal, noise / signal)
        epsilon = (x - signal * clean) / noise
        v = (signal * epsilon - noise * clean) / (signal**2 + noise**2) ** 0.5
        return {"clean": clean, "noise": epsilon, "score": -epsilon / noise, "v": v}[prediction]

    return Formula(network)


def linear(step):
    """ᾱ, between its steps too."""
    table = torch.tensor(np.cumprod(1 - BETAS), dtype=torch.float32)
    below = step.floor().clamp(max=998)
    return table[below.long()] * (1 + below - step) + table[below.long() + 1] * (step - below)


def cosine(fraction):
    angle = torch.pi / 2 / 1.008
    return (torch.cos((fraction + 0.009) * angle) / np.cos(0.008 * angle)) ** 2


VE = {"schedule": "ve", "sigma_range": (0.01, 5)}
CONVENTIONS = [
    *((name, None, VE) for name in ("noise", "v", "clean", "score")),
    *((name, linear, {"schedule": "vp-linear"}) for name in ("noise", "v", "clean")),
    ("score", linear, {"schedule": BETAS}),
    ("v", cosine, {"schedule": "vp-cosine", "time_scale": 0.001, "sigma_range": (0.02, 50)}),
    ("edm", None, {}),
]


@pytest.mark.parametrize(("prediction", "kept", "options"), CONVENTIONS)
def test_every_convention_becomes_noisy_and_sigma_to_clean(prediction, kept, options):
    model = to_model(
        ideal(prediction, kept), prediction=prediction, network_range=(0, 1), **options
    )
    sigma = np.float32([0.05, 0.3, 2])
    levels = sigma[:, None, None, None]
    noisy = MEAN + levels * np.random.default_rng(0).standard_normal((3, 1, 5, 7), np.float32)
    clean = Network(model, HOST)(noisy, sigma)
    np.testing.assert_allclose(clean, posterior_mean(noisy, levels), atol=5e-4)


@pytest.mark.parametrize("save", [np.save, np.savetxt])
@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_a_file_of_betas_is_its_schedule(tmp_path, save):
    save(file := tmp_path / ("betas.npy" if save is np.save else "betas.txt"), BETAS)
    options = {"prediction": "noise", "network_range": (0, 1)}
    named, read = (to_model(Small(), schedule=each, **options) for each in ("vp-linear", file))
    assert read.digest() == named.digest()


def test_a_network_with_a_table_of_steps_gets_the_nearest_one():
    kept = torch.tensor(np.cumprod(1 - BETAS), dtype=torch.float32)
    module = ideal("noise", lambda step: kept[step])
    model = to_model(module, prediction="noise", schedule="vp-linear", network_range=(0, 1))
    assert model.manifest.provenance["whole_steps"]
    sigma, noisy = (1 / kept[[90]] - 1).sqrt().numpy(), np.ones((1, 1, 4, 4), np.float32)
    clean = Network(model, HOST)(noisy, sigma)
    np.testing.assert_allclose(clean, posterior_mean(1, sigma[0]), atol=1e-5)


def test_model_and_sampler_agree_on_the_value_range(tmp_path):
    images = []
    for low, high in [(0, 1), (-1, 1)]:
        mean, spread = low + (high - low) * MEAN, (high - low) * SPREAD
        module = Formula(
            lambda x, s, m=mean, d=spread: posterior_mean(x, s[:, None, None, None], m, d)
        )
        sigmas = 0.001 * (high - low), high - low
        options = {"prediction": "clean", "schedule": "ve", "sigma_range": sigmas}
        write_model(
            tmp_path / f"{low}.onnx", to_model(module, network_range=(low, high), **options)
        )
        protocol = small_protocol("diffusion", model=str(tmp_path / f"{low}.onnx"), steps=4)
        images.append(proxedge.reconstruct_array(np.ones((12, 48)), protocol=protocol).image)
    np.testing.assert_allclose(*images, atol=0.1)
    assert np.ptp(images[0]) > 100
    with pytest.raises(ProxedgeError, match=r"does not declare the range.*--network-range"):
        to_model(module, **options)


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.down, self.up = nn.Conv2d(1, 32, 4, 2, 1), nn.Conv2d(32, 1, 3, padding=1)
        self.middle = nn.Conv2d(32, 32, 3, padding=1)

    def forward(self, x, step):
        h = self.middle(nn.functional.silu(self.down(x) + step[:, None, None, None] / 1000))
        return x + self.up(nn.functional.interpolate(h.relu(), scale_factor=2.0))


def test_the_guidance_gradient_is_not_frozen_and_shares_the_weights():
    options = {"prediction": "noise", "schedule": "vp-linear", "network_range": (-1, 1)}
    model, plain = (to_model(Small(), vjp=vjp, **options) for vjp in (True, False))
    assert (model.manifest.vjp, plain.manifest.vjp, model.manifest.multiple) == (True, False, 2)
    assert len(model.to_bytes()) < len(plain.to_bytes()) + 5000
    prior, rng = Prior(model, (9, 13), HOST), np.random.default_rng(0)
    sigma = np.full((1, 1, 1), 0.3, np.float32)
    cotangent, *points = rng.standard_normal((3, 1, 9, 13), np.float32)
    answers = [prior.pull_back(x, sigma, cotangent) for x in points]
    for x, answer in zip(points, answers, strict=True):
        step = 0.003 * answer
        slope = np.vdot(prior(x + step, sigma) - prior(x - step, sigma), cotangent) / 2
        assert slope == pytest.approx(np.vdot(answer, step), rel=1e-3)
    assert np.abs(answers[0] - answers[1]).max() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "diffusion"}, "Give --prediction"),
        ({"prediction": "noise"}, "--schedule"),
        ({"prediction": "epsilon"}, "--prediction cannot be 'epsilon'.*'noise'"),
        ({"prediction": "noise", "schedule": "ve"}, "Give --sigma-range"),
        ({"prediction": "noise", "schedule": "linear"}, "not ve, vp-linear"),
        ({"prediction": "noise", "schedule": np.cumprod(1 - BETAS)}, "List the β"),
        ({"prediction": "edm", "sigma": 0.1}, "--sigma does not apply"),
        ({"sigma": 0.1}, "noise level, give --sigma-range.*time, give --prediction"),
    ],
)
def test_an_incomplete_convention_is_refused(options, message):
    with pytest.raises(ProxedgeError, match=message):
        to_model(Small(), network_range=(0, 1), **options)
