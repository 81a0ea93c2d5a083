from dataclasses import fields
from pathlib import Path

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import tifffile

from proxedge.errors import ProxedgeError
from proxedge.files.native.protocols import read_protocol
from proxedge.files.raw.scans import read_scan, write_scan
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

FORMATS = Path(__file__).parents[1] / "formats"
RNG = np.random.default_rng(0)
SINOGRAM = RNG.random((6, 10), np.float32)
COUNTS = RNG.integers(100, 999, (6, 3, 10), np.uint16)
ANGLES = np.arange(6) * 30.0


@pytest.fixture
def read(tmp_path):
    def saved_and_read(key=None, **arrays):
        np.savez(tmp_path / "scan.npz", **arrays)
        return read_scan(tmp_path / "scan.npz", key)

    return saved_and_read


def stack(*shape, dtype=np.float32):
    return Stack.of((100 * RNG.random(shape)).astype(dtype))


@pytest.mark.parametrize(
    "scan",
    [
        Scan(
            stack(2, 6, 10, dtype=np.uint16),
            scanner={"axis": 4.25, "angles_deg": [0.0, 1, 2, 3, 4, 5.1]},
            counts=True,
            flats=stack(2, 3, 10),
            darks=stack(2, 1, 10),
            notes={"dead": [3]},
        ),
        Scan(
            stack(2, 3, 6, 8, dtype=np.complex64),
            "kspace",
            image={"size": [6, 8], "units": "magnitude"},
            truth=stack(2, 6, 8),
            mask=RNG.random((6, 8)) < 0.5,
            maps=stack(2, 3, 6, 8, dtype=np.complex64),
            subject="Ünï",
            origin="simulated",
        ),
        Scan(
            stack(1, 3, 20),
            "measurements",
            image={"size": [6, 8], "channels": 3},
            truth=stack(1, 3, 6, 8),
            labels=stack(1, 6, 8, dtype=np.uint8),
            source={"tags": [{"a": None}]},
        ),
    ],
)
def test_every_field_survives_the_native_file(tmp_path, scan):
    write_scan(tmp_path / "scan.npz", scan)
    again = read_scan(tmp_path / "scan.npz")
    for field in fields(Scan):
        ours, theirs = getattr(scan, field.name), getattr(again, field.name)
        if isinstance(ours, Stack | np.ndarray):
            assert ours.shape == theirs.shape
            np.testing.assert_array_equal(np.asarray(theirs), np.asarray(ours), strict=True)
        else:
            assert ours == theirs


def test_the_stored_scan_and_protocol_still_open_and_fit():
    scan = read_scan(FORMATS / "scan-1.npz")
    assert np.asarray(scan.data).tolist() == np.arange(24).reshape(1, 4, 6).tolist()
    assert (scan.subject, scan.origin, scan.notes) == ("sample", "simulated", {"sample": True})
    scanner = read_protocol(FORMATS / "protocol-1.toml").resolved(scan).scanner
    assert (scanner.angles_deg, scanner.detector_mm) == ((0, 45, 90, 135), 2)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path, x: np.save(path, x.astype(">f8"))),
        ("a.npz", np.savez),
        ("a.TIF", tifffile.imwrite),
        ("a.mat", lambda path, x: scipy.io.savemat(path, {"sino": x, "kV": 80})),
        ("b.mat", lambda path, x: hdf5storage.savemat(str(path), {"R": x})),
    ],
)
def test_the_protocol_says_what_a_bare_array_is(tmp_path, name, save):
    save(tmp_path / name, SINOGRAM)
    scan = read_scan(tmp_path / name, "sinogram")
    assert (scan.key, scan.counts) == ("sinogram", False)
    np.testing.assert_array_equal(np.asarray(scan.data), SINOGRAM[None], strict=True)
    with pytest.raises(ProxedgeError, match="does not say what its array is"):
        read_scan(tmp_path / name)


def test_whole_numbers_in_a_tiff_are_counts_with_a_slice_on_each_page(tmp_path):
    tifffile.imwrite(tmp_path / "a.tiff", COUNTS, photometric="minisblack", compression="zlib")
    scan = read_scan(tmp_path / "a.tiff", "sinogram")
    assert scan.counts
    np.testing.assert_array_equal(scan.data, COUNTS)


