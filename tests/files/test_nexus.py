import shutil

import h5py
import numpy as np
import pytest

from proxedge.errors import ProxedgeError
from proxedge.files.raw.scans import read_scan

FRAMES = np.random.default_rng(0).integers(100, 999, (9, 2, 10), np.uint16)
KEYS = np.array([2, 1, 0, 0, 3, 0, 0, 0, 1])
ANGLES = np.where(KEYS == 0, np.arange(9) * 20.0, np.nan)
VIEWS = FRAMES[KEYS == 0].swapaxes(0, 1)
DETECTOR = "instrument/detector"


def add_entry(file, name="entry", **changes):
    """A value can be (value, units), or None to leave its field out."""
    fields = {
        "definition": "NXtomo",
        f"{DETECTOR}/data": FRAMES,
        f"{DETECTOR}/image_key": KEYS,
        "sample/rotation_angle": ANGLES,
    }
    for field, value in (fields | changes).items():
        if isinstance(value, tuple):
            file.create_dataset(f"{name}/{field}", data=value[0]).attrs["units"] = value[1]
        elif value is not None:
            file[f"{name}/{field}"] = value


@pytest.fixture
def read(tmp_path):
    def saved_and_read(changes):
        with h5py.File(tmp_path / "scan.nxs", "w") as file:
            add_entry(file, **changes)
        return read_scan(tmp_path / "scan.nxs")

    return saved_and_read


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"definition": None},
        {"sample/rotation_angle": (np.radians(ANGLES[KEYS == 0]), "rad")},
        {f"{DETECTOR}/data": FRAMES[..., ::-1], f"{DETECTOR}/x_flipped": True},
        {f"{DETECTOR}/data": FRAMES * 2, f"{DETECTOR}/scaling_factor": 0.5},
        {"sample/x_translation": (5.0 * (KEYS == 1), "mm")},
        {"instrument/source/distance": (-145, "m")},
    ],
)
def test_frames_are_sorted_by_their_keys(read, changes):
    scan = read(changes)
    np.testing.assert_array_equal(scan.data, VIEWS)
    np.testing.assert_array_equal(scan.flats, FRAMES[KEYS == 1].swapaxes(0, 1))
    np.testing.assert_array_equal(scan.darks, FRAMES[:1].swapaxes(0, 1))
    assert scan.scanner == {"angles_deg": pytest.approx(ANGLES[KEYS == 0])}


def test_flats_with_a_shorter_exposure_are_scaled_above_the_darks(read):
    scan = read({f"{DETECTOR}/count_time": np.where(KEYS == 1, 0.1, 0.4)})
    dark = FRAMES[0].astype(float)
    wanted = dark + 4 * (FRAMES[KEYS == 1] - dark)
    np.testing.assert_allclose(scan.flats, wanted.swapaxes(0, 1))
    np.testing.assert_allclose(scan.data, VIEWS)


def test_masked_pixels_are_lost_readings(read):
    mask = np.zeros((2, 10), np.uint32)
    mask[1, 4], mask[0, 0] = 2, 1 << 31
    lost = np.isnan(read({f"{DETECTOR}/pixel_mask": mask}).data)
    assert np.argwhere(lost.any(1)).tolist() == [[1, 4]]


def test_one_row_of_a_diverging_beam_is_a_fan(read):
    changes = {
        f"{DETECTOR}/data": FRAMES[:, :1],
        f"{DETECTOR}/distance": (0.3, "m"),
        f"{DETECTOR}/x_pixel_size": (4000, "µm"),
        "instrument/source/distance": (-10, "cm"),
    }
    assert read(changes).scanner | {"angles_deg": None} == {
        "kind": "ct-fan",
        "angles_deg": None,
        "detector_mm": 4,
        "source_to_axis_mm": 100,
        "source_to_detector_mm": 400,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{DETECTOR}/image_key": KEYS[1:]}, "does not fit the 9 frames"),
        ({f"{DETECTOR}/image_key": np.ones(9)}, "only flats or darks"),
        ({"sample/rotation_angle": None}, "no sample/rotation_angle"),
        ({"sample/rotation_angle": np.arange(7)}, "7 angles for 9 frames"),
        ({"sample/z_translation": (np.arange(9.0), "mm")}, "helical"),
        ({"definition": "NXtomoproc"}, "finished volume"),
        ({f"{DETECTOR}/data": np.stack([FRAMES] * 2, 1)}, "each phase step"),
    ],
)
def test_what_cannot_be_reconstructed_is_named(read, changes, message):
    with pytest.raises(ProxedgeError, match=message):
        read(changes)


