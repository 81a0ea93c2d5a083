"""Rows of titled images, as a small PNG for the docs."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image


def draw_rows(
    path: str, rows: Sequence[Mapping[str, np.ndarray]], window: tuple[float, float], inches: float
) -> None:
    """`inches` is the width of one image."""
    height, width = next(iter(rows[0].values())).shape
    size = (inches * len(rows[0]), (inches * height / width + 0.3) * len(rows))
    figure = Figure(figsize=size, layout="constrained")
    for axes, row in zip(
        figure.subplots(len(rows), len(rows[0]), squeeze=False), rows, strict=True
    ):
        for axis, (title, image) in zip(axes, row.items(), strict=True):
            axis.imshow(image, cmap="gray", vmin=window[0], vmax=window[1])
            axis.set_title(title, fontsize=10)
            axis.set_axis_off()
    figure.savefig(stream := io.BytesIO(), format="png", dpi=90)
    Image.open(stream).convert("L").quantize(64).save(path, optimize=True)
