"""ISMRMRD files as converters and MRpro write them, against a closed form."""

import ismrmrd
import numpy as np
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.files.raw.scans import read_scan
from tests.kspaces import noise, readouts, transform, write_mrd

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FIELD, CENTRE, WIDTH = 96.0, (12.0, -18.0), 8.0
SIEMENS = (
    "<acquisitionSystemInformation><systemVendor>SIEMENS</systemVendor>"
    "</acquisitionSystemInformation>"
)
PLAIN = {"fov": (FIELD, FIELD), "wanted": ((16, 16), (FIELD, FIELD))}
FINER = PLAIN | {"wanted": ((32, 32), (FIELD, FIELD))}


def signal(kx, ky, width=WIDTH):
    """The Fourier transform of a Gaussian, at frequencies in cycles a millimetre."""
    phase = -2j * np.pi * (kx * CENTRE[0] + ky * CENTRE[1])
    return np.exp(phase - 2 * (np.pi * width) ** 2 * (kx**2 + ky**2)).astype("c8")


def cells(lines, samples, width=WIDTH):
    return signal(np.array(samples) / FIELD, np.array(lines)[:, None] / FIELD, width)[None]


def check(path, kind, side, tolerance=0.01):
    result = proxedge.Pipeline({"scanner": {"kind": kind}}).run(path)
    assert result.image.shape == (1, side, side)
    assert result.record["pixel_mm"] == pytest.approx(FIELD / side)
    places = (np.arange(side) - side // 2) * FIELD / side
    squares = (places - CENTRE[0]) ** 2 + (places[:, None] - CENTRE[1]) ** 2
    peak = result.image.max()
    np.testing.assert_allclose(
        result.image[0] / peak, np.exp(-squares / 2 / WIDTH**2), atol=tolerance
    )
    return peak


def spokes(unit):
    """Oversampled twice. `unit` is how many of the trajectory's units make a cycle a millimetre."""
    for line, turn in enumerate(np.arange(28) * np.pi / 28):
        k = np.outer(np.arange(-16, 16) / (2 * FIELD), [np.cos(turn), np.sin(turn), 0])
        one = ismrmrd.Acquisition.from_array(signal(*k.T[:2])[None], (k * unit).astype("f4"))
        one.idx.kspace_encode_step_1, one.center_sample = line, 16
        yield one


@pytest.mark.parametrize(
    ("unit", "matrix", "fov", "trajectory"),
    [
        (6, (32, 32), (192, 192), "radial"),  # cycles a pixel
        (12 * np.pi, (32, 32), (192, 192), "radial"),  # radians a pixel
        (96, (32, 32), (192, 192), "radial"),  # cells of the image's matrix
        (192, (32, 32), (192, 192), "radial"),  # cells of the encoded one
        (192, (32, 28), (192, 96), "radial"),  # of which one side counts spokes
        ((192, 96, 0), (32, 16), (192, 96), "other"),  # or is not oversampled
        (192, (16, 16), (96, 96), "radial"),  # samples of a readout
        (1000, (32, 32), (192, 192), "radial"),  # cycles a metre
        (2000 * np.pi, (32, 32), (192, 192), "radial"),  # radians a metre
        (192, (32, 16), (192, 96), "cartesian"),  # as a scanner calls any Pulseq sequence
    ],
)
def test_a_trajectory_in_any_usual_unit(tmp_path, unit, matrix, fov, trajectory):
    header = PLAIN | {"matrix": matrix, "fov": fov, "trajectory": trajectory}
    check(write_mrd(tmp_path / "a.h5", spokes(unit), **header), "mri-noncartesian", 16, 0.05)


def test_a_cartesian_scan_that_also_has_its_trajectory(tmp_path):
    lines = []
    for line, one in enumerate(cells(range(-8, 8), range(-8, 8))[0]):
        points = np.column_stack([np.arange(-8, 8), np.full(16, line - 8), np.zeros(16)])
        lines.append(ismrmrd.Acquisition.from_array(one[None], points.astype("f4")))
        lines[-1].idx.kspace_encode_step_1 = line
    check(write_mrd(tmp_path / "a.h5", lines, **PLAIN), "mri-cartesian", 16)


@pytest.mark.parametrize(("first", "count", "side"), [(-8, 17, 16), (-9, 18, 16), (-8, 24, 32)])
def test_more_lines_than_the_matrix_has(tmp_path, first, count, side):
    lines = list(readouts(cells(range(first, first + count), range(-8, 8))))
    path = write_mrd(tmp_path / "a.h5", lines, lines=(0, count - 1, -first), **PLAIN)
    check(path, "mri-cartesian", side)


def test_lines_beyond_both_the_matrix_and_the_limits_are_refused(tmp_path):
    with pytest.raises(ProxedgeError, match="outside its encoded matrix"):
        read_scan(write_mrd(tmp_path / "a.h5", readouts(noise(1, 24, 16))))


def test_siemens_keeps_the_centre_of_a_late_start_in_a_user_counter(tmp_path):
    lines = readouts(cells(range(-4, 8), range(-8, 8)), user=(0, 0, 0, 0, 0, 4, 0, 0))
    scan = read_scan(write_mrd(tmp_path / "a.h5", lines, lines=(0, 11, 8), study=SIEMENS, **PLAIN))
    np.testing.assert_array_equal(scan.mask.all(1), np.arange(16) >= 4)


def test_siemens_states_its_directions_for_a_forward_transform(tmp_path):
    head = {"read_dir": (0, 1, 0), "phase_dir": (0, 0, -1), "slice_dir": (-1, 0, 0)}
    lines = readouts(cells(range(-8, 8), range(-8, 8)).conj(), head=head | {"position": (1, 2, 3)})
    scan = read_scan(write_mrd(tmp_path / "a.h5", lines, study=SIEMENS, **PLAIN))
    image = np.abs(transform(np.squeeze(scan.data), np.fft.ifft2))
    row, column = np.unravel_index(image.argmax(), image.shape)
    place = [1, column, row] @ np.array(scan.source["planes"][0])
    np.testing.assert_allclose(place, [1, 2 + CENTRE[0], 3 - CENTRE[1]])


@pytest.mark.parametrize("kind", ["mri-cartesian", "mri-noncartesian"])
def test_a_finer_recon_space_is_zero_filled_and_keeps_its_values(tmp_path, kind):
    lines, header = list(readouts(cells(range(-8, 8), range(-8, 8)))), {}
    if kind == "mri-noncartesian":
        lines, header = list(spokes(6)), {"matrix": (32, 32), "fov": (192, 192)}
    plain = check(write_mrd(tmp_path / "a.h5", lines, **PLAIN | header), kind, 16, 0.05)
    finer = check(write_mrd(tmp_path / "b.h5", lines, **FINER | header), kind, 32, 0.05)
    assert finer == pytest.approx(plain, rel=0.05)


def test_a_partial_echo_that_fills_its_matrix_is_not_wrapped_before_zero_filling(tmp_path):
    kspace = cells(range(-8, 8), range(-4, 12), width=2)
    scan = read_scan(write_mrd(tmp_path / "a.h5", readouts(kspace, centre=4), **FINER))
    found = np.asarray(scan.data)[0]
    np.testing.assert_allclose(found[:, 8:24, 12:28] / found[0, 16, 16], kspace, atol=1e-6)
    assert scan.mask.sum() == 256


def test_zero_filling_leaves_the_protocol_s_acceleration_true(tmp_path):
    lines = readouts(cells(range(-8, 8), range(-8, 8)), lines=range(0, 16, 2))
    scanner = {"kind": "mri-cartesian", "acceleration": 2}
    result = proxedge.Pipeline({"scanner": scanner}).run(
        write_mrd(tmp_path / "a.h5", lines, **FINER)
    )
    assert result.image.shape == (1, 32, 32)


@pytest.mark.parametrize(("depth", "slices", "count"), [(4, 8, 8), (3.9996, 4, 4), (1, 1, 4)])
def test_partitions_are_zero_filled_too(tmp_path, depth, slices, count):
    waves = np.array([0, 0.25, 1, 0.25]) * 2  # 1 + cos(2πz)/2, through a unitary transform
    flat = transform(np.ones((1, 16, 16)))
    lines = [x for z, w in enumerate(waves) for x in readouts(w * flat, kspace_encode_step_2=z)]
    scan = read_scan(write_mrd(tmp_path / "a.h5", lines, z=depth, slices=slices))
    profile = transform(np.asarray(scan.data), np.fft.ifft2)[:, 0, 3, 3]
    wanted = 1 + np.cos(2 * np.pi * (np.arange(count) / count - 0.5)) / 2
    np.testing.assert_allclose(profile, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "converter"),
    [
        ("meas_MID00070.dat", "siemens_to_ismrmrd"),
        ("P12345.7", "ge_to_ismrmrd"),
        ("stream.mrd", "ismrmrd_stream_to_hdf5"),
    ],
)
def test_a_file_that_is_not_converted_is_refused_with_its_converter(tmp_path, name, converter):
    (tmp_path / name).write_bytes(b"\3\0" + bytes(200))
    pipeline = proxedge.Pipeline({"scanner": {"kind": "mri-cartesian"}})
    for command in (proxedge.init, pipeline.run):
        for place in (tmp_path / name, tmp_path):
            with pytest.raises(ProxedgeError, match=converter):
                command(place)
    with pytest.raises(ProxedgeError, match=converter):
        proxedge.inspect(tmp_path / name)
