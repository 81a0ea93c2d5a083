import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from proxedge import ProxedgeError
from proxedge.files import subjects
from proxedge.files.images.opening import open_images, read_images
from proxedge.workflows.batch.inputs import image_inputs
from tests.dicoms import NAME, PATIENT_ID, ct_series, ct_slice, ramp, save

PIXELS = ramp(6, 8).astype("i2")


def read(tmp_path, pixels=PIXELS, **tags):
    return read_images(save(ct_slice(pixels, **tags), tmp_path / "x.dcm"))


def test_slices_are_sorted_by_position_and_each_has_its_own_rescale(tmp_path):
    for name, z, slope in [("a", 10, 1), ("b", -5, 2), ("c", 2, 0.5)]:
        save(ct_slice(PIXELS, z, RescaleSlope=slope, RescaleIntercept=z), tmp_path / name)
    images = read_images(tmp_path)
    np.testing.assert_array_equal(images.values, [2 * PIXELS - 5, PIXELS / 2 + 2, PIXELS + 10])
    assert (images.units, images.pixel_mm.tolist()) == ("HU", [2, 2, 2])


@pytest.mark.parametrize("declared", [("SS", -2000), ("US", 63536), None])
def test_padding_becomes_air(tmp_path, declared):
    stored = np.pad(np.full((4, 6), 1100, "i2"), 1, constant_values=-2000)
    if declared:
        stored[0, 0] = 0  # so that the corners do not give it away
    image = ct_slice(stored, RescaleSlope=1, RescaleIntercept=-1024)
    if declared:
        image.add_new("PixelPaddingValue", *declared)
    assert np.unique(read_images(save(image, tmp_path / "x")).values).tolist() == [-1024, 76]


def test_monochrome1_is_turned_so_that_bright_is_high(tmp_path):
    stored = (PIXELS + 1000).astype("u2")
    tags = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 10, "HighBit": 9}
    np.testing.assert_array_equal(
        read(tmp_path, stored, Modality="CR", **tags).values[0], 1023 - stored
    )


def test_colour_is_channels_first(tmp_path):
    stored = (ramp(6, 8, 3) + 1000).astype("u1")
    images = read(tmp_path, stored, Modality="OT")
    np.testing.assert_allclose(255 * images.values[0], stored.transpose(2, 0, 1), atol=1e-4)


def test_frames_take_their_place_and_scale_from_functional_groups(tmp_path):
    def groups(**sequences):
        item = Dataset()
        for keyword, tags in sequences.items():
            item.update({keyword: [Dataset()]})
            item[keyword][0].update(tags)
        return item

    frames = [
        groups(
            PlanePositionSequence={"ImagePositionPatient": [0, 0, z]},
            PixelValueTransformationSequence={"RescaleSlope": 1, "RescaleIntercept": z},
        )
        for z in (9, 1)
    ]
    images = read(
        tmp_path,
        np.stack([PIXELS, -PIXELS]),
        PerFrameFunctionalGroupsSequence=frames,
        SharedFunctionalGroupsSequence=[groups(PixelMeasuresSequence={"PixelSpacing": [5, 5]})],
    )
    np.testing.assert_array_equal(images.values, [1 - PIXELS, PIXELS + 9])
    assert images.source["planes"][1] == [[0, 0, 9], [5, 0, 0], [0, 5, 0]]


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.DeflatedExplicitVRLittleEndian, None])
def test_an_encoding_changes_no_value(tmp_path, syntax):
    image, path = ct_slice(np.stack([PIXELS, -PIXELS])), tmp_path / "x.dcm"
    if syntax == uid.RLELossless:
        image.compress(syntax)
    elif syntax:
        image.file_meta.TransferSyntaxUID = syntax
    if syntax:
        save(image, path)
    else:  # the bare data set of old archives
        del image.file_meta
        image.save_as(path, implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(read_images(path).values, [PIXELS, -PIXELS])


def test_an_export_is_sorted_into_its_series(tmp_path):
    study = tmp_path / "cd" / "PA1" / "ST1"
    ct_series(study, ramp(3, 6, 8), SeriesNumber=2)
    shutil.copy(study / "IM1", study / "IM1 (copy)")
    for z in (0, 1):
        thin = ct_slice(PIXELS, z, SeriesInstanceUID="1.2.4", SeriesNumber=3)
        save(thin, study / f"1.2.840.{z}")
    save(ct_slice(PIXELS, ImageOrientationPatient=[0, 1, 0, 0, 0, -1]), study / "scout.DCM")
    save(ct_slice(PIXELS, SOPClassUID=uid.RTDoseStorage), study / "dose.dcm")
    for stray in ("README.txt", "._IM1.dcm", "VERSION"):
        (study / stray).write_text("not an image")
    found = {each.stem: len(open_images(each).values) for each in image_inputs(tmp_path / "cd")}
    assert found == {"PA1-ST1-2": 3, "PA1-ST1-3": 2, "PA1-ST1-scout": 1}
    assert [each.stem for each in image_inputs(study / "IM?")] == ["ST1"]
    with pytest.raises(ProxedgeError, match="3 DICOM series"):
        read_images(study)


@pytest.mark.parametrize("kept", [0, 140, 420, -20])
def test_a_slice_that_is_cut_short_is_never_dropped_in_silence(tmp_path, kept):
    path = ct_series(tmp_path, ramp(3, 6, 8)) / "IM2"
    path = path.rename(path.with_suffix(".dcm"))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ProxedgeError, match=r"IM2\.dcm.*damaged"):
        list(map(read_images, image_inputs(tmp_path)))


