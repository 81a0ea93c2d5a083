"""Finding the images and scans that a command is given, and opening either as a scan."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.classify import holds_only_images, may_be_scan
from proxedge.files.dicom.series import NO_IMAGE, Series, find_series, holds_projections
from proxedge.files.dicom.stacks import grouped
from proxedge.files.formats import DICOM, JPEG, SUFFIXES, format_of, suffix_of
from proxedge.files.images import radiographs
from proxedge.files.images.opening import open_images, volumes_in
from proxedge.files.raw import coils_or_slices, ctpd, hdf5, labs, scans
from proxedge.files.raw.layouts import SEPARATOR, ScanInFile, scan_named, scans_in
from proxedge.files.raw.unconverted import refuse_unconverted
from proxedge.files.volumes import Input, as_volume
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.paths import PathLike, Paths, as_path, given_paths

SCAN_SUFFIXES = tuple(dict.fromkeys([*scans.SUFFIXES, *SUFFIXES]))


def image_inputs(paths: Paths, out: PathLike | None = None) -> list[Input]:
    """Each volume of image files and DICOM series, but for localizers and screen captures.

    Folders are searched to any depth for DICOM, but not `out`.
    """
    return _without_asides(everything_in(paths, out))


def scan_inputs(paths: Paths, protocol: Protocol, out: PathLike | None = None) -> list[Input]:
    """As `image_inputs`, with raw data. Pictures beside a CT's or an MRI's data are left alone."""
    files, named = _files_and_named_scans(paths)
    is_ct = protocol.scanner.data_key == "sinogram"
    stated, places = labs.sorted_out(files) if is_ct else ([], files)
    pictures = _takes_images(protocol)
    found = everything_in(places, out, SCAN_SUFFIXES, pictures=pictures) if places else []
    if is_ct and any(map(holds_projections, found)):  # the scanner's own images may lie beside
        found = [x for x in found if holds_projections(x) or not isinstance(x, Series)]
    else:
        found = _without_asides(found)
    found = [scan for each in found for scan in _scans(each)]
    found = _each_once([*stated, *found, *named])
    return _with_radiographs(found, protocol) if is_ct else found


def _files_and_named_scans(paths: Paths) -> tuple[list[Path], list[ScanInFile]]:
    """`series.nx::entry0001` names one of a file's scans."""
    files, named = [], []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = as_path(given, "input")
        file, _, name = str(path).rpartition(SEPARATOR)
        if suffix_of(Path(file)) in hdf5.SUFFIXES and not path.exists():
            named += [scan_named(each, name) for each in given_paths(file)]
        else:
            files.append(path)
    return given_paths(files) if files or not named else [], named


def _scans(item: Input) -> Sequence[Input]:
    """A file that cannot be read stays as it is, and fails in its turn."""
    if isinstance(item, Path) and suffix_of(item) in hdf5.SUFFIXES:
        with suppress(ProxedgeError):
            if len(several := scans_in(item)) > 1:
                return several
    return [item]


def everything_in(
    paths: Paths,
    out: PathLike | None = None,
    suffixes: Sequence[str] = SUFFIXES,
    *,
    pictures: bool = True,
) -> list[Input]:
    """Each input once, with what is no scan of its own. Only headers are read."""
    found: list[Input] = []
    named = []
    skipped = None if out is None else Path(out).expanduser().resolve()
    for path in given_paths(paths):
        if path.is_dir():
            found += _inside(path, suffixes, skipped, pictures=pictures)
        elif format_of(path) == DICOM:
            named.append(path)
        else:
            found.append(path)
    for files in grouped(dict.fromkeys(named), lambda file: file.parent):
        found += find_series(files)
    return _each_once(part for whole in found for part in _volumes(whole, pictures=pictures))


def _each_once(found: Iterable[Input]) -> list[Input]:
    unique: dict[object, Input] = {}
    for each in found:
        unique.setdefault(_identity(each), each)
    return list(unique.values())


def asides_among(found: Sequence[Input]) -> list[Series]:
    """What is passed over: reports and the like, and beside any scan, localizers and captures."""
    asides = [each for each in found if isinstance(each, Series) and each.role]
    if len(asides) < len(found):
        return asides
    others = [series for series in asides if series.role == NO_IMAGE]
    return others if len(others) < len(found) else []


