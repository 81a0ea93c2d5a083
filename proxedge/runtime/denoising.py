"""A model as a plain denoiser, for use in other people's solvers."""

from functools import lru_cache

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.methods.data_term import each
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.network import Network
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.units import HU, Scale, scale_of


class Denoiser:
    """Call it with images `[..., rows, columns]` and their noise level, in the model's units."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self._model, self._engine = model, engine
        self._prior = lru_cache(maxsize=4)(self._new_prior)
        Network(model, engine).check_probe()

    def _new_prior(self, shape: Shape) -> Prior:
        return Prior(self._model, shape, self._engine)

    def __call__(self, images: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
        """`sigma` is one number, or one for each image. A colour model takes `[..., 3, r, c]`."""
        images = np.asarray(images)
        shape = images.shape[-3:] if self._model.manifest.channels == 3 else images.shape[-2:]
        if len(shape) < 2 or shape[:-2] not in ((), (3,)) or not images.size:
            raise ProxedgeError(
                f"The images have shape {images.shape}. Give [..., rows, columns], with three "
                "channels before those for a colour model."
            )
        if images.dtype.kind not in "iuf" or not np.isfinite(images).all():
            raise ProxedgeError(
                "The images must be real and finite. Replace any NaN or infinity, and denoise the "
                "real and imaginary parts of a complex image separately."
            )
        flat, levels = images.reshape(-1, *shape), np.ravel(sigma).astype(float)
        if len(levels) not in (1, len(flat)) or not (np.isfinite(levels) & (levels > 0)).all():
            raise ProxedgeError("sigma must be positive. Give one number, or one for each image.")
        scales, prior = [self._scale(image) for image in flat], self._prior(shape)
        zero, span = (each([getattr(s, end) for s in scales], flat) for end in ("zero", "span"))
        level = each(levels, flat) / span
        if self._model.manifest.kind == "diffusion":
            low, high = prior.sigma_range
            if (level > high * 1.001).any():
                raise ProxedgeError(
                    f"{self._model.manifest.name} was trained for noise levels up to "
                    f"{high * span.min():.4g}. Give a lower sigma."
                )
            # Below its range, a share of the correction: a small one is σ² times the score.
            x, known = (flat.astype(np.float32) - zero) / span, np.maximum(level, low)
            clean = x + (level / known) ** 2 * (prior(x, known) - x)
        else:
            clean = prior((flat.astype(np.float32) - zero) / span, level)
        return (zero + span * clean).astype(np.float32).reshape(images.shape)

    def _scale(self, image: np.ndarray) -> Scale:
        manifest = self._model.manifest
        if manifest.units == "image":
            low, high = manifest.value_range
            return Scale(low, high - low)
        return HU if manifest.units == "HU" else scale_of(image, "magnitude")
