"""3-D Cartesian scans become slices that keep their values and their places."""

import numpy as np
import pytest

import proxedge
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.mri.coils import ring_of_coils
from tests.kspaces import noise, readouts, transform, write_mrd

AXES = (-3, -2, -1)
FRAME = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
CENTRE = (10, 20, 30)
LATTICE = np.add.outer(np.arange(10), np.arange(16)) % 2 == 0
LATTICE[2:8, 5:11] = True


def spectrum(volumes):
    shifted = np.fft.fftn(np.fft.ifftshift(volumes, AXES), axes=AXES, norm="ortho")
    return np.fft.fftshift(shifted, AXES).astype(np.complex64)


def as_npz(folder, kspace, measured):
    np.savez(folder / "scan.npz", kspace=(kspace * measured[..., None])[None])
    return folder / "scan.npz"


def as_mrd(folder, kspace, measured):
    head = FRAME | {"position": CENTRE}
    lines = [
        one
        for z, own in enumerate(measured)
        for one in readouts(
            kspace[:, z], None, None, np.flatnonzero(own), head, kspace_encode_step_2=z
        )
    ]
    return write_mrd(folder / "scan.h5", lines, z=len(measured))


@pytest.mark.parametrize("save", [as_npz, as_mrd])
def test_a_full_volume_is_cut_along_its_partitions(tmp_path, save):
    volumes = noise(2, 10, 16, 16)
    scan = read_scan(save(tmp_path, spectrum(volumes), np.ones((10, 16), bool)))
    images = transform(np.asarray(scan.data), np.fft.ifft2)
    np.testing.assert_allclose(images, volumes.swapaxes(0, 1), atol=1e-5)


def test_two_undersampled_axes_lie_in_the_slices(tmp_path):
    volumes = noise(2, 10, 16, 12)
    scan = read_scan(as_npz(tmp_path, spectrum(volumes), LATTICE))
    np.testing.assert_array_equal(scan.mask, LATTICE)
    expected = transform(np.moveaxis(volumes, 3, 0)) * LATTICE
    np.testing.assert_allclose(scan.data, expected, atol=1e-5)


@pytest.mark.parametrize("measured", [np.ones((10, 16), bool), LATTICE], ids=["full", "lattice"])
def test_a_point_is_where_the_header_puts_it(tmp_path, measured):
    volume = np.zeros((1, 10, 16, 16))
    volume[0, 5 + 2, 8 - 3, 8 + 1] = 1
    scan = read_scan(as_mrd(tmp_path, spectrum(volume), measured))
    images = abs(transform(np.asarray(scan.data), np.fft.ifft2))[:, 0]
    index, row, column = np.unravel_index(images.argmax(), images.shape)
    corner, across, down = np.array(scan.source["planes"][index])
    expected = np.add(CENTRE, [1 * 100 / 16, -3 * 100 / 16, 2 * 5 / 10])
    np.testing.assert_allclose(corner + column * across + row * down, expected, atol=0.3)


def test_a_prior_unfolds_a_volume(tmp_path):
    z, y, x = np.ogrid[-12:12, -12:12, -3:3]
    ball = 1.0 * (np.hypot(np.hypot(z, y), x) < 9)
    measured = (z + y)[..., 0] % 3 == 0
    measured[8:16, 8:16] = True
    path = as_npz(tmp_path, spectrum(ring_of_coils(6, (24, 24))[..., None] * ball), measured)

    def error(**method):
        pipeline = proxedge.Pipeline({"scanner": {"kind": "mri-cartesian"}, "method": method})
        return np.linalg.norm(pipeline.run(path).image - np.moveaxis(ball, 2, 0))

    assert error(name="pgd", model="mr-lpn") < 0.6 * error(name="direct")


def test_volumes_that_cannot_be_sliced_are_named(tmp_path):
    scattered = np.random.default_rng(0).random((6, 8, 8)) < 0.5
    np.savez(tmp_path / "scan.npz", kspace=noise(1, 2, 6, 8, 8), mask=scattered)
    with pytest.raises(proxedge.ProxedgeError, match="all three axes"):
        read_scan(tmp_path / "scan.npz")
    slabs = [
        one
        for slab, z in np.ndindex(2, 4)
        for one in readouts(noise(1, 16, 16), slice=slab, kspace_encode_step_2=z)
    ]
    with pytest.raises(proxedge.ProxedgeError, match="2 3-D scans"):
        read_scan(write_mrd(tmp_path / "scan.h5", slabs, z=4))
