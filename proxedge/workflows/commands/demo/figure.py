"""The demo's figure."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from proxedge.calib import body_mask
from proxedge.files.atomic import atomic_write
from proxedge.files.native.results import Result

_WINDOW = {"cmap": "gray", "vmin": -400, "vmax": 600}
_TITLES = {"fbp": "FBP", "diffusion": "Mean of 19 samples", "refined": "One refined run"}


def result_psnr(result: Result, peak: float = 2000) -> float:
    """The mean over slices of the whole image's PSNR in dB."""
    image, truth = np.asarray(result.image), np.asarray(result.truth)
    errors = np.square(image - truth, dtype=float).reshape(len(image), -1)
    return float(np.mean(10 * np.log10(peak**2 / errors.mean(1))))


def draw_comparison(path: Path, rows: Mapping[str, Mapping[str, Result]]) -> None:
    """For each labelled row: the truth, three reconstructions, the interval's width, its misses."""
    figure = Figure(figsize=(16, 3.2 * len(rows)), layout="constrained")
    panels = figure.subfigures(len(rows), squeeze=False).ravel()
    for panel, (label, results) in zip(panels, rows.items(), strict=True):
        truth, mean, lower, upper = (
            getattr(results["refined"], name)[0] for name in ("truth", "image", "lower", "upper")
        )
        panel.suptitle(label, x=0.005, ha="left", fontweight="bold")
        axes = panel.subplots(1, 6, subplot_kw={"xticks": [], "yticks": []})
        axes[0].imshow(truth, **_WINDOW)
        axes[0].set_title("Truth (−400 to 600 HU)")
        for axis, (name, title) in zip(axes[1:4], _TITLES.items(), strict=True):
            image = np.asarray(results[name].image)[0]
            axis.imshow(image, **_WINDOW)
            axis.set_title(f"{title}: {result_psnr(results[name]):.1f} dB")
        body = body_mask(mean)
        width = axes[4].imshow(np.where(body, upper - lower, 0), cmap="magma", vmin=0, vmax=600)
        panel.colorbar(width, ax=axes[4], shrink=0.8, extend="max")
        axes[4].set_title("Interval width (HU)")
        missed = body & ((truth < lower) | (truth > upper))
        axes[5].imshow(mean, **_WINDOW)
        axes[5].imshow(np.ma.masked_equal(missed, False), cmap=ListedColormap(["#ff3b30"]))
        axes[5].set_title(f"Misses: {missed.sum() / body.sum():.1%} of the body")
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png", dpi=100)
