"""The test on a site's own scans of a uniform phantom."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.methods.direct import Direct
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import spread
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.quality.finding import NoPhantomError, uniform_phantom
from proxedge.workflows.quality.measures import Column, of_series
from proxedge.workflows.quality.regions import INTERIOR, Ellipse, means_in

_MOST_SEARCHED, _MOST_MEASURED = 96, 32
_LEVEL_HU = 5  # a slice that is further from the usual level is at an end, or in another section


def measured_series(
    scan: Scan, source: str, name: str, protocol: Protocol, **options: Any
) -> tuple[dict[str, Any], list[Column]]:
    """What was found in a scan, and the columns of the protocol and of `direct`.

    `source` names its file in a refusal, and `name` stands for it in the report.
    """
    is_direct = isinstance(protocol.method, Direct)
    direct = Pipeline(protocol if is_direct else replace(protocol, method=Direct()), **options)
    acquisition, record = direct.open(scan)
    if record["units"] != "HU" or not (pixel_mm := record["pixel_mm"]):
        raise ProxedgeError(
            f"{source} gives no images in HU with a known pixel size. Set pixel_mm and "
            'units = "HU" under [image].'
        )
    searched = spread(acquisition.shape[0], _MOST_SEARCHED)
    slices = direct.slices(acquisition, direct.request(), searched)
    images = {index: arrays["image"] for index, (arrays, _) in zip(searched, slices, strict=True)}
    body, uniform = _uniform_slices(images, pixel_mm, source)
    used = [uniform[at] for at in spread(len(uniform), _MOST_MEASURED)]
    stacks = {"direct": np.array([images[index] for index in used])}
    if not is_direct:
        pipeline = Pipeline(protocol, **options)
        slices = pipeline.slices(pipeline.open(scan)[0], pipeline.request(), used)
        made = [arrays["image"] for arrays, _ in progress(slices, name, "slices", len(used))]
        stacks = {"protocol": np.array(made), **stacks}
    facts = {
        "name": name,
        "slices": acquisition.shape[0],
        "slices_used": used,
        "pixel_mm": pixel_mm,
        "diameter_mm": round(2 * body.radii[0] * pixel_mm, 1),
        "acquisition": dict(scan.notes.get("acquisition", {})),
    }
    level = float(means_in(stacks["direct"], _interior(body)).mean())
    return facts, [
        Column(
            f"{name}, {method}",
            of_series(stack, body, pixel_mm),
            {"Uniform": _pictured(stack[len(stack) // 2] - level, body)},
        )
        for method, stack in stacks.items()
    ]


def _uniform_slices(
    images: dict[int, np.ndarray], pixel_mm: float, source: str
) -> tuple[Ellipse, list[int]]:
    """A phantom may have other sections too. The slices that are used all show the same one."""
    bodies, faults = {}, Counter[str]()
    for index, image in images.items():
        try:
            bodies[index] = uniform_phantom(image, pixel_mm)
        except NoPhantomError as fault:
            faults[str(fault)] += 1
    if not bodies:
        raise ProxedgeError(
            f"{source} is not a scan of a uniform phantom: {faults.most_common(1)[0][0]}. Give "
            "scans of a round water phantom, or give no scan to have a phantom simulated."
        )
    levels = {index: means_in(images[index], _interior(body)) for index, body in bodies.items()}
    usual = sorted(levels, key=levels.__getitem__)[len(levels) // 2]
    typical = bodies[usual]

    def is_alike(index: int, body: Ellipse) -> bool:
        moved = np.subtract([*body.centre, *body.radii], [*typical.centre, *typical.radii])
        is_level = abs(levels[index] - levels[usual]) < _LEVEL_HU
        return bool(is_level and abs(moved).max() < 0.04 * typical.radii[0])

    return typical, [index for index, body in bodies.items() if is_alike(index, body)]


def _interior(body: Ellipse) -> Ellipse:
    return Ellipse.circle(body.centre, INTERIOR * body.radii[0])


def _pictured(image: np.ndarray, body: Ellipse) -> np.ndarray:
    """Only the phantom, since a corner of an image may have a name burnt into it."""
    return np.where(body.mask(image.shape), image, -1000)
