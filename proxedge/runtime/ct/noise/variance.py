"""Each ray's variance, as a sinogram's own roughness shows it."""

from dataclasses import dataclass

import numpy as np

from proxedge.runtime.ct.noise.roughness import Roughness, Tiles, roughness

_MOST_TILES = 3000
_COLUMN_KNOTS, _KNOTS_A_TURN, _MOST_VIEW_KNOTS = 13, 17, 129
_BEND, _KNOWN_BEND = 0.3, 0.05  # of a curve's logarithm at a knot; the second, about a stated one
_MOST_ELECTRONIC, _FIRMNESS = 30, 100
_DOUBT = 0.3  # of a tile, for each time that its detail exceeds its noise
_STEPS = 20
_POWERS = np.array([0, 1, 2])  # of 1/photons, in even, photon and electronic noise


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """A ray that n photons reach has the variance even + 1/n + electronic²/n²."""

    sent: np.ndarray
    """The photons that would reach each ray through air, `[..., views, columns]`."""
    electronic: float = 0.0
    """The standard deviation of a reading in the dark, in photons."""
    even: float = 0.0

    def variances(self, passed: np.ndarray | float) -> np.ndarray:
        """Of rays of which this share passed the object."""
        inverse = 1 / np.maximum(np.multiply(self.sent, passed, dtype=np.float32), 0.5)
        return (self.even + inverse + np.square(self.electronic * inverse)).astype(np.float32)


def ray_variances(
    sinogram: np.ndarray, exposure: np.ndarray | float = 1.0, *, turns: float = 1
) -> np.ndarray:
    """Estimate each line integral's variance, in `[views, columns]` or `[rows, views, columns]`.

    The result has the sinogram's shape, and may go to `CtGeometry.problem` as `ray_variance`. The
    rays must be as they were measured, since interpolation hides their noise. `exposure` is what is
    known of the photons sent along each ray, in any unit, and broadcasts against the sinogram: an
    air profile, the tube current as `[views, 1]`, or their product. A helix says how many `turns`
    its views span; the current is followed closely over up to eight.

    >>> rays = np.tile(4 * np.hanning(200), (300, 1))
    >>> noisy = -np.log(np.random.default_rng(0).poisson(1e4 * np.exp(-rays)) / 1e4)
    >>> round(float(np.median(ray_variances(noisy) * 1e4 * np.exp(-rays))), 1)
    1.0
    """
    passed = transmission(sinogram)
    return fitted_model(sinogram, passed, exposure, turns).variances(passed)


def transmission(sinogram: np.ndarray) -> np.ndarray:
    """Smoothed, since a weight that followed a ray's own noise would favour bright readings."""
    from scipy.ndimage import gaussian_filter1d

    rays = np.clip(sinogram, -1, 30).astype(np.float32)
    return np.exp(-gaussian_filter1d(rays, 1.5, mode="nearest"))


def fitted_model(
    sinogram: np.ndarray, passed: np.ndarray, exposure: np.ndarray | float = 1.0, turns: float = 1
) -> NoiseModel:
    """The photons sent are `exposure` times a smooth curve along the columns, for a bowtie filter,
    and one along the views, for the tube current."""
    shape = (1, *sinogram.shape)[-3:]
    exposure = np.asarray(exposure / np.mean(exposure), np.float32)
    tiles = Tiles.over(shape, _MOST_TILES)
    rough = roughness(tiles.of(sinogram.reshape(shape)))
    inverse = 1 / (tiles.of(passed.reshape(shape)) * tiles.of(np.broadcast_to(exposure, shape)))
    causes = [np.ones(len(inverse)), inverse.mean((1, 2)), (inverse**2).mean((1, 2))]

    knots = min(round((_KNOTS_A_TURN - 1) * max(turns, 1)) + 1, _MOST_VIEW_KNOTS)
    by_view, by_column = _hats(shape[1], knots), _hats(shape[2], _COLUMN_KNOTS)
    curves = [by_view[tiles.views[..., 0]].mean(1), by_column[tiles.columns[:, 0]].mean(1)]
    bends = [_BEND if side == 1 else _KNOWN_BEND for side in (1, 1, *exposure.shape)[-2:]]
    sizes, heights = _fit(rough, np.log(causes).T, curves, bends)

    even, photon, electronic = np.exp(sizes)
    dimming = (by_view @ heights[:knots])[:, None] + by_column @ heights[knots:]
    sent = exposure * (np.exp(-dimming) / photon).astype(np.float32)
    return NoiseModel(sent, float(electronic**0.5 / photon), float(even))