def test_a_huge_header_is_refused_before_anything_is_allocated(tmp_path):
    with pytest.raises(ProxedgeError, match="over the limit of 8192"):
        read(tmp_path, Rows=60000, Columns=60000)
    with pytest.raises(ProxedgeError, match="over the limit of 100000"):
        read(tmp_path, NumberOfFrames=2**31 - 1)


def test_an_unknown_compression_is_named(tmp_path):
    image = ct_slice(PIXELS, PixelData=encapsulate([b"data"]))
    image.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    with pytest.raises(ProxedgeError, match=r"MPEG2.*uncompressed"):
        read_images(save(image, tmp_path / "x.dcm"))


def test_an_invalid_identifier_is_quoted_in_no_warning(tmp_path, caplog):
    path = save(
        ct_slice(PIXELS, PatientID=PATIENT_ID * 9, StudyInstanceUID="1.02.x"), tmp_path / "x"
    )
    with warnings.catch_warnings(action="error"):
        assert read_images(path).source["dicom"]["PatientName"] == NAME
    assert not caplog.text


def test_a_subject_follows_the_patient_and_the_key(tmp_path, monkeypatch):
    subject = read(tmp_path).subject
    assert subject == read(tmp_path, StudyInstanceUID="1.9", PatientName="Other").subject
    assert subject != read(tmp_path, PatientID="another").subject
    assert read(tmp_path, PatientID="").subject == ""
    monkeypatch.setenv(subjects.VARIABLE, "another site's key")
    assert subject != read(tmp_path).subject


def test_the_key_is_made_once_even_by_runs_that_race(tmp_path, monkeypatch):
    monkeypatch.delenv(subjects.VARIABLE)
    monkeypatch.setattr(subjects, "user_config_path", lambda *_, **__: tmp_path)
    with ThreadPoolExecutor(8) as pool:
        (subject,) = set(pool.map(subjects.subject_of, [PATIENT_ID] * 8))
    (key,) = tmp_path.rglob("*.txt")
    monkeypatch.setenv(subjects.VARIABLE, key.read_text())
    assert subjects.subject_of(PATIENT_ID) == subject


@pytest.mark.parametrize("kind", ["RLE", "big_endian", "jpeg_2k_lossless", "jpeg_ls_lossless"])
def test_real_compressed_frames_equal_the_plain_ones(shared_data, kind):
    folder = shared_data / "dicom" / "single"
    plain = pydicom.dcmread(folder / "emri_small.dcm").pixel_array
    np.testing.assert_array_equal(read_images(folder / f"emri_small_{kind}.dcm").values, plain)


@pytest.mark.parametrize(
    ("name", "shape", "units", "span"),
    [
        ("ct_series", (4, 512, 512), "HU", (-1024, 1238)),
        ("ct_gantry_tilt", (4, 512, 512), "HU", (-1024, 1802)),
        ("mr_series", (4, 256, 256), "magnitude", (0, 120)),
        ("single/693_J2KR.dcm", (1, 512, 512), "HU", (-1024, 1468)),
        ("single/JPEG-LL.dcm", (1, 1024, 256), "magnitude", (0, 278)),
        ("single/eCT_Supplemental.dcm", (2, 512, 512), "magnitude", (-1024, 172)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*seem to be missing")
def test_real_files_have_their_known_range(shared_data, name, shape, units, span):
    images = read_images(shared_data / "dicom" / name)
    assert (images.values.shape, images.units) == (shape, units)
    assert (images.values.min(), images.values.max()) == span
