"""Finding the images and scans that a command is given, and opening either as a scan."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from proxedge.errors import ProxedgeError
from proxedge.files import arrays
from proxedge.files.dicom.series import Series, find_series, is_dicom, one_file
from proxedge.files.images import opening as images
from proxedge.files.raw import scans
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.paths import PathLike, Paths, given_paths

Input: TypeAlias = Path | Series

_IMAGES_ONLY = (*images.NIFTI, ".png")
_SIGNS_OF_A_SCAN = {"sinogram", "counts", "projections", "kspace", "measurements"}
_SIGNS_OF_A_SCAN |= {"mask", "truth", "record"}


def image_inputs(paths: Paths, out: PathLike | None = None) -> list[Input]:
    """Image files and DICOM series. Folders are searched to any depth for DICOM, but not `out`."""
    return _inputs(paths, images.SUFFIXES, out, pictures=True)


def scan_inputs(paths: Paths, protocol: Protocol, out: PathLike | None = None) -> list[Input]:
    """As `image_inputs`, with raw data. Pictures beside a CT's or an MRI's data are left alone."""
    return _inputs(paths, (*scans.SUFFIXES, *_IMAGES_ONLY), out, pictures=_takes_images(protocol))


def files_of(inputs: Sequence[Input]) -> list[Path]:
    return [file for each in inputs for file in getattr(each, "files", [each])]


def _takes_images(protocol: Protocol) -> bool:
    scanner = protocol.scanner
    return scanner.data_key == "measurements" and scanner.kind != "compressed-sensing"


def _is_picture(item: Input) -> bool:
    return isinstance(item, Series) or images.suffix_of(item) in _IMAGES_ONLY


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
                if images.suffix_of(file) in suffixes and _is_visible(file.name) and file.is_file()
            ]
            raw = [] if pictures else [file for file in inside if not _is_picture(file)]
            if not (inside := raw or [*inside, *_series_under(path, suffixes, skipped)]):
                raise ProxedgeError(
                    f"The folder {path} holds no DICOM image, and no file ending in "
                    f"{', '.join(suffixes)}. Name the folder that holds the files themselves."
                )
            found += inside
        elif images.suffix_of(path) not in suffixes and is_dicom(path):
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


def _series_under(root: Path, suffixes: Sequence[str], skipped: Path | None) -> Iterator[Series]:
    """A series in a sub-folder is named after the way to it, since such names repeat."""
    for top, folders, names in os.walk(root):
        folder = Path(top)
        folders[:] = sorted(
            name for name in folders if _is_visible(name) and (folder / name).resolve() != skipped
        )
        files = (folder / name for name in sorted(names) if _is_visible(name))
        others = (f for f in files if images.suffix_of(f) not in suffixes and f.is_file())
        for series in find_series(filter(is_dicom, others)):
            way = folder.relative_to(root).parts
            way = way[:-1] if len(series.files) > 1 else way
            yield Series(series.files, "-".join([*way, series.stem]), series.label)


def open_scan(item: Input, protocol: Protocol) -> Scan:
    """An image is the scan of a scanner that degrades images."""
    if isinstance(item, Path) and not _is_picture(item):
        suffix = images.suffix_of(item)
        is_image = _takes_images(protocol) and suffix in images.SUFFIXES
        if is_image and suffix in arrays.SUFFIXES:
            is_image = not arrays.read_arrays(item).keys() & _SIGNS_OF_A_SCAN
        if not is_image:
            return scans.read_scan(item, protocol.scanner.data_key)
    if not _takes_images(protocol):
        raise ProxedgeError(
            f"{item} holds images, and a {protocol.scanner.kind} scanner takes raw data. Make a "
            "scan of them with `proxedge simulate`, or use a scanner such as identity."
        )
    opened = images.open_images(item)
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
