"""Training and export. The only package that imports torch."""

from proxedge.export.losses import proximal_matching
from proxedge.export.sources import to_model

__all__ = ["proximal_matching", "to_model"]
