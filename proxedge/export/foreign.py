"""A network as its author wrote it, whether in PyTorch or as an ONNX file."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Protocol

import numpy as np
import onnx

from proxedge.errors import ProxedgeError
from proxedge.runtime.models.manifest import Manifest

_LIBRARIES = {"torch", "onnx", "onnx_ir", "onnxruntime", "onnxscript", "sympy", "numpy", "proxedge"}
_LIBRARIES |= {"contextlib", "importlib", "_frozen_importlib", "_frozen_importlib_external"}


class ShapeError(ProxedgeError):
    """A failure that a fixed batch or image size may avoid."""


@dataclass(frozen=True)
class Answer:
    outputs: list[np.ndarray]
    route: tuple[str, ...] = ()
    """The operations that ran. A graph serves only the sizes that take the route that it took."""


@dataclass(frozen=True)
class Hints:
    """What a network says about its inputs. Each is tried before it is believed."""

    sizes: tuple[tuple[int, int], ...] = ()
    batch: int | None = None
    """The batch size of a saved graph that takes no other."""
    second: str = ""
    """The name of its second argument."""


class Foreign(Protocol):
    @property
    def name(self) -> str:
        """What gives the reference answers, as a message calls it."""

    @property
    def hints(self) -> Hints: ...

    @property
    def is_gradient(self) -> bool:
        """Whether its two outputs are autograd's ∇ψ and ψ, as its last answer showed."""

    def answer(self, arguments: Sequence[np.ndarray]) -> Answer:
        """It may raise anything."""

    def pull_back(
        self, arguments: Sequence[np.ndarray], output: int, cotangent: np.ndarray
    ) -> np.ndarray:
        """Jᵀ·cotangent, for the Jacobian J of that output by the first argument."""

    def graph(self, arguments: Sequence[np.ndarray], manifest: Manifest) -> onnx.ModelProto:
        """For the sizes that the manifest allows. A node's `doc_string` says where it is from."""


def place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these frames that is in the network's own code, or ""."""
    for frame, line in frames:
        library = frame.f_globals.get("__name__", "torch").partition(".")[0]
        if library not in _LIBRARIES and not frame.f_code.co_filename.startswith("<"):
            return f"{frame.f_code.co_qualname} ({Path(frame.f_code.co_filename).name}:{line})"
    return ""


def summary(error: BaseException) -> str:
    """An exception in one line, with its place."""
    lines = str(error).strip().splitlines() or [""]
    text = f"{type(error).__name__}: {lines[0][:300]}".rstrip(":. ")
    where = place(reversed(list(traceback.walk_tb(error.__traceback__))))
    return f"{text}, in {where}" if where else text


@contextmanager
def explained(cause: str, remedy: str, kind: type[ProxedgeError] = ProxedgeError) -> Iterator[None]:
    """Foreign code may raise anything. Turn that into one message."""
    try:
        yield
    except ProxedgeError:
        raise
    except SystemExit as error:
        raise ProxedgeError(
            f"{cause}: it exits, as a script that reads its own arguments does. Put that part "
            'under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise kind(f"{cause} ({summary(error)}). {remedy}") from error
