"""FDK's memory for lab scans at their real size: `python -m benchmarks.cone_memory [lab | tall]`.

The radiographs are hard links to a few TIFFs of a ball on the axis, so they take little disk and
come from the system's cache. Each run is a new process, on one thread.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from benchmarks.scoring import print_table
from benchmarks.speed import peers

WHITE, FILES = 60000, 4
_MEASURED_RUN = """
import json, os, resource, sys, proxedge
from proxedge.runtime.ct.projectors import fdk

def report():
    used = resource.getrusage(resource.RUSAGE_SELF)
    peak = next(x for x in open("/proc/self/status") if x.startswith("VmHWM")).split()[1]
    print(used.ru_utime + used.ru_stime, peak, flush=True)
    os._exit(0)

def first_chunks(data, size, chunks=fdk._chunks):
    for views, pictures in chunks(data, size):
        yield report() if views.start >= int(sys.argv[4]) else (views, pictures)

fdk._chunks = first_chunks
proxedge.reconstruct(sys.argv[1], protocol=json.loads(sys.argv[2]), out=sys.argv[3])
report()
"""


def nikon_scan(folder: Path, rows: int, columns: int, views: int) -> Path:
    """Cells are 0.2 mm wide, and the detector's longer side spans 22°."""
    folder.mkdir()
    rng, far = np.random.default_rng(0), 0.5 * max(rows, columns)
    v, u = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    beam = WHITE * np.exp(-2 * np.sqrt(np.maximum(0.8 - u**2 - v**2, 0)))
    for view in range(views):
        file = folder / f"part_{view + 1:04}.tif"
        if view < FILES:
            tifffile.imwrite(file, rng.poisson(beam).astype(np.uint16))
        else:
            os.link(folder / f"part_{view % FILES + 1:04}.tif", file)
    (folder / "part.xtekct").write_text(
        f"[XTekCT]\nName=part\nInputSeparator=_\nSrcToObject={far / 4}\nSrcToDetector={far}\n"
        f"DetectorPixelsX={columns}\nDetectorPixelsY={rows}\nDetectorPixelSizeX=0.2\n"
        f"DetectorPixelSizeY=0.2\nProjections={views}\nInitialAngle=0\n"
        f"AngularStep={360 / views}\nWhiteLevel={WHITE}\n"
    )
    return folder


def measured(
    scan: Path, image: dict[str, Any], out: Path, most_views: int = 8192, **keys: Any
) -> list[float]:
    """Core-seconds, and peak memory in GB. The run is ended once it has added `most_views`."""
    tables = json.dumps({"scanner": {"kind": "ct-cone", **keys}, "image": image})
    command = [sys.executable, "-c", _MEASURED_RUN, scan, tables, out, str(most_views)]
    printed = subprocess.check_output(command, env=peers.with_threads(1), text=True)
    seconds, kibibytes = map(float, printed.split())
    return [seconds, kibibytes * 1024 / 1e9]


def lab(folder: Path) -> Iterator[list[Any]]:
    """All is read and corrected, and the back-projection is ended after its first views."""
    scan, out = nikon_scan(folder / "part", 2000, 2000, 3142), folder / "slab.npz"
    yield ["8 slices of 2000², at the central ray", *measured(scan, {"slices": 8}, out, 24)]
    found = measured(scan, {"slices": 8, "centre_mm": 36}, out, 12, view_step=16)
    yield ["The same, 720 slices from it, with `view_step = 16`", *found]


def tall(folder: Path) -> Iterator[list[Any]]:
    scan = nikon_scan(folder / "part", 640, 256, 60)
    for slices, suffix in ((64, "npz"), (640, "npz"), (640, "nii")):
        found = measured(scan, {"slices": slices}, folder / f"{slices}.{suffix}")
        yield [f"{slices} slices of 256² to `.{suffix}`", *found]


def main(task: str = "lab") -> None:
    with tempfile.TemporaryDirectory() as name:
        rows = {"lab": lab, "tall": tall}[task](Path(name))
        print_table(["Work", "Core-seconds", "Peak memory (GB)"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
