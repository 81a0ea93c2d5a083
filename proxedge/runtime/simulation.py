"""Simulated scans of known images."""

from functools import lru_cache

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.methods.direct import Direct
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.resample import nearest_pixels, pad_to_aspect, resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import stream
from proxedge.runtime.units import HU, Units

_geometry = lru_cache(maxsize=1)(Protocol.geometry)  # a batch's scans share their projector


def simulate_scan(
    images: np.ndarray,
    units: Units,
    protocol: Protocol,
    *,
    labels: np.ndarray | None = None,
    subject: str | None = None,
    seed: int = 0,
) -> Scan:
    """Measure grey or colour images, scaled to fill the protocol's grid, and add noise.

    An image of another aspect ratio is padded with air, never stretched.
    """
    if protocol.image.units not in (None, units):
        raise ProxedgeError(
            f"The protocol has units = '{protocol.image.units}', and the images are in '{units}'. "
            "Leave units out of the protocol."
        )
    channels = 3 if len(images.shape) == 4 else 1
    if protocol.image.channels not in (None, channels):
        raise ProxedgeError(
            f"The protocol has channels = {protocol.image.channels}, and the images have "
            f"{channels}. Leave channels out of the protocol."
        )
    size = protocol.image.size or images.shape[-2:]
    image = protocol.image.replace(size=size, units=units, channels=channels)
    geometry = _geometry(Protocol(protocol.scanner, image, Direct()))
    background = HU.zero if units == "HU" else 0
    padded = Stack.of(images).map(lambda one: pad_to_aspect(one.astype("f4"), size, background))

    def measured(one: np.ndarray) -> np.ndarray:
        return geometry.add_noise(geometry.measure(one), stream(seed, one, 0, "measurement"))

    def fitted(label: np.ndarray) -> np.ndarray:
        return nearest_pixels(pad_to_aspect(label, size, 0), size)

    scan = Scan(
        padded.map(measured),
        geometry.scanner.data_key,
        image=geometry.grid.table.model_dump(exclude_none=True),
        truth=padded.map(lambda one: resample(one, size)),
        labels=None if labels is None else Stack.of(labels).map(fitted),
        subject=subject,
        origin="simulated",
    )
    return geometry.simulated(scan)
