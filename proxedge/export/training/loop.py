"""One seeded, resumable training loop for every kind of model."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from proxedge.errors import DeviceError, DivergenceError, ProxedgeError
from proxedge.export.training.checkpoints import Checkpoint
from proxedge.export.training.icnn import TrainedInputConvex
from proxedge.export.training.losses import SIGMA_RANGE, diffusion_loss, lpn_loss, refiner_loss
from proxedge.export.training.patches import Examples, Patches
from proxedge.export.training.recipes import Recipe

_VALIDATION_PATCHES = 64


def _torch_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise DeviceError(f"Cannot train on '{name}'. Choose auto, cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError(
            "PyTorch finds no CUDA device. Install a CUDA build of torch, or use --device cpu."
        )
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Trainer:
    """Adam with a cosine schedule, and a running average of the weights.

    A step's batch depends only on the seed and the step's number, so a resumed run on the same
    machine ends with the same weights as an unbroken one.
    """

    def __init__(
        self,
        recipe: Recipe,
        training: Sequence[Any],
        validation: Sequence[Any],
        device: str,
    ) -> None:
        self.recipe, self.device, self.step = recipe, _torch_device(device), 0
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            self.network: Any = recipe.new_network().to(self.device)
        for parameter in self.network.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self.optimiser = self._new_optimiser()
        self._take(training, validation)

    def _new_optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.99), fused=True)

    def _take(self, training: Sequence[Any], validation: Sequence[Any]) -> None:
        """Keep what batches are drawn from: stacks of images, or groups of a refiner's examples."""
        source, side = Examples if self.recipe.kind == "refiner" else Patches, self.recipe.patch
        self.training, self.validation = source(training, side), source(validation, side)

    def _batch(
        self, patches: Patches | Examples, count: int, key: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Clean patches and unit noise, or a refiner's channels and what is wanted of them."""
        rng = np.random.default_rng(key)
        clean = patches.draw(count, rng)
        if isinstance(patches, Examples):
            channels = torch.from_numpy(clean).to(self.device)
            return channels[:, :-2].contiguous(memory_format=torch.channels_last), channels[:, -2:]
        noise = rng.standard_normal(clean.shape, np.float32)
        return torch.from_numpy(clean).to(self.device), torch.from_numpy(noise).to(self.device)

    def run(self) -> Iterator[float]:
        """Take the steps that are left, yielding each one's loss."""
        recipe = self.recipe
        while self.step < recipe.steps:
            fraction = self.step / recipe.steps
            schedule = min(1, (self.step + 1) / 50) * (1 + math.cos(math.pi * fraction)) / 2
            self.optimiser.param_groups[0]["lr"] = recipe.learning_rate * schedule
            with torch.autocast(self.device.type, torch.bfloat16, enabled=recipe.bfloat16):
                loss = self._next_loss(fraction)
            if not loss.isfinite():
                raise DivergenceError(
                    f"Training diverged at step {self.step}. Lower --learning-rate."
                )
            self.optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
            self.optimiser.step()
            if isinstance(self.network, TrainedInputConvex):
                self.network.keep_convex()
            self.step += 1
            share = max(0.002, min(1, 20 / self.step))
            for mean, new in zip(self.average.parameters(), self.network.parameters(), strict=True):
                mean.lerp_(new.detach(), share)
            yield loss.item()

    def _next_loss(self, fraction: float) -> Tensor:
        """That of this step's batch, when this `fraction` of the steps is done."""
        key = [self.recipe.seed, self.step]
        images, companion = self._batch(self.training, self.recipe.batch, key)
        match self.recipe.kind:
            case "lpn":
                return lpn_loss(
                    self.network(images + self.recipe.sigma * companion) - images, fraction
                )
            case "diffusion":
                return diffusion_loss(self.network, images, companion)
            case "refiner":
                return refiner_loss(self.network(images).float(), companion)

    @torch.no_grad()
    def validate(self) -> float:
        """In dB, on fixed patches of the validation subjects: the PSNR of denoising with peak 1, or
        what a refiner adds to the solver's."""
        if self.recipe.kind == "refiner":
            channels, wanted = self._batch(self.validation, 2 * _VALIDATION_PATCHES, [0, 0, 1])
            before, weight = wanted.unbind(1)
            errors = before, before - self.average(channels)[:, 0]
            solved, refined = ((weight * error).square().mean().item() for error in errors)
            return 10 * math.log10(solved / refined)
        clean, noise = self._batch(self.validation, _VALIDATION_PATCHES, [0, 0, 1])
        sigma = torch.full((len(clean),), self.recipe.sigma, device=self.device)
        level = () if self.recipe.kind == "lpn" else (sigma,)
        error = self.average(clean + self.recipe.sigma * noise, *level) - clean
        return -10 * math.log10(error.square().mean().item())

    def state(self) -> dict[str, Any]:
        """The checkpoint's content. A finished run keeps the averaged weights alone."""
        state: dict[str, Any] = {"recipe": self.recipe.stored(), "step": self.step}
        state["weights"] = self.average.state_dict()
        if self.recipe.kind == "diffusion":
            state["sigma_range"] = SIGMA_RANGE
        if self.step < self.recipe.steps:
            state["resume"] = self.network.state_dict(), self.optimiser.state_dict()
        return state

    def restore(self, state: Checkpoint) -> None:
        """Go on from `state()`."""
        self.start_from(state["weights"])
        self.step = state["step"]
        if "resume" in state:
            self.network.load_state_dict(state["resume"][0])
            self.optimiser.load_state_dict(state["resume"][1])

    def start_from(self, weights: dict[str, Tensor]) -> None:
        try:
            if self.recipe.kind == "refiner" and (
                weights["head.weight"].shape[1] < self.network.head.in_channels
            ):  # they are a diffusion model's, or those of a refiner without rounds
                weights = self.network.with_layers_of(weights)
            self.network.load_state_dict(weights)
        except RuntimeError as error:
            raise ProxedgeError(
                "The checkpoint to start from holds another network. Give the --network, --width, "
                "--patch, --channels and --rounds that it was trained with."
            ) from error
        self.average.load_state_dict(weights)
