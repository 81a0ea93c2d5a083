"""Which pixels count: the region, and tissues."""

from collections.abc import Iterable

import numpy as np

from proxedge.calib.cases import Case, by_slice
from proxedge.errors import ProxedgeError

REGIONS = {"body": "in the body", "mask": "in the given region", "all": "in the whole image"}
CT_TISSUES = {"bone": "bone", "soft": "soft tissue", "lung": "lung and air"}
REGION = "region"
"""The region's name among the *parts* in which misses are counted. The others are tissues."""
BODY_HU = -500
BONE_HU = 300


def body_mask(hu: np.ndarray) -> np.ndarray:
    """Pixels above −500 HU and whatever they enclose in their slice, such as lungs.

    Examples:
        >>> ring = np.array([[0, 0, 0, -1000], [0, -1000, 0, -1000], [0, 0, 0, -1000]])
        >>> body_mask(ring)[1].tolist()
        [True, True, True, False]
    """
    from scipy.ndimage import label

    hu = np.asarray(hu)
    if hu.ndim < 2:
        raise ProxedgeError(f"The image has shape {hu.shape}. Give it rows and columns.")
    body = ~(hu <= BODY_HU)
    for index in np.ndindex(hu.shape[:-2]):
        rows, columns = (np.flatnonzero(body[index].any(axis)) for axis in (1, 0))
        if rows.size:
            box = body[index][rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            framed = np.ones(np.add(box.shape, 2), bool)
            framed[1:-1, 1:-1] = ~box
            air, _ = label(framed)
            box[:] = air[1:-1, 1:-1] != air[0, 0]
    return body


def choose_region(region: str | None, units: str | None, *, masked: bool) -> str:
    """The region asked for; else the cases' own masks, the body for CT, or every pixel."""
    if region is None:
        return "mask" if masked else "body" if units == "HU" else "all"
    if (region := region.lower()) not in REGIONS:
        raise ProxedgeError(f"There is no region '{region}'. Choose one of {', '.join(REGIONS)}.")
    if region == "body" and units not in ("HU", None):
        raise ProxedgeError(
            f"The region body is defined in HU, but the units are '{units}'. Use the region all "
            "or mask."
        )
    return region


def counted_pixels(case: Case, region: str) -> np.ndarray:
    """The mask of a region. It never looks at the truth, which a new scan lacks."""
    return body_mask(case.reconstruction) if region == "body" else rough_region(case, region)


def rough_region(case: Case, region: str) -> np.ndarray:
    """The region without the body's holes. It is quick, and is empty in just the same slices."""
    if region == "body":
        return case.reconstruction > BODY_HU
    if region == "all":
        return np.ones(case.lower.shape, bool)
    if case.region is None:
        raise ProxedgeError("A case has no 'region' mask, but the region is 'mask'. Add it.")
    return case.region


def tissue_names(asked: str | int | Iterable[str | int] | None) -> tuple[str, ...]:
    """The full names of tissues as a user gives them.

    >>> tissue_names(["Bone, lung", 7])
    ('bone', 'label 7', 'lung and air')
    """
    given = [asked] if isinstance(asked, str | int) else asked or ()
    names: set[str] = set()
    for word in (word.strip().lower() for each in given for word in str(each).split(",")):
        number = word.removeprefix("label ")
        if word == "all":
            names.update(CT_TISSUES.values())
        elif (short := word.replace("-", " ").partition(" ")[0]) in CT_TISSUES:
            names.add(CT_TISSUES[short])
        elif number.isdecimal() and int(number) > 0:
            names.add(f"label {int(number)}")
        else:
            raise ProxedgeError(
                f"There is no tissue '{word}'. Choose {', '.join(CT_TISSUES)}, all (those three), "
                "or a label's number, from 1."
            )
    return tuple(sorted(names))


def tissue_masks(
    case: Case, region: str, units: str | None, names: Iterable[str] | None = None
) -> dict[str, np.ndarray]:
    """The named tissues; by default, those of CT and each of the case's labels.

    They come from the truth, within the true body, so that erased bone counts as missed.
    """
    if names is None:
        numbers = () if case.labels is None else np.unique(case.labels[case.labels > 0])
        names = [*(CT_TISSUES.values() if units == "HU" else ()), *(f"label {n}" for n in numbers)]
    masks = {}
    ct: dict[str, np.ndarray] = {}
    for name in names:
        if name in CT_TISSUES.values():
            ct = ct or _ct_tissues(case, region)
            masks[name] = ct[name]
        elif case.labels is not None:
            masks[name] = case.labels == int(name.removeprefix("label "))
        else:
            masks[name] = np.zeros(case.lower.shape, bool)
    return masks


def _ct_tissues(case: Case, region: str) -> dict[str, np.ndarray]:
    truth = case.known_truth
    inside = body_mask(truth) if region == "body" else counted_pixels(case, region)
    dense, bone = truth > BODY_HU, truth > BONE_HU
    return {
        "bone": inside & bone,
        "soft tissue": inside & dense & ~bone,
        "lung and air": inside & ~dense,
    }


def part_masks(
    case: Case, region: str, units: str | None, tissues: Iterable[str] | None
) -> dict[str, np.ndarray]:
    masks = {REGION: counted_pixels(case, region), **tissue_masks(case, region, units, tissues)}
    return counted_only(case, masks)


def counted_only(case: Case, masks: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The parts' masks, with those emptied for which the case does not count."""
    if case.only_tissue is None:
        return masks
    return {name: mask & (name == case.only_tissue) for name, mask in masks.items()}


def slice_counts(mask: np.ndarray) -> np.ndarray:
    """How many pixels of each slice are in `mask`."""
    return np.array([np.count_nonzero(one) for one in by_slice(mask)])
