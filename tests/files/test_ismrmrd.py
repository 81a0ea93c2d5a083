"""What the header and the flags of an ISMRMRD file say about values, order and geometry."""

import shutil
import subprocess

import h5py
import ismrmrd
import nibabel
import numpy as np
import pydicom
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.files.raw.scans import read_scan
from proxedge.workflows.site.undersampling import undersampled
from tests.kspaces import PATIENT, disc, noise, readouts, transform, write_mrd

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KSPACE = noise(2, 16, 16)
REVERSED, CALIBRATION = ismrmrd.ACQ_IS_REVERSE, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION
SAGITTAL = {"read_dir": (0, 1, 0), "phase_dir": (0, 0, -1), "slice_dir": (-1, 0, 0)}
STUDY = (
    "<studyInformation><studyDate>2024-02-06</studyDate><studyTime>16:00:52+01:00</studyTime>"
    "<studyInstanceUID>1.2.3</studyInstanceUID></studyInformation><measurementInformation>"
    "<patientPosition>HFS</patientPosition><frameOfReferenceUID>1.2.4</frameOfReferenceUID>"
    "</measurementInformation>"
)


@pytest.fixture
def raw(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXEDGE_SUBJECT_KEY", "a site's secret")
    return lambda lines, /, **header: read_scan(write_mrd(tmp_path / "raw.h5", lines, **header))


def reconstruct(folder, out, tables="", **options):
    (folder / "p.toml").write_text(f'[scanner]\nkind = "mri-cartesian"\n{tables}')
    proxedge.reconstruct(folder / "raw.h5", protocol=folder / "p.toml", out=folder / out, **options)
    return folder / out


@pytest.mark.parametrize(
    "header",
    [
        {"fov": (0, 0), "wanted": ((16, 16), (0, 0))},
        {"matrix": (0, 0), "lines": (0, 0, 0)},
        {"lines": (0, 15, 0)},
        {"z": 8, "trajectory": ""},
        {"group": "meas_41"},
    ],
)
def test_a_loose_header_changes_nothing(raw, header):
    scan = raw(readouts(KSPACE, centre=0), **header)
    np.testing.assert_array_equal(scan.data, [KSPACE])
    assert scan.image.get("pixel_mm") == (None if "fov" in header else 6.25)


def test_oversampling_that_the_header_leaves_out(raw):
    with pytest.warns(UserWarning, match="oversampled twice"):
        scan = raw(readouts(transform(disc(16, 32))[None]))
    assert scan.image["pixel_mm"] == 6.25
    np.testing.assert_allclose(
        transform(np.squeeze(scan.data), np.fft.ifft2), disc(16, 16), atol=1e-5
    )


def test_the_stated_centre_counts_when_the_readouts_fill_the_matrix(raw):
    scan = raw(readouts(np.roll(KSPACE, (-2, -3), (1, 2)), centre=5), lines=(0, 15, 6))
    np.testing.assert_array_equal(scan.data, [KSPACE])


@pytest.mark.parametrize("centre", [4, 9])
def test_a_reversed_partial_echo_with_its_centre_counted_from_either_end(raw, centre):
    kspace = transform(disc(16, 16))[None]
    padded = np.pad(kspace[..., 4:], [(0, 0), (0, 0), (0, 2)])
    lines = readouts(padded[..., ::-1], REVERSED, centre, head={"discard_pre": 2})
    np.testing.assert_array_equal(raw(lines).data, [kspace * (np.arange(16) >= 4)])


def test_bipolar_echoes_are_images_of_their_own(raw):
    scan = raw([*readouts(KSPACE), *readouts(2 * KSPACE[..., ::-1], REVERSED, contrast=1)])
    np.testing.assert_array_equal(scan.data, [KSPACE, 2 * KSPACE])
    assert scan.notes["slices_run_over"] == {"contrast": 2}


def test_flagged_lines_are_kept_where_nothing_else_measures_them(raw):
    flag, middle = ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA, range(6, 10)
    outer = list(readouts(KSPACE, lines=np.delete(range(16), middle)))
    with pytest.warns(UserWarning, match="4 image lines .* flag 29"):
        scan = raw([*outer, *readouts(KSPACE, flag, lines=middle)])
    np.testing.assert_array_equal(scan.data, [KSPACE])
    scan = raw([*readouts(9 * KSPACE, flag, lines=middle), *readouts(KSPACE)])
    np.testing.assert_array_equal(scan.data, [KSPACE])
    with pytest.warns(UserWarning, match=r"left out for their flag 24 \(phase correction\)"):
        raw([*outer, *readouts(KSPACE, ismrmrd.ACQ_IS_PHASECORR_DATA, lines=middle)])


def test_calibration_lines_that_repeat_image_lines_are_another_scan(raw):
    scan = raw([*readouts(9 * KSPACE, CALIBRATION, lines=range(4, 12)), *readouts(KSPACE)])
    np.testing.assert_array_equal(scan.data, [KSPACE])


@pytest.mark.parametrize("apart", [{"head": {"position": (0, 0, 4)}}, {"user": (1,)}])
def test_images_that_no_usual_counter_tells_apart_are_not_averaged(raw, apart):
    scan = raw([*readouts(2 * KSPACE, **apart), *readouts(KSPACE)])
    np.testing.assert_array_equal(scan.data, [KSPACE, 2 * KSPACE])


def test_slices_all_said_to_lie_in_one_place_have_no_position(raw):
    scan = raw([*readouts(KSPACE, head=SAGITTAL), *readouts(KSPACE, head=SAGITTAL, slice=1)])
    assert "planes" not in scan.source


def sagittal_slices():
    """Interleaved, with one bright pixel at (10 - 6 × place, 32.5, 48.75)."""
    image = np.zeros((1, 16, 16))
    for number, place in enumerate([0, 2, 1]):
        image[0, 5, 10] = place + 1
        head = SAGITTAL | {"position": (10 - 6 * place, 20, 30)}
        yield from readouts(transform(image + 0.1), head=head, slice=number)


def test_patient_study_and_positions_reach_dicom_and_nifti(raw, tmp_path):
    raw(sagittal_slices(), study=STUDY)
    volume = nibabel.load(reconstruct(tmp_path, "a.nii"))
    files = sorted(reconstruct(tmp_path, "a", format="dicom").rglob("*.dcm"))
    for place, image in enumerate(map(pydicom.dcmread, files)):
        wanted = np.array([10 - 6 * place, 32.5, 48.75])
        row, column = np.unravel_index(image.pixel_array.argmax(), (16, 16))
        steps = np.reshape(image.ImageOrientationPatient, (2, 3)) * image.PixelSpacing[0]
        np.testing.assert_allclose(image.ImagePositionPatient + [column, row] @ steps, wanted)
        values = volume.get_fdata()[..., place]
        voxel = [*np.unravel_index(values.argmax(), values.shape), place, 1]
        np.testing.assert_allclose((volume.affine @ voxel)[:3] * [-1, -1, 1], wanted)
        assert values.max() == pytest.approx(place + 1.1, 1e-4)
    assert len(files) == 3
    assert (image.PatientID, image.PatientName, image.SliceThickness) == (PATIENT, "Doe^Jo", 5)
    assert (image.StudyInstanceUID, image.FrameOfReferenceUID) == ("1.2.3", "1.2.4")
    assert (image.StudyDate, image.StudyTime, image.PatientPosition) == (
        "20240206",
        "160052",
        "HFS",
    )


MULTIBAND = "<multiband><multiband_factor>2</multiband_factor></multiband>"


@pytest.mark.parametrize(
    ("extra", "header", "message"),
    [
        ({}, {"more": f"<parallelImaging>{MULTIBAND}</parallelImaging>"}, "multiband"),
        ({}, {"more": "<"}, "is not XML"),
        ({}, {"fov": ("wide", 1)}, "fieldOfView_mm/x = wide"),
        ({}, {"matrix": (8192, 8192), "lines": (0, 0, 0)}, "fill almost none"),
        ({"flag": ismrmrd.ACQ_COMPRESSION2}, {}, "compressed"),
        ({"flag": CALIBRATION}, {}, "only noise or calibration"),
        ({"flag": ismrmrd.ACQ_IS_NOISE_MEASUREMENT}, {}, "only noise or calibration"),
        ({"head": {"encoding_space_ref": 1}}, {}, "encoding 1, which its header lacks"),
    ],
)
def test_what_cannot_be_reconstructed_is_named(raw, extra, header, message):
    with pytest.raises(ProxedgeError, match=message):
        raw(readouts(KSPACE, **extra), **header)


@pytest.mark.skipif(not shutil.which("ismrmrd_recon_cartesian_2d"), reason="needs ismrmrd-tools")
def test_the_image_is_that_of_the_format_s_own_reconstruction(tmp_path):
    path = tmp_path / "raw.h5"
    phantom = ["ismrmrd_generate_cartesian_shepp_logan", "-m", "32", "-c", "4", "-C", "-o", path]
    for command in (phantom, ["ismrmrd_recon_cartesian_2d", path]):
        subprocess.run(command, check=True, capture_output=True)
    with h5py.File(path) as file:
        theirs = np.squeeze(file["dataset/cpp/data"])
    ours = np.load(reconstruct(tmp_path, "a.npz"))["image"][0]
    np.testing.assert_allclose(ours / ours.max(), theirs / theirs.max(), atol=1e-4)


def test_a_calibration_leaves_out_phase_encoding_lines_and_never_readout_samples(raw):
    full = raw(readouts(transform(disc(16, 16))[None]))
    scanner = {"kind": "mri-cartesian", "acceleration": 2, "pattern": "equispaced", "centre": 2}
    mask = undersampled(full, proxedge.load_protocol({"scanner": scanner})).mask
    assert np.flatnonzero(mask.all(axis=1)).tolist() == [0, 2, 4, 6, 7, 8, 10, 12, 14]
    assert mask.sum() == 9 * 16
