"""Preparing problems for a solver, on the working scale on which every solver and network runs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.arrays import stacked
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.methods.data_term import DataTerm, each
from proxedge.runtime.models.model import Model
from proxedge.runtime.problem import Problem, own_starts
from proxedge.runtime.units import HU, Scale, scale_of


def with_direct_images(problems: Sequence[Problem]) -> list[Problem]:
    """Problems of one geometry go together, since their back-projections share much of the work."""
    if problems[0].direct is not None:  # it was made as its data streamed by
        return list(problems)
    geometry, data = problems[0].geometry, stacked([one.data for one in problems])
    with np.errstate(over="ignore", invalid="ignore"):
        own = own_starts(problems)
        images = geometry.scale.to_physical(geometry.operator.direct(data) if own is None else own)
    if not np.isfinite(images).all():
        raise ProxedgeError(
            f"The data reach {np.abs(data).max():.3g}, and their image is beyond the range of "
            "float32. Check their units."
        )
    return [replace(one, direct=one.to_image(x)) for one, x in zip(problems, images, strict=True)]


def with_data_terms(
    problems: Sequence[Problem], method: Iterative, starts: Sequence[np.ndarray | None]
) -> list[Problem]:
    """With their direct images too. `starts` are images in physical units, or `None`."""
    term, scales = _scaled_term(problems, method.network)
    prepared = []
    for index, (problem, scale, start) in enumerate(zip(problems, scales, starts, strict=True)):
        own = term.part(index)
        direct: np.ndarray | None = problem.to_image(scale.to_physical(own.start[0])).copy()
        if start is None:
            own = replace(own, start=method.first_images(own))
        else:
            own = replace(own, start=scale.to_working(problem.to_unknowns(start))[None])
        if own.ceiling is not None:
            # The ceiling's own edges are known, so the prior judges only what is missing from it.
            own, direct = own.complement(), with_direct_images([problem])[0].direct
        prepared.append(
            replace(problem, direct=direct, working_direct=term.start[index], term=own, scale=scale)
        )
    return prepared


def _scaled_term(problems: Sequence[Problem], model: Model | None) -> tuple[DataTerm, list[Scale]]:
    """Their data term on the working scale, and each one's way back to physical units."""
    geometry = problems[0].geometry
    units, native = geometry.grid.units, geometry.scale
    absolute = HU if units == "HU" else None
    if units == "image" and model and model.manifest.units == "image":
        low, high = model.manifest.value_range
        absolute = Scale(low, high - low)
    term = _term(problems, [absolute or native] * len(problems))
    scales = [absolute or scale_of(image, "magnitude") for image in term.start]
    if not absolute and geometry.scanner.data_key == "measurements":
        scales = [_signed_scale(image) for image in term.start]
        if any(scale.zero for scale in scales):
            term = _term(problems, scales)
    term = term.scaled(np.array([native.span / scale.span for scale in scales]))
    return replace(term, tuning=geometry.tuning), scales


def _term(problems: Sequence[Problem], scales: Sequence[Scale]) -> DataTerm:
    """For unknowns in the operator's own units, but counted from each scale's zero."""
    geometry, data = problems[0].geometry, []
    for problem, scale in zip(problems, scales, strict=True):
        if scale.zero == geometry.scale.zero:
            data.append(problem.inside)
        else:
            data.append(-problem.residual(np.full(problem.operator.image_shape, scale.zero, "f4")))
    ceilings = [one.ceiling for one in problems if one.ceiling is not None]
    if (start := own_starts(problems)) is not None:
        start -= each(geometry.scale.to_working(np.array([x.zero for x in scales], "f4")), start)
    return DataTerm.of(
        geometry.operator_for,
        stacked(data),
        np.array([one.noise.level for one in problems]),
        inputs={name: stacked([x.inputs[name] for x in problems]) for name in problems[0].inputs},
        start=start,
        ceiling=np.stack(ceilings) if ceilings else None,
        colourings=tuple(one.noise.coloured for one in problems),
    )


def _signed_scale(image: np.ndarray) -> Scale:
    """As `scale_of`, but an image that lies well below 0 is lifted into the networks' range."""
    scale = scale_of(image, "magnitude")
    low, tenth, high = map(float, np.percentile(image, [0.5, 10, 99.5]))
    return Scale(low, high - low or scale.span) if tenth < -0.4 * scale.span else scale
