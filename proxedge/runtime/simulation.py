"""Simulated scans of known images."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.cone_geometry import ConeGeometry
from proxedge.runtime.ct.field.whole_body import WholeBody
from proxedge.runtime.ct.helical.geometry import HelicalGeometry
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.lesions import with_lesions
from proxedge.runtime.methods.direct import Direct
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.resample import (
    middle_part,
    nearest_pixels,
    pad_to_aspect,
    resample,
    restacked,
)
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import stream
from proxedge.runtime.units import HU, Units

Span: TypeAlias = list[float] | None
"""How many of an image's own rows and columns the grid covers. `None` is all of them."""

_geometry = lru_cache(maxsize=1)(Protocol.geometry)  # a batch's scans share their projector


def simulate_scan(
    images: np.ndarray,
    units: Units,
    protocol: Protocol,
    *,
    labels: np.ndarray | None = None,
    subject: str | None = None,
    seed: int = 0,
    pixel_mm: np.ndarray | None = None,
    lesions: Sequence[float] = (),
    slice_mm: float | None = None,
    aspect: float = 1,
) -> Scan:
    """Measure grey or colour images, and add noise.

    Each keeps its size, by its own `pixel_mm` (one for all slices, or for each) and its pixels'
    `aspect`, their height over their width. Without that, or with `fit = "scale"`, it is scaled to
    fill the protocol's grid, and padded with air if it has another shape. A CT's rays cross all of
    an image, whatever part of it the grid holds.
    `lesions` are the diameters in mm of those to put into each slice first. For a cone or a
    helix the images are adjacent slices, `slice_mm` apart, and are fitted along the axis likewise.
    """
    if protocol.image.units not in (None, units):
        raise ProxedgeError(
            f"The protocol has units = '{protocol.image.units}', and the images are in '{units}'. "
            "Leave units out of the protocol."
        )
    channels = 3 if len(images.shape) == 4 else 1
    if protocol.image.channels not in (None, channels):
        raise ProxedgeError(
            f"The protocol has channels = {protocol.image.channels}, and the images have "
            f"{channels}. Leave channels out of the protocol."
        )
    size = protocol.image.size or images.shape[-2:]
    image = protocol.image.replace(size=size, units=units, channels=channels)
    spans, depth = _spans(image, images.shape, pixel_mm, aspect), float(len(images))
    if protocol.scanner.volumetric:
        image, depth = _with_slices(image, len(images), slice_mm)
    elif protocol.scanner.rebins:
        image, depth = _within(image, len(images), slice_mm)
    geometry = _geometry(Protocol(protocol.scanner, image, Direct()))
    background = HU.zero if units == "HU" else 0
    body = WholeBody.of(geometry, images, spans, background)
    scanner = body.geometry if body else geometry

    def placed(one: np.ndarray, span: Span) -> np.ndarray:
        if span is None or np.allclose(span, one.shape[-2:], rtol=1e-4):
            return pad_to_aspect(one.astype("f4"), size, background)
        finer = tuple(2 * side for side in size)  # as a projector takes it
        return middle_part(one.astype("f4") - background, finer, span) + np.float32(background)

    def placed_label(label: np.ndarray, span: Span) -> np.ndarray:
        label = pad_to_aspect(label, size, 0) if span is None else label
        return nearest_pixels(label, size, span or label.shape)

    def measured(one: np.ndarray) -> np.ndarray:
        return geometry.add_noise(scanner.project(one), stream(seed, one, 0, "measurement"))

    def on_grid(stack: np.ndarray, step: Callable[[np.ndarray, Span], np.ndarray]) -> Stack:
        return Stack((len(stack),), lambda: map(step, stack, spans))

    in_beam = body.placed if body else placed
    fitted, seen = on_grid(images, placed), on_grid(images, in_beam)
    notes: dict[str, Any] = {}
    if lesions and (protocol.joins_slices or protocol.scanner.rebins):
        raise ProxedgeError(
            "Lesions are put into single slices, which this protocol would blend with their "
            "neighbours. Leave the lesions out."
        )
    if lesions:
        plain = fitted
        fitted, notes["lesions"] = with_lesions(plain, geometry.grid, lesions, seed)
        seen = body.with_changes(seen, plain, fitted) if body else fitted
    notes["simulation"] = physics_of(geometry.scanner)
    # A scan that either fit would have given names none, so a calibration of either covers it.
    is_cropped = any(spans) or (protocol.image.slices and not np.isclose(depth, len(images), 1e-3))
    if image.fit or is_cropped:
        notes["simulation"]["fit"] = image.fit or "crop"
    truth = fitted.map(lambda one: resample(one, size))
    marked = None if labels is None else on_grid(labels, placed_label).map(np.asarray)
    table, helix = geometry.grid.table, None
    if image.slices:
        sides = (image.slices, *size)
        truth = Stack.of(restacked(np.asarray(truth) - background, sides[0], depth) + background)
        marked = marked and Stack.of(nearest_pixels(np.asarray(marked), sides, (depth, *size)))
    if isinstance(scanner, HelicalGeometry):
        table = table.replace(slices=len(truth), centre_mm=image.centre_mm or 0.0)
        helix = scanner.helix_over(len(truth), image.centre_mm or 0.0)
        step_mm = scanner.slice_mm * len(truth) / depth
        held = np.asarray(images)
        data = scanner.scanned(
            lambda at: in_beam(held[at], spans[at]), len(held), step_mm, helix, seed
        )
    elif isinstance(scanner, ConeGeometry):
        volume = np.asarray(seen)
        noise = stream(seed, volume, 0, "measurement")
        data = Stack.of(geometry.add_noise(scanner.project(volume, depth), noise))
    else:
        data = seen.map(measured)
    scan = Scan(
        data,
        geometry.scanner.data_key,
        image=table.model_dump(exclude_none=True),
        truth=truth,
        labels=marked,
        subject=subject,
        origin="simulated",
        notes=notes,
        helix=helix,
    )
    return geometry.simulated(scan)


