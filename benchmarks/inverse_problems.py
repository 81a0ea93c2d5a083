"""Degraded images and simulated MRI: `python -m benchmarks.inverse_problems [PICTURE.png]`.

The middle slice of each test subject is scored. TV's strength is tuned on those very slices. The
LPN has its defaults, which were chosen on development subjects.
"""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.scoring import Tables, print_table, run
from benchmarks.subjects import subjects
from proxedge import Pipeline
from proxedge.files.images.opening import read_images
from proxedge.runtime.grid import Grid
from proxedge.runtime.imaging.base import Degradation
from proxedge.runtime.imaging.blur import Blur
from proxedge.runtime.linear.primitives import Chain
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.units import Units, scale_of
from proxedge.workflows.recipes import load_protocol

# Noise is a share of the images' range.
IMAGING = {
    "Blur, σ = 1.5 px": {"kind": "blur", "blur_px": 1.5, "noise_std": 0.01},
    "Compressed sensing, 1/4": {"kind": "compressed-sensing", "rate": 1 / 4, "noise_std": 0.001},
    "Compressed sensing, 1/16": {"kind": "compressed-sensing", "rate": 1 / 16, "noise_std": 0.001},
    "Inpainting, 70% missing": {"kind": "inpaint", "missing": 0.7, "noise_std": 0.01},
    "Downsampling by 2": {"kind": "downsample", "factor": 2, "noise_std": 0.01},
    "Denoising": {"kind": "identity", "noise_std": 0.04},
}
_MRI = {"kind": "mri-cartesian", "noise_std": 0.01}
MRI = {
    "MRI, 1 coil, 3×": _MRI | {"acceleration": 3},
    "MRI, 8 coils, 4×": _MRI | {"coils": 8, "acceleration": 4},
    "MRI, 8 coils, 8×, points": _MRI | {"coils": 8, "acceleration": 8, "pattern": "points"},
}


@dataclass(frozen=True)
class Slices:
    images: np.ndarray
    units: Units
    span: float
    model: str

    def problem(self, scanner: dict[str, Any]) -> tuple[Scan, Tables]:
        tables = {"scanner": scanner | {"noise_std": scanner["noise_std"] * self.span}}
        return simulate_scan(self.images, self.units, load_protocol(tables)), tables

    def psnr(self, images: np.ndarray) -> np.ndarray:
        return 10 * np.log10(self.span**2 / np.square(images - self.images).mean((1, 2)))


def _middle_slices(role: str, *sources: str, folder: str) -> list[np.ndarray]:
    stacks = (read_images(path).values for path in subjects(role, *sources, folder=folder))
    return [stack[len(stack) // 2] for stack in stacks]


def ct_slices(role: str, side: int = 256) -> Slices:
    images = _middle_slices(role, "tcga", "sbu", folder="ct_slices")
    return Slices(resample(np.stack(images), (side, side)), "HU", 2000, "ct-lpn")


def mr_slices(role: str, side: int = 128) -> Slices:
    """The largest central square of each, scaled so that its 99.5th percentile is 1."""
    squares = []
    for image in _middle_slices(role, "sts", folder="mr_slices"):
        top, left = ((n - min(image.shape)) // 2 for n in image.shape)
        square = resample(image[top:, left:][: min(image.shape), : min(image.shape)], (side, side))
        squares.append(np.abs(scale_of(square, "magnitude").to_working(square)))
    return Slices(np.stack(squares), "magnitude", 1, "mr-lpn")


class UnweightedBlur(Blur):
    """TV does a little better on the plain data term at some noise levels, so it is given both."""

    def _on(self, grid: Grid) -> Degradation:
        geometry = super()._on(grid)
        geometry.operator.weight = Chain()
        return geometry


def tuned_tv(slices: Slices, scan: Scan, protocol: Protocol) -> np.ndarray:
    """The strength steps by √2 until both neighbours are worse."""
    images, best = {}, 0
    while untried := [k for k in (best, best - 1, best + 1) if k not in images and abs(k) < 12]:
        method = protocol.method.replace(strength=2 ** (untried[0] / 2))
        images[untried[0]] = Pipeline(replace(protocol, method=method)).run(scan).image
        best = max(images, key=lambda k: slices.psnr(images[k]).mean() - 0.005 * abs(k))
    return images[best]


def compare(slices: Slices, scanner: dict[str, Any]) -> dict[str, np.ndarray]:
    scan, tables = slices.problem(scanner)
    protocols = [load_protocol({**tables, "method": {"name": "tv"}}).resolved(scan)]
    if scanner["kind"] == "blur":
        plain = UnweightedBlur(**dict(protocols[0].scanner))
        protocols.append(replace(protocols[0], scanner=plain))
    tv = max((tuned_tv(slices, scan, p) for p in protocols), key=lambda x: slices.psnr(x).mean())
    direct, lpn = (
        np.asarray(run(scan, tables, **method)[0].image)
        for method in ({"name": "direct"}, {"name": "pgd", "model": slices.model})
    )
    return {"Direct": direct, "Tuned TV": tv, "LPN": lpn}


def main(picture: str | None = None) -> None:
    gallery = []
    for slices, scanners in ((ct_slices("test"), IMAGING), (mr_slices("test"), IMAGING | MRI)):
        rows = []
        for name, scanner in scanners.items():
            images = compare(slices, scanner)
            direct, tv, lpn = scores = [slices.psnr(x) for x in images.values()]
            ahead = f"{(lpn > tv).sum()} of {len(tv)}"
            rows.append((name, *(float(x.mean()) for x in (direct, tv, lpn, lpn - tv)), ahead))
            if slices.units == "HU":
                shown = zip(images.items(), scores, strict=True)
                row = {f"{title}: {psnr[0]:.1f} dB": x[0] for (title, x), psnr in shown}
                gallery.append({name: slices.images[0]} | row)
        print(f"`{slices.model}`, slices of {slices.images.shape[1]}², PSNR in dB\n")
        print_table(["Problem", "Direct", "Tuned TV", "LPN", "Over TV", "Slices ahead"], rows)
    if picture:
        from benchmarks.gallery import draw_rows

        draw_rows(picture, gallery[:3], (-1000, 600), inches=2.3)


if __name__ == "__main__":
    main(*sys.argv[1:])
