"""`proxedge serve`: reconstruct whatever arrives, unattended."""

import math
import os
import threading
import warnings
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from proxedge.errors import ProxedgeError, WriteError
from proxedge.files.atomic import write_json, writing
from proxedge.files.locks import locked
from proxedge.version import __version__
from proxedge.workflows.batch.paths import PathLike, as_path, output_format
from proxedge.workflows.batch.progress import WATCHED
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.recipes import CalibrationLike, ProtocolLike
from proxedge.workflows.requirements import require_extra
from proxedge.workflows.serving.drift import Drift
from proxedge.workflows.serving.inbox import Inbox
from proxedge.workflows.serving.monitor import LOG, logging_to, now, repeating
from proxedge.workflows.serving.peers import Archive, Callers, checked_title
from proxedge.workflows.serving.publishing import Publisher
from proxedge.workflows.serving.spool import Spool
from proxedge.workflows.serving.tls import Credentials
from proxedge.workflows.serving.worker import Worker

_STATUS_SECONDS = 2


def _folders(inbox: PathLike, out: PathLike) -> tuple[Path, Path]:
    watched, results = as_path(inbox, "inbox").resolve(), as_path(out, "output").resolve()
    if results.is_relative_to(watched) or watched.is_relative_to(results):
        raise ProxedgeError("One of --inbox and --out holds the other. Name two separate folders.")
    for folder in (watched, results):
        if folder.exists() and not folder.is_dir():
            raise ProxedgeError(f"{folder} is a file. Name a folder.")
    return watched, results


def _check_calibration(pipeline: Pipeline) -> None:
    """As far as can be without a scan, so that the wrong file does not fail every one."""
    if pipeline.calibration is not None:
        made_for = pipeline.calibration.certificate.get("protocol") or {}
        theirs = made_for.get("scanner", {}).get("kind"), made_for.get("method", {}).get("name")
        if theirs != (pipeline.protocol.scanner.kind, pipeline.protocol.method.name):
            raise ProxedgeError(
                "The calibration is for another scanner or method than the protocol. Use the "
                "calibration's protocol, or calibrate for this one."
            )


def _status(worker: Worker) -> dict[str, Any]:
    spool = worker.spool
    counts = {x: sum(1 for _ in (spool.root / x).glob("[!.]*")) for x in ("outbox", "failed")}
    return {
        "updated": now(),
        "working_on": worker.working_on,
        "waiting": len(spool),
        "unsent": counts["outbox"],
        "failed": counts["failed"],
        "last_result": worker.last_result,
        "disk_full": not spool.has_room(),
        "drift": worker.drift and worker.drift.warning,
        "problem": worker.problem,
    }


def serve(
    *,
    protocol: ProtocolLike,
    inbox: PathLike,
    out: PathLike,
    calibration: CalibrationLike | None = None,
    format: str | None = None,
    settle: float = 30.0,
    listen: int | None = None,
    send: str | None = None,
    device: str = "auto",
    seed: int = 0,
    host: str = "127.0.0.1",
    title: str = "PROXEDGE",
    allow: Iterable[str] | None = None,
    reserve: float = 1.0,
    tls_certificate: PathLike | None = None,
    tls_key: PathLike | None = None,
    tls_callers: PathLike | None = None,
    tls_archive: PathLike | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Reconstruct each scan that arrives in `inbox` or on the port `listen`, until `stop` is set.

    docs/serve.md describes the options. It silences Python's warnings, and logs its own.
    """
    watched, results = _folders(inbox, out)
    if not (0 <= settle < math.inf and 0 <= reserve < math.inf and 0 <= (listen or 0) < 2**16):
        raise ProxedgeError("Give a --settle and a --reserve of 0 or more, and a port below 65536.")
    title, archive = checked_title(title), None if send is None else Archive.parsed(send)
    callers = Callers.parsed([allow] if isinstance(allow, str) else allow or ())
    files = (tls_certificate, tls_key, tls_callers, tls_archive)
    certificate, key, callers_signer, archive_signer = (
        None if file is None else as_path(file, "file") for file in files
    )
    credentials = Credentials(certificate, key)
    tls_in = credentials.for_listening(callers_signer)
    tls_out = credentials.for_sending(archive_signer)
    if listen is not None or archive:
        require_extra("serve", "DICOM networking", "pynetdicom")
    chosen = output_format("", format or ("dicom" if archive else "npz"))
    pipeline = Pipeline(protocol, calibration=calibration, device=device, seed=seed)
    _check_calibration(pipeline)
    outbox, stop = results / "outbox", stop or threading.Event()

    with ExitStack() as running:
        running.enter_context(locked(results / "status.json"))
        # pydicom's warnings quote values, which may name a patient.
        running.enter_context(warnings.catch_warnings(action="ignore"))
        running.callback(WATCHED.reset, WATCHED.set(False))
        with writing(results):
            spool = Spool(results, settle, reserve * 2**30)
            watched.mkdir(parents=True, exist_ok=True)
            running.enter_context(logging_to(results / "serve.log"))
        port = None
        if listen is not None:
            from proxedge.workflows.serving.receiver import listening

            port = running.enter_context(listening((host, listen), title, spool, callers, tls_in))
        if archive:
            from proxedge.workflows.serving.outbox import Outbox

            outbox.mkdir(exist_ok=True)
            sender = Outbox(outbox, archive, title, tls_out)
            running.enter_context(repeating(sender.send_results, 0.2))
        drift = Drift(pipeline.calibration, results) if pipeline.calibration else None
        publisher = Publisher(pipeline, results, chosen, outbox if archive else None)
        worker = Worker(Inbox(watched, spool), publisher, drift)
        fixed = {"format": 1, "version": __version__, "pid": os.getpid(), "started": now()}

        def write_status(ended: threading.Event | None) -> None:
            state = {"running": ended is not None, "port": port}
            write_json(results / "status.json", fixed | state | _status(worker))

        where = "" if port is None else f", and listening on {host}, port {port}"
        LOG.info("proxedge %s is watching its inbox%s.", __version__, where)
        try:
            with repeating(write_status, _STATUS_SECONDS):
                while not stop.is_set():
                    if not worker.step():
                        stop.wait(min(max(settle / 4, 0.05), 1))
        finally:
            LOG.info("Stopped.")
            with suppress(WriteError):
                write_status(None)
