"""What a result says of how it was made. Records are plain dicts of JSON values."""

from collections import Counter
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from proxedge.calib.measures.promises import Promise
from proxedge.runtime.units import Units

Origin: TypeAlias = Literal["simulated", "measured", "unverified"]
Stop: TypeAlias = Literal["direct", "converged", "step limit", "last noise level", "stopped"]


class Measured(TypedDict, total=False):
    """What one slice's data show of how they were acquired, whatever a header or protocol says."""

    noise: float
    sharpness: float
    """Of a CT image: its fine noise over its coarse noise, which follows the kernel."""
    grain: float
    """Its finest noise over its fine noise. Anatomy has least part in that."""
    finest_noise: float
    """So this follows the dose most closely, unless the kernel leaves hardly any of it."""
    size: float
    """How much of the beam the body absorbs. An image's is its water-equivalent diameter in mm."""


class Status(TypedDict, total=False):
    """How one slice's run ended."""

    stop: Stop
    converged: bool
    steps: int
    residual: float
    """‖x − x_before‖ / ‖x‖ at the last step."""
    residuals: list[float]
    objective: list[float]
    noise_std: float
    data_residual: float
    """The root mean square of Ax − y, to set beside `noise_std`."""
    photons: float
    """The count of a ray through air, as stated or estimated, where rays are weighted."""
    noise_level: float
    """The noise as the image sees it, on the working scale. Strengths are multiples of it."""
    noise_assumed: Literal["too low", "too high"]
    """Only if the residual shows that it is far off."""
    refined: float
    """The share of the refiner's correction that the data allowed."""
    rounds: int
    """How many the refiner took, if it works in rounds."""
    needs_solver: bool
    """Only if a refiner followed `direct` where it does better after a solver."""
    outside_training: list[str]
    """Only if the refiner never met such a scan: how it differs."""
    measured: Measured
    corrections: dict[str, float]
    """Only if the body was `truncated` by the detector, or lay partly `outside_grid`: how much of
    that correction was made, from 0 to 1."""


class Theorem(TypedDict):
    """Covered means that further steps would converge. It does not mean that these did."""

    covered: bool
    reason: str


class Verdict(TypedDict):
    """What a calibration promises, and whether that covers this result."""

    id: str
    statement: str
    assumptions: list[str]
    matched: NotRequired[str]
    """What it also assumes, if its noise was simulated and matched to real scans."""
    epsilon: float
    delta: float | None
    region: str
    tissues: list[str]
    measures: NotRequired[list[Promise]]
    covered: bool
    reason: str
    doubts: list[str]
    """Why it may not hold all the same: what is odd in the scan, and what cannot be checked."""
    p_value: float | None
    unusual: str | None
    summary: dict[str, float | None] | None
    """These three say how like the calibration's results this one looks."""


class Record(TypedDict, total=False):
    """docs/reference/files.md has each key. Another program's result has few of them."""

    format: int
    version: str
    units: Units
    pixel_mm: float | None
    orientation: str
    fingerprint: str | None
    protocol: dict[str, Any]
    model: dict[str, str] | None
    refiner: str
    provider: str
    theorem: Theorem
    origin: Origin
    seed: int
    notes: dict[str, Any]
    subject_seen_in: str | None
    subject_in_calibration: bool
    scan: str
    used: dict[str, Any]
    """Where `scan` is the hash of a sample: the `part` that was read, and its `digest`."""
    run: str
    edition: int
    slices: list[Status]
    checksum: str
    excluded: str
    """Why no calibration covers this result."""
    calibration: Verdict
    array: str


def corrections_of(record: Record) -> dict[str, int]:
    """How many of its slices had each correction."""
    return dict(
        Counter(name for x in record.get("slices", ()) for name in x.get("corrections", ()))
    )
