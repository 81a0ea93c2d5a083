from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

from proxedge import ProxedgeError
from proxedge.runtime.linear.masks import fixed_uniform
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from tests.runtime.operators.battery import PROTOCOLS
from tests.toys import HOST, TRACED, gaussian_model, phantoms, run_slices

IMAGES = np.maximum(phantoms(6, 32) / 2000 + 0.5, 0)
SCANNERS = {
    "blur": {"blur_px": 1.0},
    "compressed-sensing": {"rate": 0.3},
    "inpaint": {"missing": 0.4, "hole_px": 3},
    "downsample": {"factor": 2},
    "identity": {},
}
NOT_CT = [name for name, tables in PROTOCOLS.items() if "ct-" not in tables["scanner"]["kind"]]


def protocol(kind, image=None, **scanner):
    return Protocol.from_tables({"scanner": {"kind": kind, **scanner}, "image": image or {}})


def scan_of(data, **fields):
    return Scan(Stack.of(np.asarray(data, np.float32)), "measurements", **fields)


def results(scan, given, model=None, engine=HOST, /, **method):
    method = Protocol.from_tables({"scanner": {"kind": "identity"}, "method": method}).method
    return run_slices(replace(given, method=method), scan, model, engine)


def error(scan, given, model=None, /, **method):
    images = [one.image for one in results(scan, given, model, **method)]
    return np.sqrt(np.mean(np.square(images - np.asarray(scan.truth))))


@pytest.mark.parametrize("kind", SCANNERS)
def test_the_priors_beat_the_direct_image(kind, lpn):
    given = protocol(kind, noise_std=40, **SCANNERS[kind])
    radius = np.hypot(*(np.indices((80, 80)) - 37))
    scan = simulate_scan(resample(1000.0 * (radius[None] < 28) - 1000, (40, 40)), "HU", given)
    direct = error(scan, given, name="direct")
    assert error(scan, given, name="tv") < 0.95 * direct
    assert error(scan, given, lpn, name="pgd", model="ct-lpn") < 0.95 * direct


@pytest.mark.parametrize("kind", SCANNERS)
def test_the_direct_image_of_a_smooth_picture_is_close(kind):
    rows, columns = np.indices((32, 40)) / 32
    picture = np.stack([2 + np.cos(3 * rows + k) * np.sin(2 * columns) for k in range(3)])
    given = protocol(kind, **SCANNERS[kind])
    assert error(simulate_scan(picture[None], "image", given), given, name="direct") < 0.02


@pytest.mark.parametrize("kind", SCANNERS)
def test_colour_channels_are_measured_alike(kind):
    given = protocol(kind, **SCANNERS[kind])
    grey, colour = (simulate_scan(x, "image", given) for x in (IMAGES[:3], IMAGES[None, :3]))
    assert colour.image["channels"] == 3
    assert "channels" not in grey.image
    np.testing.assert_allclose(np.ravel(colour.data), np.ravel(grey.data), atol=1e-5)


@pytest.mark.parametrize("name", NOT_CT)
@pytest.mark.parametrize("method", ["tv", "admm", "diffusion"])
def test_a_traced_reconstruction_matches_numpy(name, method, lpn):
    given = Protocol.from_tables(PROTOCOLS[name])
    colour = given.image.channels == 3
    images = IMAGES.reshape(2, 3, 32, 32) if colour else IMAGES[:2]
    scan = simulate_scan(resample(images, given.image.size), "magnitude", given)
    model, options = {
        "tv": (None, {}),
        "admm": (lpn, {"model": "ct-lpn"}),
        "diffusion": (gaussian_model(0.3, 0.3), {"model": "toy", "samples": 3, "alpha": 0.5}),
    }[method]
    host, traced = (
        results(scan, given, model, engine, name=method, steps=3, **options)
        for engine in (HOST, TRACED)
    )
    for ours, theirs in zip(host, traced, strict=True):
        assert ours.image.shape == images.shape[1:-2] + given.image.size
        assert ours.image.dtype == np.float32
        np.testing.assert_allclose(theirs.image, ours.image, atol=1e-3)


