"""The guarantee itself: 1,000 calibrations for each option, where the true risk is known exactly.

Subjects are drawn, with replacement, from a finite population, so the true risk is a mean over
it. A subject's slices share its scale of error, and so are strongly correlated. Some have no bone.
What a subject contributes depends only on it and the rule, so `remembered` works that out once.
"""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import binom

from proxedge import calib
from proxedge.calib import fitting
from proxedge.calib.pixels import Source
from proxedge.calib.plan import BY_POSITION, GROUPINGS, SHIFTS, make_plan
from proxedge.calib.risk.bounds import BOUNDS
from proxedge.calib.risk.subjects import shuffled_subjects

EPSILON, DELTA, RUNS, SUBJECTS, SLICES = 0.4, 0.2, 1000, 24, 6
CLEAN = np.repeat(np.float32([[-1000, 0, 0, 0, 50, 0, 900, 900]]), 3, axis=0)


def person(rng, scale, has_bone):
    image = np.minimum(CLEAN, 2000 if has_bone else 100) + rng.normal(size=(SLICES, *CLEAN.shape))
    spread = np.where(image > 300, 20, 5) * rng.uniform(0.8, 1.2, image.shape)
    truth = image + scale * spread * rng.normal(size=image.shape)
    labels = np.broadcast_to(CLEAN == 50, image.shape)
    return calib.Case(image - spread / 9, image + spread / 9, truth, image, labels=labels)


_rng = np.random.default_rng(0)
PEOPLE = [person(_rng, scale, at != 1) for at, scale in enumerate([0.2, 0.3, 1, 4, 5, 6])]
SOURCE = Source(PEOPLE, "body", "HU")
OPTIONS = [
    *({"method": "rcps", "shift": s, "bound": b} for s, b in product(SHIFTS, BOUNDS)),
    *({"method": m, "bound": b} for m, b in product(("k-rcps", "k-rcps-paper"), BOUNDS)),
    *({"grouping": g, "shift": s} for g, s in product(GROUPINGS, SHIFTS)),
    *({"method": "k-rcps-paper", "grouping": g} for g in BY_POSITION[1:]),
    *({"tissues": ["bone", "soft", 1], "bound": b} for b in BOUNDS),
    *({"tissues": ["bone"], "method": m} for m in ("rcps", "k-rcps-paper")),
]


@pytest.fixture
def remembered(monkeypatch):
    rules, curves = {}, {}
    fit_rule, subject_curves = fitting.fit_rule, fitting.subject_curves

    def rule_once(source, subjects, *rest):
        if (key := tuple(subjects)) not in rules:
            rules[key] = fit_rule(source, subjects, *rest)
        return rules[key]

    def curves_once(source, subject, rule, *rest):
        if (subject, rule) not in curves:
            curves[subject, rule] = subject_curves(source, subject, rule, *rest)
        return curves[subject, rule]

    monkeypatch.setattr(fitting, "fit_rule", rule_once)
    monkeypatch.setattr(fitting, "subject_curves", curves_once)


def true_risks(rule, lambdas, tissues):
    """In the body and each tissue, counted here from the ends that `apply` gives."""
    everyone = calib.Case(
        *(
            np.concatenate([getattr(p, n) for p in PEOPLE])
            for n in ("lower", "upper", "truth", "image")
        )
    )
    lower, upper = calib.apply(calib.Calibration(rule, lambdas, {}, frozenset(), None), everyone)
    missed = (everyone.truth < lower) | (everyone.truth > upper)
    return [np.sum(missed * part_weights(part)) for part in ("body", *tissues)]


@cache
def part_weights(part):
    image, truth, labels = (
        np.array([getattr(p, n) for p in PEOPLE]) for n in ("image", "truth", "labels")
    )
    masks = {"body": image > -500, "bone": truth > 300, "label 1": labels == 1}
    mask = masks.get(part, (truth > -500) & (truth <= 300))
    weights = mask / np.maximum(mask.sum(axis=(2, 3), keepdims=True), 1)
    weights /= np.maximum(weights.sum(axis=(1, 2, 3), keepdims=True), 1)
    return np.concatenate(weights / weights.sum())


def repeat_calibration(runs=RUNS, **options):
    """The true risks, `[runs, parts]`."""
    fits = {} if options.get("method") == "rcps" else {"opt_subjects": 1, "groups": 2}
    plan = make_plan(EPSILON, None if options.get("bound") == "crc" else DELTA, **fits, **options)
    people = shuffled_subjects(PEOPLE, "body", 0, plan.tissues)
    known, risks = {}, []
    for draw in np.random.default_rng(1).integers(len(people), size=(runs, SUBJECTS)):
        fit = fitting.fit(SOURCE, [people[at] for at in draw], plan)
        if (key := (fit.rule, fit.step)) not in known:
            known[key] = true_risks(fit.rule, fit.lambdas, plan.tissues)
        risks.append(known[key])
    return np.array(risks)


