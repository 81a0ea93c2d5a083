"""Each NeXus entry, and each ISMRMRD measurement and encoding, is an input of its own."""

import h5py
import ismrmrd
import numpy as np
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.workflows.serving.selection import select
from tests.kspaces import disc, readouts, transform, write_mrd

CT = {"scanner": {"kind": "ct-parallel"}}
MRI = {"scanner": {"kind": "mri-cartesian"}}
KSPACE = transform(disc(16, 16))[None]


def add_entry(file, name, density, key=0):
    chords = np.sqrt(np.maximum(25 - (np.arange(16) - 7.5) ** 2, 0))
    views = np.broadcast_to(np.exp(-0.05 * density * chords), (20, 1, 16))
    beams = np.linspace(1000, 1001, 20)[:, None, None]
    file[f"{name}/definition"] = "NXtomo"
    file[f"{name}/instrument/detector/data"] = np.concatenate(
        [np.full((1, 1, 16), 1e3), beams * views]
    )
    file[f"{name}/instrument/detector/image_key"] = [1] + [key] * 20
    file[f"{name}/sample/rotation_angle"] = np.r_[0, 0:180:9]


def entries(path):
    with h5py.File(path, "w") as file:
        add_entry(file, "flats", 0, key=1)
        add_entry(file, "entry0000", 1)
        add_entry(file, "entry0001", 2)
        file.attrs["default"] = "entry0000"
    return CT, "entry0001"


def encodings(path):
    second = readouts(2 * KSPACE, head={"encoding_space_ref": 2})
    flag = ismrmrd.ACQ_IS_PARALLEL_CALIBRATION
    reference = readouts(KSPACE, flag, head={"encoding_space_ref": 1})
    write_mrd(path, [*reference, *readouts(KSPACE), *second], encodings=3)
    return MRI, "dataset/encoding2"


def measurements(path):
    write_mrd(path, readouts(KSPACE, ismrmrd.ACQ_IS_NOISE_MEASUREMENT))
    for number in (1, 2):
        write_mrd(path, readouts(number * KSPACE), f"dataset_{number}")
    return MRI, "dataset_2"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("write", [entries, encodings, measurements])
def test_every_scan_reaches_every_command(tmp_path, write):
    (tmp_path / "scan").mkdir()
    protocol, second = write(path := tmp_path / "scan/a.h5")
    files = proxedge.reconstruct([path, f"{path}::{second}"], protocol=protocol, out=tmp_path)
    assert [file.name for file in files] == ["a-1.npz", "a-2.npz"]
    first, last = (np.load(file)["image"] for file in files)
    np.testing.assert_allclose(last, 2 * first, atol=0.02 * last.max())

    pipeline = proxedge.Pipeline(protocol)
    np.testing.assert_array_equal(pipeline.run(f"{path}::/{second}").image, last)
    for unclear in (path, f"{path}::other"):
        with pytest.raises(ProxedgeError, match=r"holds 2 scan.* Name one.*a\.h5::"):
            pipeline.run(unclear)
    for place in (path, f"{path}::{second}"):
        assert protocol["scanner"]["kind"] in proxedge.init(place)
    served = select(tmp_path, pipeline.protocol, None).wanted
    assert len(served) == len(proxedge.inspect(path)["scans"]) == 2


def test_an_entry_whose_file_is_missing_fails_and_the_others_are_made(tmp_path):
    with h5py.File(path := tmp_path / "a.nx", "w") as file:
        add_entry(file, "entry0000", 1)
        file["entry0001"] = h5py.ExternalLink("gone.nx", "entry0001")
    with pytest.raises(ProxedgeError, match=r"gone\.nx"):
        proxedge.reconstruct(path, protocol=CT, out=tmp_path / "out")
    assert (tmp_path / "out/a-1.npz").exists()
