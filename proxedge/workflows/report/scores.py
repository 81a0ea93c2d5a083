"""A page's figures against the truth."""

from collections.abc import Iterator

import numpy as np

from proxedge.calib import Case
from proxedge.calib.regions import REGIONS, counted_pixels, tissue_masks
from proxedge.workflows.report.slices import Slice


def scores_of(one: Slice, region: str, units: str | None) -> Iterator[tuple[str, dict[str, float]]]:
    """A slice's figures in the region, and in each tissue that it holds."""
    if "truth" not in one:
        return
    truth, image = one["truth"], one["image"]
    lower, upper = one.get("lower", image), one.get("upper", image)
    arrays = {"lower": lower, "upper": upper, "truth": truth, "image": image}
    arrays |= {name: one[name] for name in ("region", "labels") if name in one}
    case = Case(**{name: x[None] for name, x in arrays.items()})  # type: ignore[arg-type]
    figures = {
        "error": (image - truth) ** 2,
        "direct_error": (one.get("direct", image) - truth) ** 2,
        "miss_rate": (truth < lower) | (truth > upper),
        "mean_length": upper - lower,
    }
    tissues = {REGIONS[region]: counted_pixels(case, region), **tissue_masks(case, region, units)}
    for tissue, mask in tissues.items():
        if (mask := np.broadcast_to(mask[0], truth.shape)).any():
            means = {name: float(values[mask].mean()) for name, values in figures.items()}
            yield tissue, means | {"pixels": int(mask.reshape(-1, *truth.shape[-2:])[0].sum())}


def mean_score(slices: list[dict[str, float]]) -> dict[str, float]:
    """Every slice weighs the same, as in the loss that a calibration controls."""
    mean = {name: float(np.mean([one[name] for one in slices])) for name in slices[0]}
    roots = {name: mean[name] ** 0.5 for name in ("error", "direct_error")}
    return mean | roots | {"pixels": sum(one["pixels"] for one in slices)}
