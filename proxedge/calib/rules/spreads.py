"""How far the truth is likely to lie below and above the reconstruction, pixel by pixel."""

from dataclasses import dataclass
from typing import Literal, NotRequired, Self, TypeAlias, TypedDict, cast

import numpy as np

from proxedge.calib.cases import Case, by_slice
from proxedge.calib.rules.features import BASIC, INTENSITIES, brightness, features, slice_values

MOST_CORRECTION = 4.0
_RAW_MARGIN = 0.1
_IN_CACHE = 2**13
"""So many pixels' hidden units stay in the processor's cache."""


class RawSettings(TypedDict):
    kind: Literal["raw"]


class NetworkSettings(TypedDict):
    kind: Literal["network"]
    relative: bool
    margin: float
    unit: float
    limits: list[list[float]]
    hidden: list[list[float]]
    output: list[list[float]]
    features: NotRequired[list[str]]


SpreadSettings: TypeAlias = RawSettings | NetworkSettings


@dataclass(frozen=True)
class RawSpread:
    """The raw interval's own two sides, plus a tenth of its slice's typical width."""

    def table(self, case: Case, at: np.ndarray | slice) -> np.ndarray:
        image, widths = case.reconstruction, by_slice(case.upper - case.lower).astype(float)
        typical = np.square(widths).sum(axis=1) / np.maximum(widths.sum(axis=1), 1e-300)
        sides = np.stack([(image - case.lower).ravel()[at], (case.upper - image).ravel()[at]])
        return np.maximum(sides, 0) + slice_values(case, _RAW_MARGIN * typical, at)

    def sides(self, table: np.ndarray) -> np.ndarray:
        return table

    def settings(self) -> RawSettings:
        return {"kind": "raw"}


@dataclass(frozen=True, eq=False)
class LearnedSpread:
    """The sides that RCPS would give, each times the exponential of a small network's output.

    A network of zeros leaves them as they are. Inputs are held to the range seen in training.
    """

    relative: bool
    """Whether the units are arbitrary, so that each slice is divided by its own brightness."""
    margin: float
    unit: float
    limits: np.ndarray
    hidden: np.ndarray
    """`[units, inputs + 1]`, with the bias last."""
    output: np.ndarray
    """`[2, units + inputs + 1]`."""
    features: tuple[str, ...]

    @classmethod
    def blank(cls, features: tuple[str, ...], *, relative: bool) -> Self:
        """A spread that has learnt nothing yet."""
        inputs = len(features) + 1
        limits = np.repeat(np.array([[-1e6], [1e6]], np.float32), inputs, axis=1)
        hidden, output = np.zeros((0, inputs), np.float32), np.zeros((2, inputs), np.float32)
        return cls(relative, 1.0, 1.0, limits, hidden, output, features)

    def table(self, case: Case, at: np.ndarray | slice) -> np.ndarray:
        """The features, and a last row with the gain by which they were divided."""
        rows = features(case, self.features, at)
        if not self.relative:
            return np.stack([*rows, np.ones_like(rows[0])])
        gain = brightness(case, at)
        return np.stack([*(row / gain for row in rows), gain])

    def start(self, table: np.ndarray) -> np.ndarray:
        """The sides before the network corrects them, and before the gain."""
        return np.maximum(table[:2], 0) + np.float32(self.margin)

    def inputs(self, table: np.ndarray) -> np.ndarray:
        """The features on a signed log scale, intensities aside, and a row of ones."""
        with np.errstate(over="ignore"):
            inputs = table / np.float32(self.unit)
        for name, row in zip(self.features, inputs, strict=False):
            if name not in INTENSITIES:
                np.arcsinh(row, out=row)
        inputs[-1] = 1
        return np.clip(inputs, *self.limits[:, :, None], out=inputs)

    def sides(self, table: np.ndarray) -> np.ndarray:
        logs, units = np.empty((2, table.shape[1]), np.float32), len(self.hidden)
        for start in range(0, table.shape[1], _IN_CACHE):
            inputs = self.inputs(table[:, (at := slice(start, start + _IN_CACHE))])
            hidden = self.hidden @ inputs
            hidden.clip(0, np.inf, out=hidden)
            logs[:, at] = self.output[:, :units] @ hidden + self.output[:, units:] @ inputs
        factors = np.exp(np.clip(logs, -MOST_CORRECTION, MOST_CORRECTION))
        return np.maximum(self.start(table) * factors * table[-1], np.float32(1e-36))

    def settings(self) -> NetworkSettings:
        values = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        return cast(NetworkSettings, {"kind": "network", **values})

    @classmethod
    def from_settings(cls, settings: NetworkSettings) -> Self:
        limits, hidden, output = (
            np.array(settings[n], "f4") for n in ("limits", "hidden", "output")
        )
        scalars = settings["relative"], settings["margin"], settings["unit"]
        names = tuple(settings.get("features", BASIC))
        return cls(*scalars, limits, hidden.reshape(-1, limits.shape[1]), output, names)


Spread: TypeAlias = RawSpread | LearnedSpread


def spread_from(settings: SpreadSettings | None) -> Spread | None:
    if settings is None:
        return None
    if settings["kind"] == "raw":
        return RawSpread()
    if settings["kind"] == "network":
        return LearnedSpread.from_settings(settings)
    raise ValueError(f"unknown spread '{settings['kind']}'")
