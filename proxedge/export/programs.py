"""Networks that were saved with their code: `torch.export` programs and TorchScript."""

import zipfile
from pathlib import Path

import torch
from torch import nn

from proxedge.errors import ProxedgeError
from proxedge.export.foreign import Hints, explained
from proxedge.export.modules import Module
from proxedge.export.torchscript import Interpreted
from proxedge.export.translations import quietly
from proxedge.runtime.engine.providers import environment

_NOT_TENSORS = ("custom_obj", "opaque_obj", "aotinductor")


def _exported(path: Path, entries: list[str]) -> Module:
    if held := [word for word in _NOT_TENSORS if any(word in entry for entry in entries)]:
        raise ProxedgeError(
            f"{path} holds compiled code or Python objects ({held[0]}), which are never loaded. "
            "Save a program of plain tensors, with torch.export.save."
        )
    with (
        explained(f"{path} cannot be loaded", "Save it again with this release of PyTorch."),
        environment(TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"),
        quietly(),
        path.open("rb") as stream,
    ):
        program = torch.export.load(stream)
        names = program.graph_signature.user_inputs
        image = next(node for node in program.graph.nodes if node.name == names[0])
        batch, _, rows, columns = (n if type(n) is int else None for n in image.meta["val"].shape)
        sizes = ((rows, columns),) if rows and columns else ()
        return Module(program.module(), Hints(sizes, batch, "".join(map(str, names[1:2]))))


def as_foreign(module: nn.Module) -> Module:
    if not isinstance(module, torch.jit.ScriptModule):
        return Module(module)
    with explained("The TorchScript cannot be frozen", "Export the module itself."), quietly():
        network = Interpreted(module.float().eval())
    return Module(network, Hints(second="".join(network.arguments[1:2])))


def _scripted(path: Path) -> Module:
    with explained(f"{path} cannot be loaded", "Save it again with torch.jit.save."), quietly():
        return as_foreign(torch.jit.load(path, map_location="cpu"))


def load_program(path: Path) -> Module | None:
    """None if the file holds no program."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
    except zipfile.BadZipFile:
        return None
    if any(entry.endswith("/archive_format") for entry in entries):
        return _exported(path, entries)
    return _scripted(path) if any(entry.endswith("/constants.pkl") for entry in entries) else None
