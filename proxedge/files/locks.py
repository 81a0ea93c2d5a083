"""One writer at a time, by a lock that the system releases when its process dies."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from proxedge.errors import WriteError
from proxedge.files.atomic import writing

_HELD = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)


@contextmanager
def locked(path: Path, name: str | None = None) -> Iterator[None]:
    """Refuse to go on while another writer has `path`, or anything else of this `name` beside it.

    The lock is a hidden file beside it. That, and folders made only for it, go afterwards.
    """
    file = path.with_name(f".{name or path.name}.lock")
    new_folders = [folder for folder in file.parents if not folder.exists()]
    with writing(path):
        descriptor = _acquired(file)
    if descriptor is None:
        raise WriteError(
            f"Another proxedge command is writing {path}. Wait for it to end, or write elsewhere."
        )
    try:
        yield
    finally:
        _release(file, descriptor)
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()


def _acquired(file: Path) -> int | None:
    while True:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock(descriptor)
        except OSError as error:
            os.close(descriptor)
            if error.errno in _HELD:
                return None
            raise
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), file.stat()):
                return descriptor
        os.close(descriptor)  # its last holder removed it after it was opened here


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _release(file: Path, descriptor: int) -> None:
        os.close(descriptor)
        with suppress(OSError):  # Windows removes no file that the next writer has open
            file.unlink()

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(file: Path, descriptor: int) -> None:
        with suppress(OSError):
            file.unlink()
        os.close(descriptor)
