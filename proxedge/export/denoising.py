"""Whether a network, as it was declared, removes noise."""

import warnings

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.export.adapting import Adapted
from proxedge.export.parity import input_shape, reference
from proxedge.runtime.models.manifest import Manifest

_USUAL_NOISE = 0.1  # of the network's range
_FOLLOWS_NOISE, _IGNORES_IMAGE = 0.5, 0.25


def check_denoising(adapted: Adapted, manifest: Manifest) -> None:
    """Refuse a network that returns the noise, and warn of one that adds to it.

    The answer to a smooth image plus noise is fitted as a·image + b·noise + c. A denoiser has
    a ≈ 1 and a small b. One that predicts the noise, in any scale or sign, has |a| ≪ |b|, and the
    noise explains most of its answer. An untrained network is neither, and may be exported.
    """
    low, high = manifest.network_range
    sigma = float(np.clip(_USUAL_NOISE * (high - low), *manifest.probed_levels))
    shape = input_shape(manifest, 1, 64, 64)
    rows, columns = np.indices(shape[2:])
    waves = np.sin(rows / 9) * np.cos(columns / 11)
    clean = np.broadcast_to(low + (high - low) * (0.5 + 0.3 * waves), shape)
    noise = sigma * np.random.default_rng(0).standard_normal(shape)
    inputs = [clean + noise, np.full(shape[0], sigma)][: len(adapted.ports)]
    answer = reference(adapted, manifest, [x.astype(np.float32) for x in inputs])[0]
    if (growth := _rms(answer - clean) / _rms(noise)) <= 1.01:
        return
    terms = np.stack([clean.ravel(), noise.ravel(), np.ones(clean.size)], axis=1)
    (of_image, of_noise, _), *_ = np.linalg.lstsq(terms, answer.ravel())
    follows_noise = (of_noise * noise).var() > _FOLLOWS_NOISE * answer.var() > 0
    if follows_noise and abs(of_image) < _IGNORES_IMAGE * abs(of_noise):
        raise ProxedgeError(
            "As it is declared, the network returns the noise, not the clean image. "
            + _remedy(adapted, manifest, of_noise)
        )
    warnings.warn(
        f"The network does not denoise: on a test image, its error is {growth:.3g} times the "
        "noise. Unless it is untrained, check its weights, --network-range and --prediction.",
        stacklevel=2,
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _remedy(adapted: Adapted, manifest: Manifest, of_noise: float) -> str:
    if adapted.residual:
        return "Leave out --prediction."
    if manifest.kind == "diffusion":
        return "Check --prediction, which is most often noise."
    if manifest.kind == "lpn":
        return "If its potential is g, with the image x − ∇g(x), make it return ½‖x‖² − g(x)."
    if 0.5 < of_noise < 1.5:
        return "Give --kind denoiser --prediction noise, to subtract its answer from the image."
    return "Its answer has another sign or scale than the noise, so make it return the image."
