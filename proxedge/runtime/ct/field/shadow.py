"""Whether a sinogram's rays read more than air, whatever their noise and air's own offset.

Each answer is a share that rises smoothly from 0 to 1, so that a correction fades in with what it
corrects. Sinograms are `[..., views, columns]`.
"""

import numpy as np

FEWEST_COLUMNS = 8
_MOST_AIR, _MOST_AIR_SHARE = 0.1, 0.05  # as a line integral, and of the body's own
_FAINTEST = 0.01  # in both of those senses
_END_COLUMNS, _NOISE_COLUMNS = 4, 16
_SAMPLED_VIEWS = 64


def shaded_end(sinogram: np.ndarray) -> np.ndarray:
    """How surely each view's shadow passes the last column, `[..., views, 1]`."""
    least = sinogram[..., -_END_COLUMNS:].min(-1, keepdims=True)
    if least.max() <= _MOST_AIR:
        return np.zeros_like(least)
    noise = _noise(sinogram[..., -_NOISE_COLUMNS:], along=-1)
    return _fade((least - 2 * noise) / _most_air(sinogram.max(-1, keepdims=True)))


def shaded_rays(sinogram: np.ndarray) -> np.ndarray:
    """How surely each ray crosses something in any of the sinograms, `[views, columns]`."""
    sampled = sinogram[..., :: -(-sinogram.shape[-2] // _SAMPLED_VIEWS), :]
    thickness = float(sampled.max(-1).mean(-1).max())
    left, right = sinogram[..., :_END_COLUMNS], sinogram[..., -_END_COLUMNS:]
    # Three in a row, so that neither noise nor a bad column casts a shadow.
    least = np.minimum(np.minimum(sinogram[..., :-2], sinogram[..., 2:]), sinogram[..., 1:-1])
    least -= np.minimum(left.mean(-1), right.mean(-1))[..., None].clip(0, _most_air(thickness))
    least -= 3 * _noise(sampled, along=-2)
    darkest = least.reshape(-1, *least.shape[-2:]).max(0)
    return np.pad(_fade(darkest / (_FAINTEST * max(thickness, 1))), [(0, 0), (1, 1)])


def _most_air(thickness: np.ndarray | float) -> np.ndarray:
    return np.maximum(_MOST_AIR_SHARE * thickness, _MOST_AIR)


def _noise(rays: np.ndarray, along: int) -> np.ndarray:
    """Their standard deviation along this axis, from second differences between columns."""
    return np.median(np.abs(np.diff(rays, 2)), along, keepdims=True) / (0.6745 * 6**0.5)


def _fade(ratio: np.ndarray) -> np.ndarray:
    """0 up to a ratio of 1, and 1 from a ratio of 2."""
    return np.clip(ratio - 1, 0, 1)
