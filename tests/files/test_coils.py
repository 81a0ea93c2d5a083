"""Reference scans, noise scans, and a mask for each slice."""

import ismrmrd
import numpy as np
import pytest

import proxedge
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.mri.coils import ring_of_coils
from proxedge.workflows.recipes import load_recipe
from tests.kspaces import noise, readouts, transform, write_mrd
from tests.toys import TRACED, phantoms, run_slices

IMAGE = np.maximum(phantoms(1, seed=4)[0] / 1000 + 1, 0)
KSPACE = np.stack([transform(IMAGE * coil) for coil in ring_of_coils(4, IMAGE.shape)]).astype("c8")
HEADER = {"matrix": (32, 32), "lines": (0, 31, 16), "wanted": ((32, 32), (100, 100))}
LPN = {"scanner": {"kind": "mri-cartesian"}, "method": {"name": "pgd", "model": "mr-lpn"}}


def error(file, **scanner):
    tables = LPN | {"scanner": LPN["scanner"] | scanner}
    image = proxedge.Pipeline(tables, device="cpu").run(file).image
    return np.linalg.norm(image - IMAGE, axis=(1, 2)).max() / np.linalg.norm(IMAGE)


def test_a_separate_reference_gives_the_maps_and_none_of_the_image(tmp_path):
    reference = readouts(7j * KSPACE, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION, lines=range(8, 24))
    lines = [*reference, *readouts(KSPACE, lines=range(0, 32, 2))]
    assert error(write_mrd(tmp_path / "raw.h5", lines, **HEADER)) < 0.05


def test_noise_scans_prewhiten_the_coils(tmp_path):
    mixing = 0.02 * (np.diag([1, 1, 1, 12]) + 0.5)

    def hiss(seed):
        parts = np.random.default_rng(seed).normal(size=(2, *KSPACE.shape))
        return np.tensordot(mixing, parts[0] + 1j * parts[1], 1).astype("c8")

    lines = [*readouts(hiss(0), ismrmrd.ACQ_IS_NOISE_MEASUREMENT), *readouts(KSPACE + hiss(1))]
    file = write_mrd(tmp_path / "raw.h5", lines, **HEADER)
    assert error(file) < 0.7 * error(file, prewhiten=False)


@pytest.fixture(params=["npz", "zeros", "ismrmrd"])
def two_masks(request, tmp_path):
    masks = np.zeros((2, 32, 32), bool)
    masks[0, ::2] = masks[1, 1::2] = masks[:, 10:22] = True
    if request.param == "ismrmrd":
        lines = [
            line
            for at, mask in enumerate(masks)
            for line in readouts(KSPACE, lines=np.flatnonzero(mask[:, 0]).tolist(), slice=at)
        ]
        return write_mrd(tmp_path / "raw.h5", lines, **HEADER)
    stated = {"kspace": np.where(masks[:, None], KSPACE, 0.1 * noise(32, 32)), "mask": masks}
    np.savez(
        tmp_path / "k.npz",
        **stated if request.param == "npz" else {"kspace": KSPACE * masks[:, None]},
    )
    return tmp_path / "k.npz"


def test_each_slice_may_have_a_mask_of_its_own(two_masks):
    assert error(two_masks) < 0.05


def test_a_traced_graph_takes_each_slice_s_mask(two_masks):
    protocol = load_recipe(LPN | {"method": {"name": "tv", "steps": 3}})
    scan = read_scan(two_masks)
    host, traced = ([x.image for x in run_slices(protocol, scan, None, e)] for e in ("cpu", TRACED))
    np.testing.assert_allclose(traced, host, atol=1e-3)