def holds(risks):
    """Whether the runs in which any part exceeds ε are at most δ, within binomial error."""
    return np.sum(risks.max(axis=1) > EPSILON) <= binom.ppf(0.999, len(risks), DELTA)


@pytest.mark.usefixtures("remembered")
@pytest.mark.parametrize(
    "options", OPTIONS, ids=lambda options: " ".join(map(str, options.values()))
)
def test_the_guarantee_holds_with_useful_intervals(options):
    risks = repeat_calibration(**options)
    if options.get("bound") == "crc":
        assert (risks.mean(axis=0) <= EPSILON + 3 * risks.std(axis=0) / RUNS**0.5).all()
    else:
        assert holds(risks)
    assert risks.max(axis=1).mean() > EPSILON / 3


@pytest.mark.usefixtures("remembered")
@pytest.mark.parametrize("method", ["rcps", "k-rcps"])
def test_a_wrong_bound_is_caught(monkeypatch, method):
    def counts_pixels_as_subjects(losses, risk, delta):
        return losses.mean(axis=0) + np.sqrt(-np.log(delta) / (2 * 126 * len(losses))) <= risk

    monkeypatch.setitem(BOUNDS, "wrong", counts_pixels_as_subjects)
    assert not holds(repeat_calibration(300, method=method, bound="wrong"))


@pytest.mark.usefixtures("remembered")
def test_a_promise_about_the_body_is_none_about_bone():
    """So the check of tissues above can fail."""
    plan = make_plan(EPSILON, DELTA, method="rcps")
    fit = fitting.fit(SOURCE, 20 * shuffled_subjects(PEOPLE, "body", 0), plan)
    body, bone = true_risks(fit.rule, fit.lambdas, ["bone"])
    assert body < EPSILON < bone


@pytest.mark.parametrize("method", ["k-rcps", "k-rcps-paper"])
def test_nothing_is_learnt_from_the_subjects_of_the_bound(method):
    """Each draw above may therefore reuse the rule of an earlier draw with the same S_opt."""
    plan = make_plan(EPSILON, DELTA, method=method, opt_subjects=2, groups=2)
    people = shuffled_subjects(PEOPLE, "body", 0)
    first, second = (fitting.fit(SOURCE, people[:2] + 9 * [other], plan) for other in people[2:4])
    assert first.rule.settings() == second.rule.settings()
    assert np.array_equal(first.rule.positions, second.rule.positions)
    assert np.array_equal(first.anchor.values, second.anchor.values)
    assert len(first.curves["region"]) == 9
    assert first.step != second.step


def test_the_whole_default_keeps_its_promise_on_fresh_subjects(monkeypatch):
    """Nothing is remembered here, and the subjects are shuffled and split by `calibrate` itself.

    A pixel's truth is Gaussian about 0, so the true risk has a closed form.
    """
    monkeypatch.setattr("proxedge.calib.calibration.new_certificate", lambda *_: {})  # for speed
    rng, scales, pixels = np.random.default_rng(0), [0.3, 1, 6], np.array([[1.0, 1, 2, 2]])
    ends, risks = np.tile(0.2 * pixels, (8, 1, 1)), []
    for _ in range(RUNS):
        truths = rng.choice(scales, (9, 1, 1, 1)) * pixels * rng.normal(size=(9, *ends.shape))
        cases = [calib.Case(-ends, ends, truth) for truth in truths]
        made = calib.calibrate(cases, epsilon=EPSILON, delta=DELTA, opt_subjects=1)
        lower, upper = calib.apply(made, calib.Case(-ends[0], ends[0]))
        deviations = np.multiply.outer(scales, pixels)
        risks.append([np.mean(ndtr(lower / deviations) + ndtr(-upper / deviations))])
    assert holds(np.array(risks))
    assert np.mean(risks) > EPSILON / 3


def test_slices_in_separate_cases_still_count_as_one_subject():
    """So the guarantee shown above carries over to subjects spread over several files."""
    settings = {"epsilon": 0.6, "delta": 0.3, "method": "rcps", "bound": "hoeffding"}
    apart = [
        calib.Case(case.lower[part], case.upper[part], case.truth[part], subject=str(index))
        for index, case in enumerate(PEOPLE)
        for part in (slice(0, 1), slice(1, None))
    ]
    made = calib.calibrate(apart, **settings)
    assert made.lambdas == calib.calibrate(PEOPLE, **settings).lambdas
    assert made.certificate["subjects"] == len(PEOPLE)
