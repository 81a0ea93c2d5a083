import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge import ProxedgeError
from proxedge.files.images.opening import open_images
from proxedge.files.native.npz import read_npz, write_npz
from proxedge.runtime.stack import Stack


@given(
    dtype=st.sampled_from(["<f4", ">f4", "f8", "f2", ">i2", "u1", "i8"]),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.savez, np.savez_compressed]),
    shape=st.sampled_from([(4, 5), (1, 4, 5), (3, 4, 5)]),
)
def test_an_array_streams_the_same_however_it_was_saved(
    tmp_path_factory, dtype, order, save, shape
):
    path = tmp_path_factory.mktemp("npz") / "x.npz"
    values = np.arange(np.prod(shape)).reshape(shape)
    save(path, x=values.astype(dtype, order=order))
    write_npz(path.with_name("copy.npz"), {"x": open_images(path).values})
    np.testing.assert_array_equal(
        np.load(path.with_name("copy.npz"))["x"], values.reshape(-1, 4, 5)
    )


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.array([{}], object))
    with pytest.raises(ProxedgeError, match="no Python objects"):
        read_npz(tmp_path / "x.npz", ["x"])


@pytest.mark.parametrize(
    ("read", "message"),
    [(lambda p: read_npz(p, ["x"]), "over the limit"), (open_images, "cut short")],
)
def test_a_huge_array_is_refused_before_it_is_allocated(tmp_path, read, message):
    header = {"descr": "<f4", "fortran_order": False, "shape": (1, 10**6, 10**6)}
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ProxedgeError, match=message):
        read(tmp_path / "x.npz")


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    def slices():
        yield np.zeros(3)
        raise OSError(28, "No space left on device")

    write_npz(tmp_path / "x.npz", {"x": np.ones(2)})
    with pytest.raises(ProxedgeError, match="No space left"):
        write_npz(tmp_path / "x.npz", {"x": Stack((2, 3), slices)})
    assert [path.name for path in tmp_path.iterdir()] == ["x.npz"]
    assert np.load(tmp_path / "x.npz")["x"].tolist() == [1, 1]
