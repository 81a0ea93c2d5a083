"""Writing a file so that it is either whole or absent."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from proxedge.errors import WriteError


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only if the block finishes.

    Until then they are in a hidden file beside it, or in the folder `scratch` on the same disk.
    """
    partial = (scratch or path.parent) / f".{uuid.uuid4().hex}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w+b") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. Choose a place that is writable "
            "and has free space."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()
