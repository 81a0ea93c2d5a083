"""Stepping a batch of images until each has converged or is stopped."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from proxedge.runtime.engine.arrays import Array, dot
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.methods.problem import Problem, refuse_divergence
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


@dataclass(frozen=True)
class Solution:
    """Each array has one entry for each image of the batch."""

    image: np.ndarray
    converged: np.ndarray
    stopped: np.ndarray
    residuals: list[list[float]]
    """‖x − x_before‖ / ‖x‖ at each step."""
    objectives: list[list[float]]
    """The objective at each step, if it was asked for."""

    def runs(self) -> list[Run]:
        return [Run(image, self._status(index)) for index, image in enumerate(self.image)]

    def _status(self, index: int) -> Status:
        converged, residuals = bool(self.converged[index]), self.residuals[index]
        status: Status = {
            "stop": "converged" if converged else "step limit",
            "converged": converged,
            "steps": len(residuals),
            "residual": residuals[-1],
            "residuals": [float(f"{value:.3g}") for value in residuals],
        }
        if self.stopped[index]:
            status["stop"] = "stopped"
        if self.objectives[index]:
            status["objective"] = self.objectives[index]
        return status


def iterate(
    loop: Loop,
    inputs: Iterable[dict[str, np.ndarray]],
    problem: Problem,
    warm_up: int,
    tolerance: float,
    callback: Watch,
    objective: Objective | None = None,
) -> Solution:
    """Each image is kept as it was when it first converged, or was stopped."""
    image = np.empty_like(problem.start)
    converged, stopped = np.zeros((2, len(image)), bool)
    solution = Solution(image, converged, stopped, [[] for _ in image], [[] for _ in image])
    natural_size = dot(problem.start, problem.start) + problem.start[0].size
    running = np.ones(len(image), bool)
    for step, values in enumerate(inputs):
        loop.advance(**values)
        size = loop["size"]
        refuse_divergence(size, natural_size, step)
        change = np.sqrt(loop["change"] / np.maximum(size, 1e-30)).ravel()
        value = objective(loop, values) if objective else None
        for index in np.flatnonzero(running):
            solution.residuals[index].append(float(change[index]))
            if value is not None:
                solution.objectives[index].append(float(value[index]))
        converged |= running & (change < tolerance) & (step >= warm_up)
        stopped |= callback(step + 1, loop, running) & ~converged
        if (arrived := running & (converged | stopped)).any():
            image[arrived] = loop["x"][arrived]
            running &= ~arrived
        if not running.any():
            break
    image[running] = loop["x"][running]
    return solution


def moved(new: Array, x: Array) -> dict[str, Array]:
    """The next image, with the two scalars that `iterate` reads."""
    change = new - x
    return {"x": new, "change": dot(change, change), "size": dot(new, new)}
