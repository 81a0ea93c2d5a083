"""A scan: measurements, and what its own file says about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from proxedge.runtime.stack import Stack


@dataclass(frozen=True)
class Scan:
    data: Stack
    """`[slices, ...]`: line integrals, k-space or other measurements."""
    key: str = "sinogram"
    """What the data are: `sinogram`, `kspace` or `measurements`."""
    scanner: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a protocol's `[scanner]` table that the file states."""
    image: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the `[image]` table that the file suggests."""
    truth: Stack | None = None
    labels: Stack | None = None
    subject: str | None = None
    origin: Literal["simulated", "measured"] = "measured"
