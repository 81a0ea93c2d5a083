"""What every kind of scanner provides."""

import functools
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import NonNegativeFloat

from proxedge.errors import ProxedgeError
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.tuning import Tuning
from proxedge.runtime.settings import Grid, Settings
from proxedge.runtime.streams import white_noise
from proxedge.runtime.units import Scale


class Scanner(Settings):
    kind: str
    noise_std: NonNegativeFloat | None = None
    """Without it, `simulate` adds no noise and `reconstruct` estimates it for each slice."""

    data_key: ClassVar[str] = "measurements"
    colour: ClassVar[bool] = False
    tuning: ClassVar[Tuning] = Tuning()

    @abstractmethod
    def resolved(self, grid: Grid, scan: Scan | None) -> tuple[Self, Grid]:
        """Both tables with every value filled in, from the scan if there is one."""

    @abstractmethod
    def operator(self, grid: Grid) -> Operator:
        """The operator of a resolved scanner."""

    def direct_operator(self, grid: Grid, filter: Filter) -> Operator:
        """The operator whose `direct` uses this filter, where the scanner has one."""
        return self.operator(grid)

    def prepared(self, scan: Scan, grid: Grid) -> Scan:
        """The scan as the operator takes it. This runs before `resolved`, and may be repeated."""
        return scan

    def scale(self, grid: Grid) -> Scale:
        """The map from what the operator acts on to the image's physical units."""
        return Scale(0.0, 1.0)

    def measure(self, images: np.ndarray, grid: Grid) -> np.ndarray:
        """Noise-free data of physical images of any size, which fill the grid."""
        assert grid.size is not None
        return operator_of(self, grid).forward(resample(images, grid.size))

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return data + np.float32(self.noise_std or 0) * white_noise(rng, data)

    def noise_level(self, data: np.ndarray) -> float:
        """The standard deviation of the noise in one slice's data."""
        if self.noise_std is not None:
            return self.noise_std
        # Fourth differences keep white noise, times √70, and little of a smooth signal. Exact
        # zeros were not measured.
        rough = np.abs(np.diff(data.real, 4))
        return float(np.median(rough[rough > 0])) / (0.6745 * 70**0.5) if rough.any() else 0.0

    def stated(self) -> dict[str, Any]:
        """What a simulated scan's file states about its geometry."""
        return {}

    def simulated(self, scan: Scan, grid: Grid) -> Scan:
        """A simulated scan with the other arrays that its file holds, such as a mask."""
        return scan

    def filled_from(self, stated: dict[str, Any]) -> Self:
        """This table with what a scan states. Where both give a value, they must agree."""
        stated = {key: value for key, value in stated.items() if key in type(self).model_fields}
        for key, value in stated.items():
            given = getattr(self, key)
            if self._gives(key) and not _same(given, value):
                raise ProxedgeError(
                    f"The protocol has {key} = {_short(given)}, but the scan has {_short(value)}. "
                    f"Correct the protocol, or leave {key} out of it."
                )
        return self.replace(**{k: v for k, v in stated.items() if not self._gives(k)})

    def _gives(self, key: str) -> bool:
        return key in self.model_fields_set and getattr(self, key) is not None


@functools.lru_cache(maxsize=1)
def operator_of(scanner: Scanner, grid: Grid) -> Operator:
    """`scanner.operator(grid)`, kept for the next slice."""
    return scanner.operator(grid)


def _same(given: Any, stated: Any) -> bool:
    if isinstance(given, str) or isinstance(stated, str):
        return bool(given == stated)
    return np.shape(given) == np.shape(stated) and np.allclose(given, stated, rtol=1e-4, atol=1e-9)


def _short(value: Any) -> str:
    return np.array2string(np.asarray(value), threshold=6, precision=5, separator=", ")
