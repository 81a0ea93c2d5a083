"""Exporting the checkpoints that `proxedge train` writes."""

import warnings

from torch import nn

from proxedge.errors import ProxedgeError
from proxedge.export.adapting import Adapted
from proxedge.export.conventions import Convention
from proxedge.export.conversion import convert
from proxedge.export.modules import Module
from proxedge.export.options import Options
from proxedge.export.training.checkpoints import Checkpoint
from proxedge.export.training.icnn import InputConvex, TrainedInputConvex
from proxedge.export.training.lpn import FrameLPN, FrozenLPN
from proxedge.export.training.recipes import Recipe
from proxedge.export.training.round_net import RoundNet
from proxedge.export.training.round_parity import check_rounds
from proxedge.export.training.unet import RefinerNet, UNet
from proxedge.runtime.models.manifest import Manifest
from proxedge.runtime.models.model import Model
from proxedge.runtime.units import HU


def trained_network(
    checkpoint: Checkpoint,
) -> FrozenLPN | InputConvex | UNet | RefinerNet | RoundNet:
    """The module that is exported: for an LPN, its constraints are worked out once and frozen."""
    network = Recipe(**checkpoint["recipe"]).new_network()
    try:
        network.load_state_dict(checkpoint["weights"])
    except RuntimeError as error:
        raise ProxedgeError(
            "The checkpoint's weights do not fit its network. Train again."
        ) from error
    network = network.eval().requires_grad_(False)
    if isinstance(network, TrainedInputConvex):
        return network.potential
    return network.frozen() if isinstance(network, FrameLPN) else network


def adapted(network: nn.Module, manifest: Manifest) -> Adapted:
    return Adapted(
        Module(network), Convention(manifest.sigma_range) if manifest.sigma_range else None
    )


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
        name=name,
        kind=recipe["kind"],
        units=data["units"],
        value_range=(HU.zero, HU.zero + HU.span) if is_ct else (0, data.get("peak", 1)),
        network_range=(0, 1),
        sigma=None if is_diffusion else recipe["sigma"],
        sigma_range=checkpoint.get("sigma_range"),
        channels=recipe.get("channels", 1),
        tile=(network.side, network.side) if isinstance(network, InputConvex) else None,
        multiple=1 if isinstance(network, InputConvex) else network.multiple,
        rounds=recipe.get("rounds"),
        vjp=is_diffusion,  # it shares the weights, so it costs almost nothing
        checks=network.proofs() if isinstance(network, FrozenLPN | InputConvex) else {},
        provenance={key: value for key, value in checkpoint.items() if key in kept},
    )
    if isinstance(network, InputConvex):
        network.fold()
        return convert(adapted(network, manifest), manifest, "potential")
    model = convert(adapted(network, manifest), manifest, "image+potential" if is_lpn else "image")
    if not manifest.rounds:
        return model
    checks = model.manifest.checks | {"parity_of_rounds": check_rounds(network, model)}
    return Model(model.proto, model.manifest.model_copy(update={"checks": checks}))
