import gzip
import itertools

import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

import proxedge
from proxedge import ProxedgeError
from proxedge.files.images.opening import read_images
from tests.dicoms import UNCHANGED, ramp

HU = ramp(3, 6, 8)
COLOUR = (ramp(6, 8, 3) + 1000).astype("u1")
AXIAL = np.array([[-2, 0, 0, 10], [0, -2, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1.0]])


def save_lzw(path):
    first, *rest = [Image.fromarray(one.astype("f4")) for one in HU]
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


def save_page_by_page(path):
    with tifffile.TiffWriter(path, byteorder=">") as file:
        for one in HU:
            file.write(one.astype("i2"), compression="zlib")


def save_scaled_nifti(path):
    image = nibabel.Nifti2Image((2 * HU.T + 2048).astype("u2"), AXIAL)
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, path)


STACKS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(HU)),
    "a.npz": lambda path: np.savez(path, HU),
    "native.mat": lambda path: scipy.io.savemat(path, {"hu": HU}),
    "a.nii": lambda path: nibabel.save(nibabel.Nifti1Image(HU.T[..., None] * 1.0, AXIAL), path),
    "a.nii.gz": save_scaled_nifti,
    "planes.tif": lambda path: tifffile.imwrite(
        path, HU * 1.0, photometric="rgb", planarconfig="separate"
    ),
    "imagej.tif": lambda path: tifffile.imwrite(
        path, HU.astype("f4"), imagej=True, truncate=True, metadata={"axes": "ZYX"}
    ),
    "lzw.TIF": save_lzw,
    "pages.tiff": save_page_by_page,
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_is_the_same_however_it_was_saved(tmp_path, name):
    STACKS[name](tmp_path / name)
    images = read_images(tmp_path / name)
    np.testing.assert_array_equal(images.values, HU)
    assert (images.units, images.subject) == ("HU", name.partition(".")[0])


@pytest.mark.parametrize("name", STACKS)
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    STACKS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(ProxedgeError, match=name):
        read_images(path)


def test_matlab_keeps_slices_last(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"V": ramp(5, 8, 8).transpose(1, 2, 0), "pixel_mm": 2})
    np.testing.assert_array_equal(read_images(tmp_path / "a.mat").values, ramp(5, 8, 8))


PICTURES = {
    "a.png": lambda path: Image.fromarray(COLOUR).save(path),
    "alpha.png": lambda path: Image.fromarray(COLOUR).convert("RGBA").save(path),
    "palette.png": lambda path: Image.fromarray(COLOUR).quantize().save(path),
    "a.tif": lambda path: tifffile.imwrite(path, COLOUR),
    "deep.tif": lambda path: tifffile.imwrite(path, COLOUR.astype("u2") * 257, photometric="rgb"),
    "lzw.tif": lambda path: Image.fromarray(COLOUR).save(path, compression="tiff_lzw"),
    "a.npy": lambda path: np.save(path, COLOUR / 255),
    "a.npz": lambda path: np.savez(path, image=COLOUR.transpose(2, 0, 1)[None] / 255),
    "a.mat": lambda path: scipy.io.savemat(path, {"I": COLOUR / 255}),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_colour_picture_is_the_same_however_it_was_saved(tmp_path, name):
    PICTURES[name](tmp_path / name)
    values = read_images(tmp_path / name).values
    np.testing.assert_allclose(values, COLOUR.transpose(2, 0, 1)[None] / 255, atol=1e-6)


@pytest.mark.parametrize(
    "stored", [COLOUR[..., 0], COLOUR[..., [0, 0, 0]], COLOUR[..., 0].astype("u2") * 257]
)
def test_a_grey_png_runs_from_0_to_1_at_any_depth(tmp_path, stored):
    Image.fromarray(stored).save(tmp_path / "a.png")
    np.testing.assert_allclose(read_images(tmp_path / "a.png").values[0], COLOUR[..., 0] / 255)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("flips", list(itertools.product([1, -1], repeat=2)))
def test_nifti_is_turned_face_up_and_written_back_on_its_own_grid(tmp_path, order, flips):
    turn = np.array([*zip(order, flips, strict=True), (2, 1)])
    source = nibabel.Nifti1Image(HU.T.astype("i2"), AXIAL).as_reoriented(turn)
    nibabel.save(source, tmp_path / "a.nii")
    images = read_images(tmp_path / "a.nii")
    np.testing.assert_array_equal(images.values, HU)
    assert images.source["planes"][1] == [[-10, -20, 33], [2, 0, 0], [0, 2, 0]]
    (path,) = proxedge.reconstruct(tmp_path / "a.nii", protocol=UNCHANGED, out=tmp_path / "b.nii")
    written = nibabel.load(path)
    np.testing.assert_array_equal(written.get_fdata(), source.get_fdata())
    np.testing.assert_allclose(
        [written.get_sform(), written.get_qform()], [source.affine] * 2, atol=1e-5
    )


def test_a_time_series_and_a_hole_are_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.ones((8, 8, 2, 5)), AXIAL), tmp_path / "a.nii")
    with pytest.raises(ProxedgeError, match="5 volumes"):
        read_images(tmp_path / "a.nii")
    np.save(tmp_path / "a.npy", np.where(HU[1, 2, 3] == HU, np.nan, HU))
    with pytest.raises(ProxedgeError, match=r"Slice 2 .* 1 NaN"):
        read_images(tmp_path / "a.npy")


@pytest.mark.parametrize("shape", [(30000, 30000, 1), (2048, 2048, 30000)])
def test_a_huge_volume_is_refused_before_it_is_allocated(tmp_path, shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype("u1")
    with gzip.open(tmp_path / "a.nii.gz", "wb", 1) as stream:
        header.write_to(stream)
        stream.write(bytes(2048 * 2048))
    with pytest.raises(ProxedgeError, match="over the limit"):
        read_images(tmp_path / "a.nii.gz")


def test_a_protocol_states_the_units_that_a_file_does_not(tmp_path):
    np.save(tmp_path / "crop.npy", HU + 1000)
    protocol = UNCHANGED | {"image": {"units": "HU"}}
    for command in (proxedge.simulate, proxedge.reconstruct):
        (path,) = command(tmp_path / "crop.npy", protocol=protocol, out=tmp_path / command.__name__)
        described = proxedge.inspect(path)
        assert described.get("units", described.get("image", {}).get("units")) == "HU"
