"""`proxedge serve`: reconstruct whatever arrives, unattended."""

import math
import os
import threading
import warnings
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from proxedge.errors import ProxedgeError, WriteError
from proxedge.files.atomic import writing
from proxedge.files.locks import locked
from proxedge.version import __version__
from proxedge.workflows.batch.paths import PathLike, as_path, output_format
from proxedge.workflows.batch.progress import WATCHED
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.recipes import CalibrationLike, ProtocolLike
from proxedge.workflows.requirements import require_extra
from proxedge.workflows.serving.checks import check_listener, check_pipeline
from proxedge.workflows.serving.monitor import LOG, logging_to, now, repeating, write_status
from proxedge.workflows.serving.peers import Archive, Callers, checked_title
from proxedge.workflows.serving.service import Service
from proxedge.workflows.serving.tls import Credentials

_STATUS_SECONDS = 2


def _folders(inbox: PathLike, out: PathLike) -> tuple[Path, Path]:
    watched, results = as_path(inbox, "inbox").resolve(), as_path(out, "output").resolve()
    if results.is_relative_to(watched) or watched.is_relative_to(results):
        raise ProxedgeError(
            "One of the folders --inbox and --out lies inside the other. Name two separate folders."
        )
    for folder in (watched, results):
        if folder.exists() and not folder.is_dir():
            raise ProxedgeError(f"{folder} is a file. Name a folder.")
    return watched, results


def _watch_alone(inbox: Path, running: ExitStack) -> None:
    """Two servers would each take a part of a series."""
    with writing(inbox):
        inbox.mkdir(parents=True, exist_ok=True)
    try:
        running.enter_context(locked(inbox / "proxedge-inbox"))
    except WriteError as error:
        if error.__cause__:
            raise
        raise ProxedgeError(
            f"Another proxedge serve is watching {inbox}. Stop it, or choose another --inbox."
        ) from None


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
    series: str | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Reconstruct each scan that arrives in the folder `inbox` or on the DICOM port `listen`.

    The arguments are the options of `proxedge serve`. The call blocks until another thread sets the
    event `stop`. Meanwhile it silences Python's warnings, which may quote a patient's name, and
    writes its own to the log in `out`.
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
    if listen is not None:
        is_guarded = bool(callers.titles or callers.networks or callers_signer)
        check_listener(host, listen, archive, is_guarded=is_guarded)
    if listen is not None or archive:
        require_extra("serve", "DICOM networking", "pynetdicom")
    chosen = output_format("", format or ("dicom" if archive else "npz"))
    pipeline = Pipeline(protocol, calibration=calibration, device=device, seed=seed)
    dicom_option = "--listen" if listen is not None else None if series is None else "--series"
    check_pipeline(pipeline, dicom_option)
    connect, stop = None, stop or threading.Event()
    if archive:
        from proxedge.workflows.serving.sender import Sender

        connect = Sender(archive, title, tls_out).connect

    with ExitStack() as running:
        running.enter_context(locked(results / "status.json"))
        _watch_alone(watched, running)
        # pydicom's warnings quote values, which may name a patient.
        running.enter_context(warnings.catch_warnings(action="ignore"))
        running.callback(WATCHED.reset, WATCHED.set(False))
        with writing(results):
            running.enter_context(logging_to(results / "serve.log"))
            service = Service(
                pipeline,
                watched,
                results,
                format=chosen,
                settle=settle,
                reserve_bytes=reserve * 2**30,
                series=series,
                connect=connect,
            )
        running.enter_context(closing(service))
        port = None
        if listen is not None:
            from proxedge.workflows.serving.receiver import listening

            listener = listening((host, listen), title, service.spool, callers, tls_in)
            port = running.enter_context(listener)
        where = "" if port is None else f", and listening on {host}, port {port}"
        LOG.info("proxedge %s is watching its inbox%s.", __version__, where)
        _run(service, port, stop)


def _run(service: Service, port: int | None, stop: threading.Event) -> None:
    fixed = {"format": 1, "version": __version__, "pid": os.getpid(), "started": now()}

    def write_the_status(ended: threading.Event | None) -> None:
        state = {"running": ended is not None, "port": port}
        write_status(service.out / "status.json", fixed | state | service.status())

    try:
        with ExitStack() as threads:
            threads.enter_context(repeating(write_the_status, _STATUS_SECONDS))
            if service.outbox:
                threads.enter_context(repeating(service.outbox.send_results, 0.2))
            while not stop.is_set():
                if not service.worker.step():
                    stop.wait(min(max(service.spool.settle / 4, 0.05), 1))
    finally:
        LOG.info("Stopped.")
        with suppress(OSError):
            write_the_status(None)
