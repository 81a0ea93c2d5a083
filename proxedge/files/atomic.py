"""Writing a file so that it is either whole or absent."""

import errno
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from proxedge.errors import WriteError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into one message."""
    try:
        yield
    except OSError as error:
        cause: BaseException = error
        while isinstance(cause.__cause__, OSError):  # pydicom wraps it, and adds a traceback
            cause = cause.__cause__
        number = getattr(cause, "errno", None)
        if number in (errno.ENOSPC, errno.EDQUOT):
            remedy = "The disk is full: free some space, and run the same command again."
        else:
            remedy = "Choose a place that is writable and has free space."
        reason = os.strerror(number) if number else cause
        raise WriteError(f"Cannot write {path}: {reason}. {remedy}") from error


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only if the block finishes.

    Until then they are in a hidden file beside it, or in the folder `scratch` on the same disk.
    """
    partial = (scratch or path.parent) / f".{uuid.uuid4().hex}.part"
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w+b") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partials(folders: Iterable[Path]) -> None:
    """Delete what a kill left of an `atomic_write` in these folders."""
    for file in [file for folder in folders for file in folder.glob(".*.part")]:
        if re.fullmatch(r"\.[0-9a-f]{32}\.part", file.name):
            file.unlink()


def atomic_copy(source: Path, target: Path) -> None:
    with source.open("rb") as stream, atomic_write(target) as copy:
        shutil.copyfileobj(stream, copy)


def read_json(path: Path, absent: Any) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else absent


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as stream:
        stream.write(json.dumps(content, indent=2).encode())


def flush_names(*folders: Path) -> None:
    """Make what was created or renamed in these folders outlast a power cut."""
    if sys.platform == "win32":  # it opens no folder, and NTFS journals names
        return
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
