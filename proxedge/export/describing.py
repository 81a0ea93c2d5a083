"""Exporting any network: what kind it is, and the manifest that says so."""

import re
import warnings
from dataclasses import replace
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.export.adapting import Adapted, Level
from proxedge.export.conventions import Convention
from proxedge.export.conversion import convert
from proxedge.export.convexity import refuse_unless_prox
from proxedge.export.denoising import check_denoising
from proxedge.export.foreign import Foreign
from proxedge.export.interface import Interface, find_interface
from proxedge.export.options import CONVENTION, RANGES, Options
from proxedge.runtime.models.manifest import Check, Manifest
from proxedge.runtime.models.model import Model

_COMMON = (*RANGES, "weights", "weights_key", "kind", "channels", "tile")
_LEVELS: tuple[Level, ...] = ("vector", "column", "map", "channel")
_NOISE_LEVEL = re.compile("sig|noise|std|level", re.IGNORECASE)


def _as_diffusion(network: Foreign, options: Options, continuous: bool) -> Interface | str:
    options.allow("a diffusion model", *_COMMON, *CONVENTION)
    convention = Convention.of_diffusion(options, continuous)
    steps: tuple[Level, ...] = () if convention.log_sigmas is None else ("step",)
    return find_interface(Adapted(network, convention), ("vector", *steps, *_LEVELS[1:]), options)


def _as_denoiser(network: Foreign, options: Options) -> Interface | str:
    """Or as an LPN. A second argument is taken for σ only if it is declared or so named."""
    if options.sigma_range:
        options.allow("a denoiser with a --sigma-range", *_COMMON, "sigma_range", "time_scale")
        convention = Convention(options.sigma_range, time_scale=options.time_scale or 1.0)
        return find_interface(Adapted(network, convention), _LEVELS, options)
    options.allow("an LPN or a plain denoiser", *_COMMON, "sigma")
    plain = find_interface(Adapted(network), ["vector"], options)
    if isinstance(plain, Interface) or options.sigma is None:
        return plain
    levels = _LEVELS if _NOISE_LEVEL.search(network.hints.second) else _LEVELS[-1:]
    found = find_interface(Adapted(network, Convention((0, options.sigma))), levels, options)
    if isinstance(found, str):
        return plain
    warnings.warn(
        f"The network takes its noise level, and is assumed to know 0 to {options.sigma:g}. Give "
        "--sigma-range in place of --sigma if it was trained on other levels.",
        stacklevel=2,
    )
    return found


def export_network(
    network: Foreign,
    options: Options,
    name: str,
    provenance: dict[str, Any],
    proofs: dict[str, Check] | None = None,
    continuous: bool = False,
) -> Model:
    """`proofs` are what is known from the architecture. `continuous` is as in `Convention`."""
    if options.network_range is None:
        raise ProxedgeError(
            "The model does not declare the range of its images, and a wrong guess would give "
            "wrong results with no error. Give --network-range, such as 0 1 or -1 1."
        )
    kind = options.kind or ("diffusion" if options.prediction or options.schedule else None)
    if options.prediction == "noise" and options.sigma and not (options.kind or options.schedule):
        kind = "denoiser"
    residual = kind == "denoiser" and options.prediction == "noise"
    if residual:
        provenance = provenance | {"prediction": "noise"}
        found = _as_denoiser(network, options.model_copy(update={"prediction": None}))
    elif kind == "diffusion":
        found = _as_diffusion(network, options, continuous)
    else:
        found = _as_denoiser(network, options)
    if isinstance(found, str):
        raise ProxedgeError(
            f"The network does not work on images of shape {found}. It must return images of the "
            "same shape or, for an LPN, one value of ψ for each image. If it takes one size only, "
            "give --tile. If it also takes a noise level, give --sigma-range, and if it takes a "
            "diffusion time, give --prediction."
        )
    convention = found.adapted.convention
    if convention and kind == "diffusion":
        provenance = provenance | {"prediction": options.prediction}
        if convention.log_sigmas is not None:
            provenance["whole_steps"] = found.adapted.level == "step"
    kind = kind or ("denoiser" if found.returns == "image" else "lpn")
    if kind == "lpn" and found.returns == "image":
        raise ProxedgeError(
            "An LPN is exported from its potential, and this network returns an image. Make it "
            "return ψ, one value for each image, or give --kind denoiser."
        )
    if residual and found.returns != "image":
        raise ProxedgeError("This network returns a potential, not noise. Leave out --prediction.")
    if convention is None and options.sigma is None:
        raise ProxedgeError(
            "Give --sigma: the noise that the network was trained to remove, as a standard "
            "deviation in its own range, such as 0.098 for 25/255."
        )
    if found.tile and not options.tile:
        rows, columns = found.tile
        warnings.warn(
            f"The network takes only {rows} × {columns} pixels, so images will be cut into tiles.",
            stacklevel=2,
        )
    proofs = proofs if proofs and kind == "lpn" else {}
    refuse_unless_prox(proofs)
    manifest = Manifest.model_validate(
        {
            "name": name,
            "kind": kind,
            "channels": found.channels,
            "units": options.units or "image",
            "value_range": options.value_range or (0, 1),
            "network_range": options.network_range,
            "sigma": None if convention else options.sigma,
            "sigma_range": convention and convention.sigma_range,
            "batch": found.batch,
            "tile": found.tile,
            "multiple": found.multiple,
            "vjp": options.vjp,
            "checks": proofs,
            "provenance": provenance,
        }
    )
    adapted = replace(found.adapted, residual=residual)
    model = convert(adapted, manifest, found.returns)
    check_denoising(adapted, model.manifest)
    return model
