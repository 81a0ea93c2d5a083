"""A refiner's training examples: simulated scans of known images, and the solver's results."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter

from proxedge.calib import body_mask
from proxedge.errors import ProxedgeError
from proxedge.files.images.opening import Images
from proxedge.files.native.npz import read_npz, write_npz
from proxedge.runtime import refining
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.estimates import Estimate, Request
from proxedge.runtime.lesions import contrast_of, placed
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.methods.direct import Direct, RefinedDirect
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.reconstruct import Reconstructor
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units, scale_of
from proxedge.workflows.batch.simulating import simulate_source

Subjects = Mapping[str, Sequence[Images]]

_USUAL_SIDE = 128
_COARSEST = 1.4
_OUTSIDE_BODY = 0.2


@dataclass(frozen=True)
class Group:
    """One protocol's examples."""

    items: list[Any]
    """What a trainer draws from. Without rounds, that is one array, `[examples, channels, rows,
    columns]`, of the network's channels, the solver's error, and its weight."""
    met: list[refining.Conditions]


def solver_of(protocol: Protocol, rounds: int | None = None) -> Protocol:
    """The protocol without any refiner that it names. Only rounds can follow `direct`."""
    if isinstance(protocol.method, Direct | RefinedDirect):
        protocol = replace(protocol, method=RefinedDirect() if rounds else Direct())
    if not isinstance(protocol.method, Iterative) or protocol.method.draws > 1:
        raise ProxedgeError(
            'A refiner follows one run of a solver. Set name = "pgd" and a model under [method], '
            "with no samples. To train a refiner that follows `direct`, give --rounds."
        )
    if protocol.image.size is None:
        raise ProxedgeError(
            "A refiner's training examples must all have one size. Add `size` under [image]."
        )
    return replace(protocol, method=protocol.method.replace(refiner=None, keep_noise=None))


def examples_of(
    protocol: Protocol, subjects: Subjects, count: int, seed: str, folder: Path
) -> Group:
    """`count` examples if they are 128 pixels a side, and fewer of larger ones.

    They are kept in `folder`, under a hash of the protocol and the `seed`, which must tell of the
    subjects too.
    """
    key = key_of(protocol, count, seed)
    if not (file := folder / f"{key}.npz").exists():
        group = _made(protocol, subjects, count, np.random.default_rng(int(key, 16)))
        write_npz(file, {"planes": group.items[0], "met": {"each": group.met}})
    stored = read_npz(file, ["planes", "met"])
    return Group([stored["planes"]], json.loads(stored["met"].item())["each"])


def key_of(protocol: Protocol, count: int, seed: str) -> str:
    tables = [protocol.described(), count, seed]
    return hashlib.sha256(json.dumps(tables, sort_keys=True).encode()).hexdigest()[:32]


def drawn(
    protocol: Protocol, subjects: Subjects, count: int, rng: np.random.Generator
) -> Iterator[Images]:
    """A file for each example, from each subject in turn."""
    fine = [own for own in subjects.values() if _is_fine_enough(own[0], protocol)]
    pool = fine or list(subjects.values())
    wanted = max(1, round(count * _USUAL_SIDE / max(protocol.image.size or ())))
    for index in np.resize(rng.permutation(len(pool)), wanted):
        yield pool[index][int(rng.integers(len(pool[index])))]


def _made(protocol: Protocol, subjects: Subjects, count: int, rng: np.random.Generator) -> Group:
    scans = []
    for source in drawn(protocol, subjects, count, rng):
        scan = simulate_source(varied(source, rng), protocol, int(rng.integers(2**31)))
        scans.append(protocol.scanner.sliced(scan, protocol.image))
    if any(scan.image != scans[0].image for scan in scans):
        raise ProxedgeError("The images differ in pixel size. Add `pixel_mm` under [image].")
    acquisition = protocol.open(_joined(scans))
    geometry, resolved = acquisition.geometry, protocol.on(acquisition.geometry)
    reconstructor = Reconstructor(protocol, geometry, choose_engine("auto"))
    estimates = list(reconstructor.estimates(acquisition.blocks(), Request()))
    units = geometry.grid.units
    truths = (np.asarray(scan.truth)[0] for scan in scans)
    channels = [
        _example(*pair, units, geometry.sampling) for pair in zip(estimates, truths, strict=True)
    ]
    levels = [one.record["noise_level"] for one in estimates]
    met = [refining.conditions(geometry, resolved.method, level) for level in levels]
    return Group([np.stack(channels).astype(np.float16)], met)


def _is_fine_enough(images: Images, protocol: Protocol) -> bool:
    """An enlarged image has no fine detail to learn from."""
    grid = protocol.image
    if grid.fit != "scale" and grid.pixel_mm and images.pixel_mm is not None:
        return float(images.pixel_mm[0]) <= _COARSEST * grid.pixel_mm
    return _COARSEST * max(images.values.shape[-2:]) >= max(grid.size or ())


def varied(
    images: Images, rng: np.random.Generator, cut: Callable[[Images], Images] = lambda one: one
) -> Images:
    """One slice, perhaps mirrored, and for CT with lesions, so that it learns to keep them.

    Lesions go into the part that is left by `cut`.
    """
    index = rng.integers(len(images.values))
    one = images.values[index, :, :: rng.choice([-1, 1])].astype(np.float32)
    known = None if images.pixel_mm is None else np.resize(images.pixel_mm, index + 1)[index:]
    images = cut(replace(images, values=one[None], pixel_mm=known, labels=None, source=None))
    one = images.values[0]
    if images.units == "HU" and known is not None:
        count = rng.integers(5)
        diameters = np.exp(rng.uniform(np.log(5), np.log(40), count)) / known[0]
        contrasts = rng.choice([-1, 1], count) * np.exp(rng.uniform(np.log(25), np.log(250), count))
        one += contrast_of(placed(one, zip(diameters, contrasts, strict=True), rng), one.shape)
    return replace(images, values=one[None])


def _joined(scans: Sequence[Scan]) -> Scan:
    """As one scan, which keeps every thread busy."""
    stacks = {
        name: Stack.of(np.concatenate([getattr(scan, name) for scan in scans]))
        for name in ("data", "maps", "variances")
        if getattr(scans[0], name) is not None
    }
    return replace(scans[0], truth=None, **stacks)  # type: ignore[arg-type]


def _example(one: Estimate, truth: np.ndarray, units: Units, sampling: float) -> np.ndarray:
    """Each example weighs the same, however large its errors are."""
    scale = scale_of(one.image, units)
    images = refining.working_images(one, scale)
    channels, unit = refining.network_inputs(*images, one.record["noise_level"], sampling)
    error = (scale.to_working(truth) - images[0]) / unit
    weight = loss_weights(truth, units)
    weight = weight / max(2 * np.sqrt(np.mean((weight * error) ** 2)), 0.01)
    return np.concatenate([channels, [error, weight]])


def loss_weights(truth: np.ndarray, units: Units) -> np.ndarray:
    """Both sides of the skin must weigh the same, or the body would swell."""
    if units != "HU":
        return np.ones_like(truth)
    return np.where(maximum_filter(body_mask(truth), 5, axes=(-2, -1)), 1, _OUTSIDE_BODY)
