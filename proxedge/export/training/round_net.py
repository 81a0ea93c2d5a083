"""The network of a refiner that works in rounds."""

import torch
from torch import Tensor
from torch.nn import functional

from proxedge.export.training.unet import Levels
from proxedge.runtime.models.manifest import MEMORY_CHANNELS

_SEEN, _ANSWERED = 12, 4
_LEAST = 1e-4
_PLACES = {3: [0, 1, 7], 8: [0, 1, 2, 3, 7, 8, 9, 10]}
"""Where a diffusion model's inputs are among this network's, and where a plain refiner's are."""


def _size(x: Tensor) -> Tensor:
    """Each image's root mean square, as a constant. The factor keeps squares within float16."""
    return (100 * x.detach()).square().mean((2, 3), keepdim=True).sqrt() / 100


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    return ((100 * a).square() + (100 * b).square()).sqrt() / 100


def _blurred(x: Tensor) -> Tensor:
    x = functional.pad(x, (1, 1, 1, 1), "replicate")
    x = x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]
    return (x[..., :-2] + 2 * x[..., 1:-1] + x[..., 2:]) / 16


class RoundNet(Levels):
    """The channels of `rounds.round_step` → the next image, its two sides, and the memory.

        x ← x + u·c + (½ + s)·g + t·h + m·(x − x_before)

    The U-Net gives c, s, t and m for each pixel, and the unit u follows the noise and the streaks.
    What it sees is scaled to be of order 1 at any dose. The last round has nothing to remember, so
    its memory holds the logarithms of the sides.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__(_SEEN + MEMORY_CHANNELS, _ANSWERED + MEMORY_CHANNELS, width)

    def forward(self, channels: Tensor) -> Tensor:
        *images, numbers, memory = channels.split([1] * 6 + [3, MEMORY_CHANNELS], 1)
        x, before, direct, step, second, across = images
        level, sampling, progress = numbers[:, :, :1, :1].detach().clamp_min(_LEAST).split(1, 1)
        removed, change = direct - x, x - before
        unexplained = _hypot(_size(step), torch.full_like(level, _LEAST))
        streaks = _hypot(_size(removed), unexplained)
        unit = 0.25 * level.sqrt() * streaks.sqrt() + 0.006
        fine = [
            (x - _blurred(x)) / (2 * unit),
            removed / streaks,
            step / unexplained,
            second / unexplained,
            change / (2 * unit),
            across / (2 * unit),
        ]
        sizes = torch.cat([level / 0.02, streaks / 0.03, unexplained / level, sampling / 0.3], 1)
        constants = torch.cat([sizes.log() / 2, 2 * progress - 1], 1) + torch.zeros_like(x)
        seen = torch.cat([4 * x - 1, torch.cat(fine, 1).clamp(-12, 12), constants, memory], 1)
        if self.training:
            seen = seen.contiguous(memory_format=torch.channels_last)
        answer = self.through(seen).float().contiguous()
        c, s, t, m, memory = answer.split([1] * _ANSWERED + [MEMORY_CHANNELS], 1)
        x = x + 4 * unit * c + (0.5 + 2 * s) * step + 2 * t * second + m * change
        memory = memory.clamp(-6, 6)
        return torch.cat([x, unit * memory[:, :2].exp(), memory], 1)

    def with_layers_of(self, other: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights of a diffusion model, or of a refiner without rounds, as its own."""
        own = self.state_dict()
        head = torch.zeros_like(own["head.weight"])
        inputs = other["head.weight"].to(head.device)
        head[:, _PLACES[inputs.shape[1]]] = inputs
        return other | {"head.weight": head} | {n: own[n] for n in ("tail.weight", "tail.bias")}
