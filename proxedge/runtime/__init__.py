"""Arrays in, arrays out: operators, models, solvers and samplers on ONNX Runtime, without torch."""

from proxedge.runtime.models.model import Model
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.reconstruction import Reconstructor

__all__ = ["Model", "Protocol", "Reconstructor"]
