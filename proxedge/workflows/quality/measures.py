"""Every measure of one method's images of a phantom, each with its standard error."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from proxedge.workflows.quality import noise, observers, resolution
from proxedge.workflows.quality.phantom import EDGES, LESION_HU, STRONG, Phantom
from proxedge.workflows.quality.regions import Ellipse, cut, means_in
from proxedge.workflows.quality.uncertainty import Estimate, as_json, derived, mean_of

_MOST_PATCH = 64
_TTF_CYCLES_A_PIXEL = np.linspace(0, 0.75, 76)  # past the corner of the NPS


@dataclass(frozen=True)
class Column:
    """One method at one dose, as a report sets it beside others."""

    name: str
    measures: dict[str, Any]
    pictures: dict[str, np.ndarray]
    """One scan of each section, in HU from the phantom's own level."""

    def described(self) -> dict[str, Any]:
        return {"name": self.name, **_described(self.measures)}


def of_series(slices: np.ndarray, body: Ellipse, pixel_mm: float) -> dict[str, Any]:
    """What slices of a uniform phantom allow."""
    side, squares = _noise_patches(body)
    patches = [noise.less_trend(cut(one, squares, side)) for one in slices]
    return _uniformity(slices, body) | _texture(np.array(patches), pixel_mm)[0]


def of_phantom(sections: np.ndarray, phantom: Phantom) -> dict[str, Any]:
    """From repeated scans of each section. The sections of a scan have the same noise, so most of
    it cancels in their differences."""
    uniform, faint, strong, lesions = sections
    texture, nps = noise_of_repeats(uniform, phantom)
    rods = phantom.inserts
    holding = {name: strong if name in STRONG else faint for name in rods}
    cores = {name: Ellipse.circle(rod.centre, 0.6 * rod.radii[0]) for name, rod in rods.items()}
    ttf = {
        name: _resolution(holding[name] - uniform, rods[name], phantom.pixel_mm) for name in EDGES
    }
    present, absent = (cut(x, phantom.patches, phantom.patch) for x in (lesions, uniform))
    lesion = Ellipse.circle((phantom.patch // 2,) * 2, phantom.lesion / 2)
    return {
        **_uniformity(uniform, phantom.body),
        "inserts_hu": {name: mean_of(means_in(holding[name], cores[name])) for name in rods},
        **texture,
        "ttf": ttf,
        "contrast_kept": mean_of(means_in(present - absent, lesion).mean(axis=1) / LESION_HU),
        "d_npw": _non_prewhitening(ttf[EDGES[0]]["transfer"], nps, phantom),
        "d_hotelling": observers.channelised_hotelling(present, absent, phantom.lesion),
    }


def noise_of_repeats(uniform: np.ndarray, phantom: Phantom) -> tuple[dict[str, Any], Estimate]:
    """The measures of their noise, and its NPS in two dimensions."""
    side, squares = _noise_patches(phantom.body)
    return _texture(cut(noise.less_mean_image(uniform), squares, side), phantom.pixel_mm)


def _uniformity(images: np.ndarray, body: Ellipse) -> dict[str, Estimate]:
    """The centre's CT number, and how far from it the furthest of four regions at the edge is."""
    places = [body.centre, *(body.towards(quarter * np.pi / 2, 0.7) for quarter in range(4))]
    regions = [Ellipse.circle(place, 0.15 * min(body.radii)) for place in places]
    means = mean_of(np.transpose([means_in(images, region) for region in regions]))
    return {
        "centre_hu": derived(lambda hu: hu[0], means),
        "uniformity_hu": derived(lambda hu: abs(hu[1:] - hu[0]).max(), means),
    }


def _noise_patches(body: Ellipse) -> tuple[int, list[tuple[int, int]]]:
    side = min(2 * int(0.35 * min(body.radii)), _MOST_PATCH)
    return side, body.squares(side, side // 2)


def _texture(patches: np.ndarray, pixel_mm: float) -> tuple[dict[str, Any], Estimate]:
    """Of noise `[scans, patches, side, side]`, with its NPS in two dimensions."""
    nps = mean_of([noise.power_spectrum(scan, pixel_mm) for scan in patches])
    frequencies = noise.ring_means(noise.frequencies_of(patches.shape[-1], pixel_mm))
    power = derived(noise.ring_means, nps)
    measures = {
        "noise_hu": derived(lambda spectrum: np.sqrt(spectrum.mean()) / pixel_mm, nps),
        "nps": {
            "peak_per_mm": derived(partial(noise.peak_frequency, frequencies), power),
            "mean_per_mm": derived(partial(noise.mean_frequency, frequencies), power),
            "frequencies_per_mm": frequencies,
            "power": power,
        },
    }
    return measures, nps


def _resolution(images: np.ndarray, rod: Ellipse, pixel_mm: float) -> dict[str, Any]:
    distances, profiles = resolution.edge_profile(images, rod.centre, rod.radii[0])
    transfer = derived(
        lambda profile: resolution.transfer_function(distances, profile, _TTF_CYCLES_A_PIXEL),
        mean_of(profiles),
    )
    frequencies = _TTF_CYCLES_A_PIXEL / pixel_mm
    return {
        "f50_per_mm": derived(partial(resolution.falls_to, 0.5, frequencies), transfer),
        "frequencies_per_mm": frequencies,
        "transfer": transfer,
    }


def _non_prewhitening(ttf: Estimate, nps: Estimate, phantom: Phantom) -> Estimate:
    pixel_mm = phantom.pixel_mm
    frequencies = noise.frequencies_of(len(nps.value), pixel_mm)
    lesion = LESION_HU * observers.disc_spectrum(frequencies, phantom.lesion * pixel_mm)

    def detectability(transfer: np.ndarray, power: np.ndarray) -> float:
        blur = np.interp(frequencies * pixel_mm, _TTF_CYCLES_A_PIXEL, transfer)
        return observers.non_prewhitening(lesion * blur, power, pixel_mm)

    return derived(detectability, ttf, nps)


def _described(measure: Any) -> Any:
    if isinstance(measure, dict):
        return {name: _described(each) for name, each in measure.items()}
    if isinstance(measure, np.ndarray):
        return as_json(measure)
    return measure.described() if isinstance(measure, Estimate) else measure
