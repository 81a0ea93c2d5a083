import json
import shutil
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

import proxedge
from proxedge import ProxedgeError
from proxedge.files import planes
from proxedge.files.dicom.derived import decimal, rescale_for
from proxedge.files.images.opening import read_images
from proxedge.files.native.models import write_model
from proxedge.files.native.results import read_result, write_result
from proxedge.runtime.resample import pad_to_aspect, resample
from proxedge.workflows.batch.inputs import image_inputs
from tests.dicoms import NAME, PATIENT_ID, UNCHANGED, ct_series, ct_slice, ramp, save
from tests.toys import gaussian_model

TILT = [1, 0, 0, 0, 0.96, -0.28]
FRACTIONS = ramp(3, 6, 8) * 1.37


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def convert(source, out, format=None, protocol=UNCHANGED, **options):
    return proxedge.reconstruct(source, protocol=protocol, out=out, format=format, **options)[0]


def as_dicom(tmp_path, **arrays):
    tmp_path.mkdir(exist_ok=True)
    np.savez(tmp_path / "a.npz", **arrays)
    return datasets(convert(tmp_path / "a.npz", tmp_path / "out", "dicom"))


def datasets(path, layer="image"):
    files = sorted(path.glob(f"{layer}-*.dcm")) if path.is_dir() else [path]
    return [pydicom.dcmread(file) for file in files]


def rescaled(images):
    return np.array([x.pixel_array * float(x.RescaleSlope) + x.RescaleIntercept for x in images])


def errors_of(file):
    run = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace")
    assert "Image" in run.stderr  # it names the kind of object that it checked
    return [line for line in run.stderr.splitlines() if "Error" in line]


def by_dcm2niix(folder, out):
    out.mkdir()
    command = ["dcm2niix", "-g", "i", "-b", "n", "-f", "%s", "-o", out, folder]
    subprocess.run(command, check=True, capture_output=True)
    return out


def assert_same_volume(ours, theirs, atol):
    ours, theirs = (nibabel.as_closest_canonical(nibabel.load(path)) for path in (ours, theirs))
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=2e-3)
    np.testing.assert_allclose(ours.get_fdata(), theirs.get_fdata(), atol=atol)


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    """DICOM, simulated, reconstructed with a calibration, and written in every format."""
    folder = tmp_path_factory.mktemp("certified")
    write_model(folder / "toy.onnx", gaussian_model(0.5, 0.2))
    method = {"name": "diffusion", "model": str(folder / "toy.onnx"), "samples": 20, "steps": 2}
    protocol = {"scanner": {"kind": "identity", "noise_std": 20}, "method": method}
    rng = np.random.default_rng(0)
    ct_series(folder / "in" / "s", rng.normal(0, 50, (3, 8, 8)))
    for n in range(8):
        pixels = rng.normal(0, 50, (8, 8)).astype("i2")
        save(ct_slice(pixels, PatientID=f"{PATIENT_ID}{n}"), folder / "in" / f"{n}.dcm")
    scans = proxedge.simulate(folder / "in", protocol=protocol, out=folder / "scans")
    raw = proxedge.reconstruct(scans, protocol=protocol, out=folder / "raw")
    options = {"epsilon": 0.45, "delta": 0.4, "method": "rcps", "region": "all"}
    proxedge.calibrate(raw, out=folder / "calibration.npz", **options)
    for format in ("npz", "dicom", "nifti", "tiff", "png"):
        options = {"calibration": folder / "calibration.npz"}
        convert(folder / "scans" / "s.npz", folder / "out", format, protocol, **options)
    (measured,) = proxedge.reconstruct(folder / "in" / "s", protocol=protocol, out=folder / "plain")
    for format in ("npz", "dicom"):
        proxedge.apply(measured, out=folder / "measured", format=format, **options)
    return folder


@given(
    st.floats(-1e12, 1e12).filter(lambda x: abs(x) > 1e-30) | st.sampled_from([-100 / 3, 1 / 32767])
)
def test_decimal_strings_over_16_characters(value):
    assert len(decimal(value)) <= 16
    assert float(decimal(value)) == pytest.approx(value, rel=1e-9, abs=0)


