"""The operators that every shared check runs over: odd, non-square and narrow cases included.

Every protocol in tests/protocols is one of them.
"""

import tomllib
from functools import partial
from pathlib import Path

import numpy as np

from proxedge.runtime.ct.projectors.parallel import ParallelBeam
from proxedge.runtime.imaging.operators import Unchanged
from proxedge.runtime.protocol import Protocol

PROTOCOLS = {
    path.name: tomllib.loads(path.read_text("utf-8"))
    for path in sorted((Path(__file__).parents[2] / "protocols").glob("*.toml"))
}


def of_protocol(tables):
    return Protocol.from_tables(tables).geometry().operator


def parallel(shape, views, detectors, arc=180, **options):
    angles = np.arange(views) * arc / views
    return ParallelBeam(shape, angles_deg=angles, detectors=detectors, **options)


OPERATORS = {
    "identity": lambda: Unchanged((9, 12)),
    "parallel": lambda: parallel((16, 16), 7, 24),
    "parallel-5-views": lambda: parallel((16, 16), 5, 24),
    "parallel-40-views": lambda: parallel((16, 16), 40, 24),
    "parallel-narrow": lambda: parallel((16, 16), 7, 11),
    "parallel-odd": lambda: parallel((13, 18), 9, 25, pixel_mm=0.7, detector_mm=0.7),
    "parallel-fine-detector": lambda: parallel((12, 13), 6, 40, detector_mm=0.5),
    "parallel-coarse-detector": lambda: parallel((14, 17), 8, 16, detector_mm=1.6),
    "parallel-off-centre-turn": lambda: parallel((12, 13), 11, 30, arc=360, axis=12.3),
    "parallel-limited-arc": lambda: parallel((12, 13), 9, 14, arc=60, axis=5.2),
    **{name: partial(of_protocol, tables) for name, tables in PROTOCOLS.items()},
}
