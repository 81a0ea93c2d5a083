import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.inputs import open_scan, scan_inputs
from proxedge.workflows.commands.init import init
from tests.toys import phantoms

PROTOCOLS = sorted((Path(__file__).parents[1] / "protocols").glob("*.toml"))


def blob_sinogram(angles_deg, axis=21.0):
    t, cells = np.radians(angles_deg)[:, None], np.arange(48) - axis
    return sum(np.exp(-(((cells - r * np.cos(t - at)) / 2) ** 2)) for r, at in ((9, 0.5), (5, 2)))


def resolved(text, path):
    protocol = Protocol.from_tables(tomllib.loads(text))
    (item,) = scan_inputs(path, protocol)
    return protocol.resolved(open_scan(item, protocol))


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda path: path.stem)
def test_the_protocol_of_a_simulated_scan_has_its_scanner(tmp_path, protocol):
    tables = tomllib.loads(protocol.read_text("utf-8"))
    images = phantoms(1) if tables["scanner"]["kind"].startswith("ct") else phantoms(1) / 2e3 + 0.6
    if tables["image"].get("channels") == 3:
        images = np.stack([images] * 3, 1)
    key = "hu" if images.min() < -500 else "image"
    np.savez(tmp_path / "a.npz", **{tables["image"].get("units", key).lower(): images})
    (scan,) = proxedge.simulate(tmp_path / "a.npz", protocol=protocol, out=tmp_path / "scans")
    ours, theirs = resolved(init(scan), scan), resolved(protocol.read_text("utf-8"), scan)
    assert (ours.scanner.kind, ours.image) == (theirs.scanner.kind, theirs.image)


@pytest.mark.parametrize(("arc", "endpoint"), [(180, False), (360, False), (360, True)])
def test_bare_counts_get_their_arc_and_axis(tmp_path, arc, endpoint):
    counts = 5000 * np.exp(-blob_sinogram(np.linspace(0, arc, 60, endpoint=endpoint)))
    np.save(tmp_path / "a.npy", counts)
    text = init(tmp_path / "a.npy", out=tmp_path / "a.toml")
    scanner = tomllib.loads(text)["scanner"]
    assert (scanner["arc_deg"], scanner["endpoint"], scanner["counts"]) == (arc, endpoint, True)
    assert float(re.search(r"at column ([\d.]+)", text)[1]) == pytest.approx(21, abs=0.3)
    (result,) = proxedge.reconstruct(
        tmp_path / "a.npy", protocol=tmp_path / "a.toml", out=tmp_path / "out", device="cpu"
    )
    assert proxedge.load_result(result).record["pixel_mm"] is None  # nobody stated a length
    assert np.load(result)["image"].max() == pytest.approx(1 / (2 * np.pi**0.5), rel=0.3)


def test_a_bare_image_is_not_taken_for_a_sinogram(tmp_path):
    np.save(tmp_path / "a.npy", phantoms(1))
    assert re.search('kind = "identity" +# CHECK', init(tmp_path / "a.npy"))


def test_every_key_that_is_offered_can_be_set(tmp_path):
    angles = np.arange(0, 180, 3.0)
    np.savez(tmp_path / "a.npz", sinogram=blob_sinogram(angles), angles_deg=angles)
    text = re.sub(r"(?m)^# (\w+ = )", r"\1", init(tmp_path / "a.npz"))
    protocol = resolved(text.replace('name = "direct"', 'name = "pgd"'), tmp_path / "a.npz")
    assert (protocol.method.model, protocol.scanner.ring_width) == ("ct-lpn", 2)


def test_a_file_is_never_replaced(tmp_path):
    np.save(tmp_path / "a.npy", phantoms(1))
    (tmp_path / "a.toml").write_text("mine")
    with pytest.raises(ProxedgeError, match="exists"):
        init(tmp_path / "a.npy", out=tmp_path / "a.toml")
    assert (tmp_path / "a.toml").read_text() == "mine"


@pytest.mark.filterwarnings("ignore:.*dead detector")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("measured/tooth_parallel.npz", {"kind": "ct-parallel", "axis": "auto"}),
        ("measured/neutron_360.npz", {"arc_deg": 360, "endpoint": True, "axis": "auto"}),
        ("measured/htc2022_ta_30deg.npz", {"kind": "ct-fan", "axis": 279.5}),
        ("measured/brain_8coil_kspace.npz", {"kind": "mri-cartesian"}),
        ("dicom/ct_series", {"kind": "ct-image"}),
    ],
)
def test_real_scans(shared_data, monkeypatch, name, expected):
    monkeypatch.setenv("PROXEDGE_SUBJECT_KEY", "a site's secret")
    assert tomllib.loads(init(shared_data / name))["scanner"].items() >= expected.items()
