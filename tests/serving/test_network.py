"""DICOM on loopback, with DCMTK and Orthanc at the other end."""

import re
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pydicom
import pytest
from pynetdicom import AE

from benchmarks.soak import soak
from proxedge.workflows.serving import receiver
from proxedge.workflows.serving.outbox import OutageError
from proxedge.workflows.serving.peers import Archive, Callers
from proxedge.workflows.serving.sender import Sender
from tests.dicoms import NAME, PATIENT_ID
from tests.nodes import (
    LOOPBACK,
    PROGRAMS,
    Server,
    by_series,
    free_port,
    series,
    store,
    storescp,
    until,
)
from tests.serving.sites import Site

pytestmark = pytest.mark.skipif(not all(PROGRAMS.values()), reason="needs DCMTK and Orthanc")


def test_a_series_goes_from_a_scanner_to_an_archive_that_was_down(tmp_path):
    files, port, archive = series(tmp_path / "s"), free_port(), tmp_path / "archive"
    with Server(tmp_path, "--send", f"PACS@{LOOPBACK}:{port}") as server:
        assert store(server.port, files, "-xi")
        server.kill()
        server.start()
        until(lambda: "Next try in 2 s" in server.log())
        until(lambda: server.status()["unsent"] == 1)
        server.kill()
        with storescp(archive, port, "+xi"):
            server.start()
            until(lambda: not server.held("outbox"))
        ((uid, images),) = by_series(archive.iterdir()).items()
        assert (len(images), images[0].PatientID) == (4, PATIENT_ID)
        assert by_series(server.out.glob("*/image*.dcm")).keys() == {uid}
        assert store(server.port, list(archive.iterdir()))
        assert (len(server.held("done")), server.held("waiting")) == (1, [])
        second = subprocess.run(list(map(str, server.command)), capture_output=True, text=True)
        assert (second.returncode, "Another proxedge" in second.stderr) == (1, True)
        server.process.terminate()
        assert server.process.wait() == 0
    assert server.status().items() >= {"running": False, "waiting": 0, "unsent": 0}.items()
    told = server.stderr.read_text()
    assert told == server.log()
    assert all(re.match(r"\d{4}-\d\d-\d\dT\S+ [A-Z]+ ", line) for line in told.splitlines())
    assert f"listening on {LOOPBACK}" in told
    assert not any(x in told + str(server.status()) for x in (NAME[:5], PATIENT_ID, "1.2.3."))


def test_a_short_soak(tmp_path):
    faults, _ = soak(tmp_path, 16, 3)
    assert faults.total() == 0, faults


@contextmanager
def listener(folder, allow=()):
    site = Site(folder)
    spool = site.spool
    with receiver.listening((LOOPBACK, 0), "PROXEDGE", spool, Callers.parsed(allow), None) as port:
        yield site, port


def associated(port):
    node = AE()
    node.add_requested_context(pydicom.uid.CTImageStorage, pydicom.uid.ExplicitVRLittleEndian)
    return node.associate(LOOPBACK, port)


@pytest.mark.parametrize("ending", ["release", "abort", "refusal"])
def test_a_series_is_ready_only_after_an_association_that_ended_well(tmp_path, ending):
    files = series(tmp_path / "s")
    with listener(tmp_path) as (site, port):
        link = associated(port)
        assert link.send_c_store(files[0]).Status == 0
        site.wait()
        assert (len(list(site.out.glob("waiting/*/scan/*.dcm"))), site.sizes()) == (1, [])
        if ending == "refusal":
            site.spool.reserve = 1e30
            assert link.send_c_store(files[1]).Status == 0xA700
            site.spool.reserve = 0
        link.abort() if ending == "abort" else link.release()
        until(lambda: site.wait() or site.problem or site.archive.sizes())
        assert site.archive.sizes() == [1] * (ending == "release")
        assert store(port, files[1:])
        site.wait()
        assert site.archive.sizes()[-1] == 4


