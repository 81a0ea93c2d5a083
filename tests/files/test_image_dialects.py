"""A random small volume, written in each dialect by its format's own library, reads back with the
same values, order and spacing. DICOM's stacks and positions are those that dcm2niix finds."""

import gzip
import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from scipy.spatial.transform import Rotation

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.files.images.opening import read_images
from proxedge.files.layers import planes_of
from proxedge.workflows.batch.inputs import image_inputs
from tests.dicoms import UNCHANGED, ct_series, ct_slice, ramp, save

SEEDS = st.integers(0, 2**16)
SPACINGS = st.tuples(*[st.sampled_from([0.25, 0.8, 3.0])] * 3)


def volume(seed, dtype="i2"):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 250, (rng.integers(5, 8), *rng.integers(5, 20, 2)))
    return (values if dtype[0] == "u" else 7 * values - 900).astype(dtype)


def spacing_of(images):
    """Between slices, rows and columns."""
    planes = planes_of(images.values.shape, {"pixel_mm": None}, images.source)
    return np.linalg.norm([planes[1, 0] - planes[0, 0], planes[0, 2], planes[0, 1]], axis=1)


@given(
    seed=SEEDS,
    spacing=SPACINGS,
    dtype=st.sampled_from(["u2", "i2", "f4"]),
    byteorder=st.sampled_from("<>"),
    compression=st.sampled_from([None, "lzw", "zlib", "packbits", "zstd"]),
    dialect=st.sampled_from(["imagej", "ome", "bigtiff", "tiled", "truncated"]),
)
def test_tiff(tmp_path_factory, seed, spacing, dtype, byteorder, compression, dialect):
    values, path = volume(seed, dtype), tmp_path_factory.mktemp("tiff") / "a.tif"
    imagej = {"imagej": True, "resolution": (1 / spacing[2], 1 / spacing[1])}
    imagej["metadata"] = {"axes": "ZYX", "unit": "mm", "spacing": spacing[0]}
    sizes = {f"PhysicalSize{axis}": 1000 * mm for axis, mm in zip("ZYX", spacing, strict=True)}
    options = {
        "imagej": imagej,
        "truncated": imagej | {"truncate": True, "compression": None},
        "ome": {"ome": True, "metadata": {"axes": "ZYX", **sizes}},
        "bigtiff": {"bigtiff": True},
        "tiled": {"tile": (16, 16)},
    }[dialect]
    if "imagej" in options and dtype == "i2":
        values = values.astype("f4")  # ImageJ has no signed type
    tifffile.imwrite(path, values, byteorder=byteorder, **{"compression": compression} | options)
    images = read_images(path)
    np.testing.assert_array_equal(images.values, values)
    if "metadata" in options:
        np.testing.assert_allclose(spacing_of(images), spacing, rtol=1e-5)


def test_a_grey_palette_gives_its_greys_and_channels_are_volumes_of_their_own(tmp_path):
    values, greys = volume(0, "u1"), np.arange(255, -1, -1, dtype="u2")
    tifffile.imwrite(tmp_path / "a.tif", values, colormap=np.tile(257 * greys, (3, 1)))
    np.testing.assert_allclose(
        read_images(tmp_path / "a.tif").values, greys[values] / 255, atol=1e-6
    )
    both = np.stack([values, 2 + values], 1).astype("f4")
    tifffile.imwrite(tmp_path / "b.tif", both, imagej=True, metadata={"axes": "ZCYX"})
    found = [read_images(item).values for item in image_inputs(tmp_path / "b.tif")]
    np.testing.assert_array_equal(found, both.swapaxes(0, 1))


@given(
    seed=SEEDS,
    spacing=SPACINGS,
    kind=st.sampled_from([nibabel.Nifti1Image, nibabel.Nifti2Image]),
    suffix=st.sampled_from([".nii", ".nii.gz"]),
    order=st.sampled_from("<>"),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 2),
    times=st.integers(1, 3),
)
def test_nifti(tmp_path_factory, seed, spacing, kind, suffix, order, flips, times):
    values, path = volume(seed), tmp_path_factory.mktemp("nifti") / f"a{suffix}"
    series = np.stack([values.T + time for time in range(times)], -1)
    image = kind(
        series,
        np.diag([-spacing[2], -spacing[1], spacing[0], 1]),
        kind.header_class(endianness=order),
    )
    nibabel.save(image.slicer[:: flips[0], :: flips[1]], path)
    found = [read_images(item) for item in image_inputs(path)]
    np.testing.assert_array_equal(
        [x.values for x in found], [values + time for time in range(times)]
    )
    np.testing.assert_allclose(spacing_of(found[0]), spacing, rtol=1e-5)


