"""What an unattended server tells of itself: a log, and a status. Neither names a patient."""

import errno
import json
import logging
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from proxedge.errors import WriteError
from proxedge.files.atomic import atomic_write

LOG = logging.getLogger("proxedge.serve")
_STATUS_BYTES = 8192
_FULL = (errno.ENOSPC, errno.EDQUOT)


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def cause_of(error: BaseException) -> str:
    """The system's words for a failure, without the file's name, which may be a patient's."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, sqlite3.Error):
        return str(error)
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else type(error).__name__


def write_status(file: Path, status: dict[str, Any]) -> None:
    """The file is padded with spaces, so that on a full disk it can be overwritten in place."""

    def padded(content: dict[str, Any]) -> bytes:
        return json.dumps(content, indent=2).encode().ljust(_STATUS_BYTES - 1) + b"\n"

    try:
        with atomic_write(file) as stream:
            stream.write(padded(status))
    except WriteError as error:
        problem = f"Cannot write in --out: {cause_of(error)}. {status['problem'] or ''}".strip()
        is_full = status["disk_full"] or cause_of(error) in map(os.strerror, _FULL)
        with file.open("r+b", buffering=0) as stream:
            stream.truncate(
                stream.write(padded(status | {"disk_full": is_full, "problem": problem}))
            )


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """With the disk full, the line still goes to standard error."""


@contextmanager
def logging_to(file: Path) -> Iterator[None]:
    kept = _LogFile(file, maxBytes=10**7, backupCount=4, encoding="utf-8")
    form = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z")
    handlers = kept, logging.StreamHandler(sys.stderr)
    LOG.setLevel(logging.INFO)
    for handler in handlers:
        handler.setFormatter(form)
        LOG.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            LOG.removeHandler(handler)
            handler.close()


@contextmanager
def repeating(work: Callable[[threading.Event], None], seconds: float) -> Iterator[None]:
    """Call `work` on a thread, again and again, until the block ends. It is told when it does."""
    ended = threading.Event()

    def again() -> None:
        complaint = ""
        while True:
            try:
                work(ended)
                complaint = ""
            except Exception as error:  # a full disk, say, must not end the thread
                if complaint != (complaint := cause_of(error)):
                    LOG.error("Cannot %s: %s.", work.__name__.replace("_", " "), complaint)
            if ended.wait(seconds):
                return

    thread = threading.Thread(target=again, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
