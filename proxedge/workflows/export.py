"""`proxedge export`: from a trained model to one ONNX file."""

from pathlib import Path
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.files.models import write_model
from proxedge.workflows.inspect import inspect
from proxedge.workflows.paths import PathLike
from proxedge.workflows.requirements import require_torch


def export_model(source: PathLike, *, out: PathLike, credit: str | None = None) -> dict[str, Any]:
    """Write `source` as an ONNX model, if it then matches PyTorch. Returns what `inspect` would."""
    require_torch()
    from proxedge.export.checkpoints import read_checkpoint
    from proxedge.export.trained import export_trained

    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise ProxedgeError(f"--out {out} does not end in .onnx. Name the model's file.")
    write_model(out, export_trained(read_checkpoint(Path(source).expanduser()), out.stem, credit))
    return inspect(out)
