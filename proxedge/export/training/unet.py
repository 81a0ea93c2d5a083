"""A small U-Net: the diffusion denoiser, and the refiner."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxedge.runtime.models.manifest import REFINER_CHANNELS


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu())


class Levels(nn.Module):
    """Three levels, the first at half the image's size. Sides must be multiples of `multiple`.

    It uses only what the CPU provider keeps in its blocked layout: convolutions on multiples of 16
    channels, ReLU, sums and nearest-neighbour upsampling. That is why a noise level enters as a
    channel, and why there is no normalisation layer.
    """

    multiple = 8

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        top, middle, bottom = width, 3 * width // 2, 3 * width
        self.head = nn.Conv2d(inputs, top, 4, stride=2, padding=1)
        self.top_down, self.top_up = _Block(top), _Block(top)
        self.middle_down = nn.Sequential(nn.Conv2d(top, middle, 2, stride=2), _Block(middle))
        self.middle_up = nn.Sequential(_Block(middle), nn.Conv2d(middle, top, 1))
        self.bottom = nn.Sequential(
            nn.Conv2d(middle, bottom, 2, stride=2),
            _Block(bottom),
            _Block(bottom),
            nn.Conv2d(bottom, middle, 1),
        )
        self.tail = nn.Conv2d(top, 4 * outputs, 3, padding=1)
        nn.init.zeros_(self.tail.weight)

    def through(self, features: Tensor) -> Tensor:
        top = self.top_down(self.head(features))
        middle = self.middle_down(top)
        middle = middle + functional.interpolate(self.bottom(middle), scale_factor=2.0)
        top = top + functional.interpolate(self.middle_up(middle), scale_factor=2.0)
        return functional.pixel_shuffle(self.tail(self.top_up(top)), 2)


class RefinerNet(Levels):
    """The channels of `refining.network_inputs` → a correction, and the logarithms of two sides."""

    def __init__(self, width: int = 32) -> None:
        super().__init__(REFINER_CHANNELS, 3, width)
        self.gains: Tensor  # corrections at edges are large, and would be learnt slowly
        self.register_buffer("gains", torch.tensor([4.0, 1, 1])[:, None, None], persistent=False)

    def forward(self, channels: Tensor) -> Tensor:
        return self.gains * self.through(channels)

    def with_layers_of(self, denoiser: dict[str, Tensor]) -> dict[str, Tensor]:
        """A `UNet`'s weights as its own. The image, its detail and its noise keep their filters."""
        own = self.state_dict()
        head = torch.zeros_like(own["head.weight"])
        head[:, [0, 1, 4]] = denoiser["head.weight"].to(head.device)
        return denoiser | {"head.weight": head} | {n: own[n] for n in ("tail.weight", "tail.bias")}


class UNet(Levels):
    """`(noisy, sigma) → clean`, for images `[batch, channels, rows, columns]` on the working scale.

    Skip and output weights are those of Karras et al. (2022).
    """

    mean, spread = 0.25, 0.25

    def __init__(self, channels: int = 1, width: int = 32) -> None:
        super().__init__(2 * channels + 1, channels, width)
        taps = torch.tensor([0.25, 0.5, 0.25])
        self.high_pass: Tensor
        high_pass = functional.pad(torch.ones(1, 1), (1, 1, 1, 1)) - torch.outer(taps, taps)
        self.register_buffer("high_pass", high_pass.repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        sigma = sigma[:, None, None, None]
        total = (sigma**2 + self.spread**2).rsqrt()
        centred = noisy - self.mean
        # Faint noise is lost beside the image itself, so its fine detail gets a channel too.
        with torch.autocast(noisy.device.type, enabled=False):
            detail = functional.conv2d(noisy, self.high_pass, padding=1, groups=len(self.high_pass))
        level = (sigma.log() / 2 + 1.7).expand_as(noisy[:, :1])
        features = torch.cat([centred * total, detail * (sigma**2 + 1e-4).rsqrt(), level], 1)
        residual = self.through(features)
        weight = self.spread * total
        return self.mean + weight**2 * centred + sigma * weight * residual
