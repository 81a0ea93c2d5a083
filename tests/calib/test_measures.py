"""Discs, lesions and organs. The guarantee is tested as in test_guarantee.py: 1,000 calibrations on
draws from a finite population, whose true risks are counted from what `measure` gives."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from proxedge import calib
from proxedge.calib.measures import certifying
from proxedge.calib.measures.discs import disc_readings, disc_weights
from proxedge.calib.measures.trials import trials
from proxedge.calib.pixels import Source
from proxedge.calib.plan import make_plan
from proxedge.calib.risk.bounds import BOUNDS
from proxedge.calib.risk.subjects import shuffled_subjects
from proxedge.errors import ProxedgeError

EPSILON, DELTA, RUNS, SIDE = 0.4, 0.3, 1000, 12
LABELS = np.zeros((2, SIDE, SIDE), int)
LABELS[:, 2:5, 2:5], LABELS[0, 7:10, 6:10] = 1, 2


def with_disc(image, row, column, contrast, diameter=3):
    weights, changed = disc_weights(diameter), image.copy()
    reach = len(weights) // 2
    changed[row - reach : row + reach + 1, column - reach : column + reach + 1] += (
        contrast * weights
    )
    return changed


def person(seed, scale):
    """A plain case, and one with a lesion that the reconstruction dims."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(-30, 20, LABELS.shape)
    image = truth + scale * (rng.normal(size=truth.shape) + rng.normal())
    plain = calib.Case(image, image, truth, image, subject=f"s{seed}", labels=LABELS, pixel_mm=2)
    contrast = rng.choice([-1, 1]) * rng.uniform(30, 200)
    kept = contrast * rng.uniform(0.3, 0.7)
    truth, image = (with_disc(x[0], 6, 6, c) for x, c in ((truth, contrast), (image, kept)))
    lesion = calib.Case(
        image, image, truth, image, subject=f"s{seed}", pixel_mm=2, lesions=[[0, 6, 6, 6]]
    )
    return plain, lesion


def population(count, first=0):
    return [
        case for seed in range(first, first + count) for case in person(seed, 1 + 3 * (seed % 5))
    ]


PEOPLE = population(10)
ASKED = {"discs": [6, 10], "lesions": False, "organs": True, "ranges": [(-190, -30)]}


def true_risk(promise):
    losses = []
    for case in PEOPLE:
        own = []
        for trial in trials(case, [promise], "all", "HU"):
            lower, upper = trial.readings.interval(promise)
            own.append(np.mean((trial.truth < lower) | (trial.truth > upper)))
        losses += [np.mean(own)] if own else []
    return np.mean(losses)


def repeat_calibration(monkeypatch, runs, **options):
    """The true risks, `[runs, promises]`. What depends only on a subject is worked out once."""
    plan = make_plan(EPSILON, DELTA, **ASKED | {"discs": [6], "lesions": True} | options)
    source, people = Source(PEOPLE, "all", "HU"), shuffled_subjects(PEOPLE, "all", 0)
    weights, tried, known = {}, {}, {}
    fit, trying = certifying._weights, certifying._tried

    def weights_once(source, subjects, *rest):
        if subjects[0] not in weights:
            weights[subjects[0]] = fit(source, subjects, *rest)
        return weights[subjects[0]]

    def tried_once(source, subject, targets, own):
        if (subject, id(own)) not in tried:
            tried[subject, id(own)] = trying(source, subject, targets, own)
        return tried[subject, id(own)]

    def risk_once(promise):
        key = str([promise.get(n) for n in ("kind", "label", "weights", "shift")])
        return known[key] if key in known else known.setdefault(key, true_risk(promise))

    monkeypatch.setattr(certifying, "_weights", weights_once)
    monkeypatch.setattr(certifying, "_tried", tried_once)
    rng, risks = np.random.default_rng(1), []
    for _ in range(runs):
        draw = [people[rng.integers(2)], *(people[at] for at in rng.integers(len(people), size=24))]
        risks.append(
            list(map(risk_once, certifying.certify_measures(source, draw, 1, [1, 2], plan)))
        )
    return np.array(risks)


def holds(risks):
    """The pixels have two fifths of δ, and these promises the rest."""
    return np.sum(risks.max(axis=1) > EPSILON) <= binom.ppf(0.999, len(risks), 0.6 * DELTA)


def test_all_promises_hold_at_once_with_useful_intervals(monkeypatch):
    risks = repeat_calibration(monkeypatch, RUNS)
    assert risks.shape == (RUNS, 6)
    assert holds(risks)
    assert (risks.mean(axis=0) > EPSILON / 8).all()


def test_a_wrong_bound_is_caught(monkeypatch):
    monkeypatch.setitem(BOUNDS, "wrong", lambda losses, risk, _: losses.mean(axis=0) <= risk)
    assert not holds(repeat_calibration(monkeypatch, 100, bound="wrong"))


@pytest.fixture(scope="module")
def calibrations():
    settings = {"epsilon": 0.2, "delta": 0.2, "units": "HU", "region": "body"}
    cases = population(60)
    with_lesions = calib.calibrate(cases, **settings, discs=[6], lesions=True)
    return calib.calibrate(cases, **settings, **ASKED), with_lesions


