"""How a protocol's scanner would scan the phantom, at its own dose and at the routine one."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.geometry import CtGeometry
from proxedge.runtime.ct.images import texture
from proxedge.runtime.ct.images.scanner import CtImage
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.methods.direct import Direct
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner
from proxedge.runtime.stack import Stack
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.quality.measures import noise_of_repeats
from proxedge.workflows.quality.phantom import FINER, Phantom

USUAL_DOSE = 0.25
USUAL_NOISE_HU = 12.5
USUAL_PIXEL_MM = 0.7

_CYLINDER_MM, _CYLINDER_PIXELS = 200, (64, 448)
_ABDOMEN_MM = (220, 320)
_FILLED = 0.9
_TRIAL_PHOTONS, _TRIAL_NOISE_HU = 1e7, 10  # one trial finds how noise goes with the dose


@dataclass(frozen=True)
class Bench:
    """A protocol with a phantom in its field."""

    protocol: Protocol
    phantom: Phantom
    sections: np.ndarray
    """The noise-free data of each of the phantom's sections."""
    noisy: Scanner
    """The protocol's scanner, with the noise of its scans stated."""

    def at_dose(self, factor: float) -> "Bench":
        scanner, noisy = (_at_dose(x, factor) for x in (self.protocol.scanner, self.noisy))
        return replace(self, protocol=replace(self.protocol, scanner=scanner), noisy=noisy)

    def scans(self, count: int, rng: np.random.Generator) -> list[Scan]:
        """So many repeats of each section. All sections have the uniform one's noise."""
        geometry, water = self.noisy.geometry(self.protocol.image), self.sections[0]
        noise = np.array([geometry.add_noise(water, rng) - water for _ in range(count)])
        return [_scan_of(section + noise, geometry) for section in self.sections]


def states_noise(scanner: Scanner) -> bool:
    return bool(scanner.noise_std) or scanner.gives("photons")


def bench_for(protocol: Protocol, noise_hu: float) -> Bench:
    """`noise_hu` is the direct image's, if the protocol does not state its scans' noise."""
    if protocol.joins_slices or protocol.scanner.kind not in ("ct-image", "ct-parallel", "ct-fan"):
        raise ProxedgeError(
            "The simulated phantom is one slice, and this protocol reconstructs several slices "
            'together. Test one slice of it, with kind = "ct-fan" for a cone or a helix, and '
            "without planes. Or give scans of a real uniform phantom."
        )
    scanner = protocol.scanner
    bench = _for_images(protocol, scanner) if isinstance(scanner, CtImage) else _for_rays(protocol)
    if states_noise(scanner):
        return bench
    return bench.at_dose((_direct_noise_hu(bench) / noise_hu) ** 2)


def _for_images(protocol: Protocol, scanner: CtImage) -> Bench:
    """A cylinder, on a grid that just holds it: this scanner's methods see no further."""
    pixel_mm, kernel = protocol.image.pixel_mm or USUAL_PIXEL_MM, scanner.kernel or "medium"
    radius = float(np.clip(_CYLINDER_MM / pixel_mm, *_CYLINDER_PIXELS)) / 2
    shape = (16 * math.ceil(2 * radius / _FILLED / 16),) * 2
    phantom = Phantom.on(shape, pixel_mm, (radius, radius))
    # A kernel whose noise is f·exp(−f²/2p²) has the MTF exp(−f²/4p²), which is a Gaussian blur.
    peak = texture.FREQUENCIES[texture.typical(kernel).power.argmax()]
    blur = FINER / (8**0.5 * np.pi * peak)
    sections = resample(gaussian_filter(phantom.sections(), (0, blur, blur)), shape)
    noisy = CtImage(noise_std=scanner.noise_std or _TRIAL_NOISE_HU, kernel=kernel)
    image = protocol.image.replace(size=shape, pixel_mm=pixel_mm)
    return Bench(replace(protocol, image=image), phantom, sections, noisy)


def _for_rays(protocol: Protocol) -> Bench:
    """An abdomen's ellipse, whose rays differ in their counts, on the protocol's own grid."""
    noisy = protocol.scanner.replace(dose=None)
    try:
        geometry = replace(protocol, scanner=noisy).geometry()
    except ProxedgeError as error:
        raise ProxedgeError(f"{error} Or name a scan that states it, with --like.") from None
    assert isinstance(geometry, CtGeometry)
    if geometry.grid.units != "HU":
        raise ProxedgeError(
            "The phantom is measured in HU, and this protocol's images are not. Set pixel_mm and "
            'units = "HU" under [image].'
        )
    beam, pixel_mm = geometry.beam, geometry.pixel_mm
    in_view_mm = 2 * float(beam.rays(np.array(geometry.detectors / 2))[1]) * beam.pitch_mm
    field_mm = _FILLED * min(in_view_mm, min(geometry.grid.size) * pixel_mm)
    zoom = min(field_mm / _ABDOMEN_MM[1], 1) / 2 / pixel_mm
    phantom = Phantom.on(
        geometry.grid.size, pixel_mm, (zoom * _ABDOMEN_MM[0], zoom * _ABDOMEN_MM[1])
    )
    sections = np.array([geometry.project(section) for section in phantom.sections()])
    if not states_noise(noisy):
        noisy = noisy.replace(noise_std=None, photons=_TRIAL_PHOTONS)
    return Bench(protocol, phantom, sections, noisy)


def _direct_noise_hu(bench: Bench) -> float:
    method = bench.protocol.method if isinstance(bench.protocol.method, Direct) else Direct()
    pipeline = Pipeline(replace(bench.protocol, method=method), device="cpu")
    images = np.asarray(pipeline.run(bench.scans(4, np.random.default_rng(0))[0]).image)
    return float(noise_of_repeats(images, bench.phantom)[0]["noise_hu"].value)


def _at_dose(scanner: Scanner, factor: float) -> Scanner:
    if scanner.noise_std:
        return scanner.replace(noise_std=scanner.noise_std / factor**0.5)
    photons = getattr(scanner, "photons", None)
    return scanner.replace(photons=max(photons * factor, 1)) if photons else scanner


def _scan_of(data: np.ndarray, geometry: Geometry) -> Scan:
    image = geometry.grid.table.model_dump(exclude_none=True)
    scan = Scan(Stack.of(data), geometry.scanner.data_key, image=image, origin="simulated")
    return geometry.simulated(scan)