def test_a_long_position_is_written_short(tmp_path):
    (image,) = as_dicom(tmp_path, hu=np.ones((5, 5)) / 32767, pixel_mm=50 / 3)
    assert image.ImagePositionPatient[0] == pytest.approx(-100 / 3, rel=1e-9)
    texts = [str(x) for x in (*image.ImagePositionPatient, *image.PixelSpacing, image.RescaleSlope)]
    assert max(map(len, texts)) <= 16
    assert rescaled([image]).mean() == pytest.approx(1 / 32767, rel=1e-4)


@pytest.mark.parametrize("top", [3071, 40000, 1e9])
def test_pixel_bytes_that_contradict_the_header(tmp_path, top):
    values = np.tile([-1024, -0.4, 0, top], (4, 1))
    (image,) = as_dicom(tmp_path, hu=values)
    tags = image.PixelRepresentation, image.BitsAllocated, image.BitsStored, image.HighBit
    assert tags == (1, 16, 16, 15)
    assert np.abs(rescaled([image]) - values).max() <= image.RescaleSlope / 2 < (top + 1024) / 65000


@given(st.floats(-1e9, 1e9), st.floats(0, 1e9), st.booleans())
def test_no_range_wraps_even_when_rounded_outwards(low, width, whole):
    low, high = (round(low), round(low + width)) if whole else (low, low + width)
    slope, intercept = rescale_for(low, high, whole)
    assert (
        -32768 <= np.floor((low - intercept) / slope) <= np.ceil((high - intercept) / slope) < 2**15
    )


def test_identifiers_missing_or_inconsistent(tmp_path):
    images = as_dicom(tmp_path, hu=FRACTIONS)
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "PatientID", "PatientName", "StudyID"):
        (value,) = {str(image.get(keyword)) for image in images}
        assert value
    assert len({image.SOPInstanceUID for image in images}) == 3
    for image in images:
        assert image.SOPClassUID == image.file_meta.MediaStorageSOPClassUID == uid.CTImageStorage
        assert image.SOPInstanceUID == image.file_meta.MediaStorageSOPInstanceUID
        assert image.SOPInstanceUID.is_valid
    assert images[0].PatientID == "RESEARCH-a"
    other = as_dicom(tmp_path / "other", hu=FRACTIONS + 1)
    assert other[0].SeriesInstanceUID != images[0].SeriesInstanceUID


@pytest.mark.filterwarnings("ignore:.*made on this subject")
@pytest.mark.filterwarnings("ignore:.*made on simulated scans")
def test_the_patient_and_the_certificate_reach_three_derived_series(certified):
    result = read_result(certified / "measured" / "s.npz")
    series = [datasets(certified / "measured" / "s", x) for x in ("image", "lower", "upper")]
    assert (
        len({image.SeriesInstanceUID for images in series for image in images} - {"1.2.3.2"}) == 3
    )
    for images in series:
        assert [x.ImagePositionPatient for x in images] == [[-10, -20, z] for z in (0, 3, 6)]
        for x in images:
            assert (x.PatientName, x.PatientID, x.StudyDate) == (NAME, PATIENT_ID, "20200131")
            assert (x.StudyInstanceUID, x.FrameOfReferenceUID) == ("1.2.3.1", "1.2.3.3")
            assert x.ImageType[0] == "DERIVED"
            assert "RESEARCH ONLY" in x.SeriesDescription
            assert result.record["fingerprint"] in x.ImageComments
            assert result.record["calibration"]["id"] in x.ImageComments
    step = float(series[0][0].RescaleSlope)
    for widening in (result.lower - rescaled(series[1]), rescaled(series[2]) - result.upper):
        assert 0 <= widening.min() <= widening.max() < step


@pytest.mark.filterwarnings("ignore:.*made on this subject")
def test_no_identifier_is_in_a_calibration_or_a_description(certified, tmp_path):
    calibration = certified / "calibration.npz"
    texts = [str(array.tolist()) for array in np.load(calibration).values()]
    for file in (calibration, certified / "scans" / "s.npz", certified / "out" / "s.npz"):
        texts.append(json.dumps(proxedge.inspect(file)))
    for text in texts:
        assert not any(word in text for word in (PATIENT_ID, "Phant", "1.2.3.1", "20200131"))
    (path,) = proxedge.apply(certified / "raw" / "s.npz", calibration=calibration, out=tmp_path)
    assert read_result(path).source["dicom"]["PatientID"] == PATIENT_ID