def _without_asides(found: list[Input]) -> list[Input]:
    asides = asides_among(found)
    if images := [series for series in asides if series.role != NO_IMAGE]:
        counts = Counter(series.role for series in images)
        more = f" and {len(images) - 3} more" if len(images) > 3 else ""
        warnings.warn(
            f"Passed over {' and '.join(f'{n} {role}(s)' for role, n in counts.items())}: "
            f"{', '.join(map(str, images[:3]))}{more}. To use one, name only its files.",
            stacklevel=3,
        )
    passed = set(asides)
    return [each for each in found if each not in passed]


def _takes_images(protocol: Protocol) -> bool:
    scanner = protocol.scanner
    return scanner.data_key == "measurements" and scanner.kind != "compressed-sensing"


def _inside(
    folder: Path, suffixes: Sequence[str], skipped: Path | None, *, pictures: bool
) -> Sequence[Input]:
    """JPEG files beside others are previews."""
    visible = (file for file in sorted(folder.iterdir()) if is_visible(file.name))
    files = [file for file in visible if suffix_of(file) in suffixes and file.is_file()]
    if not pictures and (raw := list(filter(may_be_scan, files))):
        return raw
    series = list(_series_under(folder, skipped))
    others = [file for file in files if suffix_of(file) not in JPEG.suffixes]
    if others or any(each.role != NO_IMAGE for each in series):
        return [*others, *series]
    if not files:
        for file in sorted(folder.iterdir()):
            refuse_unconverted(file)
        raise ProxedgeError(
            f"The folder {folder} holds no DICOM image, and no file ending in "
            f"{', '.join(suffixes)}. Name the folder that holds the files themselves."
        )
    return files


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _series_under(root: Path, skipped: Path | None) -> Iterator[Series]:
    """A series in a sub-folder is named after the way to it, since such names repeat."""
    for top, folders, names in os.walk(root):
        folder = Path(top)
        folders[:] = sorted(
            name for name in folders if is_visible(name) and (folder / name).resolve() != skipped
        )
        files = (folder / name for name in sorted(names) if is_visible(name))
        for series in find_series(filter(Path.is_file, files)):
            way = folder.relative_to(root).parts
            way = way[:-1] if len(series.files) > 1 else way
            yield replace(series, stem="-".join([*way, series.stem]))


def _volumes(item: Input, *, pictures: bool) -> Sequence[Input]:
    """A file that cannot be read stays as it is, and fails in its turn."""
    if not isinstance(item, Path) or (may_be_scan(item) and not pictures):
        return [item]
    try:
        volumes = volumes_in(item)
    except ProxedgeError:
        return [item]
    return volumes if len(volumes) > 1 else [item]


def _identity(item: Input) -> object:
    volume = as_volume(item)
    part = volume.frames[0].index if isinstance(volume, Series) and volume.frames else volume.number
    return frozenset(file.resolve() for file in volume.files), part


def _with_radiographs(found: list[Input], protocol: Protocol) -> list[Input]:
    """Each folder's radiographs as one scan."""
    bare = [x for x in found if isinstance(x, Path) and suffix_of(x) in radiographs.SUFFIXES]
    views, scan_of = getattr(protocol.scanner, "views", None), dict[Input, Input]()
    for files in grouped(bare, lambda file: file.parent):
        is_cone = protocol.scanner.volumetric
        if scan := labs.scan_among(files) or radiographs.as_one_scan(files, views, is_cone=is_cone):
            scan_of |= dict.fromkeys(files, scan)
    return list(dict.fromkeys(scan_of.get(each, each) for each in found))


def open_scan(item: Input, protocol: Protocol) -> Scan:
    """An image is the scan of a scanner that degrades images."""
    if isinstance(item, ScanInFile):
        return item.read()
    if holds_projections(item):
        return ctpd.read_projections(item)
    if isinstance(item, radiographs.Radiographs):
        return labs.radiographs_scan(item)
    if isinstance(item, Path) and (may_be_scan(item) or not format_of(item)):
        is_image = _takes_images(protocol) and holds_only_images(item)
        if not is_image:
            scan = scans.read_scan(item, protocol.scanner.data_key)
            scan = coils_or_slices.settled(scan, protocol)
            return labs.with_geometry(scan, item) if protocol.scanner.volumetric else scan
    if not _takes_images(protocol):
        raise ProxedgeError(
            f"{item} holds images, and a {protocol.scanner.kind} scanner takes raw data. Make a "
            "scan of them with `proxedge simulate`, or use a scanner such as identity."
        )
    opened = open_images(item)
    grid, pixel_mm = {"units": opened.units}, opened.pixel_for(protocol.scanner.data_key)
    size = {} if pixel_mm is None else {"pixel_mm": pixel_mm}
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
        notes=opened.scan_notes,
    )
