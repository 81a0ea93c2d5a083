"""Files written by ESRF's nxtomo package, against a closed form."""

import h5py
import numpy as np
import pint
import pytest
from nxtomo import NXtomo
from nxtomo.utils.transformation import DetYFlipTransformation, DetZFlipTransformation

import proxedge

pytestmark = pytest.mark.filterwarnings("ignore:.*dead detector")  # air with no noise
UNITS = pint.get_application_registry()
COLUMNS = 48
BLOBS = [(6, 2, 3), (-4, 5, 2)]
HALF_TURN = np.arange(0, 180, 3.0)


def views(offset=0.0, angles=HALF_TURN, columns=COLUMNS):
    """Of Gaussians, whose second row is half as dense."""
    cells, t = np.arange(columns) - (columns - 1) / 2 - offset, np.radians(angles)[:, None]
    shadows = (
        width * np.exp(-((cells - x * np.cos(t) - y * np.sin(t)) ** 2) / (2 * width**2))
        for x, y, width in BLOBS
    )
    return 1000 * np.exp(-0.2 * sum(shadows)[:, None] * [[1], [0.5]])


def scan_of(frames, angles=HALF_TURN):
    scan = NXtomo()
    flat = np.full((1, *frames.shape[1:]), 1000)
    scan.instrument.detector.data = np.concatenate([flat, frames]).astype("f4")
    scan.instrument.detector.image_key_control = [1] + [0] * len(frames)
    scan.sample.rotation_angle = np.r_[0, angles] * UNITS.degree
    return scan


def image_of(path, size=32, **keys):
    protocol = {"scanner": {"kind": "ct-parallel", **keys}, "image": {"size": size}}
    return proxedge.Pipeline(protocol).run(path).image


@pytest.fixture
def save(tmp_path):
    def saved(scan, **options):
        scan.save(str(tmp_path / "a.nx"), "entry0000", overwrite=True, **options)
        return tmp_path / "a.nx"

    return saved


@pytest.fixture
def plain(save):
    return image_of(save(scan_of(views())))


def assert_alike(found, wanted):
    assert np.linalg.norm(found - wanted) < 0.02 * np.linalg.norm(wanted)


@pytest.mark.parametrize("stated", [5.0, -5.0, 3.0, 28.5, 900.0])
def test_the_stated_axis_only_says_that_it_must_be_found(save, plain, stated):
    scan = scan_of(views(5))
    scan.instrument.detector.x_rotation_axis_pixel_position = stated
    assert_alike(image_of(path := save(scan)), plain)
    assert_alike(image_of(path, axis=28.5), plain)


def test_a_half_acquisition_sees_each_side_in_turn(save, plain):
    angles = np.arange(0, 360, 3.0)
    scan = scan_of(views(8.5, angles, 28), angles)
    scan.instrument.detector.half_acquisition = True
    assert_alike(image_of(save(scan)), plain)
    assert min(image_of(save(scan), None).shape[1:]) >= 44


@pytest.mark.parametrize("axes", [(1,), (2,), (1, 2)])
def test_flips_are_undone(save, plain, axes):
    scan = scan_of(np.flip(views(), axes))
    scan.instrument.detector.set_transformation_from_ud_flipped(1 in axes)
    scan.instrument.detector.set_transformation_from_lr_flipped(2 in axes)
    assert_alike(image_of(save(scan)), plain)


@pytest.mark.parametrize(
    ("turn", "axis"), [(DetYFlipTransformation, 1), (DetZFlipTransformation, 2)]
)
def test_before_version_2_the_beam_runs_along_x(save, plain, turn, axis):
    scan = scan_of(np.flip(views(), axis))
    scan.instrument.detector.transformations.add_transformation(turn(flip=True))
    with h5py.File(path := save(scan, nexus_path_version=1.4), "a") as file:
        del file["entry0000"].attrs["NeXus_Coordinate_System"]
    assert_alike(image_of(path), plain)


def test_frames_are_scaled_by_the_ring_s_current(save, plain):
    current = np.r_[200, np.linspace(190, 150, 30), np.linspace(200, 180, 30)]
    scan = scan_of(views() * current[1:, None, None] / 200)
    scan.control.data = current * UNITS.milliampere
    assert_alike(image_of(save(scan)), plain)
