"""From any source to a model."""

from __future__ import annotations

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from proxedge.errors import ProxedgeError
from proxedge.export.describing import export_network
from proxedge.export.onnx_files import OnnxFile
from proxedge.export.options import Options
from proxedge.runtime.engine.providers import installed
from proxedge.runtime.models.model import Model
from proxedge.version import __version__

if TYPE_CHECKING:
    from torch import nn

Source: TypeAlias = "nn.Module | str | PathLike[str]"


def needs_torch(source: Source) -> bool:
    return not (isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".onnx")


def _from_onnx(path: Path, options: Options, name: str) -> Model:
    if not path.is_file():
        raise ProxedgeError(f"{path} does not exist. Check the path.")
    options.refuse_weights(path)
    return export_network(OnnxFile(path), options, name, {"source": path.name})


def to_model(source: Source, name: str = "model", **declared: Any) -> Model:
    """`proxedge.export_model`, with the same options, but returning the model in memory."""
    options, versions = Options.of(**declared), {"proxedge": __version__}
    if needs_torch(source):
        from proxedge.export.torch_sources import from_torch

        model, versions = from_torch(source, options, name), versions | installed("torch")
    else:
        assert isinstance(source, str | PathLike)
        model = _from_onnx(Path(source).expanduser(), options, name)
    provenance = {"exported_with": versions, **model.manifest.provenance}
    provenance |= {"credit": options.credit} if options.credit else {}
    return replace(model, manifest=model.manifest.model_copy(update={"provenance": provenance}))
