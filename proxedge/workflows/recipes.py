"""A protocol together with the model that it names."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from proxedge.files.native.protocols import read_protocol
from proxedge.runtime.methods.base import Learned
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.paths import PathLike

if TYPE_CHECKING:
    from proxedge.runtime.models.model import Model

ProtocolLike: TypeAlias = PathLike | Mapping[str, Any]
"""A protocol's file, or its tables as a dict."""


def load_protocol(protocol: ProtocolLike) -> Protocol:
    if isinstance(protocol, Mapping):
        return Protocol.from_tables(protocol)
    return read_protocol(Path(protocol).expanduser())


def load_recipe(protocol: ProtocolLike) -> tuple[Protocol, Model | None]:
    loaded = load_protocol(protocol)
    if not isinstance(loaded.method, Learned):
        return loaded, None
    from proxedge.files.native.models import model_path, read_model

    folder = Path() if isinstance(protocol, Mapping) else Path(protocol).expanduser().parent
    return loaded, read_model(model_path(loaded.method.model, folder))
