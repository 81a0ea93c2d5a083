"""What the scanners that degrade an image share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from proxedge.errors import ProxedgeError
from proxedge.runtime.geometry import Acquisition, Geometry
from proxedge.runtime.grid import Grid, ImageTable
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Degradation(Geometry):
    build: Callable[[], Operator]

    def new_operator(self) -> Operator:
        return self.build()

    def simulated(self, scan: Scan) -> Scan:
        stated = self.scanner.model_dump(exclude={"noise_std"}, exclude_none=True)
        return replace(scan, scanner=stated)


class Imaging(Scanner):
    colour: ClassVar[bool] = True

    @abstractmethod
    def _on(self, grid: Grid) -> Geometry: ...

    def geometry(self, image: ImageTable) -> Geometry:
        return self._on(image.grid())

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        scanner, image = self._with_scan(scan), self.image_for(image, scan)
        shape = scanner._image_shape(scan.data.shape[1:], image)
        found = {"size": shape[-2:], "channels": 3 if len(shape) == 3 else 1}
        for key, there in found.items():
            if getattr(image, key) not in (None, there):
                raise ProxedgeError(
                    f"The protocol has {key} = {getattr(image, key)}, but the scan has {there}. "
                    f"Leave {key} out."
                )
        return Acquisition(scanner.geometry(image.replace(**found)), scan)

    def _with_scan(self, scan: Scan) -> "Imaging":
        return self.filled_from(scan.scanner)

    def _image_shape(self, data: tuple[int, ...], image: ImageTable) -> tuple[int, ...]:
        """The shape of the image that gives one slice's data of this shape."""
        if len(data) < 2 or data[:-2] not in ((), (3,)):
            raise ProxedgeError(
                f"A slice of the scan has shape {data}. Save the images as [slices, rows, "
                "columns], or [slices, 3, rows, columns] for colour."
            )
        return data


def needed(value: T | None, keys: str) -> T:
    if value is None:
        raise ProxedgeError(f"The protocol gives no {keys}. Add it under [scanner].")
    return value
