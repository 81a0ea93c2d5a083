"""What HDF5 can put between a name and its values, shown on Data Exchange files."""

import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from proxedge.errors import ProxedgeError
from proxedge.files.raw.scans import read_scan

COUNTS = np.random.default_rng(0).integers(100, 999, (6, 3, 10), np.uint16)
ANGLES = 90 - np.arange(6) * 30.0


@pytest.fixture
def read(tmp_path):
    """`store(group)` writes into /exchange, which then gets whatever it still lacks."""

    def saved_and_read(store):
        with h5py.File(tmp_path / "frames.h5", "w") as file:
            file.update({"all": COUNTS, "half": COUNTS[:3], "group/theta": ANGLES})
            file.create_dataset("begun", COUNTS.shape, "u2", chunks=(1, 3, 10))[:4] = COUNTS[:4]
        COUNTS.tofile(tmp_path / "frames.raw")
        with h5py.File(tmp_path / "scan.h5", "w") as file:
            store(group := file.create_group("exchange"))
            for name, value in (("data", COUNTS), ("theta", ANGLES)):
                if name not in list(group):
                    group[name] = value
        return read_scan(tmp_path / "scan.h5")

    return saved_and_read


def virtual(file="frames.h5", name="all", frames=slice(None)):
    def store(group):
        layout = h5py.VirtualLayout(COUNTS.shape, "u2")
        layout[frames] = h5py.VirtualSource(file, name, COUNTS.shape)[frames]
        group.create_virtual_dataset("data", layout)

    return store


def external(name, offset=0):
    parts = [(name, offset, COUNTS.nbytes)]
    return lambda group: group.create_dataset("data", COUNTS.shape, "u2", external=parts)


def attributed(name, values, **attributes):
    return lambda group: group.create_dataset(name, data=values).attrs.update(attributes)


def linked(**links):
    return lambda group: group.update(links)


def partly_written(group):
    group.create_dataset("data", COUNTS.shape, "u2", chunks=(1, 3, 10))[:5] = COUNTS[:5]


SAME = {
    "soft link": linked(theta=h5py.SoftLink("/exchange/motor"), motor=ANGLES),
    "external link": linked(data=h5py.ExternalLink("frames.h5", "all")),
    "both links": linked(
        theta=h5py.SoftLink("far/theta"), far=h5py.ExternalLink("frames.h5", "group")
    ),
    "unrelated broken link": linked(log=h5py.ExternalLink("gone.h5", "log")),
    "virtual": virtual(),
    "virtual, moved": virtual("/beamline/visit/frames.h5"),
    "raw file": external("frames.raw"),
    "scaled": attributed("data", COUNTS * 2 + 6, scale_factor=0.5, add_offset=-3),
    "axes": attributed("data", COUNTS.transpose(2, 0, 1), axes=["x", "theta", "y"]),
    "radians": attributed("theta", np.radians(ANGLES), units=np.bytes_("Radians")),
    "blank darks": lambda group: group.create_dataset("data_dark", (1, 3, 10), "u2"),
}


@pytest.mark.parametrize("store", SAME.values(), ids=SAME)
def test_indirections_give_the_same_scan(read, store):
    scan = read(store)
    np.testing.assert_array_equal(scan.data, COUNTS.swapaxes(0, 1))
    assert scan.scanner == {"angles_deg": pytest.approx(ANGLES)}
    assert scan.darks is None


@pytest.mark.parametrize(
    ("store", "message"),
    [
        (linked(theta=h5py.SoftLink("/gone")), "'exchange/theta' .* link to '/gone'"),
        (linked(theta=h5py.SoftLink("/exchange/theta")), "cannot be reached"),
        (linked(data_white=h5py.ExternalLink("gone.h5", "x")), "in gone.h5, which cannot be"),
        (virtual("gone.h5"), "source gone.h5 is missing"),
        (virtual(name="gone"), "'gone' in frames.h5 is missing"),
        (virtual(name="half"), "cut short"),
        (virtual(name="begun"), "only 66% of it was ever written"),
        (virtual(frames=slice(3)), "only 50% of it has a source"),
        (virtual(".", "/exchange/data"), "itself as a source"),
        (external("gone.raw"), "gone.raw, which is missing"),
        (external("frames.raw", 8), "cut short"),
        (partly_written, "only 83% of it was ever written"),
        (lambda g: g.create_dataset("data", (9**4,) * 3, "f4", chunks=True), "none of it was"),
        (attributed("theta", ANGLES, units="steps"), "units 'step'"),
        (attributed("data", COUNTS, axes="z:y:x"), "axes 'z:y:x'"),
        (linked(data_shift_x=np.arange(6)), "moves each radiograph"),
    ],
)
def test_what_cannot_be_reached_is_named(read, store, message):
    with pytest.raises(ProxedgeError, match=message):
        read(store)


def test_a_filter_that_is_not_installed_is_named(read):
    def store(group):
        how = {"compression": 40000, "allow_unknown_filter": True, "chunks": COUNTS.shape}
        data = group.create_dataset("data", COUNTS.shape, "u2", **how)
        data.id.write_direct_chunk((0, 0, 0), b"packed")

    with pytest.raises(ProxedgeError, match="filter 40000"):
        read(store)


def test_a_failed_checksum_is_refused(read, tmp_path):
    how = {"fletcher32": True, "chunks": COUNTS.shape}
    scan = read(lambda group: group.create_dataset("data", data=COUNTS, **how))
    path = tmp_path / "scan.h5"
    path.write_bytes(path.read_bytes().replace(COUNTS.tobytes()[:8], bytes(8)))
    with pytest.raises(ProxedgeError, match="not a readable HDF5"):
        np.asarray(scan.data)


def test_filters_load_in_a_process_that_has_not_imported_them(read, tmp_path):
    read(lambda group: group.create_dataset("data", data=COUNTS, **hdf5plugin.Bitshuffle()))
    code = (
        "import sys, pathlib; from proxedge.files.raw.scans import read_scan; "
        "print(sum(one.sum() for one in read_scan(pathlib.Path(sys.argv[1])).data))"
    )
    total = subprocess.check_output([sys.executable, "-c", code, tmp_path / "scan.h5"])
    assert int(total) == COUNTS.sum()
