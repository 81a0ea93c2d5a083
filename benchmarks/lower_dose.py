"""The simulated quarter dose beside XCIST's: `python -m benchmarks.lower_dose`.

Each routine image is given the noise of a quarter of its dose. Both quarter doses are compared
with XCIST's image without noise. The centre is the deepest part of the body, and the edge its rim.
"""

from pathlib import Path

import numpy as np
from scipy.ndimage import binary_fill_holes, distance_transform_edt

from benchmarks.scoring import print_table
from benchmarks.subjects import DATA
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan


def mean_frequency(noise: np.ndarray) -> float:
    """That of a square image's radial power spectrum, in cycles a pixel."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(len(noise))] * 2))
    rings = np.rint(32 * frequency).astype(int).ravel()
    power = np.bincount(rings, np.abs(np.fft.fft2(noise)).ravel() ** 2) / np.bincount(rings)
    return float(np.average(np.arange(len(power)) / 32, weights=power))


def figures(path: Path) -> tuple[list[float], ...]:
    """The level at the centre and the edge, and the mean frequency: simulated, then XCIST's."""
    with np.load(path) as stored:
        clean, routine, quarter = (
            stored[f"{x}_hu"] for x in ("reference", "fbp_routine", "fbp_quarter")
        )
        image = {"pixel_mm": float(stored["pixel_mm"])}
    protocol = Protocol.from_tables({"scanner": {"kind": "ct-image", "dose": 0.25}, "image": image})
    simulated = np.asarray(simulate_scan(routine, "HU", protocol).data)
    depth = distance_transform_edt(binary_fill_holes(clean[0] > -500))
    centre, edge = depth > 0.6 * depth.max(), (depth > 2) & (depth < 0.25 * depth.max())
    return tuple(
        [float(noise[centre].std()), float(noise[edge].std()), mean_frequency(noise * (depth > 0))]
        for (noise,) in (simulated - clean, quarter.astype(float) - clean)
    )


def main() -> None:
    rows = []
    for path in sorted((DATA / "scanner").glob("axial_*.npz")):
        pairs = zip(*figures(path), (0, 0, 3), strict=True)
        cells = (f"{a:.{n}f} / {b:.{n}f} ({a / b - 1:+.0%})" for a, b, n in pairs)
        rows.append([f"`{path.stem.removeprefix('axial_')}`", *cells])
    print_table(
        ["Simulated / XCIST", "Centre (HU)", "Edge (HU)", "Mean frequency (cycles a pixel)"], rows
    )


if __name__ == "__main__":
    main()