@pytest.mark.parametrize("suffix", [".nii.gz", ".tif"])
def test_bounds_are_written_beside_the_image(certified, suffix):
    result = read_result(certified / "out" / "s.npz")
    for name, ending in {"image": "", "lower": "_lower", "upper": "_upper"}.items():
        images = read_images(certified / "out" / f"s{ending}{suffix}")
        np.testing.assert_array_equal(images.values, getattr(result, name))
        assert (images.units, images.pixel_mm[0]) == ("HU", 2)


def test_png_keeps_one_scale_for_all_slices_and_bounds(certified):
    result = read_result(certified / "out" / "s.npz")
    step = (result.upper.max() - result.lower.min()) / 65535
    for name in ("image", "lower", "upper"):
        files = sorted((certified / "out" / "s_png").glob(f"{name}-*.png"))
        values = np.concatenate([read_images(file).values for file in files])
        np.testing.assert_allclose(values, getattr(result, name), atol=1.1 * step)


@pytest.mark.parametrize("name", ["b.png", "b.tif", "b.nii.gz", "b.dcm", "b.npz"])
@pytest.mark.parametrize("shape", [(6, 8), (6, 8, 3)])
def test_a_picture_passes_through_every_format(tmp_path, name, shape):
    stored = (ramp(*shape) + 1007).astype("u1")
    Image.fromarray(stored).save(tmp_path / "a.png")
    path = convert(tmp_path / "a.png", tmp_path / name)
    values = read_result(path).image if name == "b.npz" else read_images(path).values
    np.testing.assert_allclose(values, read_images(tmp_path / "a.png").values, atol=2e-5)
    if name == "b.png":
        np.testing.assert_array_equal(Image.open(path), stored)


@given(
    size=st.tuples(st.integers(6, 20), st.integers(6, 20)), grid=st.sampled_from([(8, 8), (12, 30)])
)
def test_a_point_stays_where_it_was_on_another_grid(size, grid):
    plane = np.array([[5, -7, 2], [0.6, 0.8, 0], [0, 0, -1.0]])
    rows, columns = np.indices(size)
    blob = np.exp(-((rows - 2.6) ** 2 + (columns - 3.1) ** 2) / 2)

    def centre(image, plane):
        row, column = (np.indices(image.shape) * image).sum((1, 2)) / image.sum()
        return plane[0] + column * plane[1] + row * plane[2]

    fitted = resample(pad_to_aspect(blob, grid, 0), grid)
    moved = centre(fitted, planes.fitted(plane[None], size, grid)[0]) - centre(blob, plane)
    assert np.abs(moved).max() < 0.12


@pytest.mark.filterwarnings("ignore:.*seem to be missing")
def test_a_tilted_gantry_shears_the_affine_and_uneven_slices_are_refused(tmp_path):
    source = ct_series(tmp_path / "s", ramp(4, 6, 8), ImageOrientationPatient=TILT)
    written = nibabel.load(convert(source, tmp_path / "a.nii"))
    np.testing.assert_allclose(written.affine @ [1, 5, 2, 1], [8, 20 - 9.6, 6 - 2.8, 1], atol=1e-5)
    assert written.header["qform_code"] == 0
    (source / "IM2").unlink()
    with pytest.raises(ProxedgeError, match="evenly spaced"):
        convert(source, tmp_path / "b.nii")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.nii", "s"]


