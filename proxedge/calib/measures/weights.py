"""Learning on S_opt how long each side of an interval should be. It carries no guarantee."""

from collections.abc import Sequence

import numpy as np

from proxedge.calib.measures.trials import Trial

_FLOOR = 0.1
_POOLED = 3
"""An organ's own errors count beside as many as this of the typical size."""
_USUAL_SHIFT = 3


def disc_weights_from(
    trials: Sequence[Trial], usable: Sequence[str], rate: float
) -> dict[str, float]:
    """Quantile regression of the error, down and up at once, with no negative weight.

    The linear program is solved in its dual, which has one constraint for each weight.
    """
    from scipy.optimize import linprog

    errors = np.concatenate([[], *(trial.truth - trial.readings.value for trial in trials)])
    if len(errors) < 2 * len(usable) or not errors.any():
        return {"constant": 1.0}
    sides = np.array(
        [np.hstack([t.readings.sides[name] for t in trials]) for name in usable], float
    )
    sizes = np.maximum(sides.mean(axis=(1, 2)), 1e-30)
    typical = np.abs(errors).mean()
    solution = linprog(
        -np.r_[-errors, errors] / typical,
        A_ub=sides.reshape(len(usable), -1) / sizes[:, None],
        b_ub=np.zeros(len(usable)),
        bounds=(-rate / 2, 1 - rate / 2),
    )
    found = np.maximum(-solution.ineqlin.marginals, 0) if solution.success else 0 * sizes
    found[usable.index("constant")] += _FLOOR  # so that some shift covers every reading
    return {name: float(x) for name, x in zip(usable, found * typical / sizes, strict=True) if x}


def organ_weights_from(organs: Sequence[Sequence[Trial]]) -> list[dict[str, float]]:
    """Each organ's scale, so that one shift suits them all.

    Blur biases some organs, as it darkens thin bone. Their intervals lean against that.
    """
    scores = [
        np.array([(t.truth - t.readings.value)[0] / t.readings.sides["up"][1, 0] for t in own])
        for own in organs
    ]
    biases = [float(own.sum()) / (len(own) + 1) for own in scores]
    every = np.concatenate([[], *map(np.subtract, scores, biases)])
    pooled = float(np.mean(every**2)) if every.any() else 1.0
    weights = []
    for own, bias in zip(scores, biases, strict=True):
        scatter = (
            float((np.sum((own - bias) ** 2) + _POOLED * pooled) / (len(own) + _POOLED)) ** 0.5
        )
        down, up = (max(scatter + lean / _USUAL_SHIFT, scatter / 2) for lean in (-bias, bias))
        weights.append({"down": down, "up": up})
    return weights
