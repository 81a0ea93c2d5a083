"""What cannot work is refused at the start. Nothing here opens a port."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest

import proxedge
from proxedge.files.locks import locked
from proxedge.workflows.recipes import load_recipe
from proxedge.workflows.serving import receiver
from proxedge.workflows.serving.checks import check_listener, differences_from
from tests.dicoms import UNCHANGED
from tests.released.test_released import CALIBRATED, CASES
from tests.serving.sites import Site
from tests.toys import phantoms, small_protocol

TESTS = Path(__file__).parents[1]


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(receiver, "listening", lambda *_: pytest.fail("it would listen"))
    (stop := threading.Event()).set()
    usual = {"protocol": UNCHANGED, "inbox": "in", "out": "out", "stop": stop}
    return lambda **options: proxedge.serve(**usual | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "in/results"}, "lies inside the other"),
        ({"settle": float("nan")}, "--settle"),
        ({"listen": 70_000}, "a port below"),
        ({"send": "pacs:104"}, "AET@HOST:PORT"),
        ({"send": "A TITLE THAT IS TOO LONG@pacs:104"}, "not a valid AE title"),
        ({"allow": ["10.1.2.*"]}, "not a valid address"),
        ({"tls_certificate": "absent.pem"}, "TLS cannot use absent.pem"),
        ({"tls_callers": "ca.pem"}, "need --tls-certificate"),
        *(
            ({"listen": 0, "host": x}, "with --allow")
            for x in ("0.0.0.0", "::", "", "0", "192.0.2.1")
        ),
        ({"listen": 11112, "send": "PACS@localhost:11112"}, "this server itself"),
        ({"listen": 0, "protocol": small_protocol("direct")}, "--listen is for DICOM images"),
        ({"series": "a", "protocol": small_protocol("direct")}, "--series is for DICOM images"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(start, tmp_path, options, message):
    with pytest.raises(proxedge.ProxedgeError, match=message):
        start(**options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("host", "is_guarded"),
    [("127.0.0.2", False), ("::1", False), ("localhost", False), ("0.0.0.0", True)],
)
def test_loopback_or_a_guard_is_enough(host, is_guarded):
    assert check_listener(host, 11112, None, is_guarded=is_guarded) is None


def test_an_inbox_has_one_server(start, tmp_path):
    with (
        locked(tmp_path / "in" / "proxedge-inbox"),
        pytest.raises(proxedge.ProxedgeError, match="Another proxedge serve is watching"),
    ):
        start()
    start()
    assert json.loads((tmp_path / "out" / "status.json").read_text())["running"] is False


def test_another_calibration_is_refused_or_else_named_in_the_status(start, tmp_path):
    scanner, method = {"kind": "identity", "noise_std": 20}, {"name": "tv", "steps": 2}
    for index, image in enumerate(phantoms(12)):
        np.savez(tmp_path / f"{index:02}.npz", hu=image[None], pixel_mm=8.0)
    protocol, made = {"scanner": scanner, "method": method}, tmp_path / "c" / "c.npz"
    levels = {"epsilon": 0.4, "delta": 0.4, "method": "rcps"}
    proxedge.calibrate(sorted(tmp_path.glob("*.npz")), protocol=protocol, out=made, **levels)
    for change, message in [
        ({"method": method | {"strength": 2}}, "method.strength is 2.0, not 1.0"),
        ({"method": {"name": "direct"}}, "method.name is direct, not tv"),
        ({"scanner": scanner | {"noise_std": 5}}, "scanner.noise_std is 5.0, not 20.0"),
    ]:
        with pytest.raises(proxedge.ProxedgeError, match=message):
            start(protocol=protocol | change, calibration=made)
    site = Site(tmp_path / "site", protocol, made)
    np.savez(site.inbox / "Doe.npz", hu=np.zeros((1, 10, 10)), pixel_mm=8.0)
    site.wait()
    assert ("image.size is" in site.problem, "Doe" in site.problem) == (True, False)


@pytest.mark.parametrize("key", CALIBRATED)
def test_no_stored_calibration_is_refused_for_its_own_protocol(key):
    case = CASES[key]
    file = case["release"] / f"{case['name']}.calibration.npz"
    pipeline = proxedge.Pipeline(case["protocol"], calibration=file, device="cpu")
    assert not list(
        differences_from(pipeline.calibration.certificate["protocol"], pipeline.protocol)
    )


@pytest.mark.parametrize("file", sorted(TESTS.glob("protocols/*.toml")), ids=lambda x: x.stem)
def test_no_protocol_differs_from_itself_once_resolved(file):
    protocol = load_recipe(file)
    assert not list(differences_from(protocol.resolved().described(), protocol))
