"""K-RCPS (Teneggi et al., 2023): groups of pixels and an anchor λ for each, learnt on S_opt.

Nothing here carries the guarantee. A poor rule or anchor only makes the intervals longer.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from proxedge.calib.pixels import Source
from proxedge.calib.plan import BY_POSITION, Plan
from proxedge.calib.regions import BODY_HU, BONE_HU, counted_pixels
from proxedge.calib.risk.shifts import Anchor
from proxedge.calib.risk.subjects import Subject
from proxedge.calib.rules.anchors import shortest_anchor
from proxedge.calib.rules.features import usable_features
from proxedge.calib.rules.regression import fit_spread
from proxedge.calib.rules.rule import Rule, require_size
from proxedge.calib.rules.sample import Pixels, Sampler
from proxedge.calib.rules.spreads import LearnedSpread, RawSpread
from proxedge.calib.rules.surrogate import surrogate_anchor
from proxedge.calib.rules.thresholds import otsu_cuts, quantile_cuts
from proxedge.calib.threads import in_order

DEFAULT_GROUPS = 8
_PIXELS = 2**18
_SURROGATE_PIXELS = 2**22
_MISSES_A_GROUP = 60
"""By default there are no more groups than can each expect so many misses on S_opt."""


def fit_rule(
    source: Source,
    subjects: Sequence[Subject],
    plan: Plan,
    remaining: int,
    lacking: Collection[str] = (),
) -> tuple[Rule, Anchor]:
    """The rule and the anchor, from `subjects`. `remaining` is the size of S_cal.

    The rule does without the optional arrays that are `lacking`.
    """
    if not any(subject.slices for subject in subjects):
        if plan.method == "rcps" and plan.shift == "scale":
            return Rule("scale", RawSpread()), Anchor(np.ones(1, np.float32), scales=True)
        return Rule(), Anchor(np.zeros(1, np.float32), scales=False)
    rule = Rule(plan.shift)
    if plan.grouping in BY_POSITION:
        rule = replace(rule, positions=_position_groups(source, subjects, plan))
    if plan.method == "k-rcps-paper":
        pixels = draw_pixels(
            source, subjects, rule, (), Sampler(_SURROGATE_PIXELS // len(subjects), plan.seed)
        )
        values = surrogate_anchor(
            rule.ends(pixels.view), pixels.truth, pixels.weights[0], plan.epsilon, rule.count
        )
        return rule, Anchor(values, scales=False, least=0)
    if plan.shift == "scale" or plan.grouping == "difficulty":
        blank = LearnedSpread.blank(usable_features(lacking), relative=source.units == "magnitude")
        rule = replace(rule, spread=blank)
    pixels = draw_pixels(
        source, subjects, rule, plan.tissues, Sampler(_PIXELS // len(subjects), plan.seed)
    )
    counts = [max(remaining * having // len(subjects), 1) for having in pixels.subjects]
    targets = np.array([max(plan.acceptable_risk(n), plan.epsilon / 20) for n in counts])
    return _fit_on_pixels(pixels, rule, plan, targets, source.units)


def _fit_on_pixels(
    pixels: Pixels,
    rule: Rule,
    plan: Plan,
    targets: np.ndarray,
    units: str | None,
) -> tuple[Rule, Anchor]:
    """The spread, the groups that follow the anatomy, and the anchor on the 0-1 risk."""
    view, truth, weights = pixels.view, pixels.truth, pixels.weights
    if isinstance(rule.spread, LearnedSpread):
        rng = np.random.default_rng(plan.seed)
        spread = fit_spread(rule.spread, view.table, truth - view.image, weights, targets, rng)
        rule = replace(rule, spread=spread)
    anywhere = weights.sum(axis=0)
    if plan.grouping == "segmentation":
        by_tissue = units == "HU" and plan.groups is None
        cuts = (
            [BODY_HU, BONE_HU] if by_tissue else otsu_cuts(view.image, anywhere, plan.groups or 3)
        )
        rule = replace(rule, by="intensity", thresholds=tuple(map(float, cuts)))
    elif plan.grouping == "difficulty" and rule.spread:
        affordable = int(len(truth) * targets[0] / _MISSES_A_GROUP)
        count = plan.groups or min(max(affordable, 1), DEFAULT_GROUPS)
        sides = rule.spread.sides(view.table)
        rule = replace(rule, by="difficulty")
        # The cuts are closer together in the long tail of hard pixels.
        levels = 1 - (1 - np.arange(1, count) / count) ** 1.5
        cuts = quantile_cuts(rule.sorted_by(view, sides), anywhere, levels)
        rule = replace(rule, thresholds=tuple(map(float, cuts)))
    values = shortest_anchor(rule.ends(view), truth, weights, targets, rule.count)
    if plan.shift == "scale":
        usable = values[values > 1e-6]
        values = np.maximum(values, np.median(usable) / 20 if usable.size else 1)
    return rule, Anchor(values, scales=plan.shift == "scale")


def draw_pixels(
    source: Source,
    subjects: Sequence[Subject],
    rule: Rule,
    tissues: Sequence[str],
    sampler: Sampler,
) -> Pixels:
    def watch(subject: Subject) -> None:
        deque(sampler.watch(subject, source.pieces(subject, rule, tissues)), maxlen=0)

    deque(in_order(watch, subjects, source.threads), maxlen=0)
    return sampler.pixels()


def _position_groups(source: Source, subjects: Sequence[Subject], plan: Plan) -> np.ndarray:
    """The published groups: positions, cut by the raw intervals' miss rate or squared error there.

    Only pixels of the region count. A position that was never in it is taken as average.
    """
    size = source.cases[subjects[0].indices[0]].lower.shape[-2:]
    visits, losses = np.zeros((2, *size))
    for case in (case for subject in subjects for case in subject.read(source.cases)):
        require_size(case, size)
        mask, truth = counted_pixels(case, source.region), case.known_truth
        if plan.grouping == "error":
            loss = np.square(truth - (case.lower + case.upper) / 2, dtype=float)
        else:
            loss = (truth < case.lower) | (truth > case.upper)
        visits += mask.reshape(-1, *size).sum(axis=0)
        losses += (loss * mask).reshape(-1, *size).sum(axis=0)
    seen, count = visits > 0, plan.groups or DEFAULT_GROUPS
    means = np.where(seen, losses / np.maximum(visits, 1), losses.sum() / visits.sum())
    if plan.grouping == "otsu":
        cuts = otsu_cuts(means[seen], visits[seen], count)
    else:
        cuts = quantile_cuts(means[seen], visits[seen], np.arange(1, count) / count)
    return np.searchsorted(cuts, means).astype(np.uint8)
