from dataclasses import replace

import numpy as np
import pytest

from proxedge import calib
from proxedge.errors import ProxedgeError
from tests.calib.toys import phantoms

LEVELS = {"epsilon": 0.2, "delta": 0.2, "units": "HU"}
ORGAN = np.zeros((2, 16, 16), int)
ORGAN[:, 8:10, 8:12] = 7


@pytest.mark.parametrize("method", ["rcps", "k-rcps"])
def test_bone_is_held_to_epsilon_when_it_is_promised(method):
    made = calib.calibrate(phantoms(40), **LEVELS, method=method, tissues=["all"])
    report = calib.audit(made, phantoms(40, seed=1))
    assert "bone; lung and air; soft tissue" in made.certificate["statement"]
    assert all(row["certified"] for row in report["tissues"].values())
    assert 0.1 < max(row["miss_rate"] for row in report["tissues"].values()) <= 0.2


def test_a_good_average_does_not_hide_missed_bone():
    def spoilt(case):
        return replace(case, truth=np.where(case.truth > 300, case.truth + 900, case.truth))

    fresh = [spoilt(case) for case in phantoms(30, seed=1)]
    made = calib.calibrate(phantoms(20), **LEVELS, method="rcps", tissues="bone")
    report = calib.audit(made, fresh)
    assert report["miss_rate"] < 0.2 < report["tissues"]["bone"]["miss_rate_interval"][0]
    assert not report["passed"]


def test_subjects_without_an_organ_are_left_out_of_its_bound():
    cases = phantoms(30)
    labelled = [replace(case, labels=ORGAN) for case in cases[:15]]
    settings = {**LEVELS, "method": "rcps", "bound": "hoeffding-bentkus", "tissues": [7]}
    made = calib.calibrate(labelled + cases[15:], **settings)
    assert made.certificate["tissues"]["label 7"]["subjects"] == 15
    assert made.lambdas == calib.calibrate(labelled, **settings).lambdas
    with pytest.raises(
        ProxedgeError, match=r"have any label 7: .* 3 of the 18 bounding subjects do"
    ):
        calib.calibrate(labelled[:3] + cases[15:], **settings)


def test_labels_are_audited_and_never_set_an_interval():
    made = calib.calibrate([replace(case, labels=ORGAN) for case in phantoms(20)], **LEVELS)
    case = phantoms(1, seed=1)[0]
    lower, upper = calib.apply(made, replace(case, truth=None))
    row = calib.audit(made, [replace(case, labels=ORGAN)])["tissues"]["label 7"]
    missed = (case.truth < lower) | (case.truth > upper)
    assert row["miss_rate"] == pytest.approx(missed[ORGAN == 7].mean())
    assert row["mean_length"] == pytest.approx((upper - lower)[ORGAN == 7].mean())
    assert not row["certified"]
