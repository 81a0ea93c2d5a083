"""Training a refiner through its rounds, and so through the scanner's own operator."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from proxedge.export.training.loop import Trainer
from proxedge.export.training.losses import rounds_loss
from proxedge.export.training.soap import Soap
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.rounds import (
    Example,
    Padded,
    first_state,
    progress_of,
    round_step,
    rounds_for,
)

_VALIDATED = 16


class _Gram(torch.autograd.Function):
    """G is its own adjoint, so its gradient is one more product. Operators run on the host."""

    @staticmethod
    def forward(context: Any, x: Tensor, operators: Sequence[Operator]) -> Tensor:
        context.operators = operators
        images = zip(operators, x.detach().cpu().numpy(), strict=True)
        products = [one.gram(image[None])[0] * (1 / one.norm) for one, image in images]
        return torch.from_numpy(np.stack(products, dtype=np.float32)).to(x.device)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return _Gram.apply(cotangent, context.operators), None


@dataclass(frozen=True)
class _Operators:
    """As much of an `Operator` as a round needs, for a batch in which each image has its own."""

    each: Sequence[Operator]
    norm: float = 1.0

    def gram(self, x: Tensor) -> Tensor:
        return _Gram.apply(x, self.each)


def through_rounds(
    network: Callable[[Tensor], Tensor], batch: Sequence[Example], rounds: int, device: torch.device
) -> tuple[list[Tensor], Tensor]:
    """Each round's images, and the last one's sides."""
    names = ("start", "direct", "target", "level", "sampling")
    first = first_state(*(np.stack([getattr(one, name) for one in batch]) for name in names))
    state = {name: torch.tensor(value, device=device) for name, value in first.items()}
    operators: Any = _Operators([one.operator for one in batch])
    images = []
    for progress in progress_of(rounds_for(rounds, batch[0].sampling)):
        state["progress"] = torch.full_like(state["progress"], progress)
        state |= round_step(operators, network, torch.cat, **state)
        images.append(state["x"])
        sides = state.pop("sides")
    return images, sides


def _turned(network: nn.Module, flips: list[int], swaps: bool, channels: Tensor) -> Tensor:
    """The network's answer to a mirrored or transposed image, turned back."""
    if swaps:
        return _turned(network, flips, False, channels.mT).mT
    return network(channels.flip(flips)).flip(flips)


class RoundTrainer(Trainer):
    """A batch has examples of one shape and number of rounds, from any protocols."""

    def _new_optimiser(self) -> torch.optim.Optimizer:
        return Soap(self.network.parameters())

    def _take(self, training: Sequence[Example], validation: Sequence[Example]) -> None:
        self._examples = list(training)
        self._held_out = validation[:: math.ceil(len(validation) / _VALIDATED)]
        self._alike: dict[tuple[int, ...], list[Example]] = defaultdict(list)
        for one in training:
            self._alike[self._kind_of(one)].append(one)

    def _kind_of(self, one: Example) -> tuple[int, ...]:
        return rounds_for(self.recipe.rounds or 0, one.sampling), *one.start.shape

    def _run(
        self, network: Callable[[Tensor], Tensor], batch: Sequence[Example]
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """Each round's errors, the last one's sides, and each pixel's weight."""
        assert self.recipe.rounds
        padded = Padded(network, self.network.multiple, torch.cat)
        images, sides = through_rounds(padded, batch, self.recipe.rounds, self.device)
        truth, weight = (
            torch.tensor(np.stack([getattr(one, name) for one in batch]), device=self.device)
            for name in ("truth", "weight")
        )
        return [image - truth for image in images], sides, weight

    def _next_loss(self, fraction: float) -> Tensor:
        rng = np.random.default_rng([self.recipe.seed, self.step])
        alike = self._alike[self._kind_of(self._examples[rng.integers(len(self._examples))])]
        count = max(1, round(self.recipe.batch * self.recipe.patch**2 / alike[0].start.size))
        batch = [alike[index] for index in rng.integers(len(alike), size=count)]
        flips = [axis for axis in (2, 3) if rng.random() < 0.5]
        network = partial(_turned, self.network, flips, rng.random() < 0.5)
        return rounds_loss(*self._run(network, batch))

    @torch.no_grad()
    def validate(self) -> float:
        """In dB, what the rounds add to the images that they start from."""
        gains = []
        for one in self._held_out:
            errors, _, weight = self._run(self.average, [one])
            before = float(np.mean(one.weight * (one.start - one.truth) ** 2))
            after = (weight * errors[-1].square()).mean().item()
            gains.append(10 * math.log10((before + 1e-12) / (after + 1e-12)))
        return float(np.mean(gains))
