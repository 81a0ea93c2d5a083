"""How the peers' settings were found: `.venv-peers/bin/python -m benchmarks.speed.tuning`.

It runs deepinv's solvers on development slices. proxedge's projector stands in for deepinv's,
which would make the search take an hour.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import deepinv
import numpy as np
import torch

from benchmarks.scoring import CT_256
from benchmarks.speed import contenders
from benchmarks.speed.scans import for_deepinv, psnr, real_scan
from benchmarks.speed.settings import DNCNN, DNCNN_WEIGHTS, TV
from proxedge.runtime.ct.projectors.parallel import ParallelBeam

_FACTOR, _NEGLIGIBLE_DB = 1.5, 0.1
_COUNTS = ("steps", "inner")


class _StandIn(deepinv.physics.LinearPhysics):
    def __init__(self, views: int, size: int, **_: Any) -> None:
        angles, detectors = np.arange(views) * 180 / views, int(np.ceil(2**0.5 * size))
        ours = ParallelBeam((size, size), angles_deg=angles, detectors=detectors, filter="ramp")
        super().__init__(
            A=lambda x, **_: torch.from_numpy(ours.forward(x.numpy())).mT,
            A_adjoint=lambda y, **_: torch.from_numpy(ours.forward.adjoint(y.mT.numpy())),
        )
        self.A_dagger = lambda y, **_: torch.from_numpy(ours.direct(y.mT.numpy()))


def tuned(score: Callable[..., float], settings: dict[str, float]) -> dict[str, float]:
    """Step each strength while the PSNR rises, then each count to the least that is as good."""

    def changed(name: str, factor: float) -> dict[str, float]:
        value = settings[name] * factor
        return settings | {name: round(value) if name in _COUNTS else float(f"{value:.2g}")}

    for name in settings:
        gain = _NEGLIGIBLE_DB if name in _COUNTS else 0.02
        before = settings
        while score(**changed(name, _FACTOR)) > score(**settings) + gain:
            settings = changed(name, _FACTOR)
        if settings is before:
            least = score(**settings) - gain if name in _COUNTS else None
            while score(**changed(name, 1 / _FACTOR)) > (least or score(**settings) + gain):
                if settings[name] == 1 and name in _COUNTS:
                    break
                settings = changed(name, 1 / _FACTOR)
    return settings


def main() -> None:
    warnings.simplefilter("ignore")
    scan = real_scan(CT_256, "development")
    sinogram = for_deepinv(scan, CT_256, recentred=False)

    @functools.cache
    def score(work: Callable[..., contenders.Work], **settings: Any) -> float:
        with mock.patch("deepinv.physics.Tomography", _StandIn):
            value = psnr(work(sinogram, 256, {}, **settings)().numpy(), scan)
        print(f"{value:.2f} dB", settings, flush=True)
        return value

    print("TV =", tuned(functools.partial(score, contenders.tv), TV))
    with_weights = functools.partial(score, contenders.dncnn_pnp, weights=str(DNCNN_WEIGHTS))
    print("DNCNN =", tuned(with_weights, DNCNN))


if __name__ == "__main__":
    main()