def test_the_shares_of_delta_add_up_to_it(calibrations):
    promises = calibrations[0].certificate["measures"]
    shares = {(each["kind"], each.get("diameter_mm")): each["delta"] for each in promises}
    plan = make_plan(0.2, 0.2, **ASKED)
    assert sum(shares.values()) + 0.2 * (plan.share - 0.2) == pytest.approx(0.2)


def test_a_promise_about_random_discs_is_none_about_lesions(calibrations):
    lesions = [case for case in population(40, 100) if case.lesions is not None]
    for calibration, is_promised in zip(calibrations, (False, True), strict=True):
        rows = [calib.measure(calibration, x, at=[(0, 6, 6)], diameter_mm=6)[0] for x in lesions]
        truths = [disc_readings(case, 0, 6, "HU").truth[6, 6] for case in lesions]
        missed = [not x["lower"] <= t <= x["upper"] for x, t in zip(rows, truths, strict=True)]
        assert (np.mean(missed) <= 0.2) == is_promised
        if is_promised:
            assert all(row["covered"] and "lesion of their size" in row["promise"] for row in rows)


def test_what_was_not_certified_is_never_covered(calibrations):
    image = with_disc(np.zeros((40, 40)), 20, 20, 80, 5)
    image[:, :8] = -1000
    case = calib.Case(image, image, image=image, labels=np.full((40, 40), 9), pixel_mm=2)

    def measured(row, column, diameter_mm):
        return calib.measure(calibrations[0], case, at=[(0, row, column)], diameter_mm=diameter_mm)[
            0
        ]

    assert measured(5, 30, 10)["covered"]
    refused = (
        measured(5, 30, 11),
        measured(5, 1, 10),
        measured(20, 20, 10),
        *calib.measure(calibrations[0], case),
    )
    for row, words in zip(
        refused, ("No disc of 11", "centre is not", "stands out", "Label 9"), strict=True
    ):
        assert not row["covered"]
        assert words in row["promise"]
    assert refused[0]["lower"] is refused[3]["lower"] is None
    for centre in [(0, 40, 0), (0, -1, 0), (0, 1.5, 0), (3, 3)]:
        with pytest.raises(ProxedgeError, match="no pixel of the result"):
            calib.measure(calibrations[0], case, at=[centre], diameter_mm=10)


def test_an_organ_s_values_are_its_mean_and_its_share(calibrations):
    case = population(1, 100)[0]
    rows = {row["region"]: row for row in calib.measure(calibrations[0], case)}
    values = case.image[LABELS == 2]
    assert rows["mean of label 2"]["value"] == pytest.approx(values.mean())
    share = rows["share of label 2 from -190 to -30 HU"]
    assert 0 <= share["lower"] <= share["value"] == pytest.approx(np.mean(values <= -30))


def test_the_audit_tests_each_promise(calibrations):
    fresh = population(60, 100)
    report = calib.audit(calibrations[1], fresh)
    assert (report["passed"], len(report["measures"]), report["untried"]) == (True, 2, [])
    erased = [x if x.lesions is None else replace(x, truth=x.truth + 500) for x in fresh]
    assert calib.audit(calibrations[1], erased)["verdict"] == "exceeds"
    assert calib.audit(calibrations[1], fresh[::2])["untried"] == ["mean of a 6 mm lesion"]


@given(st.floats(0.5, 20), st.integers(0, 11), st.integers(0, 11))
def test_a_disc_s_mean_weighs_each_pixel_by_its_area_inside(diameter, row, column):
    weights, case = disc_weights(diameter / 2), PEOPLE[0]
    reach = len(weights) // 2
    window = (slice(row, row + len(weights)), slice(column, column + len(weights)))
    values, inside = (np.pad(x, reach)[window] for x in (case.image[1], np.ones((SIDE, SIDE))))
    value = disc_readings(case, 1, diameter, "HU").value[row, column]
    assert value == pytest.approx(np.average(values, weights=weights * inside), abs=1e-3)
    assert weights.sum() == pytest.approx(np.pi * diameter**2 / 16, rel=0.02, abs=0.1)


def with_organ(seed, side=8, hu=40):
    rng, labels = np.random.default_rng(seed), np.zeros((1, 16, 16), int)
    labels[:, :side, :side] = 1
    truth = hu * labels + rng.normal(0, 10, labels.shape)
    image = truth + rng.normal(0, 150, labels.shape)
    return calib.Case(image, image, truth, image, labels=labels, pixel_mm=2.0)


def test_an_organ_unlike_every_calibrated_one_is_not_covered():
    cases = [with_organ(seed, side=7 + seed % 3) for seed in range(60)]
    made = calib.calibrate(cases, epsilon=0.2, delta=0.2, units="HU", region="all", organs=True)
    assert all(row["covered"] for row in calib.measure(made, with_organ(100)))
    for other, words in (({"side": 3}, "cross-section is 36"), ({"hu": 900}, "its mean is")):
        for row in calib.measure(made, with_organ(100, **other)):
            assert not row["covered"]
            assert words in row["promise"]
    shares = [each for each in made.certificate["measures"] if each["kind"] == "organ share"]
    assert all(0 < each["mean_length"] <= 1 for each in shares)
