"""The scanner's classical reconstruction, such as filtered back-projection."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.projectors.ramp import Filter
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.grid import Grid
from proxedge.runtime.methods.base import Iterative, Method, Streams, uncovered
from proxedge.runtime.methods.data_term import DataTerm
from proxedge.runtime.methods.iteration import Run, Watch
from proxedge.runtime.models.model import Model
from proxedge.runtime.records import Theorem


class Direct(Method):
    name: Literal["direct"] = "direct"
    filter: Filter = "hann"
    refiner: None = None
    """A table that names one is a `RefinedDirect`."""

    def geometry(self, geometry: Geometry) -> Geometry:
        return geometry.for_direct(self.filter)


class RefinedDirect(Iterative):
    """The direct image as solvers start from it, for a refiner's rounds to do all the rest."""

    name: Literal["direct"] = "direct"

    misplaced: ClassVar[Mapping[str, str]] = {
        "filter": 'A refiner starts from the "hann" image. Leave out filter, or refiner.'
    }

    def refining(self, grid: Grid) -> Model | None:
        model = super().refining(grid)
        if model and not model.manifest.rounds:
            raise ProxedgeError(
                f"{model.manifest.name} does not work in rounds, so it must follow an iterative "
                'method. Set refiner = "ct-refiner-2", or name = "pgd" with a model.'
            )
        return model

    def run(
        self, term: DataTerm, prior: Any, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]:
        return [Run(image, {"stop": "direct"}) for image in term.start]

    def theorem(self) -> Theorem:
        return uncovered("it has no solver")
