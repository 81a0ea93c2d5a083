"""What `ct-lpn` has learnt: `python -m examples.prior`.

It evaluates R on held-out slices as they get noisier, get blurred, and are blended in pairs.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

import proxedge
from benchmarks.subjects import subjects

FIGURE = Path(__file__).parents[1] / "docs" / "images" / "prior.png"


def main() -> None:
    first_slices = [np.load(path)["hu"][0] for path in subjects("test", "tcga", "sbu")[:8]]
    images = np.reshape(first_slices, (8, 256, 2, 256, 2)).mean(axis=(2, 4))
    noise = np.random.default_rng(0).standard_normal(images.shape)
    others = np.roll(images, 1, axis=0)
    changes = {
        "Added noise (HU)": ([0, 10, 20, 40, 60, 80, 120], lambda s: images + s * noise),
        "Blur (pixels)": ([0, 0.5, 1, 2, 3], lambda s: gaussian_filter(images, (0, s, s))),
        "Share of a second slice": (np.linspace(0, 1, 7), lambda s: images + s * (others - images)),
    }
    figure, panels = plt.subplots(1, 3, figsize=(10, 3), layout="constrained", sharey=True)
    for panel, (label, (amounts, changed)) in zip(panels, changes.items(), strict=True):
        entries = [proxedge.prior(changed(amount), model="ct-lpn") for amount in amounts]
        values = np.array([[entry["value"] for entry in row] for row in entries])
        panel.plot(amounts, values, color="0.75", linewidth=0.8)
        panel.plot(amounts, values.mean(1), "o-", color="C0", label=f"mean of {len(images)} slices")
        panel.set_xlabel(label)
        rising = (np.diff(values, axis=0) > 0).all(0).sum()
        print(f"{label}: mean R {values.mean(1).round(1)}; it rises throughout for {rising} slices")
    panels[0].set_ylabel("R(x)")
    panels[0].legend(frameon=False)
    figure.savefig(FIGURE, dpi=100)


if __name__ == "__main__":
    main()
