"""From the k-space that a header says was encoded to that of the image which it asks for."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.kspace import masked, transformed
from proxedge.files.raw.mrd_header import ALIKE, MAX_SAMPLES, Encoding
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack


@dataclass(frozen=True)
class Regridding:
    """Removes readout oversampling, and gives square pixels. Pairs are (readout, phase).

    The readout is cropped in image space, which keeps image values and the noise's level. K-space
    is then extended with unmeasured samples, until both sides of a pixel are as short as the
    shortest that was encoded or is asked for.
    """

    readout_axis: int
    given: tuple[int, int]
    kept: int
    """The pixels that remain along the readout."""
    sides: tuple[int, int]
    fov_mm: tuple[float, float] | None
    pixel_mm: float | None

    @classmethod
    def of(
        cls, path: Path, encoding: Encoding, shape: tuple[int, ...], *, readout_axis: int
    ) -> "Regridding":
        """For k-space whose last two axes have this `shape`."""
        samples, lines = shape[readout_axis], shape[-3 - readout_axis]
        (width, height), wanted = encoding.encoded.fov_mm, encoding.wanted
        if not (width and height):  # pixels are then taken to be square
            zoom = max(1, min(wanted.matrix[0] / samples, wanted.matrix[1] / lines))
            kept = wanted.matrix[0] if samples == 2 * wanted.matrix[0] > lines else samples
            sides = (round(kept * zoom), round(lines * zoom))
            return cls(readout_axis, (samples, lines), kept, sides, None, None)
        kept = max(1, min(samples, round(samples * (wanted.fov_mm[0] or width) / width)))
        fov = (width * kept / samples, height)
        pixels = np.divide(fov, (kept, lines))
        pixel = float(pixels[0] if pixels.max() < ALIKE * pixels.min() else pixels.min())
        if pixel > ALIKE * (finest := wanted.finest_mm(fov)):
            pixel = finest
        across, down = (
            n if mm < ALIKE * pixel else round(n * mm / pixel)
            for n, mm in zip((kept, lines), pixels, strict=True)
        )
        if max(across, down) > MAX_SAMPLES:
            raise ProxedgeError(
                f"Pixels of {pixels[0]:g} × {pixels[1]:g} mm are too far from square, or from "
                f"those that {path} asks for. Check its header."
            )
        if (np.array(wanted.fov_mm) > ALIKE * np.array(fov) + pixel).any():
            warnings.warn(
                f"The reconSpace of {path} is wider than the {fov[0]:g} × {fov[1]:g} mm that were "
                "encoded. The image covers only those.",
                stacklevel=2,
            )
        return cls(readout_axis, (samples, lines), kept, (across, down), fov, pixel)

    def mask(self, measured: np.ndarray) -> np.ndarray:
        samples = self.given[0]
        steps = np.round((np.arange(self.kept) - self.kept // 2) * samples / self.kept)
        nearest = steps.astype(int) + samples // 2
        return self._fitted(measured.take(nearest, self.readout_axis, mode="clip"))

    def kspace(self, values: np.ndarray) -> np.ndarray:
        """Cropping smears the samples of a partial echo, so the result needs its mask again."""
        import scipy.fft

        if self.kept < self.given[0]:
            axis = self.readout_axis
            profile = transformed(scipy.fft.ifft, values, axis)
            values = transformed(scipy.fft.fft, centred(profile, self.kept, axis), axis)
        gain = np.sqrt(self.sides[0] * self.sides[1] / (self.kept * self.given[1]))
        return self._fitted(values) * np.float32(gain)

    def scan(self, scan: Scan) -> Scan:
        mask = self.mask(np.ones(scan.data.shape[-2:], bool) if scan.mask is None else scan.mask)
        shape = (*scan.data.shape[:2], *mask.shape[-2:])
        data = masked(Stack(shape, lambda: map(self.kspace, scan.data)), mask)
        image = {**scan.image, "pixel_mm": self.pixel_mm} if self.pixel_mm else scan.image
        return replace(scan, data=data, mask=mask, image=image)

    def _fitted(self, array: np.ndarray) -> np.ndarray:
        array = centred(array, self.sides[0], self.readout_axis)
        return centred(array, self.sides[1], -3 - self.readout_axis)


def centred(array: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Cropped, or padded with zeros, so that the entry at n // 2 stays the centre."""
    before = size // 2 - array.shape[axis] // 2
    if size <= array.shape[axis]:
        return array.take(range(-before, size - before), axis)
    padding = [(0, 0)] * array.ndim
    padding[axis] = (before, size - before - array.shape[axis])
    return np.pad(array, padding)
