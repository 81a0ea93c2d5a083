"""K-space of three axes is never fused into one image if it holds several."""

import numpy as np
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.runtime.mri.coils import ring_of_coils
from tests.kspaces import disc, noise, transform

BODY = disc(32, 32, 13)
SLICES = {
    "growing": [disc(32, 32, radius) for radius in (9, 10, 11)],
    "one outline": [BODY + np.roll(disc(32, 32, 3), shift, 0) / 2 for shift in (-6, 0, 6)],
    "apart": [np.roll(disc(32, 32, 3), shift, 1) for shift in (-10, 0, 10)],
}
COILS = ring_of_coils(3, (32, 32)) * SLICES["one outline"][0]
LINES = (np.arange(32) % 3 == 0) | (np.abs(np.arange(32) - 16) < 5)


def run(scan, kind="mri-cartesian", **keys):
    return proxedge.Pipeline({"scanner": {"kind": kind, **keys}}).run(scan).image


@pytest.mark.parametrize("name", SLICES)
def test_slices_are_refused_until_the_protocol_says_what_they_are(tmp_path, name):
    kspace = transform(np.array(SLICES[name]))
    np.savez(path := tmp_path / "k.npz", kspace=kspace)
    for scan in (path, kspace, kspace * LINES):
        with pytest.raises(ProxedgeError, match="coils = 1 for slices, or coils = 3"):
            run(scan)
    np.testing.assert_allclose(run(path, coils=1), SLICES[name], atol=1e-5)
    assert len(run(path, coils=3)) == len(run(kspace[None])) == 1


@pytest.mark.parametrize("level", [0, 0.02, 0.3])
@pytest.mark.parametrize("mask", [True, LINES])
def test_coils_need_no_key(level, mask):
    assert len(run((transform(COILS) + level * noise(3, 32, 32)) * mask)) == 1


@pytest.mark.parametrize(
    "name", ["measured/brain_8coil_kspace", "volumes/measured/brain_7coil_full"]
)
def test_real_coils_need_no_key(shared_data, name):
    assert len(run(shared_data / f"{name}.npz")) == 1


def test_radial_slices_are_told_from_coils_too(tmp_path):
    turns = np.exp(1j * np.pi * np.arange(50) / 50)[:, None] * np.arange(-32, 32) / 64
    down, across = (
        np.exp(-2j * np.pi * k[..., None] * np.arange(-16, 16)) for k in (turns.imag, turns.real)
    )
    points = np.stack([turns.imag, turns.real], -1)
    for name, images in (("coils", COILS), ("slices", SLICES["growing"])):
        kspace = np.einsum("rsy,cyx,rsx->crs", down, images, across, optimize=True)
        np.savez(tmp_path / name, kspace=kspace, trajectory=points, matrix=32)
    assert len(run(tmp_path / "coils.npz", "mri-noncartesian")) == 1
    with pytest.raises(ProxedgeError, match="differ as slices do"):
        run(tmp_path / "slices.npz", "mri-noncartesian")
    assert len(run(tmp_path / "slices.npz", "mri-noncartesian", coils=1)) == 3
