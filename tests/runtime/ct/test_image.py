import numpy as np
import pytest

import proxedge
from proxedge.runtime.ct import texture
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
    power = texture.estimated(np.where(INSIDE, added, -1000)[0]).power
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
