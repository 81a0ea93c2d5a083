"""Running the user's own code that builds a network."""

import importlib
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from torch import nn

from proxedge.errors import ProxedgeError
from proxedge.export.foreign import explained


def is_factory(source: str) -> bool:
    place, _, name = source.rpartition(":")
    return len(place) > 1 and name.isidentifier()  # one letter is a Windows drive


def _from_file(file: Path) -> ModuleType:
    loader = SourceFileLoader(f"_factory_{file.stem}", str(file))
    module = sys.modules[loader.name] = ModuleType(loader.name)
    module.__file__ = loader.path
    loader.exec_module(module)
    return module


def build(source: str) -> nn.Module:
    """The network from `package.module:factory` or `file.py:factory`."""
    place, _, name = source.rpartition(":")
    file = Path(place).expanduser() if place.endswith(".py") else None
    folder = str((file.parent if file else Path()).resolve())
    sys.path.insert(0, folder)
    try:
        with explained(f"{place} cannot be imported", "Check its name, and what it imports."):
            names = vars(_from_file(file) if file else importlib.import_module(place))
        if name not in names:
            raise ProxedgeError(
                f"{place} defines no '{name}'. Name the function or class that builds the network."
            )
        with explained(f"{name}() failed", "Name a function or class that needs no arguments."):
            network = names[name] if isinstance(names[name], nn.Module) else names[name]()
    finally:
        sys.path.remove(folder)
    if not isinstance(network, nn.Module):
        raise ProxedgeError(
            f"{name}() returned a {type(network).__name__}. Make it return a torch.nn.Module."
        )
    return network
