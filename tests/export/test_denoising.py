"""A network that returns the noise is never exported as one that returns the image."""

import warnings

import numpy as np
import pytest
import torch
from torch.nn import functional

from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.runtime.models.network import Network
from tests.export.networks import Formula
from tests.toys import HOST

UNIT = {"network_range": (0, 1), "sigma": 0.1}
LEVELLED = {"network_range": (0, 255), "sigma_range": (0, 50)}
DIFFUSION = {"network_range": (-1, 1), "schedule": "ve", "sigma_range": (0.01, 10)}


def blur(x):
    return functional.conv2d(functional.pad(x, (1,) * 4, "replicate"), torch.ones(1, 1, 3, 3) / 9)


def noise(x, sigma=None):
    return x - blur(x) if sigma is None else (x - blur(x)) * (1 + 1e-4 * sigma.view(-1, 1, 1, 1))


@pytest.mark.parametrize(
    ("function", "options", "remedy"),
    [
        (noise, UNIT, "--kind denoiser --prediction noise"),
        (noise, LEVELLED, "--kind denoiser --prediction noise"),
        (lambda x: -noise(x), UNIT, "another sign or scale"),
        (lambda x: 10 * noise(x), UNIT, "another sign or scale"),
        (blur, UNIT | {"prediction": "noise"}, "Leave out --prediction"),
        (noise, DIFFUSION | {"prediction": "clean"}, "Check --prediction"),
        (lambda x: noise(x).square().sum((1, 2, 3)) / 2, UNIT, "½‖x‖² − g"),
    ],
)
def test_an_answer_that_is_the_noise_is_refused(function, options, remedy):
    with pytest.raises(ProxedgeError, match=f"returns the noise.*{remedy}"):
        to_model(Formula(function), **options)


@pytest.mark.parametrize("options", [UNIT, LEVELLED | {"kind": "denoiser"}])
def test_a_declared_noise_predictor_gives_the_image(options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*does not denoise")
        model = to_model(Formula(noise), prediction="noise", **options)
    x = torch.rand(2, 1, 9, 12)
    levels = [np.float32([1, 1])] if "sigma_range" in options else []
    assert model.manifest.kind == "denoiser"
    np.testing.assert_allclose(Network(model, HOST)(x.numpy(), *levels), blur(x), atol=2e-4)


def test_a_network_that_adds_noise_gets_a_warning():
    with pytest.warns(UserWarning, match=r"does not denoise.* 1.9\d* times"):
        to_model(Formula(lambda x: x + noise(x)), **UNIT)
