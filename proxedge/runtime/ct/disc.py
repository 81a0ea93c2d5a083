"""CT of a sample that is known to be a disc, as cores, pellets and phantoms are."""

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape

_SHADOW = 0.04  # the share of the largest line integral at which the shadow begins
_ROUND = 0.02  # how far its edges may stray from a circle's, as a share of the radius


def fit_circle(sinogram: np.ndarray, normals: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(x, y, radius) of the circle that touches the outermost rays of each view's shadow.

    A ray is the line x cos θ + y sin θ = s, for θ = `normals[views, detectors]` and s = `offsets`.
    """
    level = _SHADOW * sinogram.max()
    # Three in a row, so that noise in the air is not taken for the edge.
    dark = sinogram > level
    dark = dark[:, :-2] & dark[:, 1:-1] & dark[:, 2:]
    if not dark.any(1).all() or dark[:, [0, -1]].any():
        raise ProxedgeError(
            "disc_mu needs the sample's whole shadow in every view, with air on both sides. Remove "
            "disc_mu, or set air_columns if air does not read as 0."
        )
    views = np.tile(np.arange(len(dark)), 2)
    side = np.repeat([-1, 1], len(dark))
    inner = np.concatenate([dark.argmax(1), len(offsets) - 1 - dark[:, ::-1].argmax(1)])
    edges, angles = (offsets[inner] + offsets[inner + side]) / 2, normals[views, inner]
    terms = np.stack([np.cos(angles), np.sin(angles), side], 1)
    circle = np.linalg.lstsq(terms, edges, rcond=None)[0]
    if np.std(terms @ circle - edges) > _ROUND * circle[2] + np.diff(offsets).max() / 2:
        raise ProxedgeError("The sample's shadow is not that of a disc. Remove disc_mu.")
    return circle


def disc_in(
    sinogram: np.ndarray, normals: np.ndarray, offsets: np.ndarray, shape: Shape
) -> np.ndarray:
    """The share of each pixel that lies in the sample. It supplies the edges that a limited arc
    never sees. `offsets` are in pixels."""
    x, y, radius = fit_circle(sinogram, normals, offsets)
    down, across = (np.arange(n) - (n - 1) / 2 for n in shape)
    return np.clip(radius - np.hypot(across - x, down[:, None] + y) + 0.5, 0, 1).astype(np.float32)
