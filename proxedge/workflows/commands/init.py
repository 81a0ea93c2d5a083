"""`proxedge init`: a commented protocol to start from."""

import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write
from proxedge.files.classify import kind_of
from proxedge.files.raw import scans
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.ct import mistakes
from proxedge.workflows.batch.inputs import Input, open_scan, scan_inputs
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.commands.init_guesses import full_turn, looks_like_sinogram

_HEADING = """\
# A proxedge protocol. Use it with
#   proxedge reconstruct SCAN --protocol THIS_FILE --out RESULT.npz
# Lines marked CHECK are guesses. Remove the # before a key to set it.
"""
_STATED = "from the scan"


def init(scan: PathLike, *, out: PathLike | None = None) -> str:
    """A protocol that runs on this scan or image as it stands, and is written to `out` if given.

    For a folder, it is that of the first scan. An existing file is never replaced.
    """
    path = None if out is None else Path(out).expanduser()
    if path is not None and os.path.lexists(path):
        raise ProxedgeError(f"{path} exists, and init replaces nothing. Name a new .toml file.")
    opened, guessed = _opened(scan_inputs(scan, _plain("identity"))[0])
    if opened.key == "sinogram":
        scanner = _with_axis([*_ct(opened, guessed)], opened)
    else:
        scanner = [*(_mri(opened) if opened.key == "kspace" else _imaging(opened, guessed))]
    resolved, _ = _resolved(scanner, opened)
    tables = {"scanner": scanner, "image": _image(resolved, opened), "method": _method(resolved)}
    text = _HEADING + "".join(f"\n[{name}]\n{''.join(lines)}" for name, lines in tables.items())
    if path is not None:
        with atomic_write(path) as stream:
            stream.write(text.encode())
    return text


def _plain(kind: str) -> Protocol:
    return Protocol.from_tables({"scanner": {"kind": kind}})


def _opened(item: Input) -> tuple[Scan, bool]:
    """The scan, and whether its file leaves unsaid what its array is."""
    if isinstance(item, Path) and kind_of(item) in ("scan", "array"):
        try:
            return scans.read_scan(item), False
        except scans.UnnamedArrayError:
            image = open_scan(item, _plain("identity"))
        sinogram = looks_like_sinogram(next(iter(image.data)))
        return scans.read_scan(item, "sinogram") if sinogram else image, True
    return open_scan(item, _plain("identity")), False


def _set(key: str, value: Any, remark: str = "", *, prefix: str = "") -> str:
    value = float(f"{value:.6g}") if isinstance(value, float) else value
    return (
        f"{f'{prefix}{key} = {json.dumps(value)}':<33} {remark and f'# {remark}'}".rstrip() + "\n"
    )


def _offer(key: str, value: Any, remark: str) -> str:
    return _set(key, value, remark, prefix="# ")


def _stated(scan: Scan) -> Iterator[str]:
    """As comments, so that the protocol also fits the same scanner's other scans."""
    for key, value in scan.scanner.items():
        if key != "kind" and np.ndim(value) == 0:
            yield _offer(key, value, _STATED)


def _resolved(scanner: list[str], scan: Scan) -> tuple[Protocol, Scan]:
    protocol = Protocol.from_tables({"scanner": tomllib.loads("".join(scanner))})
    acquisition = protocol.open(scan)
    return protocol.on(acquisition.geometry), acquisition.scan


