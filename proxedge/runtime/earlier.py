"""What only stored calibrations need: the defaults under which they were made.

When a default is improved, the earlier behaviour stays as a key's value. That value is in no
fingerprint, so a calibration from before matches it, and selects it.
"""

from collections.abc import Mapping
from typing import Any

_CT = {"weighting": "even"}

EARLIER_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "ct-parallel": _CT,
    "ct-fan": _CT | {"projector": "rebinning"},
    "ct-cone": _CT,
    "ct-image": {"noise_model": "patches"},
    "mri-cartesian": {"least_noise": 0.005, "prewhiten": False},
}
"""For each kind of scanner, the keys and values that give the results of earlier releases."""

SUPERSEDED: Mapping[str, Any] = {"weighting": "counts"}
"""Values that were the default in between. A fingerprint holds them, and selects them too."""
