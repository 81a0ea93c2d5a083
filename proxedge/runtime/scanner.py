"""What every kind of scanner provides.

A `Scanner` is a protocol's table, in which values may be missing. Opening a scan with it gives an
`Acquisition`, whose `Geometry` has them all.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import NonNegativeFloat

from proxedge.errors import ProxedgeError
from proxedge.runtime.earlier import EARLIER_DEFAULTS
from proxedge.runtime.geometry import Acquisition, Geometry
from proxedge.runtime.grid import VOLUME_KEYS, ImageTable
from proxedge.runtime.scan import Scan
from proxedge.runtime.settings import Settings


class Scanner(Settings):
    kind: str
    noise_std: NonNegativeFloat | None = None
    """Without it, `simulate` adds no noise and `reconstruct` estimates it for each slice."""

    data_key: ClassVar[str] = "measurements"
    colour: ClassVar[bool] = False
    any_pixel: ClassVar[bool] = False
    """Whether scans of every pixel size share a fingerprint, and each keeps its own size."""
    volumetric: ClassVar[bool] = False
    """Whether its data mix the slices, so that a whole volume is solved for."""
    rebins: ClassVar[bool] = False
    """Whether each slice's data are made from views that cross its neighbours too."""
    physics: ClassVar[tuple[str, ...]] = ("noise_std",)
    """The keys that shape a simulated scan, but that a protocol may assume otherwise."""

    @property
    def chooses_slices(self) -> bool:
        """Whether it scans a body, in which the `[image]` table places the slices."""
        return self.volumetric or self.rebins

    @property
    def earlier(self) -> Mapping[str, Any]:
        return EARLIER_DEFAULTS.get(self.kind, {})

    def described(self) -> dict[str, Any]:
        as_before = {key for key, value in self.earlier.items() if getattr(self, key) == value}
        return {key: x for key, x in super().described().items() if key not in as_before}

    @abstractmethod
    def geometry(self, image: ImageTable) -> Geometry:
        """The geometry that these two tables give by themselves."""

    @abstractmethod
    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        """Correct the raw data, and take from the scan what the tables leave out."""

    def sliced(self, scan: Scan, image: ImageTable) -> Scan:
        """The scan with data for each slice, if it `rebins`."""
        return scan

    def check_size(self, scan: Scan, image: ImageTable, runs: int) -> None:
        """From the scan's header, refuse what so many iterative runs of it could not hold."""

    def check_held(self, scan: Scan, image: ImageTable) -> None:
        """From the scan's header, refuse a result that is too large to return as one array."""

    def filled_from(self, stated: Mapping[str, Any]) -> Self:
        """This table with what a scan states. Where both give a value, they must agree."""
        stated = {key: value for key, value in stated.items() if key in type(self).model_fields}
        for key, value in stated.items():
            given = getattr(self, key)
            if self.gives(key) and not _same(given, value):
                raise ProxedgeError(
                    f"The protocol has {key} = {_short(given)}, but the scan has {_short(value)}. "
                    f"Correct the protocol, or leave {key} out of it."
                )
        return self.replace(**{k: v for k, v in stated.items() if not self.gives(k)})

    def image_for(self, image: ImageTable, scan: Scan | None = None) -> ImageTable:
        """The table with what the scan suggests, where it gives nothing itself."""
        suggested = scan.image if scan else {}
        image = ImageTable.model_validate({**suggested, **image.model_dump(exclude_none=True)})
        if self.any_pixel and "pixel_mm" in suggested:
            image = image.replace(pixel_mm=suggested["pixel_mm"])
        if not self.chooses_slices and (keys := [key for key in VOLUME_KEYS if image.gives(key)]):
            raise ProxedgeError(
                f"{keys[0]} under [image] describes a scanned volume, and a {self.kind} scan "
                'has its own slices. Leave it out, or set kind = "ct-cone" or "ct-helical".'
            )
        if image.channels == 3 and not self.colour:
            raise ProxedgeError(
                f"A {self.kind} scanner takes grey images, and these are in colour. Convert them "
                "to grey, and leave channels out of the protocol."
            )
        return image


def _same(given: Any, stated: Any) -> bool:
    if isinstance(given, str) or isinstance(stated, str):
        return bool(given == stated)
    return np.shape(given) == np.shape(stated) and np.allclose(given, stated, rtol=1e-4, atol=1e-9)


def _short(value: Any) -> str:
    return np.array2string(np.asarray(value), threshold=6, precision=5, separator=", ")
