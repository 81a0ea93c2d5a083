"""What an archive holds, and which of it a command would use, from headers alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.dicom.series import Series
from proxedge.files.images.opening import open_headers
from proxedge.files.layers import knows_pixel, planes_of
from proxedge.files.volumes import Input
from proxedge.workflows.batch.inputs import asides_among, everything_in
from proxedge.workflows.batch.paths import PathLike, Paths
from proxedge.workflows.terminal import as_line


@dataclass(frozen=True)
class Listed:
    item: Input
    """For `open_images`. Its `str` is the name to show."""
    shape: tuple[int, ...]
    """`[slices, rows, columns]`, or `[slices, 3, rows, columns]`."""
    pixel_mm: tuple[float, float] | None
    """A pixel's width and height."""
    positions_mm: tuple[float, ...] | None
    """Of each slice, along the slices' normal."""
    subject: str
    """The patient, as a calibration counts them: never an ID. Empty if DICOM names none."""
    description: str
    """The DICOM series'. Other files have none."""
    notes: Mapping[str, str]
    units: str | None
    """`None` where the file leaves them unsaid."""
    labelled: bool


@dataclass(frozen=True)
class Listing:
    used: list[Listed]
    passed_over: list[tuple[Input, str]]
    """Each with the reason, such as "it is a localizer"."""
    faulty: list[tuple[Input, str]]
    """What would be used, and the message that refuses it. Damaged pixels do not show here."""


def list_images(paths: Paths, series: str | None = None, out: PathLike | None = None) -> Listing:
    """Sort what `image_inputs` would find. No pixel is decoded, and nothing is printed.

    With `series`, only DICOM whose description holds that text, in any case, is used.
    """
    listing, chosen = Listing([], [], []), []
    for item in everything_in(paths, out):
        if series is not None and (reason := why_not_picked(item, series)):
            listing.passed_over.append((item, reason))
        else:
            chosen.append(item)
    asides: dict[Input, str] = {aside: aside.role for aside in asides_among(chosen)}
    for item in chosen:
        if item in asides:
            listing.passed_over.append((item, f"it is a {asides[item]}"))
            continue
        try:
            listing.used.append(_listed(item))
        except ProxedgeError as error:
            listing.faulty.append((item, str(error)))
    return listing


def why_not_picked(item: Input, text: str) -> str:
    """A damaged file may have been one of the wanted series, so it is not passed over."""
    if not isinstance(item, Series):
        return "it is not DICOM, so it has no series description"
    if not item.frames:
        return f"it is a {item.role}" if item.role else ""
    wanted, own = (" ".join(words.casefold().split()) for words in (text, item.description))
    return "" if wanted in own else f"its description is '{as_line(item.description)}'"


def _listed(item: Input) -> Listed:
    images = open_headers(item)
    source, shape = images.source or {}, images.values.shape
    record = {"pixel_mm": None if images.pixel_mm is None else float(images.pixel_mm[0])}
    planes = planes_of(shape, record, source)
    width, height = geometry.spacing(planes[0]).tolist()
    is_placed = "planes" in source or "heights" in source
    return Listed(
        item,
        shape,
        (width, height) if knows_pixel(record, source) else None,
        tuple(np.round(geometry.heights(planes), 6).tolist()) if is_placed else None,
        images.subject,
        item.description if isinstance(item, Series) else "",
        images.notes,
        None if images.guessed else images.units,
        images.labels is not None,
    )
