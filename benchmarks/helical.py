"""How accurate helical rebinning is, against exact chords and against an independent simulator.

python -m benchmarks.helical [cones] [xcist] [size]
"""

import math
import sys
import time
import tracemalloc
from unittest.mock import patch

import numpy as np
from scipy.ndimage import binary_fill_holes

import proxedge
from benchmarks.balls import Ellipsoid, helical_sinogram
from benchmarks.subjects import DATA
from proxedge.files.layers import planes_of
from proxedge.runtime.ct.helical import rebinning
from proxedge.runtime.ct.helical.helix import Gantry, Helix
from proxedge.runtime.ct.helical.views import made_by
from proxedge.runtime.ct.projectors.fan import Fan, FanBeam
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan

NEAR, FAR, ROW_MM, VIEWS, SLICE_MM = 595.0, 1085.6, 2.19, 240, 1.2
SCANNER = {"source_to_axis_mm": NEAR, "source_to_detector_mm": FAR, "detector": "curved"}
SCANNER |= {"detectors": 150, "axis": 74.75, "detector_mm": 6.3, "row_mm": ROW_MM}
# A body of water. The slice grazes three bones of 1000 HU, and the dome of a lung.
PHANTOM = [
    Ellipsoid((0, 0, 0), (170, 120, 1e4), 0.02),
    Ellipsoid((120, 20, 4), (12, 12, 6), 0.02),
    Ellipsoid((-60, -70, -5), (15, 15, 7), 0.02),
    Ellipsoid((20, 0, 3), (8, 8, 5), 0.02),
    Ellipsoid((-70, 30, 19), (50, 50, 22), -0.018),
]
HELICES = [(rows, 1.0) for rows in (8, 16, 32, 39, 64, 128)]
HELICES += [(32, pitch) for pitch in (0.6, 1.25, 1.55, 1.75, 2.0)] + [(39, 1.55)]


def _errors(rows: int, pitch: float, exact: np.ndarray) -> tuple[Gantry, list[np.ndarray]]:
    """Of the rebinned sinogram, and of one whose rays all cross the plane at their middle."""
    gantry = Gantry(NEAR, FAR, True, 150, 6.3, 74.75, rows, ROW_MM, (rows - 1) / 2)
    feed_mm = pitch * gantry.collimation_mm
    views = math.ceil(2 * rebinning.reach_mm(gantry, feed_mm) / feed_mm * VIEWS) + 4
    even = Helix.even(views, VIEWS, feed_mm)
    helix = Helix(even.angles_deg + 33.3, even.source_z_mm)
    scanner = SCANNER | {"rows": rows, "centre_row": gantry.centre_row}
    raw = helical_sinogram(PHANTOM, scanner, helix.angles_deg, helix.source_z_mm, rays_a_row=2)
    rebinner = rebinning.Rebinner(
        helix, gantry, SLICE_MM, lambda some: raw.swapaxes(0, 1)[some], lambda y, _: 0 * y
    )
    angles = np.arange(VIEWS) * 360 / VIEWS
    ours = rebinner.sinogram(0, angles)[0]
    with patch.object(rebinning, "in_plane", lambda crossing, *_: crossing(0)):
        return gantry, [ours - exact, rebinner.sinogram(0, angles)[0] - exact]


def cones() -> None:
    angles, plane = np.arange(VIEWS) * 360 / VIEWS, SCANNER | {"rows": 1, "centre_row": 0}
    heights = SLICE_MM * np.add.outer([-3 / 8, -1 / 8, 1 / 8, 3 / 8], [-1 / 3, 0, 1 / 3]).ravel()
    exact = np.mean([helical_sinogram(PHANTOM, plane, angles, 0 * angles + z) for z in heights], 0)
    grid = {"pixel_mm": 3.2, "axis": 74.75, "gain": 0.02 / 1000}
    fan = FanBeam((128, 128), Fan(NEAR, 6.3 / FAR, True), angles_deg=angles, detectors=150, **grid)
    y, x = 3.2 * (np.indices((128, 128)) - 63.5)
    body = (x / 165) ** 2 + (y / 115) ** 2 < 1
    print("| Collimation | Cone | Pitch | RMS error (HU) | Largest | Single-slice: RMS | Largest |")
    print("|---|---|---|---|---|---|---|")
    for rows, pitch in HELICES:
        gantry, sinograms = _errors(rows, pitch, exact[0])
        errors = [fan.direct(one)[body] for one in sinograms]
        cells = " | ".join(f"{np.sqrt(np.mean(e**2)):.0f} | {abs(e).max():.0f}" for e in errors)
        print(f"| {gantry.collimation_mm:.0f} mm | {gantry.cone_deg:.1f}° | {pitch:g} | {cells} |")


