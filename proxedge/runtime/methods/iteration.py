"""Stepping a batch of images until each has converged or is stopped."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from proxedge.runtime.engine.arrays import Array, dot
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.methods.data_term import DataTerm, refuse_divergence
from proxedge.runtime.records import Status

Watch = Callable[[int, Loop, np.ndarray], np.ndarray]
"""After each step: `(steps taken, loop, which images are running) → which of them to stop`."""

Objective = Callable[[Loop, dict[str, np.ndarray]], np.ndarray]
"""Each image's objective, from a step's results and its inputs."""


def unwatched(step: int, loop: Loop, running: np.ndarray) -> np.ndarray:
    return np.zeros_like(running)


@dataclass(frozen=True)
class Run:
    """Where one run ended, on the working scale."""

    image: np.ndarray
    status: Status
    refinement: np.ndarray | None = None
    """What a refiner's rounds would add to the image, and the two sides of its interval."""


def iterate(
    loop: Loop,
    inputs: Iterable[dict[str, np.ndarray]],
    term: DataTerm,
    warm_up: int,
    tolerance: float,
    callback: Watch,
    objective: Objective | None = None,
) -> list[Run]:
    """Each image is kept as it was when it first converged, or was stopped."""
    image = np.empty_like(term.start)
    converged, stopped = np.zeros((2, len(image)), bool)
    residuals: list[list[float]] = [[] for _ in image]
    objectives: list[list[float]] = [[] for _ in image]
    natural_size = dot(term.start, term.start) + term.start[0].size
    running = np.ones(len(image), bool)
    for step, values in enumerate(inputs):
        loop.advance(**values)
        size = loop["size"]
        refuse_divergence(size, natural_size, step)
        change = np.sqrt(loop["change"] / np.maximum(size, 1e-30)).ravel()
        value = objective(loop, values) if objective else None
        for index in np.flatnonzero(running):
            residuals[index].append(float(change[index]))
            if value is not None:
                objectives[index].append(float(value[index]))
        converged |= running & (change < tolerance) & (step >= warm_up)
        stopped |= callback(step + 1, loop, running) & ~converged
        if (arrived := running & (converged | stopped)).any():
            image[arrived] = loop["x"][arrived]
            running &= ~arrived
        if not running.any():
            break
    image[running] = loop["x"][running]
    return list(map(Run, image, map(_status, converged, stopped, residuals, objectives)))


def _status(
    converged: bool, stopped: bool, residuals: list[float], objectives: list[float]
) -> Status:
    """`residuals` are ‖x − x_before‖ / ‖x‖ at each step."""
    status: Status = {
        "stop": "stopped" if stopped else "converged" if converged else "step limit",
        "converged": bool(converged),
        "steps": len(residuals),
        "residual": residuals[-1],
        "residuals": [float(f"{value:.3g}") for value in residuals],
    }
    return {**status, "objective": objectives} if objectives else status


def moved(new: Array, x: Array) -> dict[str, Array]:
    """The next image, with the two scalars that `iterate` reads."""
    change = new - x
    return {"x": new, "change": dot(change, change), "size": dot(new, new)}
