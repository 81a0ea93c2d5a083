"""`proxedge prior`: what an LPN's regulariser makes of images."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.images.opening import Images, read_images
from proxedge.files.native.npz import as_slices
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.models.manifest import Manifest
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.models.regulariser import evaluate
from proxedge.runtime.units import Scale, scale_of
from proxedge.workflows.batch.failures import for_each_file
from proxedge.workflows.batch.inputs import image_inputs
from proxedge.workflows.batch.paths import Paths
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.recipes import ModelLike, load_model


def _scale(images: Images, manifest: Manifest) -> Scale:
    """The working scale, as `reconstruct` finds it for this model and these units."""
    if (images.units, manifest.units) == ("HU", "image"):
        warnings.warn(
            f"{manifest.name} states no CT window, so its range is taken to be -1000 to 1000 HU. "
            "To state one, export it with --units HU --value-range LOW HIGH.",
            stacklevel=2,
        )
    elif (images.units == "HU") != (manifest.units == "HU"):
        raise ProxedgeError(
            f"{manifest.name} is a prior of images in '{manifest.units}', and these are in "
            f"'{images.units}'. Use a model that was trained on such images."
        )
    values = np.asarray(images.values)
    if not images.units == manifest.units == "image":
        return scale_of(values, "HU" if images.units == "HU" else "magnitude")
    low, high = manifest.value_range
    least, most = float(values.min()), float(values.max())
    if max(low - least, most - high) > 5 * (high - low):
        warnings.warn(
            f"The images run from {least:g} to {most:g}, and {manifest.name} knows {low:g} to "
            f"{high:g}. Scale them, or export it with --units image --value-range LOW HIGH.",
            stacklevel=2,
        )
    return Scale(low, high - low)


def prior(
    images: Paths | np.ndarray,
    *,
    model: ModelLike,
    tolerance: float = 1e-4,
    steps: int = 500,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """Evaluate an LPN's regulariser R(x) on each slice. A lower value means a likelier image.

    Args:
        images: Image files, or an array in the model's units.
        model: A bundled LPN's name, or an ONNX file.
        tolerance: The network is inverted until the relative residual is below this.
        steps: The greatest number of network calls for one slice.

    Returns:
        A dict for each slice, with the `value`, the inversion's `residual` and `calls`, and whether
        it `converged`. If it did not, the value is too low.
    """
    if not (0 < tolerance < 1 and steps > 0):
        raise ProxedgeError("Give a tolerance between 0 and 1, and a positive number of steps.")
    loaded, engine = load_model(model), choose_engine(device)
    manifest = loaded.manifest
    if manifest.kind != "lpn":
        raise ProxedgeError(
            f"{manifest.name} is a model of kind {manifest.kind}, which has no regulariser. Name "
            "an LPN, such as ct-lpn."
        )

    def evaluated(source: Images, **origin: str) -> list[dict[str, Any]]:
        scale, denoiser = _scale(source, manifest), Prior(loaded, source.values.shape[1:], engine)
        denoiser.network.check_probe()
        slices = progress(
            map(scale.to_working, source.values), "Inverting", "slices", len(source.values)
        )
        found = [evaluate(denoiser, image, tolerance, steps) for image in slices]
        if not all(np.isfinite([one.value, one.residual]).all() for one in found):
            raise ProxedgeError(
                f"{manifest.name} overflows on these images. Give them in the model's units."
            )
        return [origin | {"slice": index} | asdict(one) for index, one in enumerate(found)]

    if hasattr(images, "__array__"):  # a tensor too
        rank = 2 + (manifest.channels == 3)
        values = as_slices(np.asarray(images), "image", Path("the array"), rank=rank)
        entries = evaluated(Images(values, manifest.units, ""))
    else:
        files = for_each_file(
            image_inputs(images), lambda path: evaluated(read_images(path), file=str(path))
        )
        entries = [entry for file in files for entry in file]
    if short := sum(not entry["converged"] for entry in entries):
        warnings.warn(
            f"{short} of {len(entries)} inversions did not converge, so their values are too low. "
            "Raise --steps. If the residual stays, the network never returns such an image, and R "
            "is infinite.",
            stacklevel=2,
        )
    return entries


def describe_prior(entries: list[dict[str, Any]]) -> str:
    lines = [f"{'R(x)':>12}  {'Residual':>8}  Converged  Slice  File"]
    row = "{value:12.5g}  {residual:8.1e}  {done:9}  {slice:5}  {file}"
    lines += [row.format(**e, done="yes" if e["converged"] else "no") for e in entries]
    return "\n".join(lines)
