"""Scan files: reading any of them, and writing the native one."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import arrays as array_files
from proxedge.files.arrays import BARE, only_array, read_arrays
from proxedge.files.images.arrays import UNITS_OF_KEY
from proxedge.files.images.slices import guess_units
from proxedge.files.native.npz import as_json, write_npz
from proxedge.files.native.sealing import (
    opened_source,
    opened_subject,
    sealed_source,
    sealed_subject,
)
from proxedge.files.raw import hdf5, helices, sinograms, trajectories
from proxedge.files.raw.kspace import kspace_scan, read_mask
from proxedge.files.raw.kspace_volumes import volume_scan
from proxedge.files.raw.layouts import scan_named
from proxedge.files.raw.unconverted import refuse_unconverted
from proxedge.files.stored import Stored, as_number, as_numbers, as_stack, as_word
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

FORMAT = 1
_TIFF = (".tif", ".tiff")
SUFFIXES = (*array_files.SUFFIXES, *_TIFF, *hdf5.SUFFIXES)
_KEY_OF_NAME = dict.fromkeys(sinograms.NAMES, "sinogram") | {
    "kspace": "kspace",
    "measurements": "measurements",
}
_CARRIED = ("truth", "labels", "flats", "darks", "maps", "variances")


class UnnamedArrayError(ProxedgeError):
    """Neither the file nor the caller says what its array is."""


def read_scan(path: Path, key: str | None = None) -> Scan:
    """Open a scan. Its slices are read, and checked, as they are needed.

    `key` says what an array with no known name is: `sinogram`, `kspace` or `measurements`.
    """
    refuse_unconverted(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ProxedgeError(
            f"{path} is not in a format that proxedge reads as a scan. Save it as one of "
            f"{', '.join(SUFFIXES)}."
        )
    if suffix in hdf5.SUFFIXES:
        return scan_named(path).read()
    arrays: Mapping[str, Stored] = {BARE: _tiff(path)} if suffix in _TIFF else read_arrays(path)
    arrays = sinograms.with_usual_names(arrays)
    name, key = _data_among(arrays, key, path)
    if "scan" in arrays and suffix == ".npz" and arrays["scan"].dtype.kind in "SU":
        scan = _native_scan(arrays, name, key)
    elif key == "sinogram":
        scan = _with_images(sinograms.sinogram_scan(arrays, name), arrays)
    elif key == "kspace":
        scan = _with_images(_kspace(arrays, name), arrays)
    else:
        scan = _with_images(_measurements(arrays, name), arrays)
    has_rows = scan.helix or scan.scanner.get("kind") == "ct-cone"  # and its truth has slices
    count = scan.data.shape[1 if scan.helix else 0]
    for other in _CARRIED[2:] if has_rows else _CARRIED:
        if (stack := getattr(scan, other)) is not None and len(stack) != count:
            raise ProxedgeError(
                f"{path} has {count} slice(s) of '{name}' and {len(stack)} of '{other}'. "
                "Save one of each for every slice."
            )
    if scan.truth is not None:
        scan = replace(scan, image={"size": scan.truth.shape[-2:], **scan.image})
    subject = opened_subject(as_word(arrays["subject"])) if "subject" in arrays else None
    return replace(scan, subject=subject or None)


def read_trajectory(path: Path) -> np.ndarray:
    """From a file that holds only that, or from a scan."""
    if path.suffix.lower() in array_files.SUFFIXES:
        arrays = read_arrays(path)
        if name := next((n for n in (*trajectories.NAMES, BARE) if n in arrays), None):
            return trajectories.points_of(arrays[name])
    elif (points := read_scan(path).trajectory) is not None:
        return points
    raise ProxedgeError(f"{path} holds no 'trajectory'. Name an .npy file, or a scan that has one.")


def write_scan(path: Path, scan: Scan) -> None:
    """Write the native file, from which `read_scan` gives the same scan."""
    scanner = dict(scan.scanner)
    angles = scanner.pop("angles_deg", None)
    about: dict[str, Any] = {"format": FORMAT, "origin": scan.origin}
    about |= {"scanner": scanner, "image": dict(scan.image)}
    about |= {"notes": dict(scan.notes)} if scan.notes else {}
    about |= {"source": sealed_source(scan.source)} if scan.source else {}
    about |= {"corrected": True} if scan.corrected else {}
    arrays = {"counts" if scan.counts else scan.key: scan.data, "angles_deg": angles}
    whole = ("mask", "trajectory", "coil_noise", "air_profile", "tube_current")
    arrays |= {name: getattr(scan, name) for name in (*_CARRIED, *whole)}
    arrays |= helices.arrays_of(scan, path.parent)
    write_npz(path, arrays | {"subject": sealed_subject(scan.subject), "scan": about})


def _data_among(arrays: Mapping[str, Stored], key: str | None, path: Path) -> tuple[str, str]:
    """The name of the data, and what they are."""
    names = [name for name in _KEY_OF_NAME if name in arrays]
    if "intensity" in names and (len(names) > 1 or not arrays.keys() & sinograms.ANGLES):
        names.remove("intensity")  # with no angles, it may as well be an image
    if len(names) == 1:
        return names[0], _KEY_OF_NAME[names[0]]
    if len(images := [n for n in UNITS_OF_KEY if n in arrays]) == 1 and "record" not in arrays:
        return images[0], "measurements"
    beside = ("mask", *_CARRIED, *trajectories.NAMES)
    name = (
        BARE if BARE in arrays else only_array({n: a for n, a in arrays.items() if n not in beside})
    )
    if name is None or names or "record" in arrays:
        raise ProxedgeError(
            f"{path} is not a scan: it holds {_listed(arrays)}. Save the data under exactly one of "
            f"the names {', '.join(map(repr, _KEY_OF_NAME))}."
        )
    if key is None and any(angles in arrays for angles in sinograms.ANGLES):
        return name, "sinogram"
    if key is None and arrays[name].dtype.kind != "c":
        raise UnnamedArrayError(
            f"{path} does not say what its array is. Use it with a protocol, or save it in an .npz "
            "file under the name 'sinogram', 'counts' or 'measurements'."
        )
    return name, key or "kspace"


def _listed(arrays: Mapping[str, Any]) -> str:
    more = f" and {len(arrays) - 20} more" if len(arrays) > 20 else ""
    return ", ".join(list(arrays)[:20]) + more or "nothing"


def _native_scan(arrays: Mapping[str, Stored], name: str, key: str) -> Scan:
    """A file that `write_scan` wrote: every array has its slices first."""
    path = arrays[name].path
    about = as_json(arrays["scan"].read(), "scan", path, newest=FORMAT)
    tables: dict[str, Any] = {
        n: about[n] for n in ("scanner", "image", "notes", "source") if n in about
    }
    if not all(isinstance(table, dict) for table in tables.values()):
        raise ProxedgeError(f"{arrays['scan']} is damaged. Make the file again.")
    if "source" in tables:
        tables["source"] = opened_source(tables["source"])
    if "angles_deg" in arrays:
        tables["scanner"] = {
            **about.get("scanner", {}),
            "angles_deg": as_numbers(arrays["angles_deg"]),
        }

    notes = tables.get("notes", {})
    if "axis" in notes:  # release 0.1.0 kept the axis that it found in the notes alone
        tables["scanner"] = {**tables.get("scanner", {}), "axis": notes["axis"]}

    def stack(of: str) -> Stack:
        rank = 2 if key == "sinogram" else max(2, len(arrays[of].shape) - 1)
        return as_stack(arrays[of], rank, finite=of not in ("counts", "flats", "darks"))

    data = stack(name)
    tables |= {other: stack(other) for other in _CARRIED if other in arrays}
    scan = Scan(
        data,
        key,
        origin="simulated" if about.get("origin") == "simulated" else "measured",
        counts=name == "counts",
        corrected=bool(about.get("corrected", "undersampled" in notes)),
        mask=read_mask(arrays["mask"], data.shape[-2:]) if "mask" in arrays else None,
        coil_noise=arrays["coil_noise"].read() if "coil_noise" in arrays else None,
        trajectory=trajectories.points_of(arrays["trajectory"]) if "trajectory" in arrays else None,
        **tables,
    )
    if helices.HEIGHTS in arrays:
        return helices.with_helix(scan, arrays, name, 0)
    return sinograms.with_beam(scan, arrays)


def _kspace(arrays: Mapping[str, Stored], name: str) -> Scan:
    if trajectory := next((arrays[n] for n in trajectories.NAMES if n in arrays), None):
        return trajectories.trajectory_scan(arrays, name, trajectory)
    return (volume_scan if len(arrays[name].shape) == 5 else kspace_scan)(arrays, name)


def _slices(stored: Stored) -> Stack:
    """Grey slices, or with four axes colour ones."""
    return as_stack(stored, 3 if len(stored.shape) == 4 and stored.shape[1] == 3 else 2)


def _measurements(arrays: Mapping[str, Stored], name: str) -> Scan:
    stored = arrays[name]
    if stored.dtype.kind == "c":
        raise ProxedgeError(
            f"{stored} is complex. Save its magnitude or its real part, or if it is k-space, name "
            "it 'kspace'."
        )
    if len(stored.shape) == 1:
        stored = Stored.of(stored.read()[None], stored.path, name)
    data = _slices(stored)
    if data.shape[-1] == 3 < min(data.shape[:-1][-2:]):
        raise ProxedgeError(
            f"{stored} has shape {stored.shape}, so its colours seem to come last. Save [slices, "
            "3, rows, columns]."
        )
    image: dict[str, Any] = {"channels": 3} if len(data.shape) == 4 else {}
    mask = read_mask(arrays["mask"], data.shape[-2:]) if "mask" in arrays else None
    if name in UNITS_OF_KEY:
        image["units"] = UNITS_OF_KEY[name]
    elif len(data.shape) == 3 and data.shape[1] > 3 and guess_units(data, "image") == "HU":
        image["units"] = "HU"  # random projections have one row a channel, and either sign
    return Scan(data, "measurements", image=image, mask=mask)


def _with_images(scan: Scan, arrays: Mapping[str, Stored]) -> Scan:
    """The scan with what its file holds about the images."""
    truth, labels = (_slices(arrays[n]) if n in arrays else None for n in ("truth", "labels"))
    image = dict(scan.image)
    if "pixel_mm" in arrays:
        image["pixel_mm"] = as_number(arrays["pixel_mm"])
    return replace(scan, truth=truth, labels=labels, image=image)


def _tiff(path: Path) -> Stored:
    """Each page is a slice."""
    from proxedge.files.images.tiff import open_pages

    pages, _ = open_pages(path)
    return Stored.of_stack(pages, next(iter(pages)).dtype, path, BARE)
