"""Labels are placed by position. nibabel and highdicom write the files."""

import itertools

import nibabel
import numpy as np
import pydicom
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.files.images.labels import read_labels
from tests.dicoms import UNCHANGED, ct_series, ramp

SHAPE = (4, 7, 9)
LABELS = np.zeros(SHAPE, "u1")
LABELS[1:3, 1:3, 4:8], LABELS[2, 4:6, 2] = 1, 2
OBLIQUE = {"ImageOrientationPatient": [0.8, 0.6, 0, -0.6, 0.8, 0], "PixelSpacing": [1.5, 2]}
TILTED = {"ImageOrientationPatient": [1, 0, 0, 0, 0.96, 0.28]}


def result_of(source, folder):
    """The result, and the labels as a tool would save them from its NIfTI."""
    npz, nifti = (
        proxedge.reconstruct(source, protocol=UNCHANGED, out=folder / name)[0]
        for name in ("result.npz", "result.nii.gz")
    )
    return proxedge.load_result(npz), nibabel.Nifti1Image(LABELS.T, nibabel.load(nifti).affine)


@pytest.fixture(params=["no position", "uneven heights", "oblique", "tilted"])
def drawn(request, tmp_path):
    if tags := {"oblique": OBLIQUE, "tilted": TILTED}.get(request.param):
        return result_of(ct_series(tmp_path / "series", ramp(*SHAPE), **tags), tmp_path)
    heights = {"z_mm": [0, 2, 5, 9]} if request.param == "uneven heights" else {}
    np.savez(tmp_path / "source.npz", hu=ramp(*SHAPE), pixel_mm=2.0, **heights)
    return result_of(tmp_path / "source.npz", tmp_path)


def read_back(image, result, folder):
    nibabel.save(image, folder / "labels.nii.gz")
    return read_labels(folder / "labels.nii.gz", result, SHAPE)


@pytest.mark.filterwarnings("ignore:.*NIfTI cannot hold")
def test_any_order_and_direction_of_axes_and_any_extent(drawn, tmp_path):
    result, image = drawn
    padded = nibabel.Nifti1Image(
        np.pad(LABELS.T, 2), image.affine @ nibabel.affines.from_matvec(np.eye(3), [-2, -2, -2])
    )
    stored = itertools.cycle([image, image.slicer[2:8, 1:6, 1:3], padded])
    for order in itertools.permutations(range(3)):
        for flips in itertools.product([1, -1], repeat=3):
            turned = next(stored).as_reoriented(np.column_stack([order, flips]))
            np.testing.assert_array_equal(read_back(turned, result, tmp_path), LABELS)


@pytest.mark.parametrize(
    ("zoom", "shift"),
    [
        ([2, 2, 2], 0),
        ([1, 1, 2], [0, 0, -1]),  # each labelled slice lies on one of the result's
        ([0.5, 0.5, 1], 0),
        ([1, 1, 1], [0.5, 0, 0]),
        ([1, 1, 1], [0, 0, 0.5]),
        ([1, 1, 1], [2, 0, 0]),
        ([1, 1, 1], [0, -2, 0]),
        ([1, 1, 1], [0, 0, 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*NIfTI cannot hold")
def test_labels_that_lie_elsewhere_are_refused(drawn, tmp_path, zoom, shift):
    result, image = drawn
    affine = image.affine @ nibabel.affines.from_matvec(np.diag(zoom) * 1.0, np.zeros(3) + shift)
    with pytest.raises(ProxedgeError, match="does not lie on the result's grid"):
        read_back(nibabel.Nifti1Image(LABELS.T, affine), result, tmp_path)


@pytest.fixture
def series(tmp_path):
    needed = dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"], "")
    tags = needed | {"StudyTime": "", "SliceThickness": 3}
    return ct_series(tmp_path / "series", ramp(*SHAPE), **tags)


@pytest.mark.parametrize("stored", ["i2", "u1"])
def test_scaled_integers_are_labels_and_probabilities_are_not(series, tmp_path, stored):
    result, image = result_of(series, tmp_path)
    scaled = nibabel.Nifti1Image(LABELS.T.astype(float), image.affine, dtype=stored)
    np.testing.assert_array_equal(read_back(scaled, result, tmp_path), LABELS)
    with pytest.raises(ProxedgeError, match="whole numbers"):
        read_back(nibabel.Nifti1Image(0.4 * LABELS.T, image.affine), result, tmp_path)
    with pytest.raises(ProxedgeError, match="no sform or qform"):
        read_back(nibabel.Nifti1Image(LABELS.T, None), result, tmp_path)


def segmentation(series, masks, kind, path):
    highdicom = pytest.importorskip("highdicom")
    tissue = pydicom.sr.codedict.codes.SCT.Tissue
    slices = sorted(map(pydicom.dcmread, series.iterdir()), key=lambda x: -x.InstanceNumber)
    segments = [
        highdicom.seg.SegmentDescription(n, f"organ {n}", tissue, tissue, "MANUAL") for n in (1, 2)
    ]
    about = ("1.2.3.4", 1, "1.2.3.5", 1, "maker", "model", "1", "serial")
    highdicom.seg.Segmentation(slices, masks, kind, segments, *about).save_as(path)
    return path


@pytest.mark.parametrize("size", [(7, 9), (8, 9)])
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_dicom_segmentation(series, tmp_path, kind, size):
    labels = np.pad(LABELS, [(0, 0), (0, size[0] - 7), (0, 0)])
    for file in series.iterdir():
        one = pydicom.dcmread(file)
        one.set_pixel_data(np.zeros(size, "i2"), "MONOCHROME2", 16)
        one.save_as(file)
    result, _ = result_of(series, tmp_path)
    masks = np.stack([labels == 1, labels == 2], -1)
    masks = np.where(masks, 0.7, 0.2) if kind == "FRACTIONAL" else masks
    path = segmentation(series, masks, kind, tmp_path / "organs")
    np.testing.assert_array_equal(read_labels(path, result, labels.shape), labels)


def test_segments_that_overlap_or_are_of_another_scan_are_refused(series, tmp_path):
    result, _ = result_of(series, tmp_path)
    masks = np.stack([LABELS > 0, LABELS == 2], -1)
    path = segmentation(series, masks, "BINARY", tmp_path / "organs.dcm")
    with pytest.raises(ProxedgeError, match=r"Segments 1 and 2 .* overlap"):
        read_labels(path, result, SHAPE)
    other = pydicom.dcmread(path)
    other.FrameOfReferenceUID = "1.2.3.9"
    other.save_as(path)
    with pytest.raises(ProxedgeError, match="drawn on another scan"):
        read_labels(path, result, SHAPE)
