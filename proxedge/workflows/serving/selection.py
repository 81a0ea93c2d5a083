"""Which of a scan's volumes are reconstructed, and what each is known to lack."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.series import Series, holds_projections
from proxedge.files.formats import DICOM, format_of
from proxedge.files.outputs import Output
from proxedge.files.replacing import is_report
from proxedge.files.volumes import Input, as_volume
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.inputs import scan_inputs
from proxedge.workflows.batch.listing import why_not_picked
from proxedge.workflows.serving.completeness import lack_in_headers
from proxedge.workflows.serving.instances import Instance, identify

_DOSE_PAGE = re.compile(r"dose[ _]?(info|report|record|summary)|patient protocol", re.IGNORECASE)
_VIEWS = {"MIP", "MINIP", "MPR", "REFORMATTED", "PROJECTION IMAGE", "VOLREN"}


@dataclass(frozen=True)
class Selection:
    wanted: dict[Input, str]
    """Each volume, with what its headers show it to lack."""
    passed_over: set[str]
    """The reasons, which quote nothing of the scan's."""


def select(folder: Path, protocol: Protocol, series: str | None) -> Selection:
    found = _inputs_in(folder, protocol)
    # A localizer inside a series is no input, but has a number and is counted.
    files = (file for file in sorted(folder.rglob("[!.]*")) if format_of(file) == DICOM)
    instances = {file: each for file in files if (each := identify(file))}
    volumes, objects = defaultdict[str, list[Series]](list), defaultdict[str, list[Instance]](list)
    for instance in instances.values():
        objects[instance.scan].append(instance)
    scan_of, passed_over = dict[Input, str](), set[str]()
    for item in found:
        first = instances.get(as_volume(item).files[0])
        if first and isinstance(item, Series):
            volumes[first.scan].append(item)
        if reason := _why_passed_over(item, first, protocol, series):
            passed_over.add(reason)
        else:
            scan_of[item] = first.scan if first and not as_volume(item).fault else ""
    lacks = {x: lack_in_headers(volumes[x], objects[x]) for x in set(scan_of.values()) if x}
    return Selection({item: lacks.get(scan, "") for item, scan in scan_of.items()}, passed_over)


def _inputs_in(folder: Path, protocol: Protocol) -> list[Input]:
    for file in folder.rglob("*"):
        if file.is_symlink() or not (file.is_file() or file.is_dir()):
            raise ProxedgeError(f"{file} is a link or a device. Put the files themselves there.")
    entries = [x for x in folder.glob("[!.]*") if x.is_dir() or not is_report(x)]
    return scan_inputs(sorted(entries), protocol) if entries else []


def _why_passed_over(
    item: Input, first: Instance | None, protocol: Protocol, series: str | None
) -> str:
    if holds_projections(item) and protocol.scanner.data_key == "sinogram":
        return ""
    if isinstance(item, Series) and item.role:
        return f"it is a {item.role}"
    if isinstance(item, Series) and _is_dose_page(item):
        return "it is a dose page"
    if first.is_ours if first else _is_result(as_volume(item).files[0]):
        return "it is proxedge's own"
    if series is not None and why_not_picked(item, series):
        return "--series does not pick it"
    if first and protocol.scanner.kind == "ct-image" and first.modality not in ("CT", ""):
        return "it is not CT"
    if first and series is None and "SECONDARY" in first.image_type and first.image_type & _VIEWS:
        return "it is a reformat or a projection of another series, and no --series picks it"
    return ""


def _is_dose_page(series: Series) -> bool:
    """Some are stored as CT images, and only their description tells."""
    return bool(_DOSE_PAGE.match(series.description))


def _is_result(file: Path) -> bool:
    format = format_of(file)
    return bool(format and format.writer and Output(file, format, 1, False).record_in(file))
