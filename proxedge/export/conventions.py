"""Every training convention of a network that takes a noise level, as `(noisy, sigma) → clean`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.export.options import Options, Prediction
from proxedge.runtime.engine.rewriting import Writer

_EDM, _EDM_SIGMAS = ("edm", "edm-v"), (0.002, 80.0)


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
        raise ProxedgeError(
            "The values in --schedule fall, so they look like the cumulative products ᾱ. List the "
            "β of each step instead."
        )
    return betas


def _sigmas(betas: np.ndarray) -> np.ndarray:
    """σ = √((1 − ᾱ)/ᾱ) at each step that keeps some of the image."""
    kept = np.cumprod(1 - betas)
    return np.sqrt(1 / kept[kept > 1e-12] - 1)


class Scalars(NamedTuple):
    """clean = skip·noisy + gain·network(shrink·noisy, time). Each is a value in a graph, with one
    number for each image. None is a skip of 0, or a gain or shrink of 1."""

    time: str
    shrink: str | None = None
    skip: str | None = None
    gain: str | None = None


@dataclass(frozen=True, eq=False)
class Convention:
    """`noisy` is clean + σ·noise. The network is called as it was in training.

    | schedule | its image          | its second argument                            |
    |----------|--------------------|------------------------------------------------|
    | VE       | noisy              | σ                                              |
    | VP       | noisy / √(1 + σ²)  | the step with this σ, interpolated in log σ    |
    | EDM      | noisy / √(σ² + s²) | ¼ log σ, with s the data's spread              |
    """

    sigma_range: tuple[float, float]
    prediction: Prediction = "clean"
    log_sigmas: np.ndarray | None = None
    """Those of the steps, for VP."""
    continuous: bool = False
    """Whether a VP network takes ¼ log σ in place of the step."""
    spread: float = 1.0
    time_scale: float = 1.0

    @classmethod
    def of_diffusion(cls, options: Options, continuous: bool = False) -> Self:
        is_edm = options.prediction in _EDM
        if options.prediction is None or not (options.schedule or is_edm):
            raise ProxedgeError(
                "A diffusion model must declare how it was trained. Give --prediction (noise, v, "
                "clean, score or edm) and, except for edm, --schedule (vp-linear for DDPM, "
                "vp-cosine, a file of β, or ve)."
            )
        if options.sigma_data and not is_edm:
            raise ProxedgeError("--sigma-data applies only to --prediction edm. Leave it out.")
        known, log_sigmas, spread = options.sigma_range, None, 1.0
        if is_edm:
            if options.schedule not in (None, "ve"):
                raise ProxedgeError(
                    "An EDM network has its own, variance-exploding schedule. Leave out --schedule."
                )
            known, spread = known or _EDM_SIGMAS, options.sigma_data or 0.5
        elif options.schedule and options.schedule != "ve":
            sigmas = _sigmas(_betas(options.schedule))
            log_sigmas = np.log(sigmas).astype(np.float32)
            low, high = np.clip(known or (0, np.inf), sigmas[0], sigmas[-1]).tolist()
            known = (low, high) if low < high else None
        if known is None or known[0] == 0:
            raise ProxedgeError(
                "Give --sigma-range: the lowest and highest noise level that the network was "
                "trained on, in its own range and above 0."
            )
        time_scale = options.time_scale or 1.0
        return cls(known, options.prediction, log_sigmas, continuous, spread, time_scale)

    def _time(self, t: Writer, sigma: str) -> str:
        if self.prediction in _EDM or self.continuous:
            return t("Mul", t("Log", sigma), 0.25)
        if self.log_sigmas is None:
            return sigma
        beyond = t("Sub", t("Unsqueeze", t("Log", sigma), [1]), self.log_sigmas[:-1])
        passed = t("Clip", t("Div", beyond, np.diff(self.log_sigmas)), 0.0, 1.0)
        return t("ReduceSum", passed, [1], keepdims=0)

    def scalars(self, t: Writer, sigma: str) -> Scalars:
        time = self._time(t, sigma)
        time = time if self.time_scale == 1 else t("Mul", time, self.time_scale)
        variance = t("Mul", sigma, sigma)
        total = t("Reciprocal", t("Sqrt", t("Add", variance, self.spread**2)))
        shrink = None if self.log_sigmas is None and self.prediction not in _EDM else total
        one, weight = t("Div", total, total), t("Mul", total, self.spread)
        match self.prediction:
            case "noise":
                return Scalars(time, shrink, one, t("Neg", sigma))
            case "score":
                return Scalars(time, shrink, one, t("Mul", variance, shrink or one))
            case "v" | "edm" | "edm-v":
                gain = t("Mul", sigma, weight if self.prediction == "edm" else t("Neg", weight))
                return Scalars(time, shrink, t("Mul", weight, weight), gain)
        return Scalars(time, shrink)
