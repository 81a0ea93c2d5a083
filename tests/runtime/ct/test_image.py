import json
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import proxedge
from benchmarks.lower_dose import figures
from benchmarks.other_scanner import Scanner
from proxedge.runtime.ct.images import texture
from proxedge.runtime.ct.images.own_noise import OwnNoise
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan
from proxedge.workflows.recipes import load_recipe
from tests.toys import HOST, TRACED, phantoms, run_slices

CLEAN = phantoms(1, 192, seed=4)
INSIDE = CLEAN > -300
BARE = {"scanner": {"kind": "ct-image"}, "method": {"name": "pgd", "model": "ct-lpn"}}


def noisy(images=CLEAN, **keys):
    protocol = Protocol.from_tables({"scanner": {"kind": "ct-image", **keys}})
    return np.asarray(simulate_scan(images, "HU", protocol).data)


@pytest.mark.parametrize("kernel", ["soft", "medium", "sharp"])
def test_the_level_is_found_for_every_kernel_and_half_the_noise_goes(kernel):
    image = noisy(noise_std=40, kernel=kernel)
    assert (image - CLEAN)[INSIDE].std() == pytest.approx(40, rel=0.01)
    result = proxedge.reconstruct_array(image, protocol=BARE, device="cpu")
    assert result.record["slices"][0]["noise_std"] == pytest.approx(40, rel=0.2)
    assert np.sqrt(np.mean((result.image - CLEAN)[INSIDE] ** 2)) < 22


def test_a_quarter_of_the_dose_doubles_the_noise_and_keeps_its_texture():
    routine = noisy(noise_std=30, kernel="soft")
    added = noisy(routine, dose=0.25) - routine
    assert added[INSIDE].std() == pytest.approx(30 * 3**0.5, rel=0.2)
    power = OwnNoise.of(np.where(INSIDE, added, -1000)[0], 2).spectrum.power
    assert power[texture.FREQUENCIES > 0.4].max() < 0.2 * power.max()
    np.testing.assert_array_equal(noisy(routine, dose=1), routine)


@pytest.mark.parametrize("image", [np.zeros((1, 20, 20)), np.full((1, 5, 40), -1000.0)])
def test_an_image_with_no_noise_comes_back(image):
    result = proxedge.reconstruct_array(image, protocol=BARE, device="cpu")
    np.testing.assert_allclose(result.image, image, atol=2)


def test_the_traced_graph_takes_each_slice_s_spectrum():
    images = np.concatenate([noisy(CLEAN[:, ::4, ::4], noise_std=std) for std in (20, 60)])
    protocol = load_recipe(BARE | {"image": {"size": 48}}).resolved()
    host, traced = (
        [x.image for x in run_slices(protocol, images, None, e)] for e in (HOST, TRACED)
    )
    np.testing.assert_allclose(traced, host, atol=0.5)


def test_patients_of_any_pixel_size_share_a_fingerprint_and_keep_their_own(tmp_path):
    records = []
    for size in (0.6, 0.9):
        np.savez(tmp_path / "a.npz", hu=CLEAN[:, :16, :16], pixel_mm=size)
        tables = {"scanner": {"kind": "CT-Image"}, "image": {"pixel_mm": 0.7, "units": "hu"}}
        records.append(proxedge.Pipeline(tables).run(tmp_path / "a.npz").record)
    assert records[0]["fingerprint"] == records[1]["fingerprint"]
    assert [record["pixel_mm"] for record in records] == [0.6, 0.9]


def scanned_elsewhere(hu, **settings):
    scanner = Scanner(**settings)
    (image,) = scanner.scanned(hu, np.r_[2.5], np.r_[1e5], 1, np.random.default_rng(0))
    return image[0], (image - scanner.blurred(hu))[0]


ACROSS, DOWN = np.meshgrid(*[np.linspace(-1, 1, 128)] * 2)
DEPTH = 1 - np.hypot(ACROSS / 0.95, DOWN / 0.65)
ELLIPSE = np.where(DEPTH > 0, 0.0, -1000)[None]


@pytest.mark.parametrize("modulation", [0, 0.6])
def test_drawn_noise_lies_and_streaks_as_another_scanner_s_does(modulation):
    def traits(noise):
        down, across = (np.gradient(noise, axis=at)[DEPTH > 0].std() for at in (0, 1))
        return noise[DEPTH > 0.6].std(), noise[(DEPTH > 0) & (DEPTH < 0.3)].std(), down / across

    image, noise = scanned_elsewhere(ELLIPSE, modulation=modulation)
    drawn = OwnNoise.of(image, 2.5).drawn(np.random.default_rng(1))
    assert traits(drawn) == pytest.approx(traits(noise), rel=0.15)


def test_the_anatomy_s_texture_is_not_taken_for_noise():
    """All but a fifth of the body has texture that is three times as strong as the noise."""
    _, noise = scanned_elsewhere(ELLIPSE)
    level, rough = noise[DEPTH > 0].std(), np.random.default_rng(2).normal(size=ELLIPSE.shape)
    rough = gaussian_filter(rough, (0, 1.5, 1.5))
    image, _ = scanned_elsewhere(
        ELLIPSE + 3 * level * rough / rough.std() * (DEPTH > 0) * (ACROSS < 0.45)
    )
    assert OwnNoise.of(image, 2.5).spectrum.std == pytest.approx(level, rel=0.15)


def test_a_drawn_phantom_has_no_noise_to_raise():
    np.testing.assert_array_equal(noisy(ELLIPSE, dose=0.25), ELLIPSE)


@pytest.mark.parametrize("name", ["sbu_001", "tcga_001", "tcga_007"])
def test_a_quarter_of_the_dose_is_like_xcist_s(shared_data, name):
    simulated, real = figures(shared_data / "scanner" / f"axial_{name}.npz")
    assert simulated == pytest.approx(real, rel=0.15)


@pytest.mark.filterwarnings("ignore:The (calibration was made before|scan is unlike)")
@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
@pytest.mark.filterwarnings("ignore:.*does not say how its scans")
def test_an_earlier_calibration_covers_only_the_earlier_simulation(tmp_path):
    release = Path(__file__).parents[2] / "released" / "0.2.0+d620c86"
    tables = json.loads((release / "cases.json").read_text())["ct-image-refined"]["protocol"]
    pipeline = proxedge.Pipeline(tables, calibration=release / "ct-image-refined.calibration.npz")

    def verdict(**keys):
        protocol = Protocol.from_tables(tables | {"scanner": tables["scanner"] | keys})
        return pipeline.run(simulate_scan(CLEAN, "HU", protocol)).record["calibration"]

    assert verdict(noise_model="patches")["covered"]
    with pytest.warns(UserWarning, match='simulate with noise_model = "patches"'):
        assert not verdict()["covered"]
