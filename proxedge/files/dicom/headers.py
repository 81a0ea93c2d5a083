"""A DICOM file's tags, read so that no message can quote one."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from proxedge.errors import ProxedgeError

if TYPE_CHECKING:
    from pydicom import Dataset

_LARGE_BYTES = 2**20
_LOSSY = [f"1.2.840.10008.1.2.4.{n}" for n in (50, 51, 81)]  # JPEG, and near-lossless JPEG-LS
_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"),
    *("PixelValueTransformationSequence", "RealWorldValueMappingSequence", "FrameContentSequence"),
    *("MRImageFrameTypeSequence", "CTImageFrameTypeSequence", "MREchoSequence"),
    *("MRDiffusionSequence", "MRModifierSequence", "CardiacSynchronizationSequence"),
    *("CTXRayDetailsSequence", "CTExposureSequence", "CTReconstructionSequence"),
)


@contextmanager
def reading_dicom(path: Path) -> Iterator[None]:
    """pydicom's warnings and errors quote values, which may name a patient: none gets out."""
    from pydicom.config import disable_value_validation

    try:
        with warnings.catch_warnings(action="ignore"), disable_value_validation():
            yield
    except (ProxedgeError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise ProxedgeError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except Exception:
        raise ProxedgeError(
            f"{path} is not a readable DICOM image: it is damaged or cut short. Export or copy it "
            "again."
        ) from None


def has_lossy_syntax(header: "Dataset") -> bool:
    return header.file_meta.get("TransferSyntaxUID") in _LOSSY


def read_header(path: Path, *, to_end: bool = False) -> "Dataset":
    """The tags before the pixels or, `to_end`, also where the pixels are.

    A large file may hold many volumes and take seconds to parse, so the latest one is kept.
    """
    status = path.stat()
    parse = _parse if status.st_size > _LARGE_BYTES else _parse.__wrapped__
    return parse(path, to_end, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(2)
def _parse(path: Path, to_end: bool, version: tuple[int, ...]) -> "Dataset":
    import pydicom

    return pydicom.dcmread(path, "1 MB" if to_end else None, not to_end, force=True)


@functools.cache
def _number_of(tag: str | int) -> int:
    from pydicom.tag import Tag

    return Tag(tag)


class Tags:
    """One frame's tags: those of its functional groups, then the shared ones, then the file's."""

    def __init__(self, header: "Dataset", index: int) -> None:
        own = (header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
        shared = header.get("SharedFunctionalGroupsSequence") or []
        groups = [g.get(name)[0] for g in (*own, *shared) for name in _GROUPS if g.get(name)]
        # Nuclear medicine says where its first slice lies among the facts of its detector.
        nested = ("DetectorInformationSequence", "RealWorldValueMappingSequence")
        self._places = [*groups, header, *(header.get(n)[0] for n in nested if header.get(n))]

    def get(self, tag: str | int) -> Any:
        """`None` if it is absent or empty."""
        number = _number_of(tag)
        for place in self._places:
            # Dataset.__contains__ is ten times slower than its keys.
            if number in place.keys() and not (element := place[number]).is_empty:  # noqa: SIM118
                return element.value
        return None

    def numbers(self, tag: str, count: int) -> np.ndarray | None:
        """`None` unless it holds so many finite numbers."""
        try:
            values = np.array(self.get(tag), float).ravel()
        except ValueError:
            return None
        return values if len(values) == count and np.isfinite(values).all() else None

    def number(self, tag: str) -> float | None:
        values = self.numbers(tag, 1)
        return None if values is None else float(values[0])

    def words(self, tag: str) -> list[str]:
        value = self.get(tag) or []
        return [word.strip().upper() for word in ([value] if isinstance(value, str) else value)]
