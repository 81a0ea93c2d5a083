"""`proxedge export`: from a trained model to one ONNX file."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from proxedge.errors import ProxedgeError
from proxedge.files.native.models import read_model, write_model
from proxedge.files.replacing import is_model, refuse_replacing
from proxedge.files.subjects import with_pseudonyms
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.recipes import model_facts
from proxedge.workflows.requirements import require_extra

if TYPE_CHECKING:
    from proxedge.export.sources import Source


def export_model(
    source: "Source",
    *,
    out: PathLike,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    kind: str | None = None,
    network_range: tuple[float, float] | None = None,
    units: str | None = None,
    value_range: tuple[float, float] | None = None,
    sigma: float | None = None,
    channels: int | None = None,
    tile: int | tuple[int, int] | None = None,
    prediction: str | None = None,
    schedule: PathLike | Sequence[float] | None = None,
    sigma_range: tuple[float, float] | None = None,
    sigma_data: float | None = None,
    time_scale: float | None = None,
    vjp: bool = False,
    credit: str | None = None,
) -> dict[str, Any]:
    """Write `source` as an ONNX model, if it passes its checks. Returns what `inspect` would.

    Args:
        source: A checkpoint of `train` or of the LPN authors, a diffusers folder or Hub name,
            `package.module:factory`, `file.py:factory`, a `.pt2`, TorchScript or ONNX file, or an
            `nn.Module`.
        out: The ONNX file to write.
        weights: The state dict for a factory: a torch.save, .safetensors or .npz file.
        weights_key: Which of several copies in that file. By default, the EMA.
        kind: lpn, denoiser or diffusion. By default, told from what the network returns.
        network_range: The range of the images that the network was trained on, such as -1 1.
        units: HU, magnitude or image (the default).
        value_range: The values, in those units, that the ends of the network's range stand for.
        sigma: The noise that an LPN or a denoiser removes, in the network's range.
        channels: 1 or 3. By default, the first that works.
        tile: The rows and columns of a network that takes one size only. By default, found.
        prediction: What a diffusion network returns: noise, v, clean, score, edm or edm-v.
            For a denoiser that returns the noise, noise.
        schedule: Its noise schedule: vp-linear, vp-cosine, a file with each step's β, or ve.
        sigma_range: The lowest and highest noise level that a diffusion model, or a denoiser that
            takes its level, was trained on.
        sigma_data: The spread of the data in EDM's scaling. By default, 0.5.
        time_scale: A factor on its second argument, such as 0.001 for time in [0, 1].
        vjp: Add a diffusion model's vector-Jacobian product, which DPS needs.
        credit: Whose data it was trained on.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise ProxedgeError(f"--out {out} does not end in .onnx. Name the model's file.")
    refuse_replacing(out, "model of proxedge's", is_model)
    from proxedge.export.sources import needs_torch, to_model

    if needs_torch(source):
        require_extra("export", "Exporting from PyTorch", "torch", "onnxscript")

    with redirect_stdout(sys.stderr):  # whatever the user's own code prints
        model = to_model(
            source,
            out.stem,
            weights=weights,
            weights_key=weights_key,
            kind=kind,
            network_range=network_range,
            units=units,
            value_range=value_range,
            sigma=sigma,
            channels=channels,
            tile=tile,
            prediction=prediction,
            schedule=schedule,
            sigma_range=sigma_range,
            sigma_data=sigma_data,
            time_scale=time_scale,
            vjp=vjp,
            credit=credit,
        )
    # Checkpoints of release 0.2.0 and before list their subjects by name.
    hidden = {"provenance": with_pseudonyms(model.manifest.provenance)}
    write_model(out, replace(model, manifest=model.manifest.model_copy(update=hidden)))
    return model_facts(read_model(out))
