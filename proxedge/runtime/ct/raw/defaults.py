"""What a maker's file says of a scan, where the protocol may know better."""

from typing import Any, TypeVar

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner

S = TypeVar("S", bound=Scanner)
_PLACES = ("axis", "centre_row", "tilt_deg")


def with_defaults(scanner: S, scan: Scan) -> S:
    """The table with the scan's defaults, for the keys that it has and leaves out."""
    known = type(scanner).model_fields
    for key, refusal in scan.needs.items():
        if key in known and not scanner.gives(key):
            raise ProxedgeError(refusal)
    defaults = {key: value for key, value in scan.defaults.items() if key in known}
    for key, value in defaults.items():
        _refuse_contradiction(key, getattr(scanner, key), value)
    return scanner.replace(**{key: x for key, x in defaults.items() if not scanner.gives(key)})


def _refuse_contradiction(key: str, given: Any, default: Any) -> None:
    """A protocol may move a place by a cell, and an angle by a degree."""
    if key == "angles_deg" and given is not None and len(given) == len(default):
        gaps = (np.subtract(given, default) + 180) % 360 - 180
        if abs(gaps).max() > 1:
            raise ProxedgeError(
                "The protocol's angles_deg differ from those in the radiographs' names, in the "
                "order of their running numbers. Leave angles_deg out, or take the angles out of "
                "the names."
            )
    are_numbers = isinstance(given, float) and isinstance(default, float)
    if key in _PLACES and are_numbers and abs(given - default) > 1:
        raise ProxedgeError(
            f"The protocol has {key} = {given:g}, but the scan's geometry file gives {default:g}. "
            f"Leave {key} out of the protocol, or correct the file."
        )
