"""The folders in which TensorRT's engines are kept."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from proxedge.errors import WriteError

MOST_BYTES = 4 * 2**30


def cache_folder() -> Path:
    import platformdirs

    root = os.environ.get("PROXEDGE_CACHE") or platformdirs.user_cache_dir("proxedge")
    return Path(root).expanduser() / "tensorrt"


def engine_folder(name: str) -> Path:
    """A folder for one engine. Those used longest ago go, until the others fit `MOST_BYTES`."""
    own = cache_folder() / name
    try:
        own.mkdir(parents=True, exist_ok=True)
        os.utime(own)
    except OSError as error:
        raise WriteError(
            f"TensorRT's engines cannot be kept in {own.parent} ({error.strerror}). Set "
            "PROXEDGE_CACHE to a folder that you may write to."
        ) from error
    with suppress(OSError):  # another process may be trimming too
        others, held = set(own.parent.glob("*/")) - {own}, 0
        for folder in sorted(others, key=lambda folder: -folder.stat().st_mtime):
            held += sum(file.stat().st_size for file in folder.iterdir())
            if held > MOST_BYTES:
                shutil.rmtree(folder)
    return own
