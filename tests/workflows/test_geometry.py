"""A result has one pixel size and position, and a simulated patient keeps their size."""

import nibabel
import numpy as np
import pydicom
import pytest

import proxedge
from proxedge.workflows.intervals import raw_case
from tests.toys import phantoms, small_protocol

CONE = {"kind": "ct-cone", "source_to_axis_mm": 500, "source_to_detector_mm": 800, "views": 6}


def with_fit(fit, tables=None):
    tables = tables or small_protocol("direct")
    return tables | {"image": tables["image"] | ({"fit": fit} if fit else {})}


def block(path, spacing=(2, 2, 5), shape=(64, 64, 2)):
    """Water in the middle half of the rows and columns, with that middle at (10, 20, 30)."""
    hu = np.full(shape, -1000, "f4")
    hu[shape[0] // 4 : -shape[0] // 4, shape[1] // 4 : -shape[1] // 4] = 0
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = np.array([10, 20, 30]) - np.multiply(spacing, np.subtract(shape, 1)) / 2
    nibabel.save(nibabel.Nifti1Image(hu, affine), path)
    return path


def simulated(source, tables, folder, **options):
    scans = proxedge.simulate(source, protocol=tables, out=folder / "scans")
    return proxedge.reconstruct(scans, protocol=tables, out=folder / "results", **options)[0]


@pytest.mark.parametrize(
    ("fit", "spacing", "sides_mm"),
    [(None, (2, 2, 5), [64, 64]), (None, (2, 4, 5), [128, 64]), ("scale", (2, 2, 5), [128, 128])],
)
def test_an_image_keeps_its_true_size_unless_it_is_to_be_scaled(tmp_path, fit, spacing, sides_mm):
    result = simulated(block(tmp_path / "a.nii", spacing), with_fit(fit), tmp_path)
    water = proxedge.load_result(result).truth[0] / 1000 + 1
    assert [8 * water[:, 16].sum(), 8 * water[16].sum()] == pytest.approx(sides_mm, abs=0.5)


@pytest.mark.parametrize("fit", [None, "scale"])
def test_every_format_and_a_disc_have_the_size_that_was_scanned(tmp_path, fit):
    source, tables = block(tmp_path / "a.nii"), with_fit(fit)
    result = proxedge.load_result(simulated(source, tables, tmp_path))
    assert raw_case(result, "It").pixel_mm == 8
    written = nibabel.load(simulated(source, tables, tmp_path / "nifti", format="nifti"))
    assert written.header.get_zooms() == pytest.approx((8, 8, 5))
    assert written.affine @ [15.5, 15.5, 0.5, 1] == pytest.approx([10, 20, 30, 1])
    simulated(source, tables, tmp_path / "dicom", format="dicom")
    one = pydicom.dcmread(min((tmp_path / "dicom").rglob("*.dcm")))
    assert one.PixelSpacing == [8, 8]
    assert one.ImagePositionPatient[:2] == pytest.approx([-10 - 124, -20 - 124])


@pytest.mark.parametrize(("fit", "water_slices"), [(None, 2), ("scale", 4)])
def test_a_cone_beam_s_slices_lie_as_they_were_scanned(tmp_path, fit, water_slices):
    grid = {"size": 16, "pixel_mm": 8, "slices": 4, "slice_mm": 10}
    tables = with_fit(fit, {"scanner": CONE, "image": grid})
    source = block(tmp_path / "a.nii", (8, 8, 5), (16, 16, 4))
    truth = proxedge.load_result(simulated(source, tables, tmp_path)).truth
    assert (truth[:, 8, 8] > -500).sum() == water_slices
    written = nibabel.load(simulated(source, tables, tmp_path / "nifti", format="nifti"))
    assert written.header.get_zooms() == pytest.approx((8, 8, 10))
    assert written.affine @ [7.5, 7.5, 1.5, 1] == pytest.approx([10, 20, 30, 1])


def test_a_protocol_does_not_resize_a_measured_image(tmp_path):
    tables = {"scanner": {"kind": "identity"}, "image": {"pixel_mm": 3}}
    with pytest.warns(UserWarning, match="but the scan has 2"):
        result = proxedge.Pipeline(tables).run(block(tmp_path / "a.nii"))
    assert result.record["pixel_mm"] == 2
    result.record["pixel_mm"] = 3  # as earlier releases stored it
    assert raw_case(result, "It").pixel_mm == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_calibration_of_scaled_patients_covers_what_it_did_and_says_how(tmp_path):
    for seed in range(8):  # the first fills the grid as it is, so it belongs to either fit
        np.savez(tmp_path / f"p{seed}.npz", hu=phantoms(1, seed=seed), pixel_mm=6 if seed else 8)
    filling, smaller, *known = sorted(tmp_path.iterdir())
    asked = {"epsilon": 0.5, "bound": "crc", "out": tmp_path / "c.npz"}
    proxedge.calibrate(known, protocol=with_fit("scale"), **asked)

    def verdict(image, fit):
        folder = tmp_path / f"{image.stem}-{fit}"
        result = simulated(image, with_fit(fit), folder, calibration=tmp_path / "c.npz")
        return proxedge.load_result(result).record["calibration"]

    assert verdict(smaller, "scale")["covered"]
    assert verdict(filling, None)["covered"]
    assert not verdict(smaller, None)["covered"]
    assert 'set fit = "scale"' in verdict(smaller, None)["reason"]
    proxedge.calibrate([filling, *known], protocol=with_fit(None), **asked)
    assert verdict(smaller, None)["covered"]
    assert not verdict(smaller, "scale")["covered"]
