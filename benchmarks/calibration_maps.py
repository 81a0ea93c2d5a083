"""Draw docs/images/lambda-maps.png: `python -m benchmarks.calibration_maps`.

It calibrates on the first split of `benchmarks.ct_intervals`, and shows a held-out slice.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.ct_intervals import as_cases, scans_and_results, splits
from proxedge import calib

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "lambda-maps.png"
METHODS = {"k-rcps-paper": "As published: λ (HU)", "k-rcps": "Default: λ (a factor)"}


def draw(known: list[calib.Case], case: calib.Case, path: Path, **levels: float) -> None:
    body = calib.body_mask(case.reconstruction[0])
    window = tuple(slice(max(at.min() - 4, 0), at.max() + 5) for at in np.nonzero(body))
    figure = Figure(figsize=(11, 5.6), layout="constrained")

    def show(axes, image: np.ndarray, title: str, **style) -> None:
        picture = axes.imshow(np.where(body, image, np.nan)[window], **style)
        figure.colorbar(picture, shrink=0.8)
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()

    for row, (method, title) in zip(figure.subplots(2, 4), METHODS.items(), strict=True):
        for axes, groups in zip(row[1:3], (4, 8), strict=True):
            made = calib.calibrate(known, **levels, method=method, groups=groups, units="HU")
            members = made.rule.ends(made.rule.view(case, slice(None))).groups
            show(axes, made.lambdas[members].reshape(case.lower.shape)[0], f"{title}, K = {groups}")
        lower, upper = calib.apply(made, case)
        show(row[3], (upper - lower)[0], "Length (HU), K = 8", vmin=0, vmax=1000, cmap="magma")
        if method == "k-rcps-paper":
            show(row[0], case.reconstruction[0], "Reconstruction (HU)", cmap="gray", vmax=1000)
        else:
            error = np.abs(case.known_truth - case.reconstruction)[0]
            show(row[0], error, "Its error (HU)", vmin=0, vmax=500, cmap="magma")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    calibrating, held_out = next(splits(as_cases(scans_and_results()[1])))
    draw(calibrating, held_out[0], PICTURE, epsilon=0.1, delta=0.1)
