"""Telling apart the sources that need PyTorch."""

import copy
import re
import warnings
from os import PathLike
from pathlib import Path

import torch
from torch import nn

from proxedge.errors import ProxedgeError
from proxedge.export.authors import CONFIG, export_authors
from proxedge.export.describing import export_network
from proxedge.export.factories import build, is_factory
from proxedge.export.foreign import explained
from proxedge.export.options import Options
from proxedge.export.pipelines import export_pipeline, is_pipeline
from proxedge.export.programs import as_foreign, load_program
from proxedge.export.training.checkpoints import is_checkpoint, read_checkpoint
from proxedge.export.training.trained import export_trained
from proxedge.export.weights import load_weights, read_weights
from proxedge.runtime.models.model import Model

_HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*")
_FILE_SUFFIXES = {".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".npz", ".py", ".json", ".pt2"}


def _from_module(module: nn.Module, options: Options, name: str) -> Model:
    provenance = {"source": type(module).__name__}
    if options.weights:
        path = options.weights.expanduser()
        key = load_weights(module, read_weights(path), options.weights_key, path)
        provenance |= {"weights": path.name, "weights_key": key}
    elif options.weights_key:
        raise ProxedgeError("--weights-key chooses within a file. Name that with --weights.")
    return export_network(as_foreign(module), options, name, provenance)


def _from_file(path: Path, options: Options, name: str) -> Model:
    if path.suffix.lower() == ".py":
        raise ProxedgeError(
            f"{path} is not a checkpoint. Name the function that builds the PyTorch network, as "
            "in network.py:factory."
        )
    if program := load_program(path):
        options.refuse_weights(path)
        return export_network(program, options, name, {"source": path.name})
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


def from_torch(source: object, options: Options, name: str) -> Model:
    with torch.random.fork_rng(devices=[]):
        if isinstance(source, nn.Module):
            with explained("The network cannot be copied", "Export package.module:factory."):
                module = copy.deepcopy(source)
            return _from_module(module, options, name)
        if isinstance(source, str | PathLike):
            return _from_name(source, options, name)
    raise ProxedgeError(
        f"A {type(source).__name__} cannot be exported. Pass a torch.nn.Module or a path."
    )
