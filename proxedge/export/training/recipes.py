"""What `proxedge train` is asked to build, and the network for it."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from proxedge.errors import ProxedgeError
from proxedge.export.training.icnn import MNIST_SIDE, TrainedInputConvex
from proxedge.export.training.lpn import FrameLPN
from proxedge.export.training.round_net import RoundNet
from proxedge.export.training.unet import RefinerNet, UNet
from proxedge.runtime.models.manifest import MOST_ROUNDS

_LARGEST = 512


@dataclass(frozen=True)
class Recipe:
    """Everything but the images that decides what training produces."""

    kind: Literal["lpn", "diffusion", "refiner"]
    steps: int
    batch: int
    learning_rate: float
    seed: int
    sigma: float
    """The noise that an LPN removes, and at which either kind is validated (working scale)."""
    bfloat16: bool
    network: Literal["frame", "icnn"] = "frame"
    """An LPN's."""
    width: int | None = None
    patch: int = 64
    channels: int = 1
    rounds: int | None = None
    """A refiner's, if it works in rounds."""

    def __post_init__(self) -> None:
        if self.network not in (("frame", "icnn") if self.kind == "lpn" else ("frame",)):
            raise ProxedgeError(
                "--network must be frame or icnn, and applies only to an lpn. Correct it, or "
                "leave it out."
            )
        if self.channels not in ((1,) if self.kind == "refiner" else (1, 3)):
            raise ProxedgeError(
                "--channels must be 1 for grey or 3 for colour, and a refiner takes only 1. "
                "Correct it."
            )
        if self.width is not None and not 2 <= self.width <= _LARGEST:
            raise ProxedgeError(f"Give a --width from 2 to {_LARGEST}.")
        if self.rounds is not None and not (
            self.kind == "refiner" and 0 < self.rounds <= MOST_ROUNDS
        ):
            raise ProxedgeError(
                f"--rounds must be from 1 to {MOST_ROUNDS}, and applies only to a refiner. "
                "Correct it, or leave it out."
            )
        is_mnist = (self.network, self.patch) == ("icnn", MNIST_SIDE)
        if not (is_mnist or (0 < self.patch <= _LARGEST and self.patch % 16 == 0)):
            raise ProxedgeError(f"Give a --patch that is a multiple of 16, up to {_LARGEST}.")

    def stored(self) -> dict[str, Any]:
        """As a checkpoint keeps it, without the settings that are at their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: x for field, x in values if x != field.default}

    def new_network(self) -> FrameLPN | TrainedInputConvex | UNet | RefinerNet | RoundNet:
        if self.kind == "refiner":
            return (RoundNet if self.rounds else RefinerNet)(self.width or 32)
        if self.kind == "diffusion":
            return UNet(self.channels, self.width or 32)
        if self.network == "icnn":
            return TrainedInputConvex(self.patch, self.channels, self.width or 64)
        return FrameLPN(self.sigma, self.channels, self.width or 64)
