"""The measured CT scans, with the protocols in examples/: `python -m benchmarks.measured_ct`.

`--pictures DIR` also draws the gallery. Every setting for HTC2022 was chosen on the disc `ta`.
"""

import argparse
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.scoring import FILTERS, Tables, print_table
from benchmarks.subjects import DATA
from proxedge import Pipeline, Result
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.resample import resample

EXAMPLES = Path(__file__).parents[1] / "examples"
HTC_SCANS = ("ta_30deg", "ta_60deg", "tb_30deg", "tb_90deg", "tc_30deg")
HTC_TV_STRENGTHS = (0.02, 0.05, 0.12, 0.3, 0.75)

Panels = list[list[tuple[str, np.ndarray]]]


def example(name: str) -> dict[str, Any]:
    return tomllib.loads((EXAMPLES / f"{name}.toml").read_text("utf-8"))


def run(scan: str, tables: Tables, /, **method: Any) -> Result:
    pipeline = Pipeline({**tables, "method": method or tables["method"]})
    return pipeline.run(DATA / "measured" / f"{scan}.npz")


def image(scan: str, tables: Tables, /, **method: Any) -> np.ndarray:
    return np.asarray(run(scan, tables, **method).image)


def axes() -> None:
    scans = [("tooth_parallel", "tooth", 295.6), ("tooth_parallel", "tooth-sparse", 295.6)]
    rows = [
        (name, run(scan, example(name), name="direct").record["notes"]["axis"], known)
        for scan, name, known in (*scans, ("neutron_360", "neutron", 245.0))
    ]
    print_table(["Protocol", "Axis found", "Stated with the data"], rows)


def tooth() -> Panels:
    """The baselines are tuned against the very image that they are scored on."""
    full, sparse = image("tooth_parallel", example("tooth")), example("tooth-sparse")

    def best(label: str, methods: list[dict[str, Any]]) -> tuple[str, float, np.ndarray]:
        images = [image("tooth_parallel", sparse, **method) for method in methods]
        errors = [float(100 * np.linalg.norm(x - full) / np.linalg.norm(full)) for x in images]
        index = int(np.argmin(errors))
        return label.format(**methods[index]), errors[index], images[index]

    rows = [
        best("FBP, {filter} filter", [{"name": "direct", "filter": name} for name in FILTERS]),
        best("TV, strength {strength}", [{"name": "tv", "strength": s} for s in (0.5, 1, 2)]),
        best("LPN", [sparse["method"]]),
    ]
    print_table(["From 46 views", "Distance from the 181-view FBP (%)"], [r[:2] for r in rows])
    sparse_panels = [(f"{label.partition(',')[0]}, 46 views", x[0]) for label, _, x in rows]
    return [[("FBP, 181 views", full[0]), *sparse_panels]]


def otsu(values: np.ndarray) -> float:
    ordered = np.sort(values, None).astype(float)
    below = np.arange(1, len(ordered))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    return float(ordered[between.argmax()])


def matthews(values: np.ndarray, threshold: float, mask: np.ndarray) -> float:
    """For two binary images it is Pearson's correlation."""
    segmented = resample(values, mask.shape) > threshold
    return float(np.corrcoef(segmented.ravel(), mask.ravel())[0, 1])


def htc() -> Panels:
    """Images are cut at half of acrylic's attenuation, and plain FBP at Otsu's threshold."""
    tables = example("htc2022")
    acrylic, steps = tables["scanner"]["disc_mu"], tables["method"]["steps"]
    masks, images, tvs = [], [], []
    for name in (f"htc2022_{scan}" for scan in HTC_SCANS):
        path = DATA / "measured" / f"{name}.npz"
        masks.append(np.load(path)["reference_mask"])
        opened = Protocol.from_tables(tables).open(read_scan(path))
        operator, data = opened.geometry.operator, np.asarray(opened.scan.data)
        disc = np.stack([opened.geometry.problem(one).ceiling for one in data])
        in_disc = np.clip(disc + operator.direct(data - operator.forward(disc)), 0, disc)
        found = {"FBP": operator.direct(data), "Solid disc": disc, "FBP in the disc": in_disc}
        images.append({k: x[0] for k, x in (found | {"LPN": image(name, tables)}).items()})
        tvs.append(
            [image(name, tables, name="tv", steps=steps, strength=s)[0] for s in HTC_TV_STRENGTHS]
        )
    tv_scores = np.array(
        [
            [matthews(x, acrylic / 2, mask) for x in row]
            for row, mask in zip(tvs, masks, strict=True)
        ]
    )
    tuned = int(tv_scores[:2].mean(0).argmax())
    rows, panels = [], []
    for found, mask, tv, scores in zip(images, masks, tvs, tv_scores, strict=True):
        fbp = matthews(found["FBP"], otsu(found["FBP"]), mask)
        disc, in_disc, lpn = (matthews(x, acrylic / 2, mask) for x in list(found.values())[1:])
        rows.append([fbp, disc, in_disc, scores[tuned], scores.max(), lpn])
        shown = [(f"FBP {fbp:.3f}", found["FBP"]), (f"TV {scores[tuned]:.3f}", tv[tuned])]
        shown += [
            (f"LPN {lpn:.3f}", found["LPN"]),
            (f"Mask, {HTC_SCANS[len(panels)]}", acrylic * mask),
        ]
        panels.append(shown[-1:] + shown[:-1])
    header = ["Scan", "FBP", "Solid disc", "FBP in the disc"]
    header += [f"TV, strength {HTC_TV_STRENGTHS[tuned]}", "TV, best for each scan", "LPN"]
    labelled = zip((*HTC_SCANS, "Mean"), (*rows, np.mean(rows, 0)), strict=True)
    print_table(header, [(name, *(f"{x:.3f}" for x in row)) for name, row in labelled])
    return [list(row) for row in zip(*panels, strict=True)]


def draw(path: Path, panels: Panels) -> None:
    """Every panel has the first one's window."""
    top = np.percentile(panels[0][0][1], 99.5)
    side = 11 / len(panels[0])
    figure = Figure(figsize=(11, (side + 0.25) * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), len(panels[0]), squeeze=False)
    for axis, (title, values) in zip(grid.flat, (p for row in panels for p in row), strict=True):
        axis.imshow(values, cmap="gray", vmin=-0.1 * top, vmax=1.1 * top)
        axis.set_title(title)
        axis.set_axis_off()
    figure.savefig(path, dpi=100)
    Image.open(path).convert("L").point(lambda grey: grey & 0xF8).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path)
    folder = parser.parse_args().pictures
    axes()
    galleries = {"tooth": tooth(), "htc2022": htc()}
    if folder:
        for name, panels in galleries.items():
            draw(folder / f"ct-{name}.png", panels)


if __name__ == "__main__":
    main()
