import tracemalloc
import zipfile

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from proxedge.errors import ProxedgeError
from proxedge.files import stored
from proxedge.files.arrays import BARE, read_arrays
from proxedge.files.raw import hdf5

VALUES = np.arange(60.0).reshape(3, 4, 5) * (1 + 2j)
SAVERS = {
    "plain.npz": lambda path, x: np.savez(path, array=x),
    "packed.npz": lambda path, x: np.savez_compressed(path, array=x),
    "fortran.npz": lambda path, x: np.savez(path, array=np.asfortranarray(x)),
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "five.mat": lambda path, x: scipy.io.savemat(path, {"array": x}),
    "seven.mat": lambda path, x: hdf5storage.savemat(str(path), {"array": x}),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("block", [1, 500, 2**20])
def test_every_container_gives_the_same_slices(tmp_path, monkeypatch, name, block):
    monkeypatch.setattr(stored, "BLOCK_BYTES", block)
    SAVERS[name](tmp_path / name, VALUES)
    array = read_arrays(tmp_path / name)[BARE]
    assert (array.shape, array.dtype) == (VALUES.shape, VALUES.dtype)
    np.testing.assert_array_equal(array.read(), VALUES)
    for axis in (0, 1):
        np.testing.assert_array_equal(array.stack(axis), np.moveaxis(VALUES, axis, 0))


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_cut_short_is_named(tmp_path, name):
    path = tmp_path / name
    SAVERS[name](path, VALUES)
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(ProxedgeError, match=f"{name} is not a readable"):
        read_arrays(path)[BARE].read()


@pytest.mark.parametrize("save", [scipy.io.savemat, hdf5storage.savemat])
def test_structs_are_flattened_and_keep_their_text(tmp_path, save):
    save(str(tmp_path / "a.mat"), {"ct": {"x": 1.0, "about": {"x": 2.0, "unit": "µm"}}})
    arrays = read_arrays(tmp_path / "a.mat")
    assert {name: x.read().item() for name, x in arrays.items()} == {
        "ct.x": 1,
        "ct.about.x": 2,
        "unit": "µm",
    }


@pytest.mark.parametrize("save", [scipy.io.savemat, hdf5storage.savemat])
def test_a_cell_keeps_its_name_and_is_refused_when_read(tmp_path, save):
    save(str(tmp_path / "a.mat"), {"angles": np.array([1.0, "a"], object), "x": VALUES})
    arrays = read_arrays(tmp_path / "a.mat")
    np.testing.assert_array_equal(arrays["x"].read(), VALUES)
    with pytest.raises(ProxedgeError, match=r"'angles' .* is a cell"):
        stored.as_numbers(arrays["angles"])


def test_a_sparse_mask_is_read(tmp_path):
    scipy.io.savemat(tmp_path / "5.mat", {"mask": scipy.sparse.csc_array(np.eye(3, 4, 1))})
    hdf5storage.savemat(str(tmp_path / "7.mat"), {"x": 1.0})
    with h5py.File(tmp_path / "7.mat", "a") as file:
        file.create_group("mask").attrs["MATLAB_sparse"] = np.uint64(3)
        file["mask"].update(data=np.ones(3), ir=np.uint64([0, 1, 2]), jc=np.uint64([0, 0, 1, 2, 3]))
    for name in ("5.mat", "7.mat"):
        np.testing.assert_array_equal(read_arrays(tmp_path / name)["mask"].read(), np.eye(3, 4, 1))


def test_arrays_saved_one_after_another_are_named(tmp_path):
    with (tmp_path / "a.npy").open("wb") as stream:
        np.save(stream, VALUES)
        np.save(stream, VALUES)
    with pytest.raises(ProxedgeError, match="more arrays follow"):
        read_arrays(tmp_path / "a.npy")


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]))
    with pytest.raises(ProxedgeError, match="never unpickled"):
        read_arrays(tmp_path / "a.npy")


def test_size_is_checked_before_allocating(tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (2, 10**6, 10**6)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ProxedgeError, match="cut short"):
        read_arrays(tmp_path / "a.npz")
    array = stored.Stored.of(np.broadcast_to(np.float32(0), header["shape"]), tmp_path, "x")
    for read in (array.read, array.stack):
        with pytest.raises(ProxedgeError, match="over the limit of 4 GiB"):
            read()


@pytest.mark.parametrize("name", ["packed.npz", "plain.npy", "packed.h5"])
def test_rows_of_projections_stream(tmp_path, monkeypatch, name):
    monkeypatch.setattr(stored, "BLOCK_BYTES", 2**17)
    volume = np.ones((64, 128, 256), np.float32)
    if name in SAVERS:
        SAVERS[name](tmp_path / name, volume)
        array = read_arrays(tmp_path / name)[BARE]
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("x", data=volume, chunks=(1, 128, 256), compression="lzf")
        with hdf5.opened(tmp_path / name) as root:
            array = root.get("x").array()
    tracemalloc.start()
    total = sum(one.sum() for one in array.stack(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == volume.size
    assert peak < volume.nbytes / 4
