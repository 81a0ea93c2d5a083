"""The XML header of ISMRMRD and fastMRI files: how k-space was encoded, and the image's grid."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw import hdf5
from proxedge.files.raw.kspace import non_cartesian, volumetric
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

_MAX_SAMPLES = 8192


@dataclass(frozen=True)
class Encoding:
    """Pairs are (readout, phase)."""

    matrix: tuple[int, int]
    fov_mm: tuple[float, float]
    wanted_readout_mm: float
    lines: tuple[int, int, int] | None
    """The lowest line's number, the highest's, and that of the one through the centre."""
    separate_calibration: bool
    patient: str


def read_encoding(path: Path, dataset: Any) -> Encoding:
    root = ElementTree.fromstring(hdf5.text(hdf5.stored(path, dataset).read()))

    def find(where: str) -> str:
        return root.findtext("/".join(f"{{*}}{tag}" for tag in where.split("/")), "").strip()

    def number(where: str, default: float | None = None) -> float:
        if not (text := find(f"encoding/{where}")) and default is None:
            raise ProxedgeError(f"The header of {path} has no {where}. Convert the scan again.")
        return float(text or default or 0)

    if (trajectory := find("encoding/trajectory").lower()) not in ("", "cartesian"):
        raise non_cartesian(path, f"its trajectory is {trajectory:.20}")
    if (depth := number("encodedSpace/matrixSize/z", 1)) > 1:
        raise volumetric(path, f"it is encoded in {depth:.0f} partitions")
    x, y = (int(number(f"encodedSpace/matrixSize/{axis}")) for axis in "xy")
    if not 0 < min(x, y) <= max(x, y) <= _MAX_SAMPLES:
        raise ProxedgeError(
            f"{path} has a matrix of {x} × {y}, and a side may have 1 to {_MAX_SAMPLES} samples. "
            "Check its header."
        )
    width, height = (number(f"encodedSpace/fieldOfView_mm/{axis}") for axis in "xy")
    if not 0 < min(width, height) <= max(width, height) < np.inf:
        raise ProxedgeError(
            f"{path} has a field of view of {width} × {height} mm. Check its header."
        )
    limits = "encodingLimits/kspace_encoding_step_1"
    low, high, centre = (int(number(f"{limits}/{n}", 0)) for n in ("minimum", "maximum", "center"))
    return Encoding(
        (x, y),
        (width, height),
        number("reconSpace/fieldOfView_mm/x", width) or width,
        (low, high, centre) if high else None,
        find("encoding/parallelImaging/calibrationMode") in ("separate", "external"),
        find("subjectInformation/patientID"),
    )


def on_image_grid(scan: Scan, encoding: Encoding, *, readout_axis: int) -> Scan:
    """The scan without its readout oversampling, and with square pixels.

    The readout is cropped in image space, which keeps image values and the noise's level. The
    coarser axis of k-space is then extended with unmeasured samples.
    """
    import scipy.fft

    assert scan.mask is not None
    axes = (readout_axis, -3 - readout_axis)
    samples, lines = (scan.data.shape[axis] for axis in axes)
    width, height = encoding.fov_mm
    kept = max(1, min(samples, round(samples * encoding.wanted_readout_mm / width)))
    fov = np.array([width * kept / samples, height])
    pixels = fov / (kept, lines)
    pixel = pixels[0] if pixels.max() < 1.01 * pixels.min() else pixels.min()
    sides = [
        n if mm < 1.01 * pixel else round(n * mm / pixel)
        for n, mm in zip((kept, lines), pixels, strict=True)
    ]
    if max(sides) > _MAX_SAMPLES:
        raise ProxedgeError(
            f"Pixels of {pixels[0]:g} × {pixels[1]:g} mm are too far from square. Check the header."
        )

    def fitted(array: np.ndarray) -> np.ndarray:
        return _centred(_centred(array, sides[0], axes[0]), sides[1], axes[1])

    nearest = np.round((np.arange(kept) - kept // 2) * samples / kept).astype(int) + samples // 2
    mask = fitted(scan.mask.take(nearest, readout_axis, mode="clip"))
    gain = np.float32(np.sqrt(sides[0] * sides[1] / (kept * lines)))

    def regridded(kspace: np.ndarray) -> np.ndarray:
        if kept < samples:
            profile = _centred(transform(scipy.fft.ifft, kspace), kept, readout_axis)
            kspace = transform(scipy.fft.fft, profile)
        return fitted(kspace) * mask * gain

    def transform(fft: Any, array: np.ndarray) -> np.ndarray:
        shifted = scipy.fft.ifftshift(array, readout_axis)
        return scipy.fft.fftshift(fft(shifted, axis=readout_axis, norm="ortho"), readout_axis)

    data = Stack((*scan.data.shape[:2], *mask.shape), lambda: map(regridded, scan.data))
    return replace(scan, data=data, mask=mask, image={**scan.image, "pixel_mm": float(pixel)})


def _centred(array: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Cropped, or padded with zeros, so that the entry at n // 2 stays the centre."""
    before = size // 2 - array.shape[axis] // 2
    if size <= array.shape[axis]:
        return array.take(range(-before, size - before), axis)
    padding = [(0, 0)] * array.ndim
    padding[axis] = (before, size - before - array.shape[axis])
    return np.pad(array, padding)
