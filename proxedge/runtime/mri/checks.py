"""Which entries of k-space were measured, and the usual ways in which it is saved wrongly."""

import warnings

import numpy as np

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.stack import Stack


def sampled(data: Stack, shape: Shape) -> tuple[np.ndarray, bool]:
    """The entries that are not exactly 0 in some slice, and whether slices differ in that."""
    union, counts = np.zeros(shape, bool), []
    for kspace in data:
        union |= (found := kspace.any(0))
        counts.append(int(found.sum()))
    return union, any(0 < count < 0.98 * union.sum() for count in counts)


def check_centre(kspace: np.ndarray) -> None:
    energy = np.abs(kspace).sum(0)
    peak = tuple(map(int, np.unravel_index(energy.argmax(), energy.shape)))
    centre = tuple(n // 2 for n in energy.shape)
    far = any(abs(a - b) > max(2, b / 8) for a, b in zip(peak, centre, strict=True))
    if far and energy[peak] > 5 * np.median(energy[energy > 0]):
        warnings.warn(
            f"The k-space peaks at {peak}, far from its centre at {centre}. Check where zero "
            "frequency was saved: the image may be wrong.",
            stacklevel=2,
        )


def check_origin(kspace: np.ndarray) -> None:
    """Neighbouring samples alternate in sign if the object lies in the image's corners."""
    k = kspace.astype(complex)
    along = np.vdot(k[:, 1:], k[:, :-1]).real, np.vdot(k[..., 1:], k[..., :-1]).real
    if max(along) < -0.25 * np.vdot(k, k).real:
        warnings.warn(
            "The k-space puts the object in the image's corners. Make it with "
            "fftshift(fft2(ifftshift(image))), or change the sign of every other row and column.",
            stacklevel=2,
        )
