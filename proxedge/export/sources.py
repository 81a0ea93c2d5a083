"""Telling the sources of a model apart."""

import copy
import re
import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import nn

from proxedge.errors import ProxedgeError
from proxedge.export.authors import CONFIG, export_authors
from proxedge.export.checkpoints import is_checkpoint, read_checkpoint
from proxedge.export.factories import build, explained, is_factory
from proxedge.export.modules import export_module
from proxedge.export.options import Options
from proxedge.export.pipelines import export_pipeline, is_pipeline
from proxedge.export.trained import export_trained
from proxedge.export.weights import load_weights, read_weights
from proxedge.runtime.models.model import Model
from proxedge.version import __version__

Source: TypeAlias = nn.Module | str | PathLike[str]

_HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*")
_FILE_SUFFIXES = {".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".npz", ".py", ".json", ".onnx"}


def _from_module(module: nn.Module, options: Options, name: str) -> Model:
    provenance = {"source": type(module).__name__}
    if options.weights:
        path = options.weights.expanduser()
        key = load_weights(module, read_weights(path), options.weights_key, path)
        provenance |= {"weights": path.name, "weights_key": key}
    elif options.weights_key:
        raise ProxedgeError("--weights-key chooses within a file. Name that with --weights.")
    return export_module(module, options, name, provenance)


def _from_file(path: Path, options: Options, name: str) -> Model:
    if path.suffix.lower() in (".py", ".onnx"):
        raise ProxedgeError(
            f"{path} is not a checkpoint. Name the function that builds the PyTorch network, as "
            "in network.py:factory."
        )
    content = read_weights(path)
    if is_checkpoint(content):
        return export_trained(read_checkpoint(path), options, name)
    if path.with_name(CONFIG).is_file():
        return export_authors(path, content, options, name)
    raise ProxedgeError(
        f"{path} holds weights, but does not say of what network. Export package.module:factory "
        f"with --weights {path}. An LPN authors' checkpoint needs its {CONFIG} beside it, and a "
        "diffusers model is named by its folder."
    )


def _from_name(source: str | PathLike[str], options: Options, name: str) -> Model:
    path = Path(source).expanduser()
    if path.is_file():
        return _from_file(path, options, name)
    if (path / CONFIG).is_file():
        return _from_file(path / "model.pt", options, name)
    if is_pipeline(path):
        return export_pipeline(path, options, name)
    if path.is_dir():
        raise ProxedgeError(
            f"{path} holds neither the LPN authors' {CONFIG} nor a diffusers config.json. Name "
            "such a folder, or a checkpoint."
        )
    if is_factory(str(source)):
        model = _from_module(build(str(source)), options, name)
        if options.weights is None:
            warnings.warn(
                "No --weights were given, so the model has those that its factory set.",
                stacklevel=2,
            )
        return model
    # A mistyped path must not go out to the network.
    is_local = path.suffix.lower() in _FILE_SUFFIXES or path.parent.exists()
    if isinstance(source, str) and _HUB_NAME.fullmatch(source) and not is_local:
        return export_pipeline(source, options, name)
    raise ProxedgeError(f"{path} does not exist. Check the path.")


def to_model(source: Source, name: str = "model", **declared: Any) -> Model:
    """`proxedge.export_model`, with the same options, but returning the model in memory."""
    options = Options.of(**declared)
    with torch.random.fork_rng(devices=[]):
        if isinstance(source, nn.Module):
            with explained("The network cannot be copied", "Export package.module:factory."):
                module = copy.deepcopy(source)
            model = _from_module(module, options, name)
        elif isinstance(source, str | PathLike):
            model = _from_name(source, options, name)
        else:
            raise ProxedgeError(
                f"A {type(source).__name__} cannot be exported. Pass a torch.nn.Module or a path."
            )
    versions = {"proxedge": __version__, "torch": str(torch.__version__)}
    provenance = {"exported_with": versions, **model.manifest.provenance}
    provenance |= {"credit": options.credit} if options.credit else {}
    return replace(model, manifest=model.manifest.model_copy(update={"provenance": provenance}))
