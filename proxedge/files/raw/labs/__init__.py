"""The files in which cone-beam scanners state their geometry, and their radiographs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from proxedge.errors import ProxedgeError
from proxedge.files.images import radiographs
from proxedge.files.images.numbering import pattern_of, shuffled_angles
from proxedge.files.images.radiographs import Radiographs, part_of
from proxedge.files.raw.labs import nikon, rtk, rx
from proxedge.files.raw.labs.parsing import pictures_in
from proxedge.files.raw.labs.stated import Stated
from proxedge.files.raw.sinograms import sinogram_scan
from proxedge.files.volumes import stem_of
from proxedge.runtime.scan import Scan


class Maker(Protocol):
    def owns(self, path: Path) -> bool: ...

    def folder_of(self, path: Path) -> Path:
        """Where the file's radiographs are."""

    def views_of(self, path: Path) -> list[Path]:
        """Those that the file names, in order. It may name none."""

    def read(self, path: Path) -> Stated: ...


MAKERS: tuple[Maker, ...] = (nikon, rx, rtk)


def sorted_out(paths: Sequence[Path]) -> tuple[list[Radiographs], list[Path]]:
    """The scans that makers' files describe, and the paths that have no part in those."""
    scans_of = {path: scans_at(path) for path in paths}
    scans = [scan for each in scans_of.values() for scan in each]
    taken = {file for scan in scans for file in scan.files}
    return scans, [path for path in paths if not scans_of[path] and path not in taken]


def scan_among(files: Sequence[Path]) -> Radiographs | None:
    """The scan that a maker's file describes, if these files of one folder hold all of it."""
    names = {file.name for file in files}
    scans = scans_at(files[0].parent) if len(files) > 1 else []
    whole = [scan for scan in scans if names >= {file.name for file in scan.files}]
    if len(whole) > 1:
        raise ProxedgeError(
            f"These radiographs belong to {len(whole)} scans. Give their folder in place of the "
            "files."
        )
    return next(iter(whole), None)


def scans_at(path: Path) -> list[Radiographs]:
    """The scan of a geometry file, or those of a folder that has one or that one points to."""
    if not path.is_dir():
        if _maker_of(path) is None:
            return []
        if (scan := _scan_of(path)) is None:
            _read(path)
            raise ProxedgeError(
                f"No radiographs of {path} were found. Copy them into the same folder as that file."
            )
        return [scan]
    scans = list(filter(None, map(_scan_of, _files_for(path))))
    # A file whose own radiographs are elsewhere has no claim on those that another one names.
    named = {file for scan in scans if scan.are_listed for file in scan.files}
    by_views: dict[tuple[Path, ...], Radiographs] = {}
    for scan in (x for x in scans if x.are_listed or named.isdisjoint(x.files)):
        first = by_views.setdefault(scan.files, scan)
        if first.geometry and scan.geometry and _read(first.geometry) != _read(scan.geometry):
            raise ProxedgeError(
                f"{first.geometry} and {scan.geometry.name} state different geometries. Name the "
                "one that is meant, in place of the folder."
            )
    if len(by_views) == 1:
        return list(by_views.values())
    return [
        replace(x, stem=stem_of(x.geometry), label=str(x.geometry))
        for x in by_views.values()
        if x.geometry
    ]


def radiographs_scan(item: Radiographs) -> Scan:
    scan = sinogram_scan(radiographs.read_radiographs(item), "projections", axis=1)
    if item.geometry:
        return _read(item.geometry).applied_to(scan)
    if len(views := radiographs.views_of(item)) == 1:
        return with_geometry(scan, views[0])
    angles = shuffled_angles(views) if len(views) == scan.data.shape[1] else None
    return replace(scan, defaults={"angles_deg": angles}) if angles else scan


def with_geometry(scan: Scan, file: Path) -> Scan:
    """The scan in one file, with what a geometry file beside it says, if that is its own.

    It is if it has the same name, or else no radiographs of its own and these views and cells.
    """
    if scan.origin != "measured" or "source_to_axis_mm" in scan.scanner:
        return scan
    siblings = _files_in(file.parent)
    found = [_read(x) for x in siblings if x.stem == stem_of(file)]
    for other in () if found or "angles_deg" in scan.scanner else siblings:
        with suppress(ProxedgeError):
            own = _scan_of(other)
            if (own is None or file in own.files) and (stated := _read(other)).fits(scan):
                found.append(stated)
    if any(stated != found[0] for stated in found):
        raise ProxedgeError(
            f"Several geometry files beside {file} fit it. Rename the right geometry file to match "
            "the scan's name, or move the others away."
        )
    return found[0].applied_to(scan) if found else scan


def _maker_of(path: Path) -> Maker | None:
    return next((maker for maker in MAKERS if maker.owns(path)), None)


def _read(path: Path) -> Stated:
    return next(maker for maker in MAKERS if maker.owns(path)).read(path)


def _files_in(folder: Path) -> list[Path]:
    visible = (x for x in sorted(folder.iterdir()) if not x.name.startswith("."))
    return [x for x in visible if _maker_of(x) and x.is_file()]


def _files_for(folder: Path) -> list[Path]:
    """Its own geometry files, or else those of its parent that point to it."""
    if own := _files_in(folder):
        return own
    pointing = []
    with suppress(OSError, ProxedgeError):  # the parent may be none of the user's
        for file in _files_in(folder.resolve().parent):
            if (maker := _maker_of(file)) and maker.folder_of(file).resolve() == folder.resolve():
                pointing.append(file)
    return pointing


def _scan_of(path: Path) -> Radiographs | None:
    maker = next(maker for maker in MAKERS if maker.owns(path))
    folder, names = maker.folder_of(path), (path.resolve().parent.name, str(path.parent))
    if views := maker.views_of(path):
        return Radiographs(tuple(views), *names, is_certain=True, geometry=path, are_listed=True)
    files = pictures_in(folder)
    projections = [file for file in files if part_of(file) == "projections"]
    if len(projections) > 1:  # beside views that are named alike, a stray picture is a preview
        ((usual, count),) = Counter(map(pattern_of, projections)).most_common(1)
        if count - len(maker.read(path).angles_deg) in (0, 1):
            files = [x for x in files if pattern_of(x) == usual or part_of(x) != "projections"]
    if (scan := radiographs.as_one_scan(files, None, is_cone=True)) is None:
        return None
    scan = replace(scan, is_certain=True, geometry=path)
    return replace(scan, stem=names[0], label=names[1]) if len(projections) > 1 else scan