def _with_slices(image: ImageTable, count: int, step_mm: float | None) -> tuple[ImageTable, float]:
    """A volume's table, and how many of `count` slices, `step_mm` apart, its grid covers."""
    is_cropped = image.fit == "crop" or (image.fit is None and step_mm is not None)
    step_mm = step_mm or image.slice_mm or image.pixel_mm
    if image.slice_mm and step_mm and (is_cropped or image.slices is None):
        slices = image.slices or max(round(count * step_mm / image.slice_mm), 1)
        return image.replace(slices=slices), slices * image.slice_mm / step_mm
    slices = image.slices or count
    slice_mm = image.slice_mm or (step_mm and step_mm * count / slices)
    return image.replace(slices=slices, slice_mm=slice_mm), count


def _within(image: ImageTable, count: int, step_mm: float | None) -> tuple[ImageTable, float]:
    """As `_with_slices`, for a helix, which has only the slices that the images fill."""
    table, depth = _with_slices(image, count, step_mm)
    assert table.slices
    if depth <= 1.001 * count:
        return table, min(depth, count)
    slices = max(math.floor(table.slices * count / depth), 1)
    if slices < (image.slices or 0):
        raise ProxedgeError(
            f"The images fill {slices} slice(s), and the protocol has slices = {image.slices}. "
            "Leave slices out of it."
        )
    return table.replace(slices=slices), min(depth * slices / table.slices, count)


def physics_of(scanner: Scanner) -> dict[str, Any]:
    """The values by which it would simulate a scan, less those that earlier releases implied."""
    implied = {key for key, value in scanner.earlier.items() if getattr(scanner, key) == value}
    return scanner.model_dump(mode="json", include={*scanner.physics} - implied, exclude_none=True)


def _spans(
    image: ImageTable, shape: tuple[int, ...], pixel_mm: np.ndarray | None, aspect: float
) -> list[Span]:
    filling: list[Span] = [None] * shape[0]
    if image.fit == "crop" and image.pixel_mm and pixel_mm is None:
        raise ProxedgeError(
            'fit = "crop" keeps each image\'s true size, and this one states no pixel size. Save '
            'pixel_mm with the image, or set fit = "scale" under [image].'
        )
    if image.fit == "scale" or image.pixel_mm is None or pixel_mm is None:
        return filling
    size = np.array(image.size)
    spans = size * image.pixel_mm / np.outer(np.broadcast_to(pixel_mm, shape[0]), [aspect, 1])
    if image.fit is None and np.allclose(spans, size * max(shape[-2:] / size), rtol=1e-4):
        return filling
    return spans.tolist()
