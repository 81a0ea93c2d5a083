"""Draw the README's picture, docs/images/slice.png: `python -m benchmarks.readme_slice`.

It shows the first slice of the first TCGA test subject, with noise added, certified by a
calibration on the other eight. The collection's remaining subjects trained or validated the models,
so they cannot calibrate. Eight are too few for a δ, and conformal risk control takes its place.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

import proxedge
from benchmarks.subjects import subjects
from proxedge import calib

ADDED_HU, EPSILON = 40, 0.15
PROTOCOL = {
    "scanner": {"kind": "ct-image", "kernel": "medium", "noise_std": ADDED_HU},
    "method": {"name": "pgd", "model": "ct-lpn", "refiner": "ct-refiner"},
}
BODY_ROWS, ROW, COLUMNS = slice(60, 440), 290, np.arange(340, 450)


def certified(folder: Path) -> proxedge.Result:
    shown, *others = subjects("test", "tcga")
    calibration = folder / "calibration.npz"
    proxedge.calibrate(
        others, protocol=PROTOCOL, epsilon=EPSILON, method="rcps", bound="crc", out=calibration
    )
    (scan,) = proxedge.simulate(shown, protocol=PROTOCOL, out=folder / "scan.npz")
    return proxedge.Pipeline(PROTOCOL, calibration=calibration).run(scan)


def draw(result: proxedge.Result, path: str) -> None:
    noisy, image, lower, upper, truth = (
        getattr(result, name)[0] for name in ("direct", "image", "lower", "upper", "truth")
    )
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    before, after, profile = figure.subplots(1, 3)
    for axis, values, title in ((before, noisy, "Before"), (after, image, "After")):
        axis.imshow(values, cmap="gray", vmin=-160, vmax=240)
        axis.set(title=title, ylim=(BODY_ROWS.stop, BODY_ROWS.start))
        axis.set_axis_off()
    after.plot(COLUMNS[[0, -1]], [ROW, ROW], color="tab:orange")
    line, mm = (ROW, COLUMNS), (COLUMNS - COLUMNS[0]) * result.record["pixel_mm"]
    profile.plot(mm, noisy[line], ".", color="0.6", markersize=4, label="Before")
    profile.fill_between(mm, lower[line], upper[line], color="#ffd3a6", label="Interval")
    profile.plot(mm, image[line], color="tab:orange", label="After")
    profile.plot(mm, truth[line], color="black", linewidth=1, label="Original")
    profile.set(title="The interval along the line", xlabel="mm", ylabel="HU")
    profile.legend(frameon=False, loc="upper left")
    profile.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
    body = calib.body_mask(image)
    missed = ((truth < lower) | (truth > upper))[body].mean()
    print(f"Intervals of {(upper - lower)[body].mean():.0f} HU miss {missed:.1%} of this body.")


def main() -> None:
    with TemporaryDirectory() as folder:
        result = certified(Path(folder))
    verdict = result.record["calibration"]
    print(verdict["statement"], *verdict["doubts"], sep="\n")
    if not verdict["covered"]:
        raise SystemExit(f"The slice is not covered: {verdict['reason']}")
    draw(result, "docs/images/slice.png")


if __name__ == "__main__":
    main()
