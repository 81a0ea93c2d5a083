"""Learning each pixel's spread on S_opt, by quantile regression with a small network."""

from dataclasses import replace

import numpy as np

from proxedge.calib.rules.spreads import MOST_CORRECTION, LearnedSpread
from proxedge.calib.rules.thresholds import exceeded_by

_UNITS = 24
_BATCH = 512
_MOST_STEPS = 2000
_PIXELS_A_STEP = 12
_RATE = 0.02
_DECAY = 0.02
_LEAST_TARGET = 0.02
"""Rarer misses than this are too few to learn from."""
_TRUSTS = np.linspace(0, 1, 5, dtype=np.float32)


def fit_spread(
    blank: LearnedSpread,
    table: np.ndarray,
    errors: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
) -> LearnedSpread:
    """Sides that miss about `targets[part]` of each row of `weights[part, pixels]`.

    `errors` is the truth less the reconstruction. A trial run on three quarters of the pixels
    shows, on the last quarter, how much of the network's correction to trust. With nothing to
    learn that is none of it, and the sides stay those of RCPS.
    """
    errors, targets = errors / table[-1], np.maximum(targets, _LEAST_TARGET)
    spread = _as_rcps(blank, table, errors, weights[0], targets[0])
    inputs, start = spread.inputs(table), spread.start(table)
    spread = replace(spread, limits=np.stack([inputs.min(axis=1), inputs.max(axis=1)]))
    mean, deviation = inputs.mean(axis=1, dtype=float), inputs.std(axis=1, dtype=float)
    scale = np.divide(1, deviation, out=np.zeros_like(mean), where=deviation > 1e-4 * np.abs(mean))
    standardise = np.diag(scale)
    standardise[:, -1] = -mean * scale
    standardise[-1, -1] = 1
    inputs = (standardise @ inputs).astype(np.float32)
    unit = np.float32(start.mean(dtype=float))
    start, errors = start / unit, errors / unit

    def trained(count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        arrays = (array[..., :count] for array in (inputs, start, errors, weights))
        return _train(*arrays, targets=targets, steps=steps, rng=rng)

    steps, split = min(len(errors) // _PIXELS_A_STEP, _MOST_STEPS), 3 * len(errors) // 4
    logs = _forward(*trained(split, min(steps, _MOST_STEPS // 4)), inputs[:, split:])[1]
    held_out = errors[split:], weights.sum(axis=0)[split:], targets[0]
    trust = min(
        _TRUSTS, key=lambda t: _interval_score(start[:, split:] * np.exp(t * logs), *held_out)
    )
    if not trust:
        return spread
    hidden, output = trained(len(errors), steps)
    output = trust * np.hstack([output[:, :_UNITS], output[:, _UNITS:] @ standardise])
    return replace(spread, hidden=(hidden @ standardise).astype("f4"), output=output.astype("f4"))


def _as_rcps(
    blank: LearnedSpread, table: np.ndarray, errors: np.ndarray, weights: np.ndarray, target: float
) -> LearnedSpread:
    typical = float(np.average(np.abs(errors) + table[:2].mean(axis=0), weights=weights))
    unit = typical / 4 if typical > 1e-30 else 1.0
    scores = np.maximum(-errors - table[0], errors - table[1])
    margin = max(float(exceeded_by(scores, weights, target)), unit / 4)
    return replace(blank, margin=margin, unit=unit)


def _interval_score(
    sides: np.ndarray, errors: np.ndarray, weights: np.ndarray, target: float
) -> float:
    """Winkler's score, once the sides are scaled to miss `target` of the pixels."""
    scores = np.maximum(-errors / sides[0], errors / sides[1])
    down, up = sides * exceeded_by(scores, weights, target)
    beyond = np.maximum(np.maximum(-errors - down, errors - up), 0)
    return float(weights @ (down + up + 2 / target * beyond))


def _forward(
    hidden: np.ndarray, output: np.ndarray, inputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    layer = np.vstack([(hidden @ inputs).clip(0, np.inf), inputs])
    return layer, np.clip(output @ layer, -MOST_CORRECTION, MOST_CORRECTION)


class _AdamW:
    """Moves `weights` in place."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights
        self.mean, self.square = np.zeros_like(weights), np.zeros_like(weights)

    def descend(self, gradient: np.ndarray, rate: float, step: int) -> None:
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.01 * (gradient**2 - self.square)
        mean, square = self.mean / (1 - 0.9**step), self.square / (1 - 0.99**step)
        self.weights -= rate * (mean / (np.sqrt(square) + 1e-8) + _DECAY * self.weights)


def _train(
    inputs: np.ndarray,
    start: np.ndarray,
    errors: np.ndarray,
    weights: np.ndarray,
    *,
    targets: np.ndarray,
    steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """AdamW on the length plus, for each part, a price on the distance by which it is missed.

    Each price rises or falls until its part's miss rate is the target. Pixels are drawn by their
    weight, so a small organ is seen often. A pixel's loss is divided by the root of its length,
    which keeps the few hardest from drowning the rest.
    """
    size = len(inputs)
    hidden = (rng.normal(size=(_UNITS, size)) / size**0.5).astype(np.float32)
    output = np.zeros((2, _UNITS + size), np.float32)
    if not steps:
        return hidden, output
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    chances = weights.mean(axis=0, dtype=float)
    order = rng.choice(len(errors), min(steps, 1024) * _BATCH, p=chances / chances.sum())
    shares = (weights / np.maximum(chances, 1e-30)).astype(np.float32)
    outward = np.stack([-errors, errors])
    pixels = np.vstack([inputs, start, outward, shares]).T.copy()
    prices = (2 / targets * np.r_[1, np.full(len(targets) - 1, 0.1)]).astype(np.float32)
    hidden_layer, output_layer = _AdamW(hidden), _AdamW(output)
    for step in range(1, steps + 1):
        first = (step - 1) * _BATCH % len(order)
        batch = pixels[order[first : first + _BATCH]].T
        share = batch[size + 4 :]
        layer, logs = _forward(hidden, output, batch[:size])
        sides = batch[size : size + 2] * np.exp(logs)
        missed = batch[size + 2 : size + 4] > sides
        slope = (share[0] - (prices @ share) * missed) * sides / np.sqrt(sides.sum(axis=0))
        slope[logs * np.sign(slope) <= -MOST_CORRECTION] = 0
        back = (output[:, :_UNITS].T @ slope) * (layer[:_UNITS] > 0)
        rate = _RATE * min(1, 2 * (1 - (step - 1) / steps))
        hidden_layer.descend(back @ batch[:size].T / _BATCH, rate, step)
        output_layer.descend(slope @ layer.T / _BATCH, rate, step)
        excess = (share @ missed.any(axis=0)) / _BATCH / targets - 1
        prices = np.clip(prices * np.exp(0.01 * np.minimum(excess, 2)), 1e-2, 1e4).astype("f4")
    return hidden, output
