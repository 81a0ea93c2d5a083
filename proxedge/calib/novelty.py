"""Whether a scan is unlike the calibration set: a conformal p-value that needs no truth."""

from collections.abc import Sequence

import numpy as np

from proxedge.calib.cases import Case, by_slice

SUMMARIES = ("interval width", "roughness", "contrast", "brightness", "size", "data residual")
ALARM = 0.05
"""A scan is called unusual at this p-value, so this share of ordinary scans is, at most."""
DRIFT_ALARM = 0.001
"""For a group of scans. It is low, since the group is tried again after each new one."""
_DEPTH = 16
_ROWS = 128


def slice_summaries(case: Case, mask: np.ndarray) -> np.ndarray:
    """`SUMMARIES` within `mask`, for each slice that has some of it. All but brightness are logs.

    The residual is NaN where it is unknown.
    """
    rows = []
    images = case.reconstruction
    for index in np.flatnonzero(by_slice(mask).any(axis=1)):
        thinned = index, ..., slice(None, None, -(-mask.shape[-2] // _ROWS)), slice(None)
        some = thinned if mask[thinned].any() else index
        inside, image = mask[some], images[some]
        values = image[inside].astype(float)
        sizes = [
            (case.upper[some] - case.lower[some])[inside].mean(dtype=float),
            np.abs(np.diff(image, prepend=image[..., :1]))[inside].mean(dtype=float),
            values.std(),
            inside.mean(),
            np.nan if case.residual is None else case.residual[index],
        ]
        logs = np.log(np.clip(sizes, 1e-30, 1e30))
        rows.append([*logs[:3], values.mean(), *logs[3:]])
    return np.array(rows).reshape(-1, len(SUMMARIES))


def reference_table(subjects: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """`[subjects, depth, summaries]`: each subject's mean over 1, 2, ... random slices, then all.

    A mean over few slices varies more, so a new scan is compared with means over as many.
    """
    rng = np.random.default_rng(seed)
    table = []
    for rows in filter(len, subjects):
        means = rng.permutation(rows).cumsum(axis=0) / np.arange(1, len(rows) + 1)[:, None]
        table.append([*means[np.minimum(np.arange(_DEPTH - 1), len(rows) - 1)], means[-1]])
    return np.array(table, np.float32)


def p_value(reference: np.ndarray, summary: np.ndarray, slices: int) -> tuple[float, str]:
    """The p-value of a scan's mean summary, and what stands out most in it.

    The scan joins the reference subjects, and all are ranked by their Mahalanobis distance from
    the pooled mean. Nothing tells the newcomer from the others, so if it is exchangeable with them
    its rank is uniform.
    """
    pooled = np.vstack([reference[:, min(slices, reference.shape[1]) - 1], summary])
    pooled = np.nan_to_num(pooled.astype(np.float32), nan=0) * ~np.isnan(pooled).any(axis=0)
    centred = pooled - pooled.mean(axis=0, dtype=float)
    scores = centred / np.maximum(centred.std(axis=0), 1e-6 * np.abs(pooled).max(axis=0) + 1e-30)
    covariance = scores.T @ scores / len(scores) + 0.05 * np.eye(len(SUMMARIES))
    distances = (scores @ np.linalg.inv(covariance) * scores).sum(axis=1)
    most = int(np.abs(scores[-1]).argmax())
    feature = f"{SUMMARIES[most]} is {'high' if scores[-1, most] > 0 else 'low'}"
    return float(np.mean(distances >= distances[-1] * (1 - 1e-9))), feature


def group_p_value(reference: np.ndarray, summaries: np.ndarray, slices: int) -> tuple[float, str]:
    """The p-value of several subjects' summaries together, and what differs most in them.

    Each summary gets a rank-sum test against the reference subjects, with Bonferroni's correction.
    That finds a shift which is too small to make any one scan unusual.
    """
    from scipy.stats import mannwhitneyu

    before = reference[:, min(slices, reference.shape[1]) - 1]
    tests = mannwhitneyu(summaries.astype(np.float32), before)
    chances = np.nan_to_num(tests.pvalue, nan=1)
    most = int(chances.argmin())
    way = "high" if 2 * tests.statistic[most] > len(summaries) * len(before) else "low"
    return min(1.0, len(SUMMARIES) * float(chances[most])), f"{SUMMARIES[most]} is {way}"
