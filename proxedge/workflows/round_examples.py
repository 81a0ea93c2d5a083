"""Examples for a refiner in rounds: whole problems, since it learns through their operators."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.files.images.opening import Images
from proxedge.files.layers import knows_step, planes_of
from proxedge.files.native.npz import read_npz, write_npz
from proxedge.files.planes import even_step
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.methods.direct import RefinedDirect
from proxedge.runtime.methods.iteration import unwatched
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.models.triplanar import Triplanar
from proxedge.runtime.problem import Problem
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.refining import conditions
from proxedge.runtime.rounds import Example, check_unknowns
from proxedge.runtime.working import with_data_terms
from proxedge.workflows.batch.simulating import simulate_source
from proxedge.workflows.examples import Group, Subjects, drawn, key_of, loss_weights, varied

_SOLVED_EVERY = 3
_FEWEST_SLICES, _WIDEST_STEP_MM = 8, 5.0
_PAST_THE_BODY = 1 / 8  # how much of a window may reach beyond it


def round_examples_of(
    protocol: Protocol, subjects: Subjects, count: int, seed: str, folder: Path
) -> Group:
    """As `examples_of`. Each starts from its direct image, or one in three from any solver's.

    The scans are simulated anew each time. Only the solver's images are kept in `folder`.
    """
    key = key_of(protocol, count, seed)
    rng, file = np.random.default_rng(int(key, 16)), folder / f"{key}.npz"
    posed = list(_posed(protocol, subjects, count, rng))
    names = [str(index) for index in range(0, len(posed), _SOLVED_EVERY)]
    if not file.exists():
        write_npz(file, dict(zip(names, _solved(protocol, posed[::_SOLVED_EVERY]), strict=True)))
    solved, examples, met = read_npz(file, names), [], []
    for index, (problem, truth) in enumerate(posed):
        start = solved.get(str(index))
        method = RefinedDirect() if start is None else protocol.on(problem.geometry).method
        examples.append(_example(problem, truth, start))
        met.append(conditions(problem.geometry, method, examples[-1].level))
    return Group(examples, met)


def _posed(
    protocol: Protocol, subjects: Subjects, count: int, rng: np.random.Generator
) -> Iterator[tuple[Problem, np.ndarray]]:
    """Prepared problems and their true images. Those of one geometry share its operator."""
    geometries: dict[str, Geometry] = {}
    takes_volumes = protocol.scanner.volumetric or protocol.scanner.rebins
    if takes_volumes:
        subjects = {name: own for name, own in subjects.items() if _is_volume(own[0])} or subjects
    for source in drawn(protocol, subjects, count, rng):
        if takes_volumes:
            source = _windowed(source, protocol, rng)
        else:
            source = varied(source, rng, lambda one: _windowed(one, protocol, rng))
        scan = simulate_source(source, protocol, int(rng.integers(2**31)))
        acquisition, truth = protocol.open(scan), np.asarray(scan.truth)
        resolved = protocol.on(acquisition.geometry)
        geometry = geometries.setdefault(json.dumps(resolved.described()), acquisition.geometry)
        assert isinstance(resolved.method, Iterative)
        for block in acquisition.blocks():
            problem = geometry.problem(np.asarray(block.data), **block.references)
            check_unknowns(problem)
            own = truth if geometry.grid.slices else truth[block.slices.start]
            yield with_data_terms([problem], resolved.method, [None])[0], own


def _is_volume(images: Images) -> bool:
    """Whether its slices are adjacent."""
    place, shape = images.source or {}, images.values.shape
    if not knows_step(place) or shape[0] < _FEWEST_SLICES:
        return False
    step = even_step(planes_of(shape, {}, place))
    return step is not None and bool(np.linalg.norm(step) <= _WIDEST_STEP_MM)


def _windowed(images: Images, protocol: Protocol, rng: np.random.Generator) -> Images:
    """Where the grid is smaller than the image, a part from anywhere in the body, to scan alone.

    A protocol that gives its `detectors` is of a small field, and so scans the whole.
    """
    grid, values = protocol.image, np.asarray(images.values, np.float32)
    is_cut = grid.fit == "crop" and not getattr(protocol.scanner, "detectors", None)
    if not (is_cut and grid.size and grid.pixel_mm) or images.pixel_mm is None:
        return images
    middle = values[len(values) // 2]
    sides = np.minimum(np.multiply(grid.size, grid.pixel_mm / images.pixel_mm[0]), middle.shape)
    body = np.argwhere(middle > (-500 if images.units == "HU" else middle.mean()))
    if not len(body) or sides.min() < 1:
        return images
    low, high = np.percentile(body, [1, 99], axis=0) + np.outer([-1, 1], _PAST_THE_BODY * sides)
    corner = np.minimum(np.maximum(rng.choice(body) - sides / 2, low), high - sides)
    row, column = np.clip(corner, 0, middle.shape - sides).astype(int)
    window = values[:, row : row + int(sides[0]), column : column + int(sides[1])]
    return replace(images, values=window, labels=None)


def _solved(protocol: Protocol, posed: list[tuple[Problem, np.ndarray]]) -> Iterator[np.ndarray]:
    engine, priors = choose_engine("auto"), {}
    for problem, _ in posed:
        method, shape = protocol.on(problem.geometry).method, problem.operator.image_shape
        assert isinstance(method, Iterative) and problem.term
        if method.network and shape not in priors:
            kind = Triplanar if method.across_slices and len(shape) == 3 else Prior
            priors[shape] = kind(method.network, shape, engine)
        yield method.run(problem.term, priors.get(shape), engine, [], unwatched)[0].image


def _example(problem: Problem, truth: np.ndarray, start: np.ndarray | None) -> Example:
    """Only the unknowns that are in the image count. The truth of any margin is not known."""
    term, geometry, direct = problem.term, problem.geometry, problem.working_direct
    assert term and direct is not None
    weight = np.zeros_like(direct)
    places = geometry.to_image(np.arange(weight.size, dtype=float).reshape(weight.shape))
    weight.flat[places.astype(int)] = loss_weights(truth, geometry.grid.units)
    return Example(
        problem.operator,
        direct if start is None else start,
        direct,
        term.target[0],
        float(term.level[0]),
        geometry.sampling,
        problem.scale.to_working(problem.to_unknowns(truth)),
        weight,
    )
