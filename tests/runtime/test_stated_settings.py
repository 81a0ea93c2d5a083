"""`hqs`, and the settings that papers state: an absolute σ, and the starting image."""

import numpy as np
import pytest

from proxedge import ProxedgeError
from proxedge.runtime.protocol import Protocol, fingerprint
from tests.toys import HOST, TRACED, gaussian_model, model_of, run_slices

Y = np.random.default_rng(0).random((6, 8), np.float32)


def shrunk(x, sigma):
    return x / (1 + 5 * sigma)


LEVELLED = model_of(shrunk, kind="denoiser", sigma_range=(0, 1), network_range=(0, 2))


def protocol_of(**method):
    scanner = {"kind": "identity", "noise_std": 0.05}
    method = {"model": "toy"} | method
    return Protocol.from_tables({"scanner": scanner, "image": {"size": [6, 8]}, "method": method})


def solved(model=LEVELLED, engine=HOST, **method):
    return run_slices(protocol_of(**method), Y, model, engine)[0]


@pytest.mark.parametrize("engine", [HOST, TRACED])
@pytest.mark.parametrize("sigma", [None, [0.6, 0.2], [0.5, 0.5, 0.1]])
def test_hqs_is_dpir_s_recurrence(engine, sigma):
    ends = np.divide(sigma, 2) if sigma else (49 / 255, 0.05)  # the network's range is 0 to 2
    x = np.zeros_like(Y)
    for level in ends if len(ends) > 2 else np.geomspace(*ends, 8):
        weight = 0.23 * 0.05**2 / level**2
        x = shrunk((Y + weight * x) / (1 + weight), 2 * level)
    estimate = solved(engine=engine, name="hqs", sigma=sigma, start="zero")
    np.testing.assert_allclose(estimate.image, x, atol=1e-5)
    assert estimate.record["stop"] == "last noise level"


@pytest.mark.parametrize(("start", "x"), [("zero", 0 * Y), ("adjoint", Y)])
def test_pgd_takes_the_level_and_the_start_that_it_is_given(start, x):
    estimate = solved(name="pgd", sigma=0.3, steps=1, warm_up=0, step=0.5, start=start)
    np.testing.assert_allclose(estimate.image, shrunk((x + Y) / 2, 0.3), atol=1e-6)


def test_a_list_gives_each_step_its_level():
    estimate = solved(name="pgd", sigma=[0.8, 0.1, 0.4], step=1)
    np.testing.assert_allclose(estimate.image, shrunk(Y, 0.4), atol=1e-6)
    sampled = solved(gaussian_model(0.5, 0.2), name="diffusion", sigma=[3, 1, 0.1], samples=1)
    assert sampled.record["steps"] == 3


def test_the_usual_start_changes_no_fingerprint():
    def of(**method):
        return protocol_of(name="pgd", **method).resolved().described()

    assert fingerprint(of()) == fingerprint(of(start="direct")) != fingerprint(of(start="zero"))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"name": "pgd", "sigma": 0.1, "strength": 2}, "both sigma and strength"),
        ({"name": "pgd", "sigma": [0.3, 0.2, 0.1], "steps": 5}, "lists 3 levels"),
        ({"name": "admm", "sigma": [0.3, 0.1], "warm_up": 0}, "changes after the warm-up"),
        ({"name": "diffusion", "sigma": [0.1, 0.3]}, "does not fall"),
        ({"name": "diffusion", "sigma": [80, 0.1]}, "for noise levels from"),
        ({"name": "hqs", "sigma": 0}, "sigma"),
    ],
)
def test_levels_that_cannot_be_used_are_refused(method, message):
    with pytest.raises(ProxedgeError, match=message):
        solved(gaussian_model(0.5, 0.2), **method)
