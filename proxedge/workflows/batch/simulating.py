"""Simulated scans of image files."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import planes
from proxedge.files.atomic import writing
from proxedge.files.images.opening import Images, open_images
from proxedge.files.layers import knows_step, planes_of
from proxedge.files.locks import locked
from proxedge.files.raw.scans import write_scan
from proxedge.files.replacing import (
    digest_of,
    is_made_scan,
    refuse_other_simulation,
    refuse_replacing,
)
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.workflows.batch.failures import for_each_file
from proxedge.workflows.batch.inputs import Input, image_inputs
from proxedge.workflows.batch.journal import scratch_for
from proxedge.workflows.batch.paths import PathLike, Paths, output_files
from proxedge.workflows.batch.progress import progress


def _aspect(images: Images) -> float:
    """A pixel's height over its width."""
    width, height = planes.spacing(planes_of(images.values.shape, {}, images.source or {})[0])
    return float(height / width)


def _warn_if_oblong(images: Images, grid: ImageTable, item: Input) -> None:
    if abs((aspect := _aspect(images)) - 1) > 0.01 and (grid.fit == "scale" or not grid.pixel_mm):
        warnings.warn(
            f"The pixels of {item} are {aspect:.3g} times as high as wide, and were scanned as if "
            'they were square. To keep their shape, set pixel_mm and fit = "crop" under [image].',
            stacklevel=2,
        )


def write_made_scan(output: Path, scan: Scan) -> None:
    """By way of a folder that the next run clears, should this one be killed."""
    slices = scan.data

    def counted() -> Iterator[np.ndarray]:
        return iter(progress(slices, "Slices", "slices", len(slices)))

    refuse_replacing(output, "simulated scan", is_made_scan)
    with locked(output), scratch_for(output) as scratch, writing(output):
        write_scan(scratch / "scan.part", replace(scan, data=replace(slices, slices=counted)))
        (scratch / "scan.part").replace(output)


def simulate_files(
    images: Paths,
    protocol: Protocol,
    out: PathLike,
    seed: int = 0,
    lesions: Sequence[float] = (),
    overwrite: bool = False,
) -> list[Path]:
    inputs = image_inputs(images, out)
    outputs = dict(zip(inputs, output_files(inputs, out), strict=True))
    with progress(None, "Simulating", "files", total=len(inputs)) as bar:

        def one(item: Input) -> Path:
            source = open_images(item)
            digest = digest_of(vars(source))
            if not overwrite:
                refuse_other_simulation(outputs[item], digest)
            scan = simulate_source(source, protocol, seed, lesions)
            notes = {**scan.notes, "simulated_from": digest}
            write_made_scan(outputs[item], replace(scan, notes=notes))
            _warn_if_oblong(source, protocol.image, item)
            bar.update()
            return outputs[item]

        return for_each_file(inputs, one)


def simulate_source(
    source: Images, protocol: Protocol, seed: int, lesions: Sequence[float] = ()
) -> Scan:
    """The scan of an image file. Where the protocol gives no pixel size, the file's is kept."""
    grid, source = protocol.image, source.taken_as(protocol.image.units)
    if grid.pixel_mm is None and (pixel_mm := source.pixel_for(protocol.scanner.data_key)):
        shape = source.values.shape[-2:]
        fine = max(np.divide(shape, grid.size or shape))
        protocol = replace(protocol, image=grid.replace(pixel_mm=float(pixel_mm * fine)))
    scan = simulate_scan(
        source.values,
        source.units,
        protocol,
        labels=source.labels,
        subject=source.subject or None,
        seed=seed,
        pixel_mm=source.pixel_mm,
        lesions=lesions,
        slice_mm=_step_mm(source) if protocol.scanner.chooses_slices else None,
        aspect=_aspect(source) if grid.pixel_mm else 1,
    )
    is_cropped = grid.pixel_mm and scan.notes["simulation"].get("fit") == "crop"
    place = _cropped(source.source, scan) if is_cropped and source.source else source.source
    if place and protocol.scanner.chooses_slices:
        place = _restacked(place, scan)
    return replace(scan, source=place, notes={**source.scan_notes, **scan.notes})


def _cropped(place: dict[str, Any], scan: Scan) -> dict[str, Any]:
    """Where the grid lies, in place of where the images did."""
    if "size" not in place or not (pixel_mm := scan.image.get("pixel_mm")):
        return place
    moved: dict[str, Any] = {"size": list(scan.image["size"])}
    if "planes" in place:
        own = np.array(place["planes"], float)
        moved["planes"] = planes.middle_part(own, place["size"], moved["size"], pixel_mm).tolist()
    if "spacing" in place:
        moved["spacing"] = [pixel_mm, pixel_mm, place["spacing"][2]]
    return place | moved


def _step_mm(images: Images) -> float | None:
    """From each slice to the next, if the file says."""
    place, shape = images.source or {}, images.values.shape
    if not knows_step(place) or shape[0] < 2:
        return None
    own = planes_of(shape, {}, place)
    if (step := planes.even_step(own)) is None:
        raise ProxedgeError(
            "This scanner scans a volume, and these slices are not evenly spaced. Give adjacent "
            "slices, with none missing."
        )
    return float(abs(step @ planes.normal(own[0])))


def _restacked(place: dict[str, Any], scan: Scan) -> dict[str, Any]:
    """Where the grid's slices lie. Each may be a mix of several images, so it refers to none."""
    kept = {key: x for key, x in place.items() if key != "planes"}
    if "series" in kept:
        kept["series"] = {key: x for key, x in kept["series"].items() if key != "instances"}
    if len(own := np.array(place.get("planes", []), float)) < 2:
        return kept
    slices, slice_mm = scan.image["slices"], scan.image["slice_mm"]
    moved = planes.restacked(own, slices, slice_mm)
    return kept | {"planes": moved.tolist(), "thickness": slice_mm}