def test_nan_outside_the_head_is_background_with_a_note(tmp_path):
    values = np.where(volume(0) > 0, volume(0), np.nan).astype("f4")
    nibabel.save(nibabel.Nifti1Image(values.T, np.diag([-1, -1, 1, 1])), tmp_path / "a.nii")
    with pytest.warns(UserWarning, match="taken as background"):
        np.testing.assert_array_equal(read_images(tmp_path / "a.nii").values, np.nan_to_num(values))


@given(seed=SEEDS, bits=st.sampled_from([8, 16]), palette=st.booleans())
def test_png(tmp_path_factory, seed, bits, palette):
    values, path = volume(seed, f"u{bits // 8}")[0], tmp_path_factory.mktemp("png") / "a.png"
    picture = Image.fromarray(values)
    (picture.convert("P") if palette and bits == 8 else picture).save(path)
    np.testing.assert_allclose(read_images(path).values[0] * (2**bits - 1), values, atol=1e-3)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.png"])
def test_a_failed_checksum_is_refused(tmp_path, name):
    if name == "a.png":
        Image.fromarray(volume(0, "u1")[0]).save(tmp_path / name, compress_level=0)
    else:
        content = nibabel.Nifti1Image(volume(0), np.eye(4)).to_bytes()
        (tmp_path / name).write_bytes(gzip.compress(content, compresslevel=0))
    damaged = bytearray((tmp_path / name).read_bytes())
    damaged[-30] ^= 1
    (tmp_path / name).write_bytes(damaged)
    with pytest.raises(ProxedgeError, match="not a readable"):
        read_images(tmp_path / name)


def write_stack(folder, values, spacing, seed, syntax=uid.ExplicitVRLittleEndian, first=0, **tags):
    """Oblique, and with names and numbers in no order. Returns each slice's corner."""
    across, down, normal = Rotation.random(random_state=seed).as_matrix().T
    corners = np.arange(len(values))[:, None] * spacing[0] * normal + [3, -40, 9]
    for number, at in enumerate(np.random.default_rng(seed).permutation(len(values)), first + 1):
        image = ct_slice(values[at], InstanceNumber=number, SliceThickness=spacing[0], **tags)
        image.PixelSpacing, image.ImagePositionPatient = (
            [*spacing[1:]],
            corners[at].round(6).tolist(),
        )
        image.ImageOrientationPatient = np.r_[across, down].round(8).tolist()
        if syntax.is_compressed:
            image.compress(syntax)
        image.file_meta.TransferSyntaxUID = syntax
        save(image, folder / f"IM{number}")
    return corners


@given(
    seed=SEEDS,
    spacing=SPACINGS,
    dtype=st.sampled_from(["u2", "i2"]),
    slope=st.sampled_from([1, 0.5]),
    syntax=st.sampled_from([*uid.UncompressedTransferSyntaxes[:3], uid.RLELossless]),
)
def test_dicom(tmp_path_factory, seed, spacing, dtype, slope, syntax):
    values, folder = volume(seed, dtype), tmp_path_factory.mktemp("dicom")
    corners = write_stack(
        folder, values, spacing, seed, syntax, RescaleSlope=slope, RescaleIntercept=-24
    )
    images = read_images(folder)
    np.testing.assert_array_equal(images.values, slope * values.astype(float) - 24)
    np.testing.assert_allclose(np.array(images.source["planes"])[:, 0], corners, atol=1e-4)
    np.testing.assert_allclose(spacing_of(images), spacing, rtol=1e-4)


def voxels(path):
    """Each value of each volume, with its place in the patient."""
    image = nibabel.load(path)
    values = image.get_fdata().reshape(*image.shape[:3], -1)
    places = nibabel.affines.apply_affine(
        image.affine, np.indices(image.shape[:3]).reshape(3, -1).T
    )
    return [dict(zip(one.ravel(), places, strict=True)) for one in np.moveaxis(values, 3, 0)]


MR = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage, "Manufacturer": "SIEMENS"}
TWO_VOLUMES = {
    "phase": ("ImageType", ["ORIGINAL", "PRIMARY", "M", "ND"], ["ORIGINAL", "PRIMARY", "P", "ND"]),
    "echoes": ("EchoTime", 5, 10),
    "times": ("AcquisitionNumber", 1, 2),
    "series": ("SeriesInstanceUID", "1.2.3.8", "1.2.3.9"),
}


