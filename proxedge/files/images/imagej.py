"""What ImageJ writes into a TIFF about its values."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from numpy.polynomial.polynomial import polyval

from proxedge.errors import ProxedgeError

_NONE = 20
_FUNCTIONS: dict[int, Callable[..., np.ndarray]] = {
    **dict.fromkeys(range(4), lambda x, *terms: polyval(x, terms)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.log(b * np.where(x == 0, 0.5, x)),
}


def calibration(file: tifffile.TiffFile, path: Path) -> Callable[[np.ndarray], np.ndarray] | None:
    """From stored values to calibrated ones. It is also how ImageJ stores signed numbers."""
    stated, page = file.imagej_metadata or {}, file.pages.first
    kind = stated.get("cf", _NONE)
    if kind == _NONE or page.dtype not in (np.uint8, np.uint16, np.int16):
        return None
    if kind not in _FUNCTIONS:
        raise ProxedgeError(
            f"{path} has an ImageJ calibration function (cf={kind}) that proxedge does not know. "
            "Apply it in ImageJ with Image > Type > 32-bit, and save again."
        )
    terms = [float(stated[f"c{n}"]) for n in range(5) if f"c{n}" in stated]
    shift = 32768 if page.dtype == np.int16 else 0  # ImageJ holds 16 bits without a sign
    return lambda stored: _FUNCTIONS[kind](stored.astype(float) + shift, *terms)


def is_for_display(palette: np.ndarray) -> bool:
    """A lookup table, such as Fire, changes smoothly. The palette of a colour picture does not."""
    grey = (palette == palette[0]).all()
    used = palette[:, palette.any(0)].astype(float)
    return bool(grey or (used.shape[1] > 128 and np.abs(np.diff(used)).mean() < 6))
