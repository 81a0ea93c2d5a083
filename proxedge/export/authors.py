"""The networks of Fang, Buchanan and Sulam (2024), and their checkpoints as they save them."""

from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError
from torch import Tensor, nn
from torch.nn import functional

from proxedge.errors import ProxedgeError
from proxedge.export.modules import export_module
from proxedge.export.options import RANGES, Options
from proxedge.export.weights import load_weights
from proxedge.export.winograd import Winograd
from proxedge.runtime.models.manifest import Check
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


class InputConvex(nn.Module):
    """ψ of `lpn_128` or `lpn_mnist`, under the names of their checkpoints.

    With act = softplus(β·)/β, h ← act(lin(h) + res(x resized)). This module carries βh instead,
    so that no activation is scaled: call `fold` once, after loading the weights.
    """

    def __init__(self, config: _Config) -> None:
        super().__init__()
        channels, hidden = config.params.in_dim, config.params.hidden
        self.beta, self.alpha = config.params.beta, config.params.alpha
        large = config.model == "lpn_128"
        self.side, strides = (128, (2, 1, 2, 1, 2)) if large else (28, (2, 1, 2))

        def layers(width: int, bias: bool) -> list[nn.Module]:
            last = nn.Conv2d(width, 64, 16, bias=bias) if large else nn.Linear(49 * width, 64, bias)
            return [*(nn.Conv2d(width, hidden, 3, s, 1, bias=bias) for s in strides), last]

        first = nn.Conv2d(channels, hidden, 3, 1, 1, bias=large)
        self.lin: Any = nn.ModuleList([first, *layers(hidden, False), nn.Linear(64, 1, large)])
        self.res: Any = nn.ModuleList(layers(channels, True))

    @torch.no_grad()
    def fold(self) -> None:
        """Put the weights in the form that runs fastest."""
        for parameter in (*self.lin[0].parameters(), *self.res.parameters()):
            parameter *= self.beta
        self.lin[-1].weight /= self.beta
        if self.side == 128:
            self.lin[2], self.lin[4] = Winograd(self.lin[2], 64), Winograd(self.lin[4], 32)

    def _first_two(self, x: Tensor) -> Tensor:
        """lin.1(act(lin.0(x))), with the four pixels of each 2×2 block kept apart.

        lin.1 has stride 2, so it meets even rows with its middle tap and odd rows with the others.
        The largest activation is then never assembled, forwards or backwards.
        """
        first, second = self.lin[:2]
        padded, taps = functional.pad(x, (1, 1, 1, 1)), (slice(1, 2), slice(0, 3, 2))
        parts = []
        for row, column in ((0, 0), (0, 1), (1, 0), (1, 1)):
            z = functional.conv2d(padded[:, :, row:, column:], first.weight, first.bias, stride=2)
            h = functional.pad(functional.softplus(z), (column, 0, row, 0))
            parts.append(functional.conv2d(h, second.weight[:, :, taps[row], taps[column]]))
        return sum(parts[1:], parts[0])

    def forward(self, x: Tensor) -> Tensor:
        def resized(h: Tensor) -> Tensor:
            return functional.interpolate(x, h.shape[2:], mode="bilinear")

        def dense(layer: Any, image: Tensor) -> Tensor:
            return functional.linear(image.flatten(1), layer.weight.flatten(1), layer.bias)

        h = functional.softplus(self._first_two(x) + self.res[0](x))
        for lin, res in zip(self.lin[2:-2], self.res[1:-1], strict=True):
            h = functional.softplus(lin(h) + res(resized(h)))
        h = functional.softplus(dense(self.lin[-2], h) + dense(self.res[-1], resized(h)))
        return self.lin[-1](h)[:, 0] + self.alpha * x.square().sum(3).sum((1, 2))

    def proofs(self) -> dict[str, Check]:
        """Softplus is convex and rises, so non-negative weights keep every unit convex in x.

        Every unit is also Lipschitz, so only α‖x‖² grows quadratically.
        """
        negative = [f"lin.{i}" for i, layer in enumerate(self.lin) if i and layer.weight.min() < 0]
        convex, alpha = not negative and self.alpha >= 0, f"α = {self.alpha:g}"
        signs = f"{', '.join(negative)} has negative weights" if negative else alpha
        facts = {
            "gradient": (True, "f is derived from ψ by the chain rule"),
            "convex": (convex, "no weight from lin.1 on is negative" if convex else signs),
            "smooth": (True, "ψ is analytic"),
            "strongly_convex": (convex and self.alpha > 0, alpha),
            "slow_growth": (self.alpha < 0.5, f"ψ is Lipschitz but for α‖x‖², and {alpha}"),
        }
        return {
            name: Check(holds=holds, by="proof", detail=why) for name, (holds, why) in facts.items()
        }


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
    network = InputConvex(config)
    key = load_weights(network, content, options.weights_key, path)
    proofs = network.proofs()
    network.fold()
    options = options.with_defaults(
        kind="lpn",
        network_range=(0, 1),
        sigma=_SIGMA,
        tile=network.side,
        channels=config.params.in_dim,
    )
    provenance = {"source": config.model, **config.params.model_dump(), "weights_key": key}
    return export_module(network, options, name, provenance, proofs)
