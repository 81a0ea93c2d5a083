"""`proxedge init`: a commented protocol to start from."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write
from proxedge.files.classify import kind_of
from proxedge.files.images.opening import open_images
from proxedge.files.images.radiographs import Radiographs
from proxedge.files.raw import labs, scans
from proxedge.runtime.ct.cone import ConeCT
from proxedge.runtime.ct.raw.binning import typical_rows
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.inputs import Input, open_scan, scan_inputs
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.commands.init.ct import ct_lines
from proxedge.workflows.commands.init.guesses import has_bright_sides, looks_like_sinogram, side_for
from proxedge.workflows.commands.init.lines import (
    STATED,
    as_written,
    is_needed,
    line,
    offer,
    protocol_of,
    stated_lines,
)

_HEADING = """\
# A proxedge protocol. Use it with
#   proxedge reconstruct SCAN --protocol THIS_FILE --out RESULT.npz
# Lines marked CHECK are guesses, and any marked NEEDED must be filled in.
# Remove the # before a key to set it.
"""


def init(scan: PathLike, *, out: PathLike | None = None) -> str:
    """Return a commented protocol that fits a scan or an image, and write it to `out` if given.

    Lines marked CHECK are guesses. A length that the scan does not state is left blank and marked
    NEEDED. For a folder of scans, the first is used. An existing file is never replaced.
    """
    path = None if out is None else Path(out).expanduser()
    if path is not None and os.path.lexists(path):
        raise ProxedgeError(f"{path} exists, and init replaces nothing. Name a new .toml file.")
    opened, guessed = _opened(_first_of(scan))
    if opened.key == "sinogram":
        scanner = ct_lines(opened, guessed)
    else:
        scanner = [*(_mri(opened) if opened.key == "kspace" else _imaging(opened, guessed))]
    plain, sized = protocol_of(scanner), []
    if opened.trajectory is not None and "size" not in opened.image:
        side = side_for(opened.trajectory)
        plain = replace(plain, image=plain.image.replace(size=(side, side)))
        sized = [line("size", side, "CHECK: the field of view that the samples' spacing allows")]
    if isinstance(plain.scanner, ConeCT):  # it may be too large to correct for nothing
        resolved = plain.on(plain.scanner.planned(opened, plain.image))
    else:
        resolved = plain.resolved(typical_rows(opened) if opened.key == "sinogram" else opened)
    image = sized or _image(resolved, opened)
    if blanks := [each.split()[0] for each in scanner if is_needed(each)]:
        image = [each for each in image if not each.startswith(("# pixel_mm", "# slice_mm"))]
        warnings.warn(
            f"The scan does not state {', '.join(blanks)}. Fill in the lines marked NEEDED.",
            stacklevel=2,
        )
    tables = {"scanner": map(as_written, scanner), "image": image, "method": _method(resolved)}
    text = _HEADING + "".join(f"\n[{name}]\n{''.join(lines)}" for name, lines in tables.items())
    if path is not None:
        with atomic_write(path) as stream:
            stream.write(text.encode())
    return text


def _plain(kind: str) -> Protocol:
    return Protocol.from_tables({"scanner": {"kind": kind}})


def _first_of(scan: PathLike) -> Input:
    """A folder of pictures is one CT scan if names or a geometry file say so, or air is bright."""
    if (path := Path(scan).expanduser()).exists() and (stated := labs.scans_at(path)):
        return stated[0]
    with suppress(ProxedgeError):
        if isinstance(first := scan_inputs(scan, _plain("ct-parallel"))[0], Radiographs):
            if first.fault and not has_bright_sides(next(iter(open_images(first.files[0]).values))):
                return scan_inputs(scan, _plain("identity"))[0]
            return replace(first, fault="", is_certain=True)
    return scan_inputs(scan, _plain("identity"))[0]


def _opened(item: Input) -> tuple[Scan, bool]:
    """The scan, and whether its file leaves unsaid what its array is."""
    if isinstance(item, Radiographs):
        return open_scan(item, _plain("ct-parallel")), False
    if isinstance(item, Path) and kind_of(item) in ("scan", "array"):
        try:
            read = scans.read_scan(item)
            has_rows = read.key == "sinogram" and len(read.data) > 1
            return labs.with_geometry(read, item) if has_rows else read, False
        except scans.UnnamedArrayError:
            image = open_scan(item, _plain("identity"))
        sinogram = looks_like_sinogram(next(iter(image.data)))
        return scans.read_scan(item, "sinogram") if sinogram else image, True
    return open_scan(item, _plain("identity")), False


def _mri(scan: Scan) -> Iterator[str]:
    slices, coils, rows, columns = scan.data.shape
    is_cartesian = scan.trajectory is None
    yield line("kind", "mri-cartesian" if is_cartesian else "mri-noncartesian")
    shape = f"{rows} x {columns}" if is_cartesian else f"{rows} readout(s) of {columns} samples"
    yield f"# The scan is read as {slices} slice(s) of {shape}, from {coils} coil(s).\n"
    if scan.maps is not None:
        yield offer("maps", "espirit", "estimates coil maps, in place of the scan's own")
    yield offer("noise_std", 1.0, "of real and imaginary parts; estimated if left out")


def _imaging(scan: Scan, guessed: bool) -> Iterator[str]:
    if "kind" in scan.scanner or scan.mask is not None:
        yield line("kind", scan.scanner.get("kind", "inpaint"))
        yield from stated_lines(scan)
    elif scan.image.get("units") == "HU" and len(scan.data.shape) == 3 and not guessed:
        yield line("kind", "ct-image", "its noise is estimated from each slice")
        yield line("dose", 0.25, "CHECK: the share of the dose that `calibrate` simulates")
        return
    else:
        doubt = 'CHECK: it looks like an image; for a sinogram, "ct-parallel"'
        yield line("kind", "identity", doubt if guessed else "an image to denoise or convert")
        yield '# Or "blur" with blur_px, or "downsample" with factor.\n'
    yield offer(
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
        remark = STATED if key in scan.image else "the default"
        if (key, value, scan.key) == ("units", "HU", "sinogram"):
            remark += '; "magnitude" gives attenuation per mm'
        yield offer(key, value, remark)
    if "slices" in grid and "centre_mm" not in grid:
        yield offer("centre_mm", 0.0, "with slices, picks a slab: its distance along the axis")
    if scan.helix:
        yield "# All slices are made, unless slices and centre_mm pick some.\n"
    if "pixel_mm" in grid or resolved.scanner.any_pixel:
        yield line("fit", "crop", "images keep their true size in `simulate` and `calibrate`")


def _method(resolved: Protocol) -> Iterator[str]:
    ct = resolved.scanner.data_key == "sinogram" or resolved.image.units == "HU"
    is_sliced_ct = resolved.scanner.kind.startswith("ct-") and not resolved.scanner.volumetric
    if resolved.image.units == "HU" and is_sliced_ct:
        yield line("name", "pgd", 'or "direct" without model: the refiner alone, in half the time')
        yield line("model", "ct-lpn", "bundled; or an .onnx file")
        yield line("refiner", "ct-refiner-2", "corrects the image, and shortens its intervals")
        if resolved.scanner.kind == "ct-image":
            yield line("keep_noise", 0.5, "the square root of dose leaves the routine dose's noise")
        return
    yield '# "direct" is a quick first look. Then set name to "tv", or to "pgd" with a model.\n'
    yield line("name", "direct")
    if ct or resolved.image.units == "magnitude":
        yield offer("model", "ct-lpn" if ct else "mr-lpn", "bundled; or an .onnx file")
        if resolved.image.units == "HU" and resolved.scanner.kind == "ct-cone":
            yield offer("refiner", "ct-refiner-2", 'after "direct": quicker, with more error')
    else:
        yield offer("model", "model.onnx", "from `proxedge export`")
