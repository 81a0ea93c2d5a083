"""What a derived series copies from its source, and what it says of itself."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

import proxedge
from proxedge.files.dicom import derived
from proxedge.files.layers import Layer
from proxedge.runtime.stack import Stack
from tests.dicoms import PATIENT_ID, UNCHANGED, ct_series, ct_slice, ramp, save
from tests.files.test_outputs import convert, datasets, errors_of, needs

PIXELS = ramp(6, 8).astype("i2")
TEXTS = ("PatientName", "PatientID", "StudyDescription", "SeriesDescription", "AccessionNumber")
DIALECTS = {
    "undeclared Cyrillic": (None, "Тестова^Анна".encode("cp1251")),
    "undeclared UTF-8": (None, "Åsa^Ökvist".encode()),
    "undeclared Shift JIS": (None, "山田^太郎".encode("shift_jis")),
    "misdeclared": ("ISO_IR 192", "Тестова^Анна".encode("cp1251")),
    "misspelt": ("ISO IR 100", "Buc^Jérôme".encode("latin-1")),
    "Latin-1": ("ISO_IR 100", "Buc^Jérôme".encode("latin-1")),
    "Chinese": ("GB18030", "王^小东".encode("gb18030")),
    "Japanese": (["", "ISO 2022 IR 87"], b"\x1b$B;3ED\x1b(B"),
    "Korean": (["", "ISO 2022 IR 149"], b"\x1b$)C\xfb\xf3^\x1b$)C\xd1\xce"),
}


def with_bytes(path, declared, texts):
    """The bytes are put into the saved file, so that no library recodes them."""
    texts = {key: raw + b" " * (len(raw) % 2) for key, raw in texts.items()}
    marks = {key: "QWXYZ"[n] * len(raw) for n, (key, raw) in enumerate(texts.items())}
    content = save(ct_slice(PIXELS, SpecificCharacterSet=declared, **marks), path).read_bytes()
    for key, raw in texts.items():
        assert content.count(marks[key].encode()) == 1
        content = content.replace(marks[key].encode(), raw)
    path.write_bytes(content)
    return path


def written(result, path, name="image", **record):
    record = {"run": "0", **result.record, **record}
    layer = Layer(name, Stack.of(result.image), record, result.source, None, (-1000.0, 0.0))
    derived.write(layer, [path])
    return path


def stored(path, keyword):
    return pydicom.dcmread(path).get_item(keyword).value.rstrip(b" ")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("declared", "raw"), DIALECTS.values(), ids=DIALECTS)
def test_text_keeps_its_bytes_and_its_character_set(tmp_path, declared, raw):
    source = with_bytes(tmp_path / "in.dcm", declared, dict.fromkeys(TEXTS, raw))
    result = proxedge.load_result(convert(source, tmp_path / "result.npz"))
    for out in (convert(source, tmp_path / "a.dcm"), written(result, tmp_path / "b.dcm")):
        assert pydicom.dcmread(out).get("SpecificCharacterSet") == declared
        assert {stored(out, key) for key in TEXTS if key != "SeriesDescription"} == {raw}
        assert stored(out, "SeriesDescription") == b"RESEARCH ONLY direct image: " + raw


@pytest.mark.parametrize(
    ("declared", "code"),
    [("ISO_IR 192", "utf-8"), (None, "utf-8"), (["", "ISO 2022 IR 87"], "iso2022_jp")],
)
def test_a_long_description_is_cut_between_characters(tmp_path, declared, code):
    texts = {"SeriesDescription": "腹部 造影 検査 平衡相 軟部 条件".encode(code)}
    out = convert(with_bytes(tmp_path / "in.dcm", declared, texts), tmp_path / "a.dcm")
    raw = stored(out, "SeriesDescription")
    assert len(raw) <= 64
    start, end = raw.decode(code).split("...")
    assert start.startswith("RESEARCH ONLY direct image: 腹部")
    assert end.endswith("条件")


def test_a_name_that_a_program_changed_is_not_restored(tmp_path):
    result = proxedge.Pipeline(UNCHANGED).run(save(ct_slice(PIXELS), tmp_path / "in.dcm"))
    result.source["dicom"]["PatientName"] = "Änon"
    assert pydicom.dcmread(written(result, tmp_path / "a.dcm")).PatientName == "Änon"


@pytest.fixture
def modulated(tmp_path):
    """The tube current changes, and only the middle slice is lossy and shows text."""
    for n, current in enumerate([80, 210, None]):
        tags = {"KVP": 100, "ConvolutionKernel": ["Br40d", "3"], "XRayTubeCurrent": current}
        tags |= {"CTDIvol": 2.5 + n, "LossyImageCompression": "00", "BurnedInAnnotation": "NO"}
        if n == 1:
            tags |= {"LossyImageCompression": "01", "BurnedInAnnotation": "YES"}
            tags |= {"LossyImageCompressionRatio": 8, "LossyImageCompressionMethod": "ISO_15444_1"}
        save(ct_slice(PIXELS, 3 * n, InstanceNumber=3 - n, **tags), tmp_path / "in" / f"{n}.dcm")
    return tmp_path / "in"


def test_flags_and_exposure_are_kept(modulated, tmp_path):
    images = datasets(convert(modulated, tmp_path / "out", "dicom"))
    assert [x.XRayTubeCurrent for x in images] == [80, 210, None]
    assert [x.CTDIvol for x in images] == [2.5, 3.5, 4.5]
    for x in images:
        assert (x.KVP, x.ConvolutionKernel) == (100, ["Br40d", "3"])
        assert (x.LossyImageCompression, x.BurnedInAnnotation) == ("01", "YES")
        assert (x.LossyImageCompressionRatio, x.LossyImageCompressionMethod) == (8, "ISO_15444_1")


def test_a_lossy_transfer_syntax_raises_the_flag(tmp_path):
    image = ct_slice(np.full((8, 8), 100, "u1"))
    jpeg = imagecodecs.jpeg8_encode(image.pixel_array)
    image.PixelData = pydicom.encaps.encapsulate([jpeg])
    image.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    (out,) = datasets(convert(save(image, tmp_path / "in.dcm"), tmp_path / "a.dcm"))
    assert out.LossyImageCompression == "01"


def test_an_enhanced_file_s_exposure_is_kept(tmp_path):
    def item(**tags):
        (one := Dataset()).update(tags)
        return [one]

    shared = item(
        CTXRayDetailsSequence=item(KVP=140),
        CTExposureSequence=item(XRayTubeCurrentInmA=99.6),
        CTReconstructionSequence=item(ConvolutionKernel="FC08"),
    )
    source = save(ct_slice(PIXELS, SharedFunctionalGroupsSequence=shared), tmp_path / "in.dcm")
    (out,) = datasets(convert(source, tmp_path / "a.dcm"))
    assert (out.KVP, out.XRayTubeCurrent, out.ConvolutionKernel) == (140, 100, "FC08")


@needs("dciodvfy")
def test_dciodvfy_accepts_what_is_copied(modulated, tmp_path):
    (scan,) = proxedge.simulate(modulated, protocol=UNCHANGED, out=tmp_path / "scan.npz")
    files = [*convert(modulated, tmp_path / "a", "dicom").iterdir()]
    files += convert(scan, tmp_path / "b", "dicom").iterdir()
    for name in ("Latin-1", "Japanese"):
        declared, raw = DIALECTS[name]
        source = with_bytes(tmp_path / f"{name}.dcm", declared, dict.fromkeys(TEXTS, raw))
        files.append(convert(source, tmp_path / "c", "dicom"))
    assert {file: errors for file in files if (errors := errors_of(file))} == {}


@pytest.mark.parametrize("lesions", [None, [10]])
@pytest.mark.parametrize("by_way_of", [None, "dicom"])
def test_what_was_simulated_stays_out_of_the_patient_s_study(tmp_path, lesions, by_way_of):
    tags = {"AccessionNumber": "A77", "XRayTubeCurrent": 200, "BurnedInAnnotation": "YES"}
    source = ct_series(tmp_path / "in", np.full((2, 32, 32), 40), **tags)
    protocol = {"scanner": {"kind": "ct-image", "noise_std": 10}}
    (scan,) = proxedge.simulate(source, protocol=protocol, lesions=lesions, out=tmp_path / "s.npz")
    if by_way_of:
        scan = convert(scan, tmp_path / "first", by_way_of, protocol)
    out = convert(scan, tmp_path / "out", "dicom", protocol)
    content = (out / "image-0002.dcm").read_bytes()
    theirs = (PATIENT_ID, "Phant", "A77", "1.2.3.1", "1.2.3.2", "1.2.3.3", "20200131")
    assert [word for word in theirs if word.encode() in content] == []
    image = datasets(out)[1]
    for text in (image.SeriesDescription, image.StudyDescription, image.ImageComments):
        assert "SIMULATED" in text
    assert ("lesions" in image.ImageComments) == bool(lesions and not by_way_of)
    assert (image.ImagePositionPatient, image.BurnedInAnnotation) == ([-10, -20, 3], "YES")
    assert "XRayTubeCurrent" not in image


@pytest.mark.parametrize("name", ["image", "lower", "upper"])
@pytest.mark.parametrize(
    ("verdict", "standing"),
    [
        ({"covered": True, "doubts": []}, "calibrated"),
        ({"covered": True, "doubts": ["It is noisy.", "It is thick."]}, "in doubt"),
        ({"covered": False, "doubts": ["It is noisy."]}, "not covered"),
    ],
)
def test_every_series_shows_the_verdict(tmp_path, name, verdict, standing):
    source = save(ct_slice(PIXELS, SeriesDescription="Abdomen " * 8), tmp_path / "in.dcm")
    result = proxedge.Pipeline(UNCHANGED).run(source)
    verdict = verdict | {"id": "c0ffee", "reason": "The reason.", "statement": "ε ≤ 10%."}
    (image,) = datasets(written(result, tmp_path / "a.dcm", name, edition=2, calibration=verdict))
    assert f", {standing}: A" in image.SeriesDescription
    assert len(image.SeriesDescription) <= 64
    for sentence in ("The reason.", *verdict["doubts"]):
        assert sentence in image.ImageComments
    assert ("epsilon <= 10%." in image.ImageComments) == verdict["covered"]