def test_a_blur_is_a_convolution_that_neither_wraps_nor_shifts():
    kernel = np.arange(15.0).reshape(3, 5)
    given = protocol("blur", kernel=kernel.tolist())
    expected = scipy.signal.convolve2d(IMAGES[0] + np.eye(32), kernel / 105, "same", "symm")
    scan = simulate_scan(IMAGES[:1] + np.eye(32), "image", given)
    np.testing.assert_allclose(np.asarray(scan.data)[0], expected, atol=1e-5)


def test_light_from_beyond_the_frame_causes_no_ringing():
    given = protocol("blur", blur_px=1.5, noise_std=0.002)
    whole = simulate_scan(IMAGES[:1], "image", given)
    inside = np.s_[..., 10:26, 3:20]
    cut = scan_of(np.asarray(whole.data)[inside], truth=Stack.of(IMAGES[:1][inside]))
    uncut = np.std(results(whole, given, name="tv")[0].image[inside] - IMAGES[0][inside])
    assert error(cut, given, name="tv") < 1.2 * uncut


def test_random_projections_are_orthonormal():
    given = protocol("compressed-sensing", {"size": [6, 8]}, rate=0.25).resolved()
    columns = given.geometry().operator.forward(np.eye(48, dtype="f4").reshape(48, 6, 8))
    np.testing.assert_allclose(columns[:, 0].T @ columns[:, 0], np.eye(12), atol=1e-5)


def test_the_draws_behind_stored_patterns_never_change():
    # The first four bytes of SHAKE256("signs 0").
    assert int(fixed_uniform((1,), "signs", 0)[0] * 2**32).to_bytes(4, "little").hex() == "34e408af"


def test_inpainting_ignores_what_lies_under_the_mask():
    mask = np.random.default_rng(0).random((32, 32)) < 0.6
    clean, scribbled = (
        results(
            scan_of(np.where(mask, IMAGES[:1], fill), mask=mask), protocol("inpaint"), name="tv"
        )
        for fill in (0, 99)
    )
    np.testing.assert_array_equal(clean[0].image, scribbled[0].image)


def test_upsampling_an_image_makes_its_pixels_finer():
    given = protocol("downsample", factor=4)
    scan = scan_of(np.ones((1, 5, 6)), image={"pixel_mm": 2.0})
    grid = given.resolved(scan).image
    assert (grid.size, grid.pixel_mm) == ((20, 24), 0.5)


def test_a_scanner_s_default_steps_give_way_to_the_protocol_s():
    def steps(**method):
        scanner = {"kind": "compressed-sensing", "rate": 0.5}
        tables = {"scanner": scanner, "image": {"size": 8}, "method": {"name": "tv", **method}}
        return Protocol.from_tables(tables).resolved().resolved().method.steps

    assert steps() > steps(steps=100) == 100


@pytest.mark.parametrize(
    ("kind", "options", "stated", "message"),
    [
        ("blur", {}, {}, "no blur_px or kernel"),
        ("blur", {"blur_px": 1}, {"blur_px": 2}, "but the scan has 2"),
        ("blur", {"blur_px": 1}, {"kind": "downsample"}, "but the scan has 'downsample'"),
        ("blur", {"blur_px": 1, "kernel": [[1]]}, {}, "both"),
        ("blur", {"kernel": [[1, 1, 1], [1], [1]]}, {}, "rectangle"),
        ("blur", {"kernel": [[1, 0, -1]]}, {}, "positive sum"),
        ("inpaint", {}, {}, "which pixels were seen"),
        ("inpaint", {"hole_px": 99}, {}, "mask is empty"),
        ("downsample", {}, {}, "no factor"),
        ("compressed-sensing", {"rate": 0.5}, {}, "how large"),
        ("compressed-sensing", {"rate": 0.5, "image": {"size": 8}}, {}, "give 32 values"),
        ("identity", {"image": {"size": 9}}, {}, "Leave size out"),
        ("identity", {"image": {"channels": 3}}, {}, "Leave channels out"),
    ],
)
def test_an_unusable_protocol_is_named(kind, options, stated, message):
    with pytest.raises(ProxedgeError, match=message):
        protocol(kind, **options).resolved(scan_of(np.ones((1, 8, 8)), scanner=stated))
