import json
import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from proxedge import calib
from proxedge.calib import Case
from proxedge.errors import ProxedgeError
from tests.calib.toys import phantoms

LEVELS = {"epsilon": 0.3, "delta": 0.2}
METHODS = ["rcps", "k-rcps"]


def test_groups_shorten_the_intervals_and_waste_little_risk():
    cases, fresh = phantoms(96), phantoms(40, seed=1)
    plain, grouped = (
        calib.audit(calib.calibrate(cases, epsilon=0.1, delta=0.1, method=m, units="HU"), fresh)
        for m in METHODS
    )
    assert 0.06 <= plain["miss_rate"] <= 0.1
    assert 0.06 <= grouped["miss_rate"] <= 0.1
    # An oracle that knows each pixel's deviation, 20 HU on average, and misses all equally often.
    oracle = 2 * 20 * norm.isf(grouped["miss_rate"] / 2)
    assert grouped["mean_length"] < min(oracle, plain["mean_length"])
    assert grouped["tissues"]["bone"]["miss_rate"] < 0.5 * plain["tissues"]["bone"]["miss_rate"]


@given(
    st.sampled_from(
        [{"method": "rcps"}, {"method": "rcps", "shift": "scale"}, {}, {"shift": "add"}]
    ),
    st.sampled_from([1e-20, 1e-3, 1, 1e20]),
    st.sampled_from([0, 1e3, 1e7]),
    st.sampled_from([0, 0.1, 50]),
    st.booleans(),
)
def test_applying_misses_just_what_calibration_counted(options, unit, offset, width, ties):
    rng = np.random.default_rng(0)
    cases = []
    for _ in range(14):
        centre, error = offset + rng.normal(size=(2, 6, 5)), rng.normal(size=(2, 6, 5))
        truth = centre + (error.round() if ties else error)
        cases.append(Case(unit * (centre - width), unit * (centre + width), unit * truth))
    made = calib.calibrate(cases, **LEVELS, **options)
    losses = []
    for case in cases:
        lower, upper = calib.apply(made, case)
        assert lower.dtype == upper.dtype == np.float32
        assert np.mean(upper - lower) <= 20 * unit
        losses.append(np.count_nonzero((case.truth < lower) | (case.truth > upper)))
    assert made.certificate["miss_rate"] < LEVELS["epsilon"]
    for counted in made.certificate["losses"]:
        losses.remove(round(counted * 60))
    assert len(losses) == made.certificate["subjects_opt"]


@pytest.mark.parametrize("method", METHODS)
def test_intervals_that_are_too_wide_shrink_and_perfect_ones_vanish(method):
    cases = [replace(c, lower=c.image - 500, upper=c.image + 500) for c in phantoms(14)]
    lower, upper = calib.apply(calib.calibrate(cases, **LEVELS, method=method), cases[0])
    assert np.mean(upper - lower) < 100
    one = np.ones((3, 3))
    perfect = calib.calibrate([Case(0 * one, 2 * one, one)] * 14, **LEVELS, method=method)
    assert np.array_equal(calib.apply(perfect, Case(0 * one, 2 * one)), [[one], [one]])


