"""ISMRMRD files are written by the format's own library."""

from dataclasses import replace

import h5py
import ismrmrd
import numpy as np
import pytest

from proxedge.errors import ProxedgeError
from proxedge.files.raw.scans import read_scan, write_scan
from tests.kspaces import PATIENT, disc, header, noise, readouts, transform, write_mrd


@pytest.fixture(autouse=True)
def _site_key(monkeypatch):
    monkeypatch.setenv("PROXEDGE_SUBJECT_KEY", "a site's secret")


@pytest.fixture
def raw(tmp_path):
    def saved_and_read(acquisitions, **encoding):
        return read_scan(write_mrd(tmp_path / "raw.h5", acquisitions, **encoding))

    return saved_and_read


@pytest.fixture
def dense(tmp_path):
    def saved_and_read(**datasets):
        with h5py.File(tmp_path / "dense.h5", "w") as file:
            file.update(datasets)
            file.attrs["patient_id"] = PATIENT
        return read_scan(tmp_path / "dense.h5")

    return saved_and_read


@pytest.fixture
def plain(tmp_path):
    def saved_and_read(**arrays):
        np.savez(tmp_path / "plain.npz", **arrays)
        return read_scan(tmp_path / "plain.npz")

    return saved_and_read


def test_two_layouts_behind_one_suffix(raw, dense):
    kspace = noise(2, 16, 16)
    for scan in (raw(readouts(kspace)), dense(kspace=kspace[None])):
        np.testing.assert_array_equal(scan.data, kspace[None])
    with pytest.raises(ProxedgeError, match=r"holds entry/frames, gain, so it is not .*fastMRI"):
        dense(**{"entry/frames": kspace, "gain": 1})


def test_an_off_centre_k_space(raw):
    kspace = noise(1, 12, 16)
    scan = raw(readouts(kspace), lines=(0, 11, 4))
    np.testing.assert_array_equal(np.asarray(scan.data)[0, :, 4:], kspace)
    assert scan.mask[4:].all()
    assert not scan.mask[:4].any()


def test_a_partial_echo_is_placed_by_its_centre(raw):
    kspace = noise(1, 16, 11)
    scan = raw(readouts(kspace, centre=3))
    np.testing.assert_array_equal(np.asarray(scan.data)[0, :, :, 5:], kspace)
    assert not scan.mask[:, :5].any()


def test_readout_oversampling_left_in(raw, dense):
    kspace, encoding = transform(disc(16, 32)), {"matrix": (32, 16), "fov": (200, 100)}
    for scan in (
        raw(readouts(kspace[None]), **encoding),
        dense(kspace=kspace.T[None], ismrmrd_header=header(**encoding)),
    ):
        assert scan.image["pixel_mm"] == 6.25
        image = transform(np.asarray(scan.data), np.fft.ifft2)
        np.testing.assert_allclose(image[0, 0], disc(16, 16), atol=1e-5)


def test_a_coarser_phase_encoding_gives_square_pixels(raw):
    scan = raw(readouts(transform(np.ones((1, 8, 16)))), matrix=(16, 8), lines=(0, 7, 4))
    assert (scan.image["pixel_mm"], scan.mask.any(1).tolist()) == (
        6.25,
        [0] * 4 + [1] * 8 + [0] * 4,
    )
    np.testing.assert_allclose(transform(np.asarray(scan.data), np.fft.ifft2), 1, atol=1e-5)


def test_slices_are_sorted_averages_averaged_and_noise_skipped(raw):
    kspace = noise(2, 16, 16)
    scan = raw(
        [
            *readouts(noise(2, 1, 64), ismrmrd.ACQ_IS_NOISE_MEASUREMENT),
            *readouts(kspace, slice=1),
            *readouts(kspace),
            *readouts(3 * kspace, slice=1, average=1),
        ]
    )
    np.testing.assert_allclose(scan.data, [kspace, 2 * kspace], rtol=1e-6)


@pytest.mark.parametrize("shape", [(2, 8, 6), (2, 3, 8, 6)])
def test_a_mask_applied_along_the_wrong_axis(dense, shape):
    kspace, middle = noise(*shape), np.array([0, 1, 1, 1, 1, 0], bool)
    for scan in (
        dense(kspace=kspace * middle),
        dense(kspace=kspace, mask=middle),
        dense(
            kspace=kspace,
            ismrmrd_header=header((8, 6), (80, 60), (0, 3, 2), wanted=((8, 6), (80, 60))),
        ),
    ):
        assert (scan.mask == middle).all()
        assert scan.data.shape == (2, 3 if len(shape) == 4 else 1, 8, 6)
    assert not np.asarray(dense(kspace=kspace, mask=middle).data)[..., 0].any()
    with pytest.raises(ProxedgeError, match="empty"):
        dense(kspace=kspace, mask=np.zeros(6))


@pytest.mark.parametrize(
    ("extra", "encoding", "message"),
    [
        ({}, {"trajectory": "radial"}, "non-Cartesian .*no trajectory"),
        ({}, {"lines": (0, 15, 2)}, "outside its encoded matrix"),
        ({}, {"matrix": (16, 10**6)}, "1 to 8192"),
        ({"flag": ismrmrd.ACQ_IS_REVERSE}, {}, "EPI"),
    ],
)
def test_raw_data_that_cannot_be_reconstructed_are_named(raw, extra, encoding, message):
    with pytest.raises(ProxedgeError, match=message):
        raw([*readouts(noise(1, 2, 16)), *readouts(noise(1, 12, 16), **extra)], **encoding)


def test_three_axes_are_coils_unless_each_has_a_truth(plain):
    assert plain(kspace=noise(3, 8, 6)).data.shape == (1, 3, 8, 6)
    assert plain(kspace=noise(3, 8, 6), truth=np.ones((3, 8, 6))).data.shape == (3, 1, 8, 6)
    assert plain(kspace=noise(2, 3, 8, 6), maps=noise(3, 8, 6)).maps.shape == (2, 3, 8, 6)


STRIPES = np.tile([True, False], (8, 4))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"kspace": noise(2, 8, 8), "coord": np.ones((8, 8, 3))}, "Only 2-D trajectories"),
        ({"kspace": noise(2, 8, 8), "coord": np.ones((8, 9, 2))}, "for a trajectory of"),
        ({"kspace": noise(2, 2, 4, 8, 8)}, "one complex volume"),
        ({"kspace": noise(64, 64, 8)}, "64 coils of 64 × 8"),
        ({"kspace": np.ones((8, 8))}, "complex"),
        ({"kspace": np.fft.fft2(disc(16, 16))}, "fftshift"),
        ({"kspace": noise(8, 8) * STRIPES, "mask": STRIPES.T}, "transposed"),
        ({"kspace": noise(8, 6), "mask": np.ones(8)}, r"\[rows, 1\]"),
        ({"kspace": noise(2, 8, 8), "maps": noise(3, 8, 8)}, "coil maps of shape"),
    ],
)
def test_arrays_that_cannot_be_reconstructed_are_named(plain, arrays, message):
    with pytest.raises(ProxedgeError, match=message):
        plain(**arrays)


def test_a_patient_is_named_only_in_what_the_writers_copy(raw, dense, tmp_path):
    scans = raw(readouts(noise(1, 16, 16))), dense(kspace=noise(1, 16, 16), ismrmrd_header=header())
    assert scans[0].subject == scans[1].subject is not None
    for scan in scans:
        write_scan(tmp_path / "scan.npz", replace(scan, source=None))
        text = str({name: x.tolist() for name, x in np.load(tmp_path / "scan.npz").items()})
        assert PATIENT not in text
        assert "Doe" not in text
