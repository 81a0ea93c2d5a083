"""Images on which a prior behaves differently than on noise."""

import numpy as np
import scipy.ndimage

from proxedge.runtime.models.manifest import Manifest


def scenes(manifest: Manifest, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """A batch of one for each name, in the network's range, of (channels, rows, columns)."""
    rng, (low, high) = np.random.default_rng(6), manifest.network_range
    y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape[1:]), indexing="ij")
    texture = scipy.ndimage.gaussian_filter(rng.standard_normal(shape), (0, 1.5, 1.5))
    body = (x / 0.85) ** 2 + (y / 0.7) ** 2 < 1
    lung, bone = (x + 0.35) ** 2 + y**2 < 0.08, (x - 0.2) ** 2 + (y - 0.35) ** 2 < 0.03
    anatomy = body * (0.5 - 0.4 * lung + 0.4 * bone + 0.1 * texture)
    grain = (manifest.sigma or 0) / (high - low) * rng.standard_normal(shape)
    shares = {
        "dark": np.zeros(shape),
        "flat": np.full(shape, 0.5),
        "smooth": np.broadcast_to(0.5 + 0.25 * x + 0.15 * np.sin(3 * y), shape),
        "body-like": anatomy,
        "grainy body-like": anatomy + grain / 3,
    }
    return {name: (low + (high - low) * x)[None].astype(np.float32) for name, x in shares.items()}
