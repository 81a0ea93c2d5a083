"""A random scan, written by each format's own library, is read back as it was."""

import h5py
import hdf5plugin
import hdf5storage
import ismrmrd
import numpy as np
import pint
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from ismrmrd import xsd
from nxtomo import NXtomo
from scipy.spatial.transform import Rotation

from proxedge.files.raw.scans import read_scan
from tests.kspaces import noise

quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**16)
shapes = st.tuples(st.integers(5, 8), st.integers(1, 3), st.integers(9, 12))
"""Views, rows and columns."""
types = st.sampled_from(["<u2", ">u2", "<i4", ">i4", "<f4", ">f4", ">f8"])
FILTERS = [
    {},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    *(hdf5plugin.Bitshuffle(), hdf5plugin.LZ4(), hdf5plugin.Blosc(), hdf5plugin.Zstd()),
]
SAVERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "five.mat": lambda path, arrays: scipy.io.savemat(path, {"scan": arrays}, do_compression=True),
    "seven.mat": lambda path, arrays: hdf5storage.savemat(str(path), arrays),
}


@pytest.fixture(scope="module")
def new_file(tmp_path_factory):
    return lambda name: tmp_path_factory.mktemp("dialect") / name


def random_scan(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    views, flats = (rng.integers(1, 4000, (n, *shape[1:])).astype(dtype) for n in (shape[0], 2))
    return views, flats, rng.uniform(-180, 180, shape[0]), rng.uniform(1e-4, 2)


def assert_same(scan, views, flats, angles, mm):
    np.testing.assert_array_equal(scan.data, views.swapaxes(0, 1))
    np.testing.assert_array_equal(scan.flats, flats.swapaxes(0, 1))
    assert scan.scanner == {"angles_deg": pytest.approx(angles), "detector_mm": pytest.approx(mm)}


@quick
@given(seeds, shapes, types, st.sampled_from(list(SAVERS)), st.sampled_from("CF"))
def test_named_arrays(new_file, seed, shape, dtype, name, order):
    views, flats, angles, mm = wanted = random_scan(seed, shape, dtype)
    arrays = {"projections": views.copy(order), "flats": flats, "theta": angles, "detector_mm": mm}
    SAVERS[name](path := new_file(name), arrays)
    assert_same(read_scan(path), *wanted)


@quick
@given(seeds, shapes, types, st.sampled_from(FILTERS), st.permutations(range(3)))
def test_data_exchange(new_file, seed, shape, dtype, packing, order):
    views, flats, angles, mm = wanted = random_scan(seed, shape, dtype)
    with h5py.File(path := new_file("scan.h5"), "w") as file:
        for name, frames in (("data", views), ("data_white", flats)):
            made = file.create_dataset(f"exchange/{name}", data=frames.transpose(order), **packing)
            made.attrs["axes"] = ":".join(np.take(["theta", "y", "x"], order))
        file["exchange/theta"] = angles
        size = "measurement/instrument/detector/actual_pixel_size_x"
        file.create_dataset(size, data=mm / 1000).attrs["units"] = "m"
    assert_same(read_scan(path), *wanted)


@settings(quick, max_examples=8)
@given(seeds, shapes, types, st.booleans(), st.booleans())
def test_nxtomo(new_file, seed, shape, dtype, mirrored, upside_down):
    views, flats, angles, mm = wanted = random_scan(seed, shape, dtype)
    units, entry = pint.get_application_registry(), NXtomo()
    frames = np.concatenate([flats[:1], views, views[:1], flats[1:]], dtype=dtype)
    detector = entry.instrument.detector
    detector.data = frames[:, :: -1 if upside_down else 1, :: -1 if mirrored else 1]
    detector.set_transformation_from_lr_flipped(mirrored)
    detector.set_transformation_from_ud_flipped(upside_down)
    detector.image_key_control = [1, *[0] * len(views), -1, 1]
    detector.x_pixel_size = detector.y_pixel_size = 1000 * mm * units.micrometer
    entry.sample.rotation_angle = np.r_[0, angles, 0, 0] * units.degree
    entry.save(str(path := new_file("scan.nx")), "entry0000")
    assert_same(read_scan(path), *wanted)


def mrd_header(columns, rows, mm):
    space = xsd.encodingSpaceType(
        matrixSize=xsd.matrixSizeType(x=columns, y=rows, z=1),
        fieldOfView_mm=xsd.fieldOfViewMm(x=columns * mm, y=rows * mm, z=3),
    )
    lines = xsd.limitType(minimum=0, maximum=rows - 1, center=rows // 2)
    encoding = xsd.encodingType(
        encodedSpace=space,
        reconSpace=space,
        encodingLimits=xsd.encodingLimitsType(kspace_encoding_step_1=lines),
        trajectory=xsd.trajectoryType.CARTESIAN,
    )
    field = xsd.experimentalConditionsType(H1resonanceFrequency_Hz=63_500_000)
    return xsd.ToXML(xsd.ismrmrdHeader(experimentalConditions=field, encoding=[encoding]))


kspace_shapes = st.tuples(*[st.integers(1, 3)] * 2, *[st.integers(4, 7)] * 2)


@quick
@given(seeds, kspace_shapes, st.floats(0.3, 4), st.sampled_from(["<c8", ">c8", "<c16"]))
def test_fastmri(new_file, seed, shape, mm, dtype):
    kspace = noise(*shape, seed=seed)
    with h5py.File(path := new_file("scan.h5"), "w") as file:
        file.update(kspace=kspace.astype(dtype), ismrmrd_header=mrd_header(*shape[2:], mm))
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.data, kspace)
    assert scan.image["pixel_mm"] == pytest.approx(mm)


@settings(quick, max_examples=12)
@given(seeds, kspace_shapes, st.floats(0.3, 4), st.floats(0.5, 9), st.booleans())
def test_ismrmrd(new_file, seed, shape, mm, gap, backwards):
    rng, kspace = np.random.default_rng(seed), noise(*shape, seed=seed)
    slices, _, rows, columns = shape
    across, down, normal = Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    centres = rng.uniform(-99, 99, 3) + gap * np.arange(slices)[:, None] * normal
    numbers = rng.permutation(slices)
    with ismrmrd.Dataset(path := new_file("scan.mrd"), mode="w") as file:
        file.write_xml_header(mrd_header(columns, rows, mm))
        for place, row in rng.permutation(list(np.ndindex(slices, rows))):
            line = kspace[place, :, row, :: -1 if backwards else 1]
            one = ismrmrd.Acquisition.from_array(line.copy(), center_sample=columns // 2)
            one.idx.slice, one.idx.kspace_encode_step_1 = numbers[place], row
            one.position[:], one.slice_dir[:] = centres[place], normal
            one.read_dir[:], one.phase_dir[:] = across, down
            if backwards:
                one.set_flag(ismrmrd.ACQ_IS_REVERSE)
            file.append_acquisition(one)
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.data, kspace)
    planes = np.array(scan.source["planes"])
    np.testing.assert_allclose([1, columns // 2, rows // 2] @ planes, centres, atol=1e-4)
    np.testing.assert_allclose(planes[:, 1:], [[mm * across, mm * down]] * slices, atol=1e-5)
