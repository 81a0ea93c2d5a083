"""Some rows of some views, read from each format without the rest and without a copy on disk."""

import tempfile

import h5py
import numpy as np
import pytest
import tifffile

from proxedge.files import arrays, stored
from proxedge.files.images.radiographs import as_one_scan
from proxedge.files.raw.labs import radiographs_scan
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.stack import Stack

COUNTS = np.random.default_rng(0).integers(1, 60000, (12, 70, 40), np.uint16)
SINOGRAMS = COUNTS.swapaxes(0, 1)
TIFFS = {
    "plain": {},
    "big-endian": {"byteorder": ">", "rowsperstrip": 7},
    "strips": {"compression": "zlib", "predictor": True, "rowsperstrip": 8},
    "one-strip": {"compression": "zlib", "rowsperstrip": 70},
    "tiles": {"tile": (16, 16)},
    "packed-tiles": {"tile": (32, 16), "compression": "zlib"},
}


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_BYTES", 6000)
    monkeypatch.setattr(arrays, "_MAPPED_BYTES", 12000)
    monkeypatch.delattr(tempfile, "TemporaryFile")


def folder_scan(folder, **options):
    for number, picture in enumerate(COUNTS):
        tifffile.imwrite(folder / f"view_{number}.tif", picture, **options)
    return radiographs_scan(as_one_scan(list(folder.iterdir()), None, is_cone=True))


def check_parts(data, expected=SINOGRAMS):
    for rows in ([69], range(30, 34), [0, 1, 15, 16, 17, 64, 69], range(0, 70, 3), [4, 4, 5]):
        for views in (range(12), range(1, 12, 5), range(4, 7), [0, 3, 4, 11]):
            np.testing.assert_array_equal(data.part(rows, views), expected[rows][:, views])
    np.testing.assert_array_equal(data, expected)
    assert data.splits


@pytest.mark.parametrize("options", TIFFS.values(), ids=TIFFS)
def test_a_folder_of_tiffs(tmp_path, options):
    check_parts(folder_scan(tmp_path, **options).data)


@pytest.mark.parametrize("orientation", [2, 4])
def test_a_turned_tiff(tmp_path, orientation):
    scan = folder_scan(tmp_path, extratags=[(274, "H", 1, orientation)])
    check_parts(scan.data, np.flip(SINOGRAMS, 2 if orientation == 2 else 0))


@pytest.mark.parametrize("options", [{"imagej": True, "truncate": True}, TIFFS["strips"]])
def test_the_pages_of_one_tiff(tmp_path, options):
    tifffile.imwrite(tmp_path / "scan.tif", COUNTS, **options)
    check_parts(radiographs_scan(as_one_scan([tmp_path / "scan.tif"], None, is_cone=True)).data)


def test_only_the_strips_that_hold_the_rows_are_unpacked(tmp_path):
    scan = folder_scan(tmp_path, **TIFFS["strips"])
    for file in tmp_path.iterdir():
        with tifffile.TiffFile(file) as tiff, file.open("r+b") as stream:
            stream.seek(tiff.pages.first.dataoffsets[3])
            stream.write(b"damaged")
    rows = [*range(20, 24), 32, 33]
    np.testing.assert_array_equal(scan.data.only(rows), SINOGRAMS[rows])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("named", [{"projections": COUNTS}, {"counts": SINOGRAMS.copy()}])
def test_npz(tmp_path, save, named):
    save(tmp_path / "scan.npz", angles_deg=np.arange(12), **named)
    check_parts(read_scan(tmp_path / "scan.npz").data)


def test_npy(tmp_path):
    np.save(tmp_path / "scan.npy", SINOGRAMS.copy())
    check_parts(read_scan(tmp_path / "scan.npy", "sinogram").data)
    (folder := tmp_path / "views").mkdir()
    for number, picture in enumerate(COUNTS):
        np.save(folder / f"view_{number}.npy", picture)
    check_parts(radiographs_scan(as_one_scan(list(folder.iterdir()), None, is_cone=True)).data)


@pytest.mark.parametrize("chunks", [None, (1, 70, 40), (12, 1, 40), (5, 8, 16)])
def test_hdf5(tmp_path, chunks):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_dataset("exchange/data", data=COUNTS, chunks=chunks, compression=chunks and 1)
    check_parts(read_scan(tmp_path / "scan.h5").data)


def test_a_flipped_array_is_read_in_steps(tmp_path):
    flipped = stored.Stored.of(COUNTS, tmp_path, "counts").flipped(0).flipped(1)
    check_parts(flipped.stack(1), SINOGRAMS[::-1, ::-1])


def test_a_stack_that_cannot_seek_gives_the_same_parts():
    data = Stack(SINOGRAMS.shape, lambda: iter(SINOGRAMS)).map(np.negative)
    np.testing.assert_array_equal(data.part([2, 2, 9], [1, 5]), -SINOGRAMS[[2, 2, 9]][:, [1, 5]])
