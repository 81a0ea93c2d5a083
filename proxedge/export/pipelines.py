"""A diffusers `UNet2DModel`, from a folder or the Hugging Face Hub."""

import json
import warnings
from pathlib import Path
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.export.describing import export_network
from proxedge.export.foreign import explained
from proxedge.export.modules import Module
from proxedge.export.options import CONVENTION, RANGES, Options
from proxedge.runtime.models.model import Model

_PREDICTIONS = {"epsilon": "noise", "v_prediction": "v", "sample": "clean"}
_EDM_SCHEDULERS = ("EDMEulerScheduler", "EDMDPMSolverMultistepScheduler")
_EDM_PREDICTIONS = {"epsilon": "edm", "v_prediction": "edm-v"}
_OTHERS = ("FlowMatch", "CM", "Cosine", "SCM")
"""These can inherit a `beta_schedule` from the scheduler that they replaced, and ignore it."""
_SCHEDULER = "scheduler_config.json"


def is_pipeline(folder: Path) -> bool:
    return (folder / "config.json").is_file() or (folder / "unet" / "config.json").is_file()


def _scheduler(folder: Path) -> dict[str, Any] | None:
    places = [folder, folder / "scheduler"]
    places += [folder.resolve().parent / "scheduler"] if folder.resolve().name == "unet" else []
    file = next(filter(Path.is_file, (place / _SCHEDULER for place in places)), None)
    return json.loads(file.read_bytes()) if file else None


def _declared(config: dict[str, Any]) -> dict[str, Any]:
    """The options that a scheduler states. Its pipeline fixes the range of the images."""
    import diffusers

    name = config["_class_name"]
    if name == "ScoreSdeVeScheduler":
        sigmas = config["sigma_min"], config["sigma_max"]
        convention = {"prediction": "score", "schedule": "ve", "sigma_range": sigmas}
        return convention | {"network_range": (0, 1)}
    if name in _EDM_SCHEDULERS:
        stated = getattr(diffusers, name).from_config(config).config
        return {
            "prediction": _EDM_PREDICTIONS[stated.prediction_type],
            "sigma_range": (stated.sigma_min, stated.sigma_max),
            "sigma_data": stated.sigma_data,
            "network_range": (-1, 1),
        }
    if "beta_schedule" not in config or config.get("use_flow_sigmas") or name.startswith(_OTHERS):
        return {}
    scheduler: Any = diffusers.DDPMScheduler.from_config(config)
    prediction = _PREDICTIONS[scheduler.config.prediction_type]
    # diffusers passes ¼ log σ for the step with this pair of settings alone.
    continuous = config.get("timestep_type") == "continuous" and prediction == "v"
    convention = {"prediction": prediction, "schedule": scheduler.betas}
    return convention | {"network_range": (-1, 1), "continuous": continuous}


def export_pipeline(source: Path | str, options: Options, name: str) -> Model:
    """A path is a folder, and a string is a name on the Hub."""
    options.allow("a diffusers model", *RANGES, *CONVENTION, "kind", "tile")
    with explained("diffusers cannot be imported", 'Run: pip install ".[export]" in a checkout.'):
        from diffusers import UNet2DModel
        from huggingface_hub import snapshot_download

    with explained(
        f"{source} is not a file or folder, and cannot be had from the Hugging Face Hub",
        "Check the name, or download the model and give its folder.",
    ):
        is_local = isinstance(source, Path)
        folder = Path(
            source if is_local else snapshot_download(str(source), allow_patterns="*.json")
        )
    part = "unet" if (folder / "unet").is_dir() else ""
    with (
        explained(f"{source} cannot be loaded", "Save it again with save_pretrained."),
        warnings.catch_warnings(action="ignore"),  # of diffusers' own deprecated calls
    ):
        config = json.loads((folder / part / "config.json").read_bytes())
        is_latent = any((folder / coder).is_dir() for coder in ("vae", "vqvae"))
        if config.get("_class_name") != "UNet2DModel" or is_latent:
            raise ProxedgeError(
                f"{source} holds a {'latent model' if is_latent else config.get('_class_name')}. "
                "Name a diffusers UNet2DModel that works on pixels."
            )
        scheduler = _scheduler(folder)
        declared = _declared(scheduler) if scheduler else {}
        continuous = declared.pop("continuous", False)
        network, report = UNet2DModel.from_pretrained(
            source, subfolder=part, low_cpu_mem_usage=False, output_loading_info=True
        )
    if report["missing_keys"]:
        raise ProxedgeError(
            f"The weights of {source} lack {report['missing_keys'][0]}. Save the model again."
        )
    if network.config.in_channels not in (1, 3):
        raise ProxedgeError(
            f"{source} takes {network.config.in_channels} channels. Name a model with 1 or 3."
        )
    if not declared and not (options.network_range and options.prediction):
        if scheduler:
            raise ProxedgeError(
                f"{source} has a {scheduler['_class_name']}, whose convention proxedge does not "
                "know. Export a factory that wraps the network as (noisy, σ) → clean, with "
                "--prediction clean --schedule ve --sigma-range LOW HIGH."
            )
        raise ProxedgeError(
            f"{source} has no {_SCHEDULER} that says how it was trained. Give the folder of the "
            "whole pipeline, or declare it. For diffusers' defaults that is: --prediction noise "
            "--schedule vp-linear --network-range -1 1."
        )
    options = options.with_defaults(
        kind="diffusion",
        channels=network.config.in_channels,
        tile=network.config.sample_size,
        **declared,
    )
    provenance = {"source": "UNet2DModel" if is_local else source}
    return export_network(Module(network), options, name, provenance, continuous=continuous)