def _hats(points: int, knots: int) -> np.ndarray:
    """`[points, knots]`: linear interpolation between evenly spread knots."""
    return np.maximum(1 - abs(np.linspace(0, knots - 1, points)[:, None] - np.arange(knots)), 0)


def _fit(
    rough: Roughness, log_causes: np.ndarray, curves: list[np.ndarray], bends: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of each cause's size, and the curves' heights at their knots.

    It is a robust regression of the tiles' log power. A fixed number of damped Gauss-Newton steps
    makes the answer a continuous function of the data.
    """
    from scipy.linalg import block_diag

    basis, causes = np.hstack(curves), len(_POWERS)
    stiffnesses = map(_stiffness, (curve.shape[1] for curve in curves), bends)
    penalty = block_diag(np.zeros((causes, causes)), *stiffnesses, 0)
    # No cause can exceed the power anywhere, so each starts near the most that it can be.
    excess = rough.log_power[:, None] - log_causes
    mean = np.average(excess, 0, rough.trust + 1e-9)
    below = np.average(np.minimum(excess, mean), 0, rough.trust + 1e-9)
    values = np.r_[2 * below - mean - [2, 0, 2], np.zeros(basis.shape[1]), -2]
    limits, bounds = _limits(len(values))
    for _ in range(_STEPS):
        sizes, heights, leak = np.split(values, [causes, -1])
        parts = np.exp(log_causes + sizes + np.outer(basis @ heights, _POWERS))
        # Some of the detail that stands clear of the noise leaks into the power.
        detail = np.maximum(rough.detail - 2 * parts.sum(1), 0)
        leaked = np.exp(np.minimum(leak, 0)) * detail
        total = parts.sum(1) + leaked
        misfit = rough.log_power - np.log(total)
        slopes = np.c_[parts, basis * (parts @ _POWERS)[:, None], leaked] / total[:, None]
        doubt = rough.scatter**2 + 0.02 + np.square(misfit) / 4 + _DOUBT * detail / parts.sum(1)
        weighted = slopes.T * rough.trust / doubt
        over = np.maximum(limits @ values - bounds, 0)
        held = limits.T * np.minimum(over / 0.05, 1) * _FIRMNESS
        curvature = weighted @ slopes + penalty + held @ limits + np.eye(len(values))
        descent = weighted @ misfit - penalty @ values - held @ over
        descent[[0, 2]] -= [1, 0.25]  # even and electronic noise fade unless the data ask for them
        values += np.clip(np.linalg.solve(curvature, descent), -2, 2)
    return values[:causes], values[causes:-1]


def _limits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """`limits @ values` should not pass `bounds`. Else the object's detail is taken for noise.

    Electronic noise is a few photons, and a beam is no dimmer in its middle than at its ends.
    """
    unit = np.eye(count)
    columns = unit[-1 - _COLUMN_KNOTS : -1]
    between_ends = _hats(_COLUMN_KNOTS, 2) @ columns[[0, -1]]
    limits = np.vstack([unit[2] - 2 * unit[1], columns - between_ends])
    return limits, np.r_[2 * np.log(_MOST_ELECTRONIC), np.zeros(_COLUMN_KNOTS)]


def _stiffness(knots: int, bend: float) -> np.ndarray:
    """The precision of a prior under which a curve bends about so much, and stays near 0."""
    bends = np.diff(np.eye(knots), 2, axis=0)
    return (bends.T @ bends + np.eye(knots) / 25) / bend**2
