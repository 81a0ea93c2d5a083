"""Training and export. The only package that imports torch, which an ONNX source does not need."""

from typing import TYPE_CHECKING, Any

from proxedge.export.sources import to_model

if TYPE_CHECKING:
    from proxedge.export.training.losses import proximal_matching

__all__ = ["proximal_matching", "to_model"]


def __getattr__(name: str) -> Any:
    if name != "proximal_matching":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from proxedge.export.training.losses import proximal_matching

    return proximal_matching
