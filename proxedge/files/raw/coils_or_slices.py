"""K-space with one leading axis, which may count a slice's coils or one coil's slices.

Coils see one image, each through a smooth sensitivity. So whatever differs between them is smooth,
while slices differ in their edges too.
"""

from dataclasses import replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.linear.masks import middle
from proxedge.runtime.mri.gridding import Gridding
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

UNSAID = {"leading_axis": "unsaid"}
"""The notes of a scan whose leading axis has been taken for coils, until it is `settled`."""

_SIDE = 64  # of the images that are compared
_MOST_IMAGES = 8  # the principal ones stand for more
_SMOOTH = 1 / 20  # the distance over which a sensitivity hardly changes, in fields of view
_MOST_UNEXPLAINED = 0.03  # measured coils leave under 0.01, and slices 0.07 or more


def settled(scan: Scan, protocol: Protocol) -> Scan:
    """`coils` in the protocol decides. Without it, data that no coils could give are refused."""
    if scan.notes != UNSAID:
        return scan
    scan, coils = replace(scan, notes={}), getattr(protocol.scanner, "coils", None)
    count = scan.data.shape[1]
    if coils == 1:
        return replace(scan, data=Stack.of(np.asarray(scan.data).swapaxes(0, 1)))
    if coils is None and count > 1 and _are_slices(scan, protocol.image.size):
        protocol.open(scan)  # a trajectory that does not match looks the same, and is named there
        raise ProxedgeError(
            f"The {count} k-spaces along the scan's first axis differ as slices do, and not as "
            f"coils. Say which they are under [scanner]: coils = 1 for slices, or coils = {count}. "
            "Or save them as [slices, coils, rows, columns]."
        )
    return scan


def _are_slices(scan: Scan, size: tuple[int, ...] | None) -> bool:
    kspace = next(iter(scan.data))
    if scan.trajectory is not None:
        # The scanner refuses what is left out here, and says why.
        size, reach = size or scan.image.get("size"), np.abs(scan.trajectory).max()
        if not size or not 0 < reach < 1:
            return False
        sides = tuple(min(n, _SIDE) for n in size)
        points = scan.trajectory * np.divide(size, sides)
        inner = np.abs(points).max(-1) <= 0.5
        if not inner.any():
            return False
        kspace = Gridding(points[inner][None], sides).centre(kspace[:, inner][:, None])
    images = _unaliased(kspace[:, *(middle(n, min(n, _SIDE)) for n in kspace.shape[1:])])
    return bool(images.any()) and (_lie_apart(images) or _unexplained(images) > _MOST_UNEXPLAINED)


def _unaliased(kspace: np.ndarray) -> np.ndarray:
    """The images of the largest fully sampled block about the centre."""
    measured, best = np.asarray(kspace.any(0)), (0, 0, 0)
    for height in range(1, len(measured) + 1):
        full = measured[middle(len(measured), height)].mean(0) > 0.95
        width = sum(bool(full[middle(len(full), side)].all()) for side in range(1, len(full) + 1))
        best = max(best, (height * width, height, width))
    window, (_, height, width) = np.zeros(measured.shape), best
    tapers = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    window[middle(len(window), height), middle(kspace.shape[2], width)] = np.sqrt(tapers)
    return np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace * window, (1, 2))), (1, 2))


def _lie_apart(images: np.ndarray) -> bool:
    """Whether each shows an object where no other shows any. Neighbouring coils overlap."""
    power = np.square(np.abs(images / np.abs(images).max()))
    total = power.sum(0)
    alone = np.average(power.max(0) > 0.995 * total, weights=total**2)
    return bool(alone > 0.95 and power.sum((1, 2)).max() < 0.95 * total.sum())


def _unexplained(images: np.ndarray) -> float:
    """The share of the images' differences that smooth sensitivities and noise do not explain.

    Near any pixel, coil images are multiples of one image, so their covariance has rank one.
    """
    from scipy.ndimage import gaussian_filter

    _, values, rows = np.linalg.svd(images.reshape(len(images), -1), full_matrices=False)
    images = (values[:, None] * rows)[:_MOST_IMAGES].reshape(-1, *images.shape[1:])
    sigma = [_SMOOTH * n for n in images.shape[1:]]
    covariance = gaussian_filter(images[:, None] * images.conj(), (0, 0, *sigma), mode="nearest")
    maps = np.linalg.eigh(np.moveaxis(covariance, (0, 1), (2, 3)))[1][..., -1]
    power = np.square(np.abs(images))
    left = power.sum(0) - np.square(np.abs((np.moveaxis(maps, -1, 0).conj() * images).sum(0)))
    noise = 2 * np.quantile(gaussian_filter(left, np.maximum(sigma, 2)), 0.2)
    differences = power[1:].sum(0).mean() + 1e-4 * power.sum(0).mean()
    return float((left.mean() - noise) / differences)
