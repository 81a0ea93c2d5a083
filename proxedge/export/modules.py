"""An `nn.Module` as a foreign network."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from proxedge.export.foreign import Answer, Hints
from proxedge.export.spying import Gradient, Replay, Spy
from proxedge.export.translations import translated
from proxedge.runtime.models.manifest import Manifest

_SIZE_NAMES = (
    "img_size",
    "image_size",
    "img_resolution",
    "resolution",
    "sample_size",
    "input_size",
)


def _hints(module: nn.Module) -> Hints:
    sizes = []
    for part in module.modules():
        for name in _SIZE_NAMES:
            match vars(part).get(name):
                case int(side):
                    sizes.append((side, side))
                case [*_, int(rows), int(columns)]:
                    sizes.append((rows, columns))
    second = list(inspect.signature(module.forward).parameters)[1:2]
    return Hints(tuple(dict.fromkeys(sizes))[:4], second="".join(second))


def _outputs(answer: Any) -> list[Tensor]:
    answer = getattr(answer, "sample", answer)  # diffusers wraps it
    outputs = list(answer) if isinstance(answer, tuple | list) else [answer]
    for output in outputs:
        if not isinstance(output, Tensor):
            raise TypeError(f"it returns a {type(output).__name__}")
    return outputs


def _potential(gradient: Gradient) -> Tensor:
    return gradient.terms.reshape(gradient.x.shape[0], -1).sum(1)


class _Traceable(nn.Module):
    def __init__(self, network: nn.Module, spy: Spy, multiple: int, with_potential: bool) -> None:
        super().__init__()
        self.network, self.multiple, self.with_potential = network, multiple, with_potential
        self.replay = lambda: Replay(spy.reads)

    def forward(self, inputs: tuple[Tensor, ...]) -> list[Tensor]:
        image, *others = inputs
        if (step := self.multiple) > 1:  # this tells the tracer, which can then simplify sizes
            image = image.reshape(*image.shape[:2], *(n // step * step for n in image.shape[2:]))
        with self.replay() as replay:
            outputs = _outputs(self.network(image.clone(), *others))
        return [*outputs, _potential(replay.gradients[-1])] if self.with_potential else outputs


class Module:
    """If its answer is autograd's gradient of a sum over images, the terms are a second output."""

    name = "PyTorch"

    def __init__(self, module: nn.Module, hints: Hints | None = None) -> None:
        with suppress(NotImplementedError):  # an exported program's mode is fixed
            module.eval()
        self.module, self.hints = module.cpu().float(), hints or _hints(module)
        self.is_gradient = False
        for parameter in module.parameters():  # gradient checkpointing asks for their slopes
            parameter.requires_grad_(parameter.is_floating_point())

    def _watched(self, inputs: list[Tensor]) -> tuple[list[Tensor], Spy]:
        image = inputs[0].detach().clone()  # it may write to its input
        with torch.enable_grad(), Spy(inputs) as spy:
            outputs = _outputs(self.module(*inputs))
        self.is_gradient = False
        if spy.gradients and len(outputs) == 1:
            last = spy.gradients[-1]
            is_whole = last.terms.shape[:1] == image.shape[:1] and torch.equal(last.x, image)
            self.is_gradient = is_whole and last.is_of_sum and torch.equal(outputs[0], last.result)
        return [*outputs, _potential(last)] if self.is_gradient else outputs, spy

    def answer(self, arguments: Sequence[np.ndarray]) -> Answer:
        outputs, spy = self._watched([torch.tensor(x) for x in arguments])
        return Answer([x.detach().float().numpy() for x in outputs], tuple(spy.route))

    def pull_back(
        self, arguments: Sequence[np.ndarray], output: int, cotangent: np.ndarray
    ) -> np.ndarray:
        if self.is_gradient and output == 1:
            return self.answer(arguments).outputs[0] * cotangent.reshape(-1, 1, 1, 1)
        image, *others = map(torch.tensor, arguments)
        with torch.enable_grad():
            outputs, _ = self._watched([image.requires_grad_().clone(), *others])
            # Reentrant checkpointing works with `backward`, and not with `autograd.grad`.
            outputs[output].backward(torch.tensor(cotangent))
        self.module.zero_grad()
        return np.zeros_like(arguments[0]) if image.grad is None else image.grad.numpy()

    def graph(self, arguments: Sequence[np.ndarray], manifest: Manifest) -> onnx.ModelProto:
        _, spy = self._watched([torch.tensor(x) for x in arguments])
        free = ([] if manifest.batch else [0]) + ([] if manifest.tile else [2, 3])
        traceable = _Traceable(self.module, spy, manifest.multiple, self.is_gradient)
        return translated(traceable, tuple(map(torch.tensor, arguments)), free)