@settings(max_examples=5)
@given(st.permutations(range(28)))
def test_order_and_names_do_not_matter(order):
    cases = [replace(case, subject=str(at // 2)) for at, case in enumerate(phantoms(28, slices=1))]
    renamed = [replace(cases[at], subject=f"x{order[at // 2]}") for at in order]
    first, second = (calib.calibrate(each, **LEVELS) for each in (cases, renamed))
    assert first.certificate == second.certificate
    assert first.rule.settings() == second.rule.settings()


@pytest.mark.parametrize("groups", [1, 2, 7, 40])
def test_any_number_of_groups(groups):
    cases = [replace(case, upper=case.upper + np.abs(case.image % 1)) for case in phantoms(14)]
    assert len(calib.calibrate(cases, **LEVELS, groups=groups).lambdas) == groups


def test_with_few_subjects_the_default_is_rcps():
    cases, levels = phantoms(29), {"epsilon": 0.1, "delta": 0.1, "units": "HU"}
    default, plain = (calib.calibrate(cases, **levels, method=method) for method in METHODS)
    assert default.certificate["subjects_opt"] == 0
    assert np.array_equal(calib.apply(default, cases[0]), calib.apply(plain, cases[0]))


def test_with_nothing_to_learn_the_default_costs_only_the_subjects_it_spends():
    rng, zero = np.random.default_rng(0), np.zeros((32, 32))
    cases = [Case(zero, zero, *rng.normal(0, [[[1]], [[0.01]]], (2, 32, 32))) for _ in range(60)]
    plain, default = (calib.calibrate(cases, epsilon=0.1, delta=0.1, method=m) for m in METHODS)
    assert default.certificate["mean_length"] < 1.04 * plain.certificate["mean_length"]


def test_a_calibrated_interval_holds_the_reconstruction():
    cases = [replace(case, truth=case.truth + 40) for case in phantoms(14)]
    lower, upper = calib.apply(calib.calibrate(cases, **LEVELS), cases[0])
    assert ((lower <= cases[0].image) & (cases[0].image <= upper)).all()


def test_the_arbitrary_units_of_mri_scale_its_intervals():
    def gained(case, gain):
        return Case(*(gain * x for x in (case.lower, case.upper, case.truth, case.image)))

    cases = [gained(case, 10.0 ** (at % 5)) for at, case in enumerate(phantoms(20))]
    made = calib.calibrate(cases, **LEVELS, units="magnitude")
    small, large = (np.array(calib.apply(made, gained(cases[0], gain))) for gain in (1, 2048))
    assert np.array_equal(2048 * small, large)
    assert np.mean(small[1] - small[0]) < 100


@pytest.mark.parametrize("method", [*METHODS, "k-rcps-paper"])
def test_colour_counts_every_channel(method):
    def coloured(case):
        arrays = (case.lower, case.upper, case.truth, case.image)
        return Case(*(x.reshape(2, 3, 16, 16) for x in arrays), region=np.ones((2, 16, 16)))

    grey = phantoms(14, slices=6)
    cases = [coloured(case) for case in grey]
    made = calib.calibrate(cases, **LEVELS, method=method)
    assert made.certificate["slices"] == 28
    ends = np.array(calib.apply(made, cases[0]))
    assert np.array_equal(ends, np.reshape(calib.apply(made, grey[0]), (2, 2, 3, 16, 16)))
    missed = (cases[0].truth < ends[0]) | (cases[0].truth > ends[1])
    assert calib.audit(made, cases[:1])["miss_rate"] == pytest.approx(missed.mean())


def test_a_deep_volume_gives_what_its_slices_give_one_by_one(monkeypatch):
    cases = phantoms(14, slices=5)
    made = calib.calibrate(cases, **LEVELS, units="HU", method="rcps", shift="scale")
    learnt = calib.calibrate(cases, **LEVELS, units="HU")
    whole = np.array(calib.apply(learnt, cases[0]))
    monkeypatch.setattr("proxedge.calib.cases._PIECE", 2 * 16 * 16)
    again = calib.calibrate(cases, **LEVELS, units="HU", method="rcps", shift="scale")
    assert again.lambdas == made.lambdas
    assert np.array(calib.apply(learnt, cases[0])) == pytest.approx(whole, abs=1e-3)


def test_the_certificates_figures_agree_with_an_audit_of_the_same_subjects():
    cases = phantoms(14, size=160, slices=2)
    made = calib.calibrate(cases, **LEVELS, units="HU", method="rcps", shift="scale")
    certificate, report = made.certificate, calib.audit(made, cases)
    assert -1e-12 < certificate["miss_rate"] - report["miss_rate"] < 0.001
    assert certificate["mean_length"] == pytest.approx(report["mean_length"], rel=0.01)
    bone = certificate["tissues"]["bone"]["miss_rate"]
    assert bone == pytest.approx(report["tissues"]["bone"]["miss_rate"], abs=0.1)
    curve = certificate["curve"]
    at = curve["shift"].index(curve["chosen"])
    assert curve["upper_bound"][at] <= LEVELS["epsilon"] < curve["upper_bound"][at - 1]
    assert curve["mean_length"] == sorted(curve["mean_length"])


def test_a_subject_under_two_names_is_refused():
    cases = phantoms(14)
    twin = replace(phantoms(1, seed=1)[0], truth=cases[3].truth[::-1], subject="alias")
    with pytest.raises(ProxedgeError, match="'s3' and 'alias' share a slice"):
        calib.calibrate([*cases, twin], **LEVELS)
    merged = calib.calibrate([*cases, replace(twin, subject="s3")], **LEVELS, method="rcps")
    assert merged.certificate["subjects"] == 14


def test_large_subjects_are_sampled_for_the_anchor():
    made = calib.calibrate(phantoms(12, slices=2, size=100), **LEVELS, units="HU")
    assert 0.05 < made.certificate["miss_rate"] < 0.3


def test_the_body_holds_the_lungs_and_comes_from_the_reconstruction():
    cases = phantoms(14)
    assert calib.body_mask(cases[0].image).sum() == 2 * 12 * 12
    body = calib.body_mask(cases[0].image)
    settings = {**LEVELS, "method": "rcps", "bound": "hoeffding", "units": "HU"}
    expected = calib.calibrate(cases, **settings)
    wild = [replace(case, truth=np.where(body, case.truth, 3000)) for case in cases]
    assert calib.calibrate(wild, **settings).lambdas == expected.lambdas
    assert calib.calibrate(wild, **settings, region="all").lambdas > 3000
    masked = calib.calibrate([replace(case, region=body) for case in wild], **settings)
    assert (masked.certificate["region"], masked.lambdas) == ("mask", expected.lambdas)


def test_slices_and_subjects_without_a_body_are_left_out():
    air = np.full((16, 16), -1000)
    empty = [Case(air, air, air + 77, subject=name) for name in ("s0", "nobody")]
    cases = phantoms(14)
    expected = calib.calibrate(cases, **LEVELS, units="HU").certificate
    assert calib.calibrate(cases + empty, **LEVELS, units="HU").certificate == expected
    with pytest.raises(ProxedgeError, match="and 0 can be used"):
        calib.calibrate([replace(empty[0], subject=None)] * 14, **LEVELS, units="HU")


def test_cases_are_not_kept_in_memory():
    alive, most = weakref.WeakSet(), []

    class OnDemand(Sequence):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            case = replace(phantoms(1, seed=range(40)[index])[0], subject=str(index // 2))
            alive.add(case)
            most.append(len(alive))
            return case

    calib.audit(calib.calibrate(OnDemand(), **LEVELS), OnDemand())
    assert max(most) <= 2


def test_audit_tells_a_kept_promise_from_a_broken_one():
    made = calib.calibrate(phantoms(14), **LEVELS, units="HU")
    fresh = phantoms(60, seed=1)
    assert calib.audit(made, fresh)["verdict"] == "within"
    assert calib.audit(made, fresh[:2])["verdict"] == "inconclusive"
    assert calib.audit(made, fresh[:2])["passed"]
    broken = calib.audit(made, [replace(c, truth=c.truth + 50) for c in fresh])
    assert (broken["verdict"], broken["passed"]) == ("exceeds", False)
    reused = calib.audit(made, [*fresh, replace(phantoms(1)[0], subject="renamed")])
    assert (reused["verdict"], reused["subjects_in_calibration"]) == ("not independent", 1)
    assert not reused["passed"]


def test_audit_counts_erased_bone_as_missed():
    made = calib.calibrate(phantoms(14), **LEVELS, units="HU", method="rcps")
    case = phantoms(1, seed=1)[0]
    erased = np.where(case.image > 300, -1000, case.image)
    erased[:, 8:, 8:] = -1000
    report = calib.audit(made, [Case(erased, erased, case.truth)])
    assert report["tissues"]["bone"]["miss_rate"] == 1
    assert report["mean_length"] == pytest.approx(2 * made.lambdas[0], rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 0}, "epsilon is 0"),
        ({"delta": np.nan}, "delta is nan"),
        ({"epsilon": 1e-9}, "over a million"),
        ({"method": "krcps"}, "k-rcps-paper, rcps"),
        ({"delta": None}, "needs a delta"),
        ({"bound": "crc"}, "has no delta"),
        ({"groups": 999}, "limit of 256"),
        ({"grouping": "organ"}, "difficulty, segmentation"),
        ({"shift": "plus"}, "add, scale"),
        ({"shift": "scale", "method": "k-rcps-paper"}, "only the shift add"),
        ({"opt_subjects": 13}, "and 14 can be used"),
        ({"tissues": ["liver"]}, "a label's number"),
        ({"tissues": ["bone"], "units": "magnitude"}, "defined in HU"),
        ({"bound": "clt"}, "hoeffding-bentkus"),
        ({"groups": 0}, "1 or more"),
        ({"groups": 4, "method": "rcps"}, "one group"),
        ({"seed": -1}, "0 or more"),
        ({"region": "lung"}, "body, mask, all"),
        ({"region": "mask"}, "no 'region'"),
        ({"region": "body", "units": "magnitude"}, "defined in HU"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ProxedgeError, match=message):
        calib.calibrate(phantoms(14), **{**LEVELS, **settings})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"upper": np.zeros((3, 3))}, "same shape"),
        ({"upper": -np.ones((2, 2))}, "swapped"),
        ({"truth": np.full((2, 2), np.nan)}, "no NaN"),
        ({"upper": np.full((2, 2), np.inf)}, "within"),
        ({"image": np.zeros((2, 2), complex)}, "real numbers"),
        ({"truth": None}, "no 'truth'"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    arrays = dict.fromkeys(("lower", "upper", "truth"), np.zeros((2, 2)))
    with pytest.raises(ProxedgeError, match=message):
        calib.calibrate([Case(**{**arrays, **change})] * 14, **LEVELS)


RULES = [{}, {"shift": "add"}, {"grouping": "segmentation"}, {"grouping": "otsu"}, {"groups": 9}]
RULES += [{"method": "k-rcps-paper"}, {"method": "rcps", "shift": "scale"}, {"tissues": [1]}]


@pytest.mark.filterwarnings("error")
@settings(max_examples=30)
@given(
    st.sampled_from(RULES),
    st.sampled_from([(1, 1), (1, 5), (2, 7, 6)]),
    st.sampled_from([1e-20, 1, 1e20]),
    st.lists(st.sampled_from([0, 1, 1000]), min_size=3, max_size=3),
    st.sampled_from([None, "magnitude"]),
)
def test_degenerate_results_still_give_finite_intervals(options, shape, unit, sizes, units):
    rng, cases = np.random.default_rng(0), []
    for _ in range(16):
        image, half, error = (unit * size * rng.normal(size=shape) for size in sizes)
        ends = image - abs(half), image + abs(half)
        cases.append(Case(*ends, image + error, image, labels=np.ones(shape)))
    made = calib.calibrate(cases, **LEVELS, **options, units=units)
    json.dumps(made.certificate, allow_nan=False)
    report = calib.audit(made, cases)
    assert report["mean_length"] <= 1e5 * unit