@pytest.mark.parametrize("name", ["projections", "counts"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_angles_say_which_axis_of_counts_is_the_views(read, name, axis):
    counts, flats = (np.moveaxis(x, 1, axis) for x in (COUNTS, COUNTS[:2]))
    scan = read(**{name: counts}, flats=flats, darks=COUNTS[0], angles_deg=ANGLES)
    assert scan.counts
    np.testing.assert_array_equal(scan.data, COUNTS.swapaxes(0, 1))
    np.testing.assert_array_equal(scan.flats, COUNTS[:2].swapaxes(0, 1))
    np.testing.assert_array_equal(scan.darks, COUNTS[0][:, None])


@pytest.mark.parametrize(("shape", "frames"), [((), 1), ((10,), 1), ((4, 10), 4), ((4, 1, 10), 4)])
def test_flats_of_one_slice_may_omit_axes(read, shape, frames):
    scan = read(counts=COUNTS[:, 0], flats=np.full(shape, 1000))
    np.testing.assert_array_equal(
        np.asarray(scan.flats), np.full((1, frames, 10), 1000), strict=True
    )


FAN = {"source_to_axis_mm": 400, "source_to_detector_mm": 600}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"sinogram": SINOGRAM, "pitch": 1.2}, "helical"),
        ({"sinogram": SINOGRAM, "geometry": "spiral"}, "helical"),
        ({"sinogram": COUNTS, "angles_deg": ANGLES}, "6 views first"),
        ({"sinogram": SINOGRAM, "angles_deg": ["a"]}, "not a number"),
        ({"sinogram": SINOGRAM, "angle_deg": ANGLES}, "'angle_deg' .* as 'angles_deg'"),
        ({"projections": COUNTS, "flats": 900, "dark_field": 9}, "'dark_field' .* as 'darks'"),
        ({"sinogram": SINOGRAM, "mask": np.arange(6) % 2}, "takes no mask"),
        ({"sinogram": np.zeros((0, 6, 10))}, "none of them empty"),
        ({"measurements": np.ones((8, 8, 3))}, "colours seem to come last"),
        ({"sinogram": SINOGRAM + 0j}, "complex"),
        ({"measurements": SINOGRAM * 1j}, "is complex"),
        ({"sinogram": SINOGRAM[:, :1]}, "one detector cell"),
        ({"sinogram": np.where(SINOGRAM > 0.5, 1e30, 0)}, r"value of 1e\+30"),
        ({"sinogram": SINOGRAM[0]}, r"shape \(10,\)"),
        ({"sinogram": SINOGRAM, "truth": np.ones((2, 4, 4))}, "1 slice.* and 2 of 'truth'"),
        ({"projections": COUNTS, "flats": np.ones((2, 3, 9))}, "'flats' .* does not fit"),
        ({"sinogram": SINOGRAM, "kspace": SINOGRAM}, "exactly one of"),
        ({"a": SINOGRAM, "b": SINOGRAM}, "holds a, b"),
        ({"image": SINOGRAM, "record": "{}"}, "not a scan"),
    ],
)
def test_what_cannot_be_reconstructed_is_named(read, arrays, message):
    with pytest.raises(ProxedgeError, match=message):
        np.asarray(read("sinogram", **arrays).data)


def test_measurements_with_air_are_hounsfield_units_unless_they_are_projections(read):
    assert read(measurements=np.full((8, 8), -1000.0)).image == {"units": "HU"}
    assert read(measurements=np.full((1, 64), -1000.0)).image == {}


def test_matlab_slices_in_the_last_axis_are_named(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"sinogram": np.dstack([SINOGRAM] * 2)})
    with pytest.raises(ProxedgeError, match="permute"):
        read_scan(tmp_path / "a.mat")


@pytest.mark.parametrize("axes", ["theta:y:x", "y:theta:x"])
def test_data_exchange(tmp_path, axes):
    order = (0, 1, 2) if axes == "theta:y:x" else (1, 0, 2)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, frames in (("data", 6), ("data_white", 2), ("data_dark", 1)):
            file.create_dataset(f"exchange/{name}", data=COUNTS[:frames].transpose(order))
        file["exchange/data"].attrs["axes"] = axes
        file.create_dataset("exchange/theta", data=np.radians(ANGLES)).attrs["units"] = "radians"
        size = "measurement/instrument/detector/actual_pixel_size_x"
        file.create_dataset(size, data=[0.65]).attrs["units"] = np.bytes_("microns")
    scan = read_scan(tmp_path / "a.h5")
    assert scan.counts
    assert scan.scanner == {
        "angles_deg": pytest.approx(ANGLES),
        "detector_mm": pytest.approx(65e-5),
    }
    for ours, frames in ((scan.data, 6), (scan.flats, 2), (scan.darks, 1)):
        np.testing.assert_array_equal(ours, COUNTS[:frames].swapaxes(0, 1))


def test_the_measured_files_open_as_they_are(shared_data):
    scans = {path.stem: read_scan(path) for path in (shared_data / "measured").iterdir()}
    tooth, disc, brain = (
        scans[name] for name in ("tooth_parallel", "htc2022_ta_60deg", "brain_8coil_kspace")
    )
    assert (tooth.data.shape, tooth.flats.shape) == ((2, 181, 640), (2, 10, 640))
    assert scans["neutron_360"].counts
    assert (brain.data.shape, brain.mask.shape) == ((1, 8, 230, 180), (230, 180))
    assert disc.truth is None
    assert disc.image == {"size": [512, 512], "pixel_mm": pytest.approx(0.14832, abs=1e-5)}
    assert {**disc.scanner, "angles_deg": len(disc.scanner["angles_deg"])} == {
        "kind": "ct-fan",
        "angles_deg": 121,
        "detector_mm": 0.2,
        "source_to_axis_mm": 410.66,
        "source_to_detector_mm": 553.74,
    }
