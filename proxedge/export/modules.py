"""Exporting any `nn.Module`: finding out what it takes and returns, and describing it."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from proxedge.errors import ProxedgeError
from proxedge.export.conversion import convert
from proxedge.export.convexity import refuse_unless_prox
from proxedge.export.diffusion import Normalised
from proxedge.export.factories import summary
from proxedge.export.options import CONVENTION, RANGES, Options
from proxedge.runtime.models.manifest import Check, Manifest
from proxedge.runtime.models.model import Model

_COMMON = (*RANGES, "weights", "weights_key", "kind", "channels", "tile")


def _returns(module: nn.Module, shape: tuple[int, ...]) -> str:
    """What the module makes of images of this shape: an image, a potential, or both."""
    level = []
    if isinstance(module, Normalised):
        level = [torch.full(shape[:1], module.sigma_range[0])]
    with torch.no_grad():
        outputs = module(torch.full(shape, 0.5), *level)
    names = {shape: "image"} | {shape[:1] + (1,) * n: "potential" for n in range(4)}
    parts = outputs if isinstance(outputs, tuple) else (outputs,)
    found = [tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in parts]
    answer = "+".join(names.get(part, "?") for part in found)  # type: ignore[arg-type]
    if answer not in ("image", "potential", "image+potential"):
        raise ValueError(f"it returns {' and '.join(map(str, found))}")
    return answer


def _interface(module: nn.Module, options: Options) -> tuple[int, int, str]:
    """The number of channels, the least multiple that sides must be, and what is returned."""
    errors = []
    for channels in [options.channels] if options.channels else [1, 3]:
        for multiple in [1] if options.tile else [2**power for power in range(8)]:
            # Odd multiples, so that no larger one is met by chance.
            sides = [multiple * (max(least // multiple, 1) | 1) for least in (32, 40)]
            shape = (2, channels, *(options.tile or sides))
            try:
                return channels, multiple, _returns(module, shape)
            except Exception as error:
                errors.append(f"{list(shape)} ({summary(error)})")
    raise ProxedgeError(
        f"The network does not work on images of shape {errors[0]}. It must return images of the "
        "same shape or, for an LPN, one value of ψ for each image, with no call of autograd. If "
        "it takes one size only, give --tile; for colour, --channels 3; if it also takes a noise "
        "level or a time, --prediction."
    )


def _needs_whole_steps(module: Normalised, options: Options) -> bool:
    """Whether a variance-preserving network works with integer steps, and only with them."""
    for whole in (False, True):
        module.whole_steps = whole
        with suppress(ProxedgeError):
            _interface(module, options)
            return whole
    return False


def export_module(
    module: nn.Module,
    options: Options,
    name: str,
    provenance: dict[str, Any],
    proofs: dict[str, Check] | None = None,
) -> Model:
    """`proofs` are what is known from the architecture."""
    if options.network_range is None:
        raise ProxedgeError(
            "The model does not declare the range of its images, and a wrong guess would give "
            "wrong results with no error. Give --network-range, such as 0 1 or -1 1."
        )
    module = module.cpu().float().eval().requires_grad_(False)
    kind, sigma_range = options.kind, None
    if kind == "diffusion" or (kind is None and (options.prediction or options.schedule)):
        options.allow("a diffusion model", *_COMMON, *CONVENTION)
        module = Normalised(module, options)
        kind, sigma_range = "diffusion", module.sigma_range
        provenance = provenance | {"prediction": options.prediction}
        if module.log_sigmas is not None:
            module.whole_steps = provenance["whole_steps"] = _needs_whole_steps(module, options)
    else:
        options.allow("an LPN or a plain denoiser", *_COMMON, "sigma")
    channels, multiple, returns = _interface(module, options)
    kind = kind or ("denoiser" if returns == "image" else "lpn")
    if kind == "lpn" and returns == "image":
        raise ProxedgeError(
            "An LPN is exported from its potential, and this network returns an image. Make it "
            "return ψ, one value for each image, or give --kind denoiser."
        )
    if kind != "diffusion" and options.sigma is None:
        raise ProxedgeError(
            "Give --sigma: the noise that the network was trained to remove, as a standard "
            "deviation in its own range, such as 0.098 for 25/255."
        )
    proofs = proofs if proofs and kind == "lpn" else {}
    refuse_unless_prox(proofs)
    manifest = Manifest.model_validate(
        {
            "name": name,
            "kind": kind,
            "channels": channels,
            "units": options.units or "image",
            "value_range": options.value_range or (0, 1),
            "network_range": options.network_range,
            "sigma": options.sigma,
            "sigma_range": sigma_range,
            "tile": options.tile,
            "multiple": multiple,
            "vjp": options.vjp,
            "checks": proofs,
            "provenance": provenance,
        }
    )
    return convert(module, manifest, returns)
