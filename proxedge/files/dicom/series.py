"""Finding DICOM images among other files, and sorting them into series."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.formats import DICOM
from proxedge.files.volumes import Volume

if TYPE_CHECKING:
    from pydicom import Dataset

_SAME_IN_A_SERIES = (
    *("PatientID", "SeriesInstanceUID", "Rows", "Columns", "SamplesPerPixel"),
    *("EchoNumbers", "TemporalPositionIdentifier"),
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


def read_header(path: Path) -> "Dataset":
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def find_series(files: Iterable[Path]) -> list[Volume]:
    """Sort one folder's DICOM files into series. Reports, plans and indexes are left out.

    A multi-frame file is a series by itself. So is a damaged one, which then fails when it is read.
    """
    alone: list[Path] = []
    found: dict[tuple[str, ...], list[tuple[np.ndarray, str, list[Path]]]] = defaultdict(list)
    for file in files:
        try:
            with reading_dicom(file):
                header = read_header(file)
                if _is_no_image(header):
                    continue
                if "Columns" not in header or int(header.get("NumberOfFrames") or 1) > 1:
                    alone.append(file)
                    continue
                key = tuple(str(header.get(keyword)) for keyword in _SAME_IN_A_SERIES)
                facing = np.array(header.get("ImageOrientationPatient") or [0] * 6, float)
                number = str(int(header.get("SeriesNumber") or 0))
                # A localizer can share its series with the slices that it shows.
                same = (f for other, _, f in found[key] if np.allclose(other, facing, atol=0.01))
                if (group := next(same, None)) is None:
                    found[key].append((facing, number, [file]))
                else:
                    group.append(file)
        except ProxedgeError:
            alone.append(file)
    groups = [(number, group) for each in found.values() for _, number, group in each]
    alone += [group[0] for _, group in groups if len(group) == 1]
    several = _named([(number, group) for number, group in groups if len(group) > 1])
    return [*several, *map(one_file, sorted(alone))]


def one_file(path: Path) -> Volume:
    """A file that is named after its UID has no suffix to drop."""
    return Volume(
        (path,), path.stem if path.suffix.lower() in DICOM.suffixes else path.name, str(path)
    )


def _is_no_image(header: "Dataset") -> bool:
    kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    if not kind:
        return False
    if kind.is_private or kind.name == kind:
        return "Columns" not in header and "SeriesInstanceUID" in header
    return "Image Storage" not in kind.name and kind.name != "Parametric Map Storage"


def _named(groups: list[tuple[str, list[Path]]]) -> Iterator[Volume]:
    """After the folder and, where that holds several series, each one's number."""
    seen: Counter[str] = Counter()
    for number, files in groups:
        folder = files[0].parent
        stem, label = folder.resolve().name, str(folder)
        if len(groups) > 1:
            seen[number] += 1
            part = number if seen[number] == 1 else f"{number}-{seen[number]}"
            stem, label = f"{stem}-{part}", f"{label} (series {part})"
        yield Volume(tuple(files), stem, label)
