"""Model files, and the models that come with proxedge."""

import os
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write
from proxedge.runtime.models.model import Model
from proxedge.runtime.settings import nearest

BUNDLED = Path(__file__).parents[2] / "models"
MAX_BYTES = 2**31 - 1


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.onnx"))


def model_path(name: str, folder: Path = Path()) -> Path:
    """A bundled model's file, or else `name` as a path from `folder`."""
    if name.lower() in bundled_names():
        return BUNDLED / f"{name.lower()}.onnx"
    path = folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 - as `as_path`
    if not path.is_file():
        hint = "Check the path." if path.suffix else nearest(name, bundled_names())
        raise ProxedgeError(f"'{name}' is no bundled model, and there is no file {path}. {hint}")
    return path


def read_model(path: Path) -> Model:
    if path.stat().st_size > MAX_BYTES:
        raise ProxedgeError(f"{path} is over ONNX's limit of 2 GiB. Export a smaller model.")
    return Model.from_bytes(path.read_bytes(), str(path))


def write_model(path: Path, model: Model) -> None:
    with atomic_write(path) as stream:
        stream.write(model.to_bytes())
