"""Result files: proxedge's own, or another program's intervals or samples."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, cast

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import (
    array_names,
    as_json,
    as_slices,
    as_text,
    open_npz,
    read_members,
    read_npz,
    unpacked_bytes,
    write_npz,
)
from proxedge.files.native.sealing import (
    opened_source,
    opened_subject,
    sealed_source,
    sealed_subject,
)
from proxedge.files.replacing import (
    digest_of,
    is_result,
    refuse_other_scan,
    refuse_replacing,
    scan_of,
)
from proxedge.runtime.records import Record

RECORD_FORMAT = 1
_MASKS = ("labels", "region")
_IMAGES = (
    "image",
    "lower",
    "upper",
    "raw_lower",
    "raw_upper",
    "direct",
    "misfit",
    "truth",
    *_MASKS,
)


@dataclass(frozen=True)
class Result:
    """A reconstruction, with its intervals and the record of how it was made.

    Arrays are `[slices, rows, columns]`, in the protocol's units. In colour they are `[slices, 3,
    rows, columns]`, except for `labels` and `region`. `lower` and `upper` are the ends of each
    pixel's interval, and are guaranteed only if `record["calibration"]["covered"]` is true. `truth`
    is the true image, if the scan held one. What a result lacks is `None`.
    """

    image: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    samples: np.ndarray | None = None
    """The draws, if they were kept: `[slices, samples, rows, columns]`."""
    truth: np.ndarray | None = None
    labels: np.ndarray | None = None
    region: np.ndarray | None = None
    subject: str | None = None
    record: Record | None = None
    """What ran (see docs/reference/files.md); `None` for another program's result."""
    raw_lower: np.ndarray | None = None
    raw_upper: np.ndarray | None = None
    """In a certified result, the ends before the calibration widened them."""
    source: dict[str, Any] | None = field(default=None, repr=False)
    """Whose images these are and where they lie. It can identify a patient, so files hold
    that part sealed with the site's key."""
    direct: np.ndarray | None = None
    """Beside an iterative method's image, the direct reconstruction of the same data."""
    misfit: np.ndarray | None = None
    """After a single run, its residual, weighted and back-projected, in the image's units."""

    def save(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write an .npz file, which every command and `proxedge.load_result` can read.

        An earlier result of the same scan is replaced. A result of another scan is replaced only
        with `overwrite`.
        """
        refuse_replacing(path := Path(out).expanduser(), "result", is_result)
        if not overwrite:
            refuse_other_scan(path, scans_in(path), scan_of_result(self))
        write_result(path, self)


def scan_of_result(result: Result) -> str:
    """One whose record names no scan is known by what no calibration changes in it."""
    if scan := scan_of(result.record or {}):
        return scan
    lower = result.lower if result.raw_lower is None else result.raw_lower
    known = {"image": result.image, "lower": lower, "samples": result.samples}
    return digest_of({"subject": result.subject, "source": None, **known})


def scans_in(path: Path) -> list[str]:
    """The scan of the result at `path`, unless there is none or it was cut short."""
    if not zipfile.is_zipfile(path):
        return []
    try:
        return [scan_of(read_record(path) or {}) or scan_of_result(read_result(path))]
    except ProxedgeError:
        return ["unknown"]


def read_result(path: Path) -> Result:
    """Read a result, and check that its arrays agree with each other."""
    stored = read_npz(path, [each.name for each in fields(Result)])
    if not stored.keys() & {"image", "lower", "upper", "samples"}:
        raise ProxedgeError(
            f"{path} is not a result: it holds {', '.join(array_names(path)) or 'nothing'}, but "
            "no 'image', 'lower' and 'upper', or 'samples'. Run `proxedge reconstruct` first."
        )
    arrays = {name: _slices(stored[name], name, path, 2) for name in _IMAGES if name in stored}
    shapes = {name: array.shape for name, array in arrays.items()}
    if "samples" in stored:
        samples = arrays["samples"] = _slices(stored["samples"], "samples", path, 3)
        shapes["samples"] = (len(samples), *samples.shape[2:])
    require_one_grid(shapes, stored, path)
    record = stored.get("record")
    return Result(
        **arrays,
        subject=_subject(stored, path),
        record=None if record is None else _record(record, path),
        source=_source(stored, path) if record is not None else None,
    )


def require_one_grid(
    shapes: Mapping[str, tuple[int, ...]], stored: Mapping[str, Any], path: Path
) -> None:
    """Refuse `stored` arrays that do not lie over each other once they have these `shapes`."""
    values = {shape for name, shape in shapes.items() if name not in _MASKS}
    if len(values) > 1 or len({(shape[0], *shape[-2:]) for shape in shapes.values()}) > 1:
        listed = ", ".join(f"'{name}' {stored[name].shape}" for name in shapes)
        raise ProxedgeError(
            f"The arrays in {path} do not fit each other: {listed}. Save them as [slices, rows, "
            "columns], and samples as [slices, samples, rows, columns]."
        )


def _record(stored: np.ndarray, path: Path) -> Record:
    return cast(Record, as_json(stored, "record", path, newest=RECORD_FORMAT))


def _slices(array: np.ndarray, name: str, path: Path, rank: int) -> np.ndarray:
    colour = array.ndim == rank + 2 and array.shape[-3] == 3
    return as_slices(array, name, path, rank=rank + colour)


def _source(stored: dict[str, np.ndarray], path: Path) -> dict[str, Any] | None:
    try:
        source = dict(json.loads(stored["source"].item())) if "source" in stored else None
    except (TypeError, ValueError):
        raise ProxedgeError(f"'source' in {path} is damaged. Make the file again.") from None
    return source and opened_source(source)


def read_source(path: Path) -> dict[str, Any] | None:
    return _source(read_npz(path, ["source"]), path)


@dataclass(frozen=True)
class Header:
    """What is known of a result file without reading any image."""

    file: Path
    subject: str | None
    record: Record
    """Empty for another program's result."""
    arrays: list[str]
    unpacked_bytes: int


def read_header(path: Path) -> Header:
    with open_npz(path) as archive:
        stored = read_members(archive, ["subject", "record"], path)
        record = _record(stored["record"], path) if "record" in stored else {}
        return Header(path, _subject(stored, path), record, archive.files, unpacked_bytes(archive))


def read_subject(path: Path) -> str | None:
    """Whose result it is, without reading any image."""
    return _subject(read_npz(path, ["subject"]), path)


def _subject(stored: dict[str, np.ndarray], path: Path) -> str | None:
    subject = as_text(stored["subject"], "subject", path) if "subject" in stored else ""
    return opened_subject(subject) or None


def write_result(path: Path, result: Result) -> None:
    sealed = {"subject": sealed_subject(result.subject), "source": sealed_source(result.source)}
    write_npz(path, vars(result) | sealed)


def read_record(path: Path) -> Record | None:
    """The record of the result at `path`, or `None` if there is no readable one."""
    try:
        return _record(read_npz(path, ["record"])["record"], path)
    except (ProxedgeError, KeyError):
        return None
