"""How noisy a sinogram is in small tiles, with as little of the object's own detail as can be."""

from dataclasses import dataclass

import numpy as np

from proxedge.runtime.records import Measured

_SIDE = 8
_MOST_ROWS = 8
_MEASURED_TILES = 600


@dataclass(frozen=True, eq=False)
class Tiles:
    """Some tiles of `[rows, views, columns]`, as indices that give `[tiles, views, columns]`."""

    rows: np.ndarray
    views: np.ndarray
    columns: np.ndarray

    @classmethod
    def over(cls, shape: tuple[int, ...], most: int) -> "Tiles":
        """At most so many, spread evenly."""
        rows, views, columns = shape
        height, width = min(views, int(np.clip(views // 12, 4, _SIDE))), min(columns, _SIDE)
        counts = min(rows, _MOST_ROWS), -(-views // height), -(-columns // width)
        total = int(np.prod(counts))
        golden = np.arange(most) * (5**0.5 - 1) / 2 % 1  # a regular step could skip whole columns
        taken = np.arange(total) if total <= most else np.unique((golden * total).astype(int))
        row, view, column = (at[:, None, None] for at in np.unravel_index(taken, counts))
        return cls(
            (2 * row + 1) * rows // (2 * counts[0]),
            np.minimum(view * height, views - height) + np.arange(height)[:, None],
            np.minimum(column * width, columns - width) + np.arange(width),
        )

    def of(self, values: np.ndarray) -> np.ndarray:
        return values[self.rows, self.views, self.columns].astype(float)


@dataclass(frozen=True, eq=False)
class Roughness:
    """One value for each tile."""

    log_power: np.ndarray
    """The logarithm of its rays' mean variance, plus some of the object's detail."""
    detail: np.ndarray
    """The power of its coarser detail, which shows where the object adds to that."""
    trust: np.ndarray
    """From 1 down to 0, as more of its rays were clipped to 0 or were not measured."""
    scatter: float
    """The standard deviation that chance alone gives `log_power`."""


def roughness(tiles: np.ndarray) -> Roughness:
    """White noise has equal power in every term of a tile's orthonormal polynomials, and an object
    does not. So the noise is read from the terms that are quietest over the whole sinogram: those
    that alternate from view to view if the views are dense, and else from column to column."""
    from scipy.special import digamma, polygamma

    count, height, width = tiles.shape
    peak = max(float(abs(tiles).max()), 1e-12)
    # Terms that are constant along the detector are left out, since a flickering source is there.
    terms = _polynomials(height).T @ tiles @ _polynomials(width)[:, min(1, width - 1) :]
    power = np.square(terms) + (1e-7 * peak) ** 2
    loudness = 4 * np.log(np.mean(power**0.25, 0))
    shares = np.exp(-np.square((loudness - loudness.min()) / (0.15 + 6 / count**0.5)))
    shares /= shares.sum()
    half_freedom = 0.5 / np.square(shares).sum()
    log_power = np.log((power * shares).sum((1, 2))) + np.log(half_freedom) - digamma(half_freedom)
    coarser = (1.001 - shares / shares.max())[:, 2:]
    log_detail = (np.log(power[..., 2:]) * coarser).sum((1, 2)) / max(coarser.sum(), 1e-9)
    detail = np.exp(log_detail + np.log(0.5) - digamma(0.5)) * min(coarser.sum(), 1)
    trust = np.minimum(abs(tiles) / (1e-5 * peak), 1).mean((1, 2)) ** 16
    return Roughness(log_power, detail, trust, float(polygamma(1, half_freedom)) ** 0.5)


def dose_and_size(sinogram: np.ndarray) -> Measured:
    """The noise that its darker rays would have had through air, and how much they are dimmed.

    The first follows the dose, and hardly the patient.
    """
    rows = sinogram.reshape(-1, *sinogram.shape[-2:])
    tiles = Tiles.over(rows.shape, _MEASURED_TILES).of(rows)
    rough, depth = roughness(tiles), np.log(np.exp(np.clip(tiles, 0, 30)).mean((1, 2)))
    if not (weights := rough.trust * np.minimum(depth, 8) ** 4).any():
        return {}
    log_power, log_size = np.average([rough.log_power, depth], 1, weights)
    return {"noise": float(np.exp((log_power - log_size) / 2)), "size": float(np.exp(log_size))}


def _polynomials(points: int) -> np.ndarray:
    return np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, points), points - 1))[0]
