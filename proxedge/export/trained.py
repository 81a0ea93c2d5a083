"""Exporting the checkpoints that `proxedge train` writes."""

import warnings

from proxedge.errors import ProxedgeError
from proxedge.export.checkpoints import Checkpoint
from proxedge.export.conversion import convert
from proxedge.export.lpn import FrameLPN, FrozenLPN
from proxedge.export.options import Options
from proxedge.export.training import new_network
from proxedge.export.unet import RefinerNet, UNet
from proxedge.runtime.models.manifest import Manifest
from proxedge.runtime.models.model import Model
from proxedge.runtime.units import HU


def trained_network(checkpoint: Checkpoint) -> FrozenLPN | UNet | RefinerNet:
    """The module that is exported: for an LPN, its constraints are worked out once and frozen."""
    recipe = checkpoint["recipe"]
    network = new_network(recipe["kind"], recipe["sigma"])
    try:
        network.load_state_dict(checkpoint["weights"])
    except RuntimeError as error:
        raise ProxedgeError(
            "The checkpoint's weights do not fit its network. Train again."
        ) from error
    network = network.eval().requires_grad_(False)
    return network.frozen() if isinstance(network, FrameLPN) else network


def export_trained(checkpoint: Checkpoint, options: Options, name: str) -> Model:
    recipe, data = checkpoint["recipe"], checkpoint["data"]
    if checkpoint["step"] < recipe["steps"]:
        warnings.warn(
            f"Training stopped after {checkpoint['step']} of {recipe['steps']} steps. Run the same "
            "`train` command to finish it.",
            stacklevel=2,
        )
    network = trained_network(checkpoint)
    kept = ("recipe", "step", "data", "earlier", "validation_psnr")
    is_lpn, is_diffusion = (recipe["kind"] == kind for kind in ("lpn", "diffusion"))
    options.allow("this checkpoint, which describes itself", *(("vjp",) if is_diffusion else ()))
    is_ct = data["units"] == "HU"
    manifest = Manifest(
        format=2 if recipe["kind"] == "refiner" else 1,
        name=name,
        kind=recipe["kind"],
        units=data["units"],
        value_range=(HU.zero, HU.zero + HU.span) if is_ct else (0, data.get("peak", 1)),
        network_range=(0, 1),
        sigma=None if is_diffusion else recipe["sigma"],
        sigma_range=checkpoint.get("sigma_range"),
        multiple=network.multiple,
        vjp=is_diffusion,  # it shares the weights, so it costs almost nothing
        checks=network.proofs() if isinstance(network, FrozenLPN) else {},
        provenance={key: value for key, value in checkpoint.items() if key in kept},
    )
    return convert(network, manifest, "image+potential" if is_lpn else "image")
