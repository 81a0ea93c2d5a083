"""Radial and spiral scans, whose samples are made here by the DFT's own sum."""

import ismrmrd
import numpy as np
import pytest

import proxedge
from proxedge.runtime.mri.coils import ring_of_coils
from proxedge.runtime.mri.gridding import Gridding
from proxedge.runtime.mri.trajectories import designed
from tests.kspaces import write_mrd

SIDE = 32
Y, X = np.ogrid[-16:16, -16:16]
TRUTH = np.exp(-((np.hypot(Y / 11, X / 8)) ** 8)) + np.exp(-(np.hypot(Y + 5, X - 3) ** 2) / 8)
DIRECT, PGD = {"name": "direct"}, {"name": "pgd", "model": "mr-lpn"}


def samples(points, coils=4):
    down, across = (np.exp(-2j * np.pi * points[..., n, None] * X[0]) for n in (0, 1))
    images = ring_of_coils(coils, TRUTH.shape) * TRUTH
    return np.einsum("asy,cyx,asx->cas", down, images, across, optimize=True).astype("c8") / SIDE


def as_npz(folder, points, **options):
    kspace = samples(points, **options)
    np.savez(folder / "scan.npz", kspace=kspace, trajectory=points, matrix=[SIDE, SIDE])
    return folder / "scan.npz"


def as_mrd(folder, points, unit=1):
    arms = []
    for index, (kspace, arm) in enumerate(zip(samples(points).swapaxes(0, 1), points, strict=True)):
        xy = np.array(unit * arm[:, ::-1], np.float32)
        arms.append(ismrmrd.Acquisition.from_array(kspace.copy(), xy))
        arms[-1].idx.kspace_encode_step_1 = index
    space = ((SIDE, SIDE), (200, 200))
    encoding = {"matrix": space[0], "fov": space[1], "wanted": space, "trajectory": "spiral"}
    return write_mrd(folder / "scan.h5", arms, lines=(0, len(points) - 1, 0), **encoding)


def error(path, method):
    tables = {"scanner": {"kind": "mri-noncartesian"}, "method": method}
    return np.linalg.norm(proxedge.Pipeline(tables).run(path).image - TRUTH) / np.linalg.norm(TRUTH)


@pytest.mark.parametrize("pattern", ["radial", "golden-angle", "spiral"])
def test_gridding_gives_the_image_on_its_own_scale(tmp_path, pattern):
    assert error(as_npz(tmp_path, designed(pattern, SIDE, 1)), DIRECT) < 0.08


@pytest.mark.parametrize("unit", [1, 2 * np.pi, SIDE], ids=["cycles", "radians", "cells"])
def test_ismrmrd_gives_the_same_image_in_any_unit(tmp_path, unit):
    points = designed("spiral", SIDE, 1)
    expected = error(as_npz(tmp_path, points), DIRECT)
    assert error(as_mrd(tmp_path, points, unit), DIRECT) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("pattern", "coils"), [("radial", 1), ("radial", 4), ("spiral", 4)])
def test_a_prior_beats_gridding(tmp_path, pattern, coils):
    path = as_npz(tmp_path, designed(pattern, SIDE, 4 if pattern == "radial" else 2), coils=coils)
    assert error(path, PGD) < 0.5 * error(path, DIRECT)


def test_the_block_for_maps_holds_a_signal_that_lies_off_centre():
    sampling = Gridding(designed("radial", 96, 1), (96, 96))
    centred = np.kron(TRUTH, np.ones((3, 3))).astype("c8")[None]
    shifted = centred * np.exp(2j * np.pi * np.arange(96) * 18 / 96).astype("c8")
    blocks = [sampling.centre(sampling.fourier(x)) for x in (centred, shifted)]
    assert blocks[0].shape == (1, 24, 24)
    assert np.linalg.norm(blocks[1]) > 0.9 * np.linalg.norm(blocks[0])


def test_init_writes_a_protocol_that_runs(tmp_path):
    path = as_npz(tmp_path, designed("radial", SIDE, 2))
    proxedge.init(path, out=tmp_path / "p.toml")
    image = proxedge.Pipeline(tmp_path / "p.toml").run(path).image
    assert np.corrcoef(image.ravel(), TRUTH.ravel())[0, 1] > 0.98


RADIAL = designed("radial", SIDE, 1)


@pytest.mark.parametrize(
    ("points", "saved", "message"),
    [
        (RADIAL, 2 * np.pi * RADIAL, "in radians, divide"),
        (RADIAL, np.fft.fftshift(RADIAL, 1), "do not match"),
        (RADIAL[:2], RADIAL[:2], "estimate coil maps"),
    ],
)
def test_a_wrong_trajectory_is_named(tmp_path, points, saved, message):
    np.savez(tmp_path / "scan.npz", kspace=samples(points), trajectory=saved, matrix=SIDE)
    with pytest.raises(proxedge.ProxedgeError, match=message):
        error(tmp_path / "scan.npz", PGD)