def _ct(scan: Scan, guessed: bool) -> Iterator[str]:
    _, views, detectors = scan.data.shape
    stated, first = scan.scanner, next(iter(scan.data))
    kind = stated.get("kind", "ct-parallel")
    doubt = "CHECK: it looks like a sinogram" if guessed else 'or "ct-fan"'
    yield _set("kind", kind, "" if "kind" in stated or scan.origin == "simulated" else doubt)
    if angles := stated.get("angles_deg"):
        yield f"# The scan has {views} views, from {angles[0]:g} to {angles[-1]:g} degrees.\n"
    else:
        turns, repeats = full_turn(first)
        yield _set(
            "arc_deg",
            360 if turns else 180,
            f"CHECK: the scan gives no angles for its {views} views",
        )
        yield _set("endpoint", repeats, "CHECK: whether the last view is at the arc's very end")
    yield from _stated(scan)
    if kind == "ct-fan":
        far = stated.get("source_to_detector_mm", 2 * stated["source_to_axis_mm"])
        for key, value in (("source_to_detector_mm", far), ("detector_mm", far / detectors / 4)):
            if key not in stated:
                yield _set(key, value, "CHECK: the scan does not say")
    elif "detector_mm" not in stated:
        yield _offer("detector_mm", 1.0, "a cell's width; without a length, images are not in HU")
    counts = scan.counts
    if not counts and scan.origin == "measured":
        try:
            mistakes.refuse_counts(first)
        except ProxedgeError:
            counts = True
            yield _set("counts", True, "CHECK: the values look like counts, not line integrals")
    if counts and scan.flats is None:
        yield _set(
            "air_columns",
            max(1, detectors // 20),
            "CHECK: with no flats, this many at each end must see only air",
        )
    yield _offer("ring_width", 2, "removes stripes up to this many cells wide")
    yield _offer("photons", 100000, "of a ray through air; estimated if left out")


def _with_axis(scanner: list[str], scan: Scan) -> list[str]:
    if "axis" in scan.scanner:
        return scanner
    try:
        _, prepared = _resolved([*scanner, _set("axis", "auto")], scan)
    except ProxedgeError:
        middle = (scan.data.shape[2] - 1) / 2
        axis = _set("axis", middle, "CHECK: the axis of rotation, which these views do not show")
    else:
        axis = _set("axis", "auto", f"of rotation; here, at column {prepared.notes['axis']:.1f}")
    return [scanner[0], axis, *scanner[1:]]


def _mri(scan: Scan) -> Iterator[str]:
    slices, coils, rows, columns = scan.data.shape
    yield _set("kind", "mri-cartesian")
    yield f"# The scan is read as {slices} slice(s) of {rows} x {columns}, from {coils} coil(s).\n"
    if scan.maps is not None:
        yield _offer("maps", "espirit", "estimates coil maps, in place of the scan's own")
    yield _offer("noise_std", 1.0, "of real and imaginary parts; estimated if left out")


def _imaging(scan: Scan, guessed: bool) -> Iterator[str]:
    if "kind" in scan.scanner or scan.mask is not None:
        yield _set("kind", scan.scanner.get("kind", "inpaint"))
        yield from _stated(scan)
    elif scan.image.get("units") == "HU" and len(scan.data.shape) == 3 and not guessed:
        yield _set("kind", "ct-image", "its noise is estimated from each slice")
        yield _set("dose", 0.25, "CHECK: the share of the dose that `calibrate` simulates")
        return
    else:
        doubt = 'CHECK: it looks like an image; for a sinogram, "ct-parallel"'
        yield _set("kind", "identity", doubt if guessed else "an image to denoise or convert")
        yield '# Or "blur" with blur_px, or "downsample" with factor.\n'
    yield _offer(
        "noise_std",
        20 if scan.image.get("units") == "HU" else 0.05,
        "in the image's units; estimated if left out",
    )


def _image(resolved: Protocol, scan: Scan) -> Iterator[str]:
    grid = resolved.image.model_dump(mode="json", exclude_none=True)
    if (
        scan.key == "sinogram"
        and resolved.image.units == "magnitude"
        and "pixel_mm" not in scan.image
    ):
        del grid["pixel_mm"]
    for key, value in grid.items():
        remark = _STATED if key in scan.image else "the default"
        if (key, value, scan.key) == ("units", "HU", "sinogram"):
            remark += '; "magnitude" gives attenuation per mm'
        yield _offer(key, value, remark)
    if "pixel_mm" in grid or resolved.scanner.any_pixel:
        yield _set("fit", "crop", "images keep their true size in `simulate` and `calibrate`")


def _method(resolved: Protocol) -> Iterator[str]:
    ct = resolved.scanner.data_key == "sinogram" or resolved.image.units == "HU"
    if resolved.image.units == "HU" and resolved.scanner.kind.startswith("ct-"):
        yield _set("name", "pgd", 'or "direct" for a quick first look, without the next two keys')
        yield _set("model", "ct-lpn", "bundled; or an .onnx file")
        yield _set("refiner", "ct-refiner", "corrects the image, and shortens its intervals")
        return
    yield '# "direct" is a quick first look. Then set name to "tv", or to "pgd" with a model.\n'
    yield _set("name", "direct")
    if ct or resolved.image.units == "magnitude":
        yield _offer("model", "ct-lpn" if ct else "mr-lpn", "bundled; or an .onnx file")
    else:
        yield _offer("model", "model.onnx", "from `proxedge export`")
