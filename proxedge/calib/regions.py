"""Which pixels count."""

import numpy as np

from proxedge.calib.cases import Case
from proxedge.errors import ProxedgeError

REGIONS = {"body": "in the body", "mask": "in the given region", "all": "in the whole image"}
BODY_HU = -500
BONE_HU = 300


def body_mask(hu: np.ndarray) -> np.ndarray:
    """Pixels above −500 HU and whatever they enclose in their slice, such as lungs.

    >>> ring = np.array([[0, 0, 0, -1000], [0, -1000, 0, -1000], [0, 0, 0, -1000]])
    >>> body_mask(ring)[1].tolist()
    [True, True, True, False]
    """
    from scipy.ndimage import label

    hu = np.asarray(hu)
    if hu.ndim < 2:
        raise ProxedgeError(f"The image has shape {hu.shape}. Give it rows and columns.")
    body = np.empty(hu.shape, bool)
    for index in np.ndindex(hu.shape[:-2]):
        air, _ = label(np.pad(hu[index] <= BODY_HU, 1, constant_values=True))
        body[index] = air[1:-1, 1:-1] != air[0, 0]
    return body


def choose_region(region: str | None, units: str | None, *, masked: bool) -> str:
    """The region asked for; else the cases' own masks, the body for CT, or every pixel."""
    if region is None:
        return "mask" if masked else "body" if units == "HU" else "all"
    if region not in REGIONS:
        raise ProxedgeError(f"There is no region '{region}'. Choose one of {', '.join(REGIONS)}.")
    if region == "body" and units not in ("HU", None):
        raise ProxedgeError(
            f"The body is found in HU, but the units are '{units}'. Use the region all or mask."
        )
    return region


def counted_pixels(case: Case, region: str) -> np.ndarray:
    """The mask of a region. It never looks at the truth, which a new scan lacks."""
    if region == "body":
        return body_mask(case.reconstruction)
    if region == "all":
        return np.ones(case.lower.shape, bool)
    if case.region is None:
        raise ProxedgeError("A case has no 'region' mask, but the region is 'mask'. Add it.")
    return case.region


def counted_slices(case: Case, region: str) -> np.ndarray:
    """Which slices have any pixel in the region. Filling the body's holes cannot change that."""
    mask = case.reconstruction > BODY_HU if region == "body" else counted_pixels(case, region)
    return np.asarray(mask.any(axis=(1, 2)))


def pixel_weights(mask: np.ndarray) -> np.ndarray:
    """For each pixel of `mask`, one over the count in its slice, so every slice weighs 1."""
    counts = mask.sum(axis=(1, 2))
    return np.repeat(1 / np.maximum(counts, 1), counts)


def ct_tissues(case: Case, region: str) -> dict[str, np.ndarray]:
    """Tissues by the truth and within the true body, so that erased bone counts as missed."""
    truth = case.known_truth
    inside = body_mask(truth) if region == "body" else counted_pixels(case, region)
    return {
        "lung and air": inside & (truth <= BODY_HU),
        "soft tissue": inside & (truth > BODY_HU) & (truth <= BONE_HU),
        "bone": inside & (truth > BONE_HU),
    }
