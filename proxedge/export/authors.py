"""The checkpoints of Fang, Buchanan and Sulam (2024), as they save them."""

import warnings
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from proxedge.errors import ProxedgeError
from proxedge.export.describing import export_network
from proxedge.export.modules import Module
from proxedge.export.options import RANGES, Options
from proxedge.export.training.icnn import MNIST_SIDE, InputConvex
from proxedge.export.weights import load_weights
from proxedge.runtime.models.model import Model

CONFIG = "model_config.json"
_SIGMA = 0.1  # the noise of the paper's training runs, which the files do not state


class _Parameters(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    in_dim: Literal[1, 3]
    hidden: int = Field(ge=1, le=2048)
    beta: PositiveFloat
    alpha: float


class _Config(BaseModel):
    model: Literal["lpn_128", "lpn_mnist"]
    params: _Parameters


def export_authors(path: Path, content: Any, options: Options, name: str) -> Model:
    """`content` is that of the checkpoint `path`, which has its configuration beside it."""
    options.allow("the LPN authors' checkpoints", *RANGES, "sigma", "kind", "weights_key")
    file = path.with_name(CONFIG)
    try:
        config = _Config.model_validate_json(file.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        first = error.errors()[0]
        raise ProxedgeError(
            f"{file} is not as the LPN authors write it ({'.'.join(map(str, first['loc']))}: "
            f"{first['msg']}). Correct it, or export your own network as package.module:factory."
        ) from error
    side, given = 128 if config.model == "lpn_128" else MNIST_SIDE, config.params
    network = InputConvex(side, given.in_dim, given.hidden, given.beta, given.alpha)
    key = load_weights(network, content, options.weights_key, path)
    proofs = network.proofs()
    network.fold()
    is_assumed = options.sigma is None
    if is_assumed:
        warnings.warn(
            f"The authors' files state no noise level, so σ = {_SIGMA} is assumed. Give --sigma if "
            "the model was trained on another: the prior's strength depends on it.",
            stacklevel=2,
        )
    options = options.with_defaults(
        kind="lpn",
        network_range=(0, 1),
        sigma=_SIGMA,
        tile=network.side,
        channels=config.params.in_dim,
    )
    provenance = {"source": config.model, **config.params.model_dump(), "weights_key": key}
    provenance |= {"sigma": "assumed"} if is_assumed else {}
    return export_network(Module(network), options, name, provenance, proofs)