@pytest.mark.parametrize("case", TWO_VOLUMES)
def test_stacks_and_positions_are_those_of_dcm2niix(tmp_path, case):
    if not shutil.which("dcm2niix"):
        pytest.skip("there is no dcm2niix on PATH")
    keyword, *settings = TWO_VOLUMES[case]
    for at, values in enumerate((1000 + ramp(2, 4, 6, 8)).astype("i2")):
        write_stack(
            tmp_path / "in",
            values,
            (3.0, 0.8, 0.5),
            1,
            first=4 * at,
            **MR,
            **{keyword: settings[at]},
        )
    for file in (tmp_path / "in").iterdir():  # dcm2niix orders slices by their numbers
        image = pydicom.dcmread(file)
        image.InstanceNumber = int(image.pixel_array[0, 0]) // 48 + 1
        image.save_as(file)
    (tmp_path / "theirs").mkdir()
    subprocess.run(
        ["dcm2niix", "-o", tmp_path / "theirs", tmp_path / "in"], check=True, capture_output=True
    )
    proxedge.reconstruct(tmp_path / "in", protocol=UNCHANGED, out=tmp_path / "ours", format="nifti")
    ours, theirs = (
        sorted((one for path in (tmp_path / side).glob("*.nii*") for one in voxels(path)), key=min)
        for side in ("ours", "theirs")
    )
    assert [sorted(one) for one in ours] == [sorted(one) for one in theirs]
    assert len(ours) == 2
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose([*one.values()], [other[value] for value in one], atol=0.01)


def test_a_mosaic_is_a_volume_about_its_first_slice_s_centre(tmp_path):
    values = ramp(4, 6, 6).astype("i2")
    tiles = np.block([[values[0], values[1]], [values[2], values[3]]])
    image = ct_slice(
        tiles, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"], SpacingBetweenSlices=5, **MR
    )
    image.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 4)
    images = read_images(save(image, tmp_path / "a.dcm"))
    np.testing.assert_array_equal(images.values, values)
    np.testing.assert_allclose(
        np.array(images.source["planes"])[:, 0], [[-4, -14, 5 * n] for n in range(4)]
    )


def test_localizers_are_passed_over_and_a_lost_slice_is_named(tmp_path):
    series = ct_series(tmp_path / "scan", ramp(5, 4, 4))
    tags = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.2.9"}
    save(ct_slice(ramp(4, 4).astype("i2"), **tags), tmp_path / "scout" / "1.dcm")
    with pytest.warns(UserWarning, match="Passed over 1 localizer"):
        assert len(image_inputs(tmp_path)) == 1
    (series / "IM3").write_bytes(b"")
    with pytest.raises(ProxedgeError, match="gap between 3 and 9 mm"):
        read_images(series)


def test_two_phases_stay_apart_in_a_viewer(tmp_path):
    for number, name in enumerate(("Arterial", "Venous"), 2):
        tags = {"SeriesDescription": name, "SeriesNumber": number, "ContrastBolusAgent": "Iohexol"}
        ct_series(tmp_path / "in" / name, ramp(2, 4, 4), SeriesInstanceUID=f"1.2.{number}", **tags)
    folders = proxedge.reconstruct(
        tmp_path / "in", protocol=UNCHANGED, out=tmp_path / "out", format="dicom"
    )
    first, second = (pydicom.dcmread(folder / "image-0001.dcm") for folder in folders)
    assert first.SeriesNumber != second.SeriesNumber
    assert (first.SeriesDescription.split()[-1], second.SeriesDescription.split()[-1]) == (
        "Arterial",
        "Venous",
    )
    assert (first.ContrastBolusAgent, first.RelatedSeriesSequence[0].SeriesInstanceUID) == (
        "Iohexol",
        "1.2.2",
    )


@pytest.mark.filterwarnings("ignore:.*read as one scan")
def test_radiographs_and_a_flat_are_one_scan(tmp_path):
    rays = np.exp(-np.hanning(24)) * np.ones((3, 1))
    for name, share in {
        **{f"proj_{n}": rays for n in range(12)},
        "flat": np.ones_like(rays),
    }.items():
        tifffile.imwrite(
            tmp_path / f"{name}.tif", (1e4 * share).astype("u2"), photometric="minisblack"
        )
    protocol = {"scanner": {"kind": "ct-parallel"}}
    (out,) = proxedge.reconstruct(tmp_path, protocol=protocol, out=tmp_path / "out")
    expected = proxedge.reconstruct_array(np.hanning(24) * np.ones((3, 12, 1)), protocol=protocol)
    np.testing.assert_allclose(proxedge.load_result(out).image, expected.image, atol=1e-3)
