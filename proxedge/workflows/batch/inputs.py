"""Finding the images and scans that a command is given, and opening either as a scan."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.classify import holds_only_images, may_be_scan
from proxedge.files.dicom.series import find_series, one_file
from proxedge.files.formats import DICOM, SUFFIXES, format_of, suffix_of
from proxedge.files.images.opening import open_images
from proxedge.files.raw import scans
from proxedge.files.volumes import Input, Volume
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.paths import PathLike, Paths, given_paths


def image_inputs(paths: Paths, out: PathLike | None = None) -> list[Input]:
    """Image files and DICOM series. Folders are searched to any depth for DICOM, but not `out`."""
    return _inputs(paths, SUFFIXES, out, pictures=True)


def scan_inputs(paths: Paths, protocol: Protocol, out: PathLike | None = None) -> list[Input]:
    """As `image_inputs`, with raw data. Pictures beside a CT's or an MRI's data are left alone."""
    suffixes = list(dict.fromkeys([*scans.SUFFIXES, *SUFFIXES]))
    return _inputs(paths, suffixes, out, pictures=_takes_images(protocol))


def files_of(inputs: Sequence[Input]) -> list[Path]:
    return [file for each in inputs for file in getattr(each, "files", [each])]


def _takes_images(protocol: Protocol) -> bool:
    scanner = protocol.scanner
    return scanner.data_key == "measurements" and scanner.kind != "compressed-sensing"


def _inputs(
    paths: Paths, suffixes: Sequence[str], out: PathLike | None, *, pictures: bool
) -> list[Input]:
    found: list[Input] = []
    named: dict[Path, list[Path]] = defaultdict(list)
    skipped = None if out is None else Path(out).expanduser().resolve()
    for path in given_paths(paths):
        if path.is_dir():
            inside: list[Input] = [
                file
                for file in sorted(path.iterdir())
                if suffix_of(file) in suffixes and _is_visible(file.name) and file.is_file()
            ]
            raw = [] if pictures else [file for file in inside if may_be_scan(file)]
            if not (inside := raw or [*inside, *_series_under(path, skipped)]):
                raise ProxedgeError(
                    f"The folder {path} holds no DICOM image, and no file ending in "
                    f"{', '.join(suffixes)}. Name the folder that holds the files themselves."
                )
            found += inside
        elif format_of(path) == DICOM:
            named[path.parent].append(path)
        else:
            found.append(path)
    for files in named.values():
        found += find_series(files) or [one_file(files[0])]
    unique: dict[frozenset[Path], Input] = {}
    for each in found:
        unique.setdefault(frozenset(file.resolve() for file in files_of([each])), each)
    return list(unique.values())


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _series_under(root: Path, skipped: Path | None) -> Iterator[Volume]:
    """A series in a sub-folder is named after the way to it, since such names repeat."""
    for top, folders, names in os.walk(root):
        folder = Path(top)
        folders[:] = sorted(
            name for name in folders if _is_visible(name) and (folder / name).resolve() != skipped
        )
        files = (folder / name for name in sorted(names) if _is_visible(name))
        for series in find_series(f for f in files if f.is_file() and format_of(f) == DICOM):
            way = folder.relative_to(root).parts
            way = way[:-1] if len(series.files) > 1 else way
            yield Volume(series.files, "-".join([*way, series.stem]), series.label)


def open_scan(item: Input, protocol: Protocol) -> Scan:
    """An image is the scan of a scanner that degrades images."""
    if isinstance(item, Path) and (may_be_scan(item) or not format_of(item)):
        is_image = _takes_images(protocol) and holds_only_images(item)
        if not is_image:
            return scans.read_scan(item, protocol.scanner.data_key)
    if not _takes_images(protocol):
        raise ProxedgeError(
            f"{item} holds images, and a {protocol.scanner.kind} scanner takes raw data. Make a "
            "scan of them with `proxedge simulate`, or use a scanner such as identity."
        )
    opened = open_images(item)
    grid = {"units": opened.units}
    size = {} if opened.pixel_mm is None else {"pixel_mm": float(opened.pixel_mm[0])}
    if not opened.guessed and protocol.image.units not in (None, opened.units):
        raise ProxedgeError(
            f"The protocol has units = '{protocol.image.units}', and {item} is in "
            f"'{opened.units}'. Leave units out of the protocol."
        )
    return Scan(
        opened.values,
        "measurements",
        image=grid | size,
        labels=opened.labels,
        subject=opened.subject or None,
        source=opened.source,
    )