CONE = {"instrument/source/distance": (-0.1, "m"), f"{DETECTOR}/x_pixel_size": (1, "mm")}


@pytest.mark.parametrize(
    ("changes", "stated", "to_find"),
    [
        ({"x_rotation_axis_pixel_position": 5.25}, {"axis": 5.25}, None),
        ({"x_rotation_axis_pixel_position": 5.25, "x_flipped": True}, {"axis": 3.75}, None),
        ({"x_rotation_axis_pixel_position": 0.0}, {}, None),
        ({"x_rotation_axis_pixel_position": 1.0}, {}, ["axis"]),
        ({"estimated_cor_from_motor": -2.0}, {}, ["axis"]),
        ({"field_of_view": "Half"}, {}, ["axis"]),
        ({"beam_center_x": 4.0, "beam_center_y": 0.25}, {"centre_row": 0.25}, ["axis"]),
        ({"beam_center_y": (250, "um"), "y_flipped": True}, {"centre_row": 0.75}, None),
    ],
)
def test_where_the_axis_and_the_central_ray_fall(read, changes, stated, to_find):
    scan = read(CONE | {f"{DETECTOR}/{name}": value for name, value in changes.items()})
    assert {k: x for k, x in scan.scanner.items() if k in ("axis", "centre_row")} == stated
    assert scan.defaults == dict.fromkeys(to_find or (), "auto")
    assert "source_to_detector_mm" not in scan.scanner  # nobody stated it


def test_rows_that_are_higher_than_wide_space_the_slices(read):
    scan = read({"sample/x_pixel_size": (2, "um"), "sample/y_pixel_size": (4, "um")})
    assert scan.source["spacing"][2] == pytest.approx(0.004)


def test_a_monitor_s_counts_include_the_exposure(read):
    shorter = np.where(KEYS == 1, 1, 4)
    scan = read({f"{DETECTOR}/count_time": shorter, "control/data": (100 * shorter, "counts")})
    np.testing.assert_allclose(scan.flats, read({f"{DETECTOR}/count_time": shorter}).flats)


@pytest.mark.parametrize(
    ("where", "kind", "values", "vector", "message"),
    [
        ("sample", "rotation", (np.arange(9.0) * 20, "deg"), (0, 0.87, 0.5), "laminography"),
        ("sample", "translation", (np.arange(9.0), "mm"), (0, 1, 0), "helical"),
        (DETECTOR, "translation", (np.arange(9.0), "mm"), (1, 0, 0), "from view to view"),
        (DETECTOR, "rotation", (90, "deg"), (0, 0, 1), "only flips"),
    ],
)
def test_other_transformations_are_refused(tmp_path, where, kind, values, vector, message):
    with h5py.File(path := tmp_path / "scan.nx", "w") as file:
        add_entry(file, **{f"{where}/transformations/t": values})
        attributes = file[f"entry/{where}/transformations/t"].attrs
        attributes.update(transformation_type=kind, vector=vector)
    with pytest.raises(ProxedgeError, match=f"transformations/t.*{message}"):
        read_scan(path)


def test_a_file_from_diamond_needs_the_frames_that_it_links_to(shared_data, tmp_path):
    path = tmp_path / "24888.nxs"
    shutil.copyfile(shared_data / "volumes/vendor/24888.nxs", path)
    with pytest.raises(ProxedgeError, match="cannot be reached"):
        read_scan(path)
    with h5py.File(path) as file:
        link = file[f"entry1/tomo_entry/{DETECTOR}"].get("data", getlink=True)
    with h5py.File(tmp_path / link.filename.rpartition("/")[2], "w") as file:
        file[link.path] = np.ones((111, 2, 8), "u2")
    scan = read_scan(path)
    assert [x.shape[1] for x in (scan.data, scan.flats, scan.darks)] == [91, 10, 10]
    assert np.ptp(scan.scanner["angles_deg"]) == pytest.approx(180, abs=0.1)


def test_a_near_source_makes_it_a_cone_beam(read):
    scan = read({"instrument/source/distance": (-0.1, "m")})
    assert (scan.scanner["kind"], scan.scanner["source_to_axis_mm"]) == ("ct-cone", 100)
