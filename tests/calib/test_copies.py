import numpy as np
import pytest
from scipy.ndimage import zoom

from proxedge import calib
from proxedge.calib.risk import copies
from proxedge.calib.risk.copies import refuse_near_copies, sketches
from proxedge.errors import ProxedgeError
from tests.calib import toys
from tests.toys import phantoms

PEOPLE = phantoms(14, side=96)
NOISE = np.random.default_rng(0).normal(0, 20, PEOPLE[0].shape)
COPIES = {
    "noise": PEOPLE[3] + NOISE,
    "rescaled": (PEOPLE[3] + 1000) / 7,
    "larger": zoom(PEOPLE[3], 1.4),
    "smaller": zoom(PEOPLE[3], 0.7),
    "mirrored": PEOPLE[3, :, ::-1] + NOISE,
    "turned": np.rot90(PEOPLE[3]),
    "shifted": np.roll(PEOPLE[3], (1, -4), axis=(0, 1)) + NOISE,
}


def check(subjects):
    refuse_near_copies((str(at), sketches(slices)) for at, slices in enumerate(subjects))


def case(truth, subject):
    return calib.Case(0 * truth, 0 * truth, truth, subject=subject)


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_a_near_copy_counts_only_under_the_same_name(copy, monkeypatch):
    monkeypatch.setattr(copies, "_BLOCK", 4)
    cases = [case(truth, f"s{at}") for at, truth in enumerate(PEOPLE)]
    levels = {"epsilon": 0.3, "delta": 0.2, "method": "rcps"}
    with pytest.raises(ProxedgeError, match=r"'s3' and 'alias' have slices that are nearly the"):
        calib.calibrate([*cases, case(copy, "alias")], **levels)
    assert calib.calibrate([*cases, case(copy, "s3")], **levels).certificate["subjects"] == 14


@pytest.mark.filterwarnings("error")
def test_strangers_plain_shapes_and_blank_slices_pass():
    plain = [each.truth for size in (16, 32, 100) for each in toys.phantoms(6, size=size)]
    blank = [np.full((1, 40, 50), value) for value in (0, 0, -1000, -1000)]
    subjects = [*phantoms(200, side=48)[:, None], *plain, *blank]
    match, limit = copies.most_alike((str(at), sketches(one)) for at, one in enumerate(subjects))
    assert 0 < match.z < limit


def test_a_large_set_is_thinned_but_no_subject_is_left_out(monkeypatch):
    monkeypatch.setattr(copies, "_COMPARED", 4)
    assert len(sketches(PEOPLE, among=2)) == 2
    with pytest.raises(ProxedgeError, match="13 and 14"):
        check([*PEOPLE[:, None], PEOPLE[-1:] + NOISE])


@pytest.mark.parametrize(
    ("name", "step"),
    [("ct_volumes/lidc_001", 5), ("ct_volumes/acrinflt_001", 1), ("mr_volumes/ms_003", 1)],
)
def test_adjacent_real_slices_are_refused(shared_data, name, step):
    with np.load(shared_data / "volumes" / f"{name}.npz") as stored:
        volume = stored["hu" if "hu" in stored else "magnitude"]
    with pytest.raises(ProxedgeError, match="nearly the same"):
        check(volume[::step, None][:30])


def test_real_heads_are_alike_but_pass(shared_data):
    files = sorted(shared_data.glob("ct_slices/openkbp_*.npz"))[:60]
    match, limit = copies.most_alike((file.stem, sketches(np.load(file)["hu"])) for file in files)
    assert limit / 2 < match.z < limit
