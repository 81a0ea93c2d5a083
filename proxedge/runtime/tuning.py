"""The constants behind default strengths."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Tuning:
    """The constants behind a scanner's default strengths, chosen on development subjects."""

    prior_strength: float = 1.0
    """An LPN's final noise level, as a multiple of the data's noise in the image."""
    tv_strength: float = 0.8
    """The weight of total variation, likewise."""
    mismatch: float = 0.002
    """The least noise that is assumed, as a share of the image's peak."""
    artefacts: float = 0.0
    """An LPN's first noise level, as a share of the image's peak."""
    first_sigma: float = 0.15
    """A sampler's first noise level, on the working scale."""
    last_sigma: float = 0.005
    steps: int | None = None
    """How many steps PGD and ADMM take, if not their own default."""
    tv_steps: int | None = None
    momentum: float = 0.7
    """Of PGD's warm-up, and of TV where it is more than TV's own."""
    planes: Literal[1, 3] = 1
    """In how many planes a prior acts, unless the protocol says."""
    slice_weight: float = 1.0
    """Of differences between slices in TV, against those within one."""
    floor: float | None = None
    """The least value that TV, a warm-up or a sampler allows, on the working scale."""
