"""The test on a simulated phantom: a protocol beside `direct`, at its dose and the routine one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.images.scanner import CtImage
from proxedge.runtime.methods.direct import Direct
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.quality import scanning
from proxedge.workflows.quality.measures import Column, of_phantom
from proxedge.workflows.quality.phantom import INSERTS_HU, LESION_HU, Phantom
from proxedge.workflows.quality.uncertainty import derived

_LIMITS = {"dose": (0.01, 1), "noise": (0.1, 500), "repeats": (4, 256)}
_LESIONS, _USUAL_REPEATS = 1000, (8, 48)
_MOST_PIXELS = 256 * 512**2  # of one section's scans
_COMPARED = ("noise_hu", "d_npw", "d_hotelling")


@dataclass(frozen=True)
class Asked:
    """What a user may say of the simulation, by the names of the command's options."""

    dose: float | None = None
    noise: float | None = None
    repeats: int | None = None

    def check(self, scanner: Scanner) -> None:
        for name, (least, most) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise ProxedgeError(f"--{name} is {value:g}. Give from {least} to {most}.")
        if self.noise and scanning.states_noise(scanner):
            raise ProxedgeError("The protocol states its scans' noise. Leave out --noise.")
        if self.dose and scanner.gives("dose"):
            raise ProxedgeError("The protocol states its dose. Leave out --dose.")


def simulated_test(
    protocol: Protocol, asked: Asked, *, device: str, seed: int
) -> tuple[dict[str, Any], list[Column], Protocol]:
    """What was simulated and how the protocol compares, the columns, and the protocol as it ran."""
    asked.check(protocol.scanner)
    dose = asked.dose or getattr(protocol.scanner, "dose", None) or scanning.USUAL_DOSE
    bench = scanning.bench_for(protocol, (asked.noise or scanning.USUAL_NOISE_HU) / dose**0.5)
    phantom, rng = bench.phantom, np.random.default_rng(seed)
    enough = np.clip(math.ceil(_LESIONS / len(phantom.patches)), *_USUAL_REPEATS)
    repeats = int(asked.repeats or enough)
    if repeats > (most := _MOST_PIXELS // math.prod(phantom.shape)):
        raise ProxedgeError(
            f"{repeats} scans on this grid take too much memory. Add --repeats {most}."
        )

    def column(name: str, recipe: Protocol, scans: list[Scan]) -> Column:
        images = _images(Pipeline(recipe, device=device, seed=seed), scans, name)
        pictures = {"Faint inserts": images[1, 0].copy(), "Lesions": images[3, 0].copy()}
        return Column(name, of_phantom(images, phantom), pictures)

    is_direct = isinstance(protocol.method, Direct)
    direct, scans = protocol.method if is_direct else Direct(), bench.scans(repeats, rng)
    columns = {"protocol": column("Protocol", bench.protocol, scans)}
    if not is_direct:
        recipe = replace(bench.protocol, method=direct)
        columns["same_dose"] = column("Direct, same dose", recipe, scans)
    if dose < 1:
        routine = bench.at_dose(1 / dose)
        recipe, scans = replace(routine.protocol, method=direct), routine.scans(repeats, rng)
        columns["routine_dose"] = column("Direct, routine dose", recipe, scans)
    own = columns["protocol"].measures
    ratios = {
        name: {key: derived(np.divide, own[key], x.measures[key]).described() for key in _COMPARED}
        for name, x in columns.items()
        if name != "protocol"
    }
    facts = {
        "phantom": _described(phantom, repeats) | {"dose": dose, "seed": seed},
        "ratios": ratios,
        "notes": [*_assumptions(protocol, bench, asked)],
    }
    return facts, list(columns.values()), bench.protocol.resolved()


def _images(pipeline: Pipeline, scans: list[Scan], name: str) -> np.ndarray:
    """`[sections, repeats, rows, columns]`."""
    opened = (pipeline.open(scan)[0] for scan in scans)
    slices = (one for each in opened for one in pipeline.slices(each, pipeline.request()))
    total = len(scans) * len(scans[0].data)
    images = np.array([arrays["image"] for arrays, _ in progress(slices, name, "images", total)])
    return images.reshape(len(scans), -1, *images.shape[1:])


def _described(phantom: Phantom, repeats: int) -> dict[str, Any]:
    def mm(pixels: float) -> float:
        return float(f"{pixels * phantom.pixel_mm:.3g}")

    return {
        "width_mm": mm(2 * phantom.body.radii[1]),
        "height_mm": mm(2 * phantom.body.radii[0]),
        "pixel_mm": phantom.pixel_mm,
        "inserts_hu": INSERTS_HU,
        "insert_mm": mm(4 * phantom.lesion),
        "lesion_mm": mm(phantom.lesion),
        "lesion_hu": LESION_HU,
        "lesions": repeats * len(phantom.patches),
        "repeats": repeats,
    }


def _assumptions(protocol: Protocol, bench: scanning.Bench, asked: Asked) -> Iterator[str]:
    scanner = protocol.scanner
    yield (
        "The phantom is simulated, so this tests the method and not your scanner. Its background "
        "is uniform, which flatters a prior: in anatomy, more noise is left."
    )
    if not (asked.dose or scanner.gives("dose")):
        yield f"The dose is taken to be {scanning.USUAL_DOSE:g} of the routine. Set it by --dose."
    if not scanning.states_noise(scanner):
        level = f"Noise at the routine dose is set to {asked.noise or scanning.USUAL_NOISE_HU:g} HU"
        if photons := getattr(bench.noisy, "photons", None):
            level += f", for which the protocol's scans have {photons:,.0f} photons a ray"
        yield f"{level}." if asked.noise else f"{level}. Give your own with --noise."
    if isinstance(scanner, CtImage) and not protocol.image.pixel_mm:
        yield (
            f"Pixels are taken to be {scanning.USUAL_PIXEL_MM:g} mm wide. Set pixel_mm under "
            "[image], or name a series with --like."
        )
    if isinstance(scanner, CtImage) and not scanner.kernel:
        yield "The scanner's kernel is taken to be medium. Set kernel under [scanner] for another."