def xcist() -> None:
    path = DATA / "scanner" / "helical_cmbcrc_ct_001.npz"
    with np.load(path) as file:
        truth = file["truth_hu"][np.isin(file["truth_z_mm"], file["xcist_z_mm"])].astype(float)
        theirs, ball = file["xcist_hu"], file["ball_xyz_mm"] * [1, -1, 1]
    body = np.array([binary_fill_holes(one > -500) for one in truth])

    def error(images: np.ndarray) -> float:
        return float(np.sqrt(np.mean((images - truth)[body] ** 2)))

    print("| Method | RMS error in the body (HU) | Over XCIST's | The ball's offset (mm) |")
    print(f"|---|---|---|---|\n| XCIST's own | {error(theirs):.0f} | 1 | |")
    image = {"size": 256, "slices": len(truth), "centre_mm": 6.25}
    for name, method in (
        ("direct", {"name": "direct"}),
        ("ct-lpn", {"name": "pgd", "model": "ct-lpn"}),
    ):
        tables = {"scanner": {"kind": "ct-helical"}, "image": image, "method": method}
        result = proxedge.Pipeline(tables, device="cpu").run(path)
        planes = planes_of(result.image.shape, result.record, result.source or {})
        at, row, column = np.nonzero(result.image > 1000)
        places = planes[at, 0] + column[:, None] * planes[at, 1] + row[:, None] * planes[at, 2]
        weights = (result.image[at, row, column] - 1000) * (abs(places - ball).max(1) < 10)
        offset, own = np.linalg.norm(np.average(places, 0, weights) - ball), error(result.image)
        print(f"| `{name}` | {own:.0f} | {own / error(theirs):.2f} | {offset:.2f} |")


def size() -> None:
    """Mayo's Siemens scanner, whose two focal spots have 1,152 views a turn each."""
    view = np.broadcast_to(np.hanning(736).astype("f4"), (64, 736))
    stated = SCANNER | {"detectors": 736, "axis": 368.625, "detector_mm": 1.2858, "row_mm": 1.0947}
    print("| Turns | Readings (GB) | Slice | CPU seconds a slice | Peak memory (GB) |")
    print("|---|---|---|---|---|")
    for turns, slice_mm in ((4, 1.0), (40, 1.0), (40, 3.0)):
        even = Helix.even(2304 * turns, 2304, 0.9 * 38.4)
        shifts = np.resize([[0, 0, 0], [0, 5.45, -0.66]], (2304 * turns, 3))
        helix = Helix(even.angles_deg, even.source_z_mm, shifts)
        data = made_by(lambda _: view, (len(shifts), 64, 736))
        image = {"size": 512, "slices": 2, "slice_mm": slice_mm}
        scanner = {"kind": "ct-helical", "photons": 1e5}
        protocol = Protocol.from_tables({"scanner": scanner, "image": image})
        tracemalloc.start()
        blocks = protocol.open(Scan(data, scanner=stated, origin="simulated", helix=helix)).blocks()
        next(blocks)
        start = time.process_time()
        next(blocks)
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        gigabytes = 2 * math.prod(data.shape) / 1e9
        print(f"| {turns} | {gigabytes:.1f} | {slice_mm:g} mm | {seconds:.1f} | {peak / 1e9:.2f} |")


if __name__ == "__main__":
    for table in (cones, xcist, size):
        if table.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            table()
            print()