@pytest.mark.filterwarnings("ignore")
def test_nothing_that_a_sender_supplies_becomes_a_path(tmp_path):
    tags = dict.fromkeys(["SOPInstanceUID", "StudyInstanceUID", "PatientID"], "../../escaped")
    with listener(tmp_path / "deep") as (site, port):
        link = associated(port)
        assert link.send_c_store(series(tmp_path / "s", **tags)[0]).Status == 0
        link.release()
    (file,) = site.out.rglob("*.dcm")
    assert re.fullmatch(r"waiting/[0-9a-f]+/scan/[0-9a-f]+.dcm", str(file.relative_to(site.out)))
    assert not list(tmp_path.rglob("*escaped*"))


@pytest.mark.parametrize(
    ("allow", "accepted"),
    [
        (["CT1"], True),
        (["CT2"], False),
        (["CT2, CT1", "127.0.0.0/8"], True),
        (["127.0.0.2"], False),
    ],
)
def test_callers_can_be_restricted(tmp_path, allow, accepted):
    with listener(tmp_path, allow) as (site, port):
        assert store(port, series(tmp_path / "s"), "-aet", "CT1") == accepted
    assert len(site.spool) == accepted


def test_sizes_and_connections_are_limited(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(receiver, "MOST_BYTES", 20_000)
    small, large = series(tmp_path / "s", 1, 40), series(tmp_path / "l", 2, 1, 128)
    with listener(tmp_path) as (site, port):
        assert (store(port, large), len(site.spool)) == (False, 0)
        with ExitStack() as idle:
            for _ in range(receiver.MOST_CONNECTIONS):
                idle.enter_context(socket.create_connection((LOOPBACK, port)))
            link = until(lambda: (x := associated(port)).is_rejected and x, 10)
            answer = link.acceptor.primitive
            assert (answer.result, answer.reason_str) == (2, "Local limit exceeded")
        until(lambda: store(port, small), 10)
    assert "an object is over" in caplog.text
    assert "16 are connected" in caplog.text


@pytest.mark.parametrize("syntax", [pydicom.uid.HTJ2KLossless, pydicom.uid.HTJ2K])
def test_high_throughput_jpeg_2000_is_taken(tmp_path, syntax):
    node = AE()
    node.add_requested_context(pydicom.uid.CTImageStorage, syntax)
    with listener(tmp_path) as (_, port):
        link = node.associate(LOOPBACK, port)
        assert len(link.accepted_contexts) == 1
        link.release()


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("require_called_aet", True, "called title, which --send gives"),
        ("require_calling_aet", ["CT1"], "calling title, which --title gives"),
        (None, None, r"cannot be reached .Connection refused"),
    ],
)
def test_the_cause_of_a_failed_association_is_the_true_one(tmp_path, setting, value, cause):
    node = AE("OTHER")
    node.add_supported_context(pydicom.uid.CTImageStorage)
    port = node.start_server((LOOPBACK, 0), block=False).server_address[1]
    setattr(node, setting, value) if setting else node.shutdown()
    sender = Sender(Archive("PACS", LOOPBACK, port), "PROXEDGE", None)
    try:
        with pytest.raises(OutageError, match=cause), sender.connect(series(tmp_path)[0]):
            pass
    finally:
        node.shutdown()


def identity(folder, name):
    """A key, and a certificate that is its own authority."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    command = [PROGRAMS["openssl"], "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


def test_tls_on_both_sides(tmp_path):
    ours, scanner, pacs, other = (identity(tmp_path, name) for name in ("a", "b", "c", "d"))
    files, port, archive = series(tmp_path / "s"), free_port(), tmp_path / "archive"
    options = ["--tls-key", ours[0], "--tls-certificate", ours[1], "--tls-callers", scanner[1]]
    options += ["--tls-archive", pacs[1], "--send", f"PACS@{LOOPBACK}:{port}"]
    with Server(tmp_path, *options) as server, socket.create_connection((LOOPBACK, server.port)):
        assert not store(server.port, files)
        assert not store(server.port, files, "+tls", *other, "+cf", ours[1])
        with storescp(archive, port, "+tls", *other, "+cf", ours[1]):
            assert store(server.port, files, "+tls", *scanner, "+cf", ours[1])
            until(lambda: "TLS certificate fails its check" in server.log())
        assert not list(archive.iterdir())
        with storescp(archive, port, "+tls", *pacs, "+cf", ours[1]):
            until(lambda: ": sent." in server.log())
    assert len(list(archive.iterdir())) == 4
    assert "Traceback" not in server.stderr.read_text()
