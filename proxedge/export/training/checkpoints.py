"""The checkpoints that `proxedge train` writes. They are only ever loaded with `weights_only`."""

import argparse
import re
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NotRequired, TypedDict, cast

import numpy as np
import torch

from proxedge.errors import ProxedgeError

FORMAT = 1
_KEY = "proxedge_checkpoint"

_NUMPY_SCALAR = np.float64().__reduce__()[0]
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # its name before NumPy 2
    np.dtype,
    *(type(np.dtype(code)) for code in ("f4", "f8", "i4", "i8")),
]
"""The settings and scores that training scripts store beside weights. None of them runs code."""

_SETTINGS = re.compile(
    r"(omegaconf|lightning|lightning_fabric|pytorch_lightning|ml_collections|easydict|pathlib)\..*"
    r"|typing\.Any|collections\.defaultdict|builtins\.(dict|list|int|float|str|bool|object)"
)
"""Classes in which frameworks store their settings. `_Skipped` is loaded in the place of each."""


class _Skipped:
    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _stand_ins(path: Path) -> list[Any]:
    if not zipfile.is_zipfile(path):  # the layout from before PyTorch 1.6
        return []
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return [(_Skipped, name) for name in names if _SETTINGS.fullmatch(name)]


class Checkpoint(TypedDict):
    """All but `weights`, `sigma_range`, `log` and `resume` go into the model, as its provenance."""

    recipe: dict[str, Any]
    step: int
    weights: dict[str, torch.Tensor]
    data: dict[str, Any]
    earlier: list[dict[str, Any]]
    validation_psnr: float
    sigma_range: NotRequired[tuple[float, float]]
    log: NotRequired[list[tuple[int, float, float]]]
    resume: NotRequired[tuple[dict[str, torch.Tensor], dict[str, Any]]]


def load_tensors(path: Path) -> Any:
    """What `torch.save` stored, if it is only tensors and plain containers."""
    try:
        with (
            torch.serialization.safe_globals(_PLAIN_DATA + _stand_ins(path)),
            warnings.catch_warnings(action="ignore"),  # they advise loading it in unsafe ways
        ):
            return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise ProxedgeError(f"{path} does not exist. Check the path.") from error
    except Exception as error:  # a damaged file fails in many ways
        cause = "is damaged, is not a PyTorch checkpoint, or holds Python objects"
        if named := re.search(r"GLOBAL ([\w.]{1,100}) ", str(error), re.ASCII):
            cause = f"holds Python objects ({named[1]})"
        raise ProxedgeError(
            f"{path} {cause}, which are never unpickled. Save the weights alone, with "
            "torch.save(model.state_dict(), path)."
        ) from error


def is_checkpoint(content: Any) -> bool:
    return isinstance(content, dict) and _KEY in content


_PARTS = [part for part in Checkpoint.__annotations__ if part in Checkpoint.__required_keys__]


def read_checkpoint(path: Path) -> Checkpoint:
    content = load_tensors(path)
    if not is_checkpoint(content):
        raise ProxedgeError(f"{path} was not written by `proxedge train`. Name another file.")
    if content[_KEY] > FORMAT:
        raise ProxedgeError(f"{path} was written by a later release. Upgrade proxedge.")
    if missing := [part for part in _PARTS if part not in content]:
        raise ProxedgeError(f"{path} has lost its {missing[0]}. Use the file as `train` wrote it.")
    return cast(Checkpoint, content)


def write_checkpoint(stream: BinaryIO, content: dict[str, Any]) -> None:
    torch.save({_KEY: FORMAT, **content}, stream)