@needs("dciodvfy")
def test_dciodvfy_finds_no_error(certified, tmp_path):
    given = tmp_path / "in"
    save(ct_slice(ramp(6, 8).astype("i2"), PatientSex="0000", StudyDate="REMOVED"), given / "x.dcm")
    nowhere = {"ImagePositionPatient": None, "Modality": "NM", "SeriesInstanceUID": "1.9"}
    save(ct_slice(ramp(6, 8).astype("i2"), **nowhere), given / "nm.dcm")
    save(
        ct_slice(ramp(6, 8).astype("i2"), Modality="PT", SeriesInstanceUID="1.8"), given / "pt.dcm"
    )
    np.savez(given / "ct.npz", hu=FRACTIONS[0], subject="a\\b^=\n" + "é" * 70)
    np.savez(given / "mr.npz", magnitude=FRACTIONS[0] * 1e-9)
    np.savez(given / "grey.npz", image=FRACTIONS[0] * 1e-4, pixel_mm=0.1)
    np.savez(given / "colour.npz", image=FRACTIONS[None, :, :5, :5])
    files = proxedge.reconstruct(given, protocol=UNCHANGED, out=tmp_path / "out", format="dicom")
    files += certified.glob("*/s/*-0002.dcm")
    assert len(files) == 13
    assert {file.name: errors for file in files if (errors := errors_of(file))} == {}


@needs("dcm2niix")
def test_dcm2niix_reads_back_the_image_and_its_bounds(certified, tmp_path):
    read = by_dcm2niix(certified / "out" / "s", tmp_path / "read")
    for number, ending in {9001: "", 9002: "_lower", 9003: "_upper"}.items():
        assert_same_volume(certified / "out" / f"s{ending}.nii.gz", read / f"{number}.nii", 0.05)


@needs("dcm2niix")
@pytest.mark.parametrize("source", ["oblique.nii", "nowhere.npz"])
def test_dcm2niix_agrees_with_our_nifti(tmp_path, source):
    matrix = np.array([[1.2, 0, 2.4, 5], [1.6, 0, -1.8, -9], [0, 1.5, 0, 7], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(FRACTIONS.T + 2000, matrix), tmp_path / "oblique.nii")
    np.savez(tmp_path / "nowhere.npz", hu=FRACTIONS, pixel_mm=0.7)
    read = by_dcm2niix(convert(tmp_path / source, tmp_path / "out", "dicom"), tmp_path / "read")
    assert_same_volume(convert(tmp_path / source, tmp_path / "b.nii"), read / "9001.nii", 0.05)


@needs("dcm2niix")
@pytest.mark.parametrize("name", ["ct_series", "mr_series"])
def test_dcm2niix_puts_a_real_series_where_it_puts_ours(shared_data, tmp_path, name):
    source = shared_data / "dicom" / name
    (theirs,) = by_dcm2niix(source, tmp_path / "theirs").glob("*.nii")
    (ours,) = by_dcm2niix(convert(source, tmp_path / "out", "dicom"), tmp_path / "ours").glob(
        "*.nii"
    )
    assert_same_volume(ours, convert(source, tmp_path / "b.nii"), 0)
    ours, theirs = nibabel.load(ours), nibabel.load(theirs)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-4)
    np.testing.assert_array_equal(ours.get_fdata(), np.maximum(theirs.get_fdata(), -1024))


@needs("dciodvfy")
@pytest.mark.filterwarnings("ignore:.*seem to be missing")
def test_every_real_file_becomes_a_valid_series_with_the_same_content(shared_data, tmp_path):
    inputs = image_inputs(shared_data / "dicom")
    written = proxedge.reconstruct(
        shared_data / "dicom", protocol=UNCHANGED, out=tmp_path, format="dicom"
    )
    assert len(written) == 13
    for item, path in zip(inputs, written, strict=True):
        assert errors_of(next(path.iterdir()) if path.is_dir() else path) == []
        before, after = read_images(item), read_images(path)
        np.testing.assert_array_equal(after.values, before.values)
        assert (after.subject, after.units) == (before.subject, before.units)
        if "planes" in before.source:
            np.testing.assert_allclose(after.source["planes"], before.source["planes"], atol=1e-6)


def test_the_first_result_format_still_opens(tmp_path):
    result = read_result(Path(__file__).parents[1] / "formats" / "result-1.npz")
    assert result.image.shape == result.lower.shape == result.truth.shape == (3, 8, 8)
    assert (result.record["format"], result.record["units"]) == (1, "HU")
    assert result.source["planes"][2] == [[-10, -20, 6], [2, 0, 0], [0, 2, 0]]
    write_result(tmp_path / "a.npz", result)
    assert read_result(tmp_path / "a.npz").record == result.record
