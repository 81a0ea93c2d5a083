import numpy as np
import pytest
from scipy.stats import binom

from proxedge.calib.novelty import ALARM, SUMMARIES, p_value, reference_table

RUNS = 400


def subject(rng, slices):
    """Skewed, correlated summaries that vary more between slices than between subjects."""
    rows = rng.exponential(size=len(SUMMARIES)) + 3 * rng.normal(size=(slices, len(SUMMARIES)))
    return rows + rows[:, :1]


@pytest.mark.parametrize("slices", [1, 3, 20])
def test_false_alarms_stay_at_their_level_for_any_number_of_slices(slices):
    rng = np.random.default_rng(0)
    table = reference_table([subject(rng, 20) for _ in range(2000)], seed=0)
    chances = [
        p_value(rng.choice(table, 39), subject(rng, slices).mean(axis=0), slices)[0]
        for _ in range(RUNS)
    ]
    low, high = binom.interval(0.999, RUNS, ALARM)
    assert low <= np.sum(np.array(chances) <= ALARM) <= high


def test_one_odd_summary_raises_the_alarm_and_is_named():
    rng = np.random.default_rng(0)
    table = reference_table([subject(rng, 20) for _ in range(39)], seed=0)
    odd = subject(rng, 20).mean(axis=0) - 15 * np.eye(len(SUMMARIES))[1]
    odd[-1] = np.nan
    assert p_value(table, odd, 20) == (1 / 40, "roughness is low")
