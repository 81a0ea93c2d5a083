"""Every training convention of a diffusion model, as the one call `(noisy, sigma) → clean`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from proxedge.errors import ProxedgeError
from proxedge.export.options import Options

_EDM_SIGMAS = (0.002, 80.0)


def _betas(schedule: str | Sequence[float]) -> np.ndarray:
    """The variance that each step of a variance-preserving process adds."""
    if schedule == "vp-linear":  # Ho et al. (2020)
        return np.linspace(1e-4, 0.02, 1000)
    if schedule == "vp-cosine":  # Nichol and Dhariwal (2021)
        kept = np.cos((np.linspace(0, 1, 1001) + 0.008) / 1.008 * np.pi / 2) ** 2
        return np.minimum(1 - kept[1:] / kept[:-1], 0.999)
    try:
        if not isinstance(schedule, str):
            betas = np.array(schedule)
        elif schedule.lower().endswith(".npy"):
            betas = np.load(Path(schedule).expanduser()).astype(float)
        else:
            betas = np.loadtxt(Path(schedule).expanduser(), encoding="utf-8-sig")
    except (OSError, ValueError, EOFError) as error:
        raise ProxedgeError(
            f"--schedule {schedule} is not ve, vp-linear, vp-cosine, or a .npy or text file with "
            "one β for each step. Give one of those."
        ) from error
    if betas.ndim != 1 or len(betas) < 2 or not ((betas > 0) & (betas <= 1)).all():
        raise ProxedgeError("--schedule must list one β in (0, 1] for each step. Correct it.")
    if betas[0] > betas[-1]:
        raise ProxedgeError("--schedule falls, as ᾱ does. List the β of each step instead.")
    return betas


def _sigmas(betas: np.ndarray) -> np.ndarray:
    """σ = √((1 − ᾱ)/ᾱ) at each step that keeps some of the image."""
    kept = np.cumprod(1 - betas)
    return np.sqrt(1 / kept[kept > 1e-12] - 1)


class Normalised(nn.Module):
    """`noisy` is clean + σ·noise. The wrapped network is called as it was in training.

    | schedule | its image          | its second argument                            |
    |----------|--------------------|------------------------------------------------|
    | VE       | noisy              | σ                                              |
    | VP       | noisy / √(1 + σ²)  | the step with this σ, interpolated in log σ    |
    | EDM      | noisy / √(σ² + s²) | ¼ log σ, with s the data's spread              |
    """

    def __init__(self, network: nn.Module, options: Options) -> None:
        super().__init__()
        self.network, self.prediction = network, options.prediction
        self.spread, self.time_scale = options.sigma_data or 0.5, options.time_scale or 1.0
        self.whole_steps = False
        """Whether the network looks its step up in a table, and so gets the nearest integer."""
        self.log_sigmas: Tensor | None
        self.register_buffer("log_sigmas", None)
        if options.prediction is None or not (options.schedule or options.prediction == "edm"):
            raise ProxedgeError(
                "A diffusion model must declare how it was trained. Give --prediction (noise, v, "
                "clean, score or edm) and, except for edm, --schedule (vp-linear for DDPM, "
                "vp-cosine, a file of β, or ve)."
            )
        if options.sigma_data and options.prediction != "edm":
            raise ProxedgeError("--sigma-data applies only to --prediction edm. Leave it out.")
        known = options.sigma_range
        if options.prediction == "edm":
            if options.schedule not in (None, "ve"):
                raise ProxedgeError("EDM is variance exploding. Leave out --schedule.")
            known = known or _EDM_SIGMAS
        elif options.schedule and options.schedule != "ve":
            sigmas = _sigmas(_betas(options.schedule))
            self.log_sigmas = torch.tensor(np.log(sigmas), dtype=torch.float32)
            low, high = np.clip(known or (0, np.inf), sigmas[0], sigmas[-1]).tolist()
            known = (low, high) if low < high else None
        if known is None:
            raise ProxedgeError(
                "Give --sigma-range: the lowest and highest noise level that the network was "
                "trained on, in its own range."
            )
        self.sigma_range = known

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        s = sigma[:, None, None, None]
        total = (s**2 + (self.spread**2 if self.prediction == "edm" else 1)).rsqrt()
        shrink: Tensor | float = total
        if self.prediction == "edm":
            time = sigma.log() / 4
        elif self.log_sigmas is not None:
            below, above = self.log_sigmas[:-1], self.log_sigmas[1:]
            passed = (sigma.log()[:, None] - below) / (above - below)
            time = passed.clamp(0, 1).sum(1)
        else:
            shrink, time = 1.0, sigma
        time = time * self.time_scale
        answer = self.network(noisy * shrink, time.round().long() if self.whole_steps else time)
        answer = getattr(answer, "sample", answer)  # diffusers wraps it
        if answer.shape[1] == 2 * noisy.shape[1]:  # the second half is a learned variance
            answer = answer[:, : noisy.shape[1]]
        if answer.shape != noisy.shape:
            raise ValueError(f"it returns shape {list(answer.shape)}")
        match self.prediction:
            case "noise":
                return noisy - s * answer
            case "score":
                return noisy + s**2 * shrink * answer
            case "v":
                return total**2 * noisy - s * total * answer
            case "edm":
                return (self.spread * total) ** 2 * noisy + s * self.spread * total * answer
        return answer
