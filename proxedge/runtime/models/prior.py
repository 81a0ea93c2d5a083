"""A model as solvers see it: a denoiser of any strength, for any size, on the working scale."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.arrays import Array, maximum, pad
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.tracing import Shape, Tensor
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.network import Network
from proxedge.runtime.models.tiles import blended, shifted_grids

Denoiser: TypeAlias = Callable[[Array, Array], Array]
"""`(images, sigma) → images`, where `sigma` broadcasts against the batch."""

_MOST_GAIN = 4


def _blurred(x: Array) -> Array:
    """A binomial blur with a standard deviation of √2 pixels."""
    if isinstance(x, Tensor):  # TensorRT's builder would expand the sums below into 4⁸ terms
        taps = [math.comb(8, k) / 2**8 for k in range(9)]
        images, kernel = x.reshape(-1, 1, *x.shape[-2:]), np.outer(taps, taps)[None, None]
        inputs = [images, x.graph.constant(kernel)]
        return x.graph.node("Conv", inputs, images.shape, pads=[4] * 4).reshape(*x.shape)
    x = pad(x, (4, 4), (4, 4))
    for _ in range(8):
        x = x[..., 1:, :] + x[..., :-1, :]
        x = x[..., 1:] + x[..., :-1]
    return x / 4**8


class Prior:
    """Images are `[batch, *shape]`, where `shape` ends in (rows, columns) or (3, rows, columns).

    An LPN or a plain denoiser knows one noise level σ₀. At level σ it is s·f(x/s) with s = σ/σ₀,
    which is a prox whenever f is. Padding with zeros and cropping keeps that too.

    A plain denoiser fails outside the range that it was trained on. Below σ₀ it is therefore shown
    an image with only the fine detail scaled up, clipped near that range. Below σ₀/4 the scale
    stays, and a share of its correction is applied.

    A denoiser that takes its level is given it. Outside its range, the same two rules carry on.
    """

    def __init__(self, model: Model, shape: Shape, engine: Engine) -> None:
        self.network, self.shape, self.manifest = Network(model, engine), shape, model.manifest
        if self.manifest.kind == "refiner":
            raise ProxedgeError(f"{self.manifest.name} is a refiner. Name a model that denoises.")
        if self.manifest.channels == 3 and shape[-3:-2] != (3,):
            raise ProxedgeError(
                f"{self.manifest.name} takes colour images, and these are grey. Use a model with "
                "one channel."
            )
        self.scale = self.manifest.scale
        tiling = shifted_grids if self.manifest.kind == "lpn" else blended
        self.tiling = tiling(shape[-2:], self.manifest.tile) if self.manifest.tile else None

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The noise levels that it knows, on the working scale. One with a single level has all."""
        low, high = self.manifest.sigma_range or (0, math.inf)
        return low / self.scale.span, high / self.scale.span

    @property
    def own_sigma(self) -> float:
        """The noise that an LPN or a plain denoiser was trained on, on the working scale."""
        return (self.manifest.sigma or math.nan) / self.scale.span

    def _cut(self, x: Array, joined: bool = False) -> Array:
        """The network's inputs, sample by sample. With `joined`, the adjoint of `_join`."""
        x = x.reshape(-1, self.manifest.channels, *self.shape[-2:])
        if self.tiling is None:
            return pad(x, *((0, -n % self.manifest.multiple) for n in self.shape[-2:]))
        tiles = (self.tiling.join.adjoint if joined else self.tiling.cut)(x).transpose(
            0, 2, 1, 3, 4
        )
        return tiles.reshape(-1, *tiles.shape[2:])

    def _join(self, tiles: Array, cut: bool = False) -> Array:
        """Images from the network's outputs. With `cut`, the adjoint of `_cut`."""
        if self.tiling is None:
            return tiles[..., : self.shape[-2], : self.shape[-1]].reshape(-1, *self.shape)
        tiles = tiles.reshape(-1, self.tiling.cut.target[0], *tiles.shape[1:])
        join = self.tiling.cut.adjoint if cut else self.tiling.join
        return join(tiles.transpose(0, 2, 1, 3, 4)).reshape(-1, *self.shape)

    def _gain(self, sigma: Array) -> Array:
        """The factor from the working scale to the network's range."""
        if self.manifest.kind == "diffusion":
            return self.scale.span
        if self.manifest.sigma_range:
            return self.manifest.sigma_range[1] / maximum(sigma, self.sigma_range[1])
        return self.manifest.sigma / sigma

    def _inputs(self, x: Array, sigma: Array) -> list[Array]:
        pieces = self._cut(x * self._gain(sigma))
        pieces = pieces + self.scale.zero if self.scale.zero else pieces
        if self.manifest.sigma_range is None:
            return [pieces]
        each = np.ones(pieces.shape[0] // x.shape[0], np.float32)
        return [pieces, ((sigma * self._gain(sigma)).reshape(-1, 1) * each).reshape(-1)]

    def __call__(self, x: Array, sigma: Array) -> Array:
        if self.manifest.kind != "denoiser":
            return self._denoised(x, sigma)
        if self.manifest.sigma_range:
            level = maximum(sigma, self.sigma_range[0])
            return x + (sigma / level) * (sigma / level) * (self._denoised(x, level) - x)
        own = self.own_sigma
        level = maximum(sigma, own / _MOST_GAIN)
        low, high = self.manifest.network_range
        least, most = (
            (end - self.scale.zero) / self._gain(level)
            for end in (low - (high - low) / 10, high + (high - low) / 10)
        )
        sharpened = x - maximum(1 - level / own, 0) * _blurred(x)
        sharpened = -maximum(-maximum(sharpened, least), -most)
        share = sigma / level  # squared, since a small correction is σ² times the score
        return x + share * share * (self._denoised(sharpened, level) - sharpened)

    def _denoised(self, x: Array, sigma: Array) -> Array:
        clean = self.network(*self._inputs(x, sigma))
        clean = clean - self.scale.zero if self.scale.zero else clean
        return self._join(clean) / self._gain(sigma)

    def potential(self, x: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """For an LPN, the convex Ψ whose gradient is this denoiser: one float64 for each image."""
        gain = self._gain(sigma).astype(float).ravel()
        total = self.network(*self._inputs(x, sigma), output=1).reshape(len(x), -1).sum(1, float)
        total /= self.tiling.cover if self.tiling else 1
        return total / gain**2 - self.scale.zero / gain * x.reshape(len(x), -1).sum(1, float)

    def pull_back(self, x: Array, sigma: Array, cotangent: Array) -> Array:
        """For a diffusion model exported with it, Jᵀ·cotangent for this denoiser's Jacobian J."""
        inputs = [*self._inputs(x, sigma), self._cut(cotangent, joined=True)]
        return self._join(self.network(*inputs, output=1), cut=True)

    @property
    def bytes_per_image(self) -> int:
        pixels = math.prod(self.tiling.cut.target if self.tiling else self.shape)
        return pixels * self.network.bytes_per_pixel
