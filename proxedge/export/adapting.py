"""A foreign network behind the call that every model has: `image`, or `noisy` and `sigma`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, compose

from proxedge.errors import ProxedgeError
from proxedge.export.conventions import Convention, Scalars
from proxedge.export.foreign import Answer, Foreign
from proxedge.export.graphs import empty_model, evaluate, flatten, reached
from proxedge.runtime.engine.rewriting import Writer
from proxedge.runtime.models.manifest import Manifest

Level = Literal["vector", "step", "column", "map", "channel"]
"""How a network takes its noise level: as `[batch]`, the same in whole numbers, `[batch, 1, 1, 1]`,
`[batch, 1, rows, columns]`, or that as the image's last channel."""


def _times(t: Writer, image: str, scalar: str | None) -> str:
    return image if scalar is None else t("Mul", image, t("Unsqueeze", scalar, [1, 2, 3]))


@dataclass(frozen=True)
class Adapted:
    """What surrounds the network is written once, as nodes. The reference runs those too."""

    network: Foreign
    convention: Convention | None = None
    level: Level = "vector"
    residual: bool = False
    """Whether a denoiser returns the noise, which is then taken from its image."""

    @property
    def ports(self) -> list[str]:
        return ["noisy", "sigma"] if self.convention else ["image"]

    def _before(self) -> tuple[onnx.ModelProto, list[str], Scalars]:
        """A graph that makes the network's arguments, their names, and the scalars."""
        proto = empty_model(self.ports)
        if self.convention is None:
            return proto, self.ports, Scalars("")
        t = Writer(proto.graph, "before")
        scalars = self.convention.scalars(t, "sigma")
        image, time = _times(t, "noisy", scalars.shrink), scalars.time
        if self.level == "step":
            time = t("Cast", t("Round", time), to=TensorProto.INT64)
        elif self.level != "vector":
            time = t("Unsqueeze", time, [1, 2, 3])
        if self.level in ("map", "channel"):
            time = t("Expand", time, t("Shape", image, start=2))
        names = [t("Concat", image, time, axis=1)] if self.level == "channel" else [image, time]
        return proto, names, scalars

    def _arguments(self, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The network's arguments, and the shrink, skip and gain as columns."""
        proto, names, scalars = self._before()
        values = dict(zip(self.ports, inputs, strict=True))
        if wanted := [name for name in (*names, *scalars[1:]) if name and name not in values]:
            values |= evaluate(proto, inputs, wanted)
        factors = [
            np.reshape(values[name] if name else np.float32(usual), (-1, 1, 1, 1))
            for name, usual in zip(scalars[1:], (1, 0, 1), strict=True)
        ]
        return [values[name] for name in names], factors

    def answer(self, inputs: Sequence[np.ndarray]) -> Answer:
        arguments, (_, skip, gain) = self._arguments(inputs)
        answer = self.network.answer(arguments)
        if self.residual:
            return Answer([inputs[0] - answer.outputs[0]], answer.route)
        if self.convention is None:
            return answer
        noisy, raw = inputs[0], answer.outputs[0]
        batch, channels, *sides = noisy.shape
        if raw.shape not in (noisy.shape, (batch, 2 * channels, *sides)):
            raise ValueError(f"it returns shape {list(raw.shape)}")
        # A second half is a learned variance.
        return Answer([skip * noisy + gain * raw[:, :channels]], answer.route)

    def pull_back(
        self, inputs: Sequence[np.ndarray], output: int, cotangent: np.ndarray
    ) -> np.ndarray:
        arguments, (shrink, skip, gain) = self._arguments(inputs)
        if self.convention is None:
            return self.network.pull_back(arguments, output, cotangent)
        channels, full = (
            cotangent.shape[1],
            np.zeros_like(self.network.answer(arguments).outputs[0]),
        )
        full[:, :channels] = gain * cotangent
        return skip * cotangent + shrink * self.network.pull_back(arguments, 0, full)[:, :channels]

    def graph(
        self, example: Sequence[np.ndarray], manifest: Manifest
    ) -> tuple[onnx.ModelProto, list[str]]:
        """The whole graph, as yet with no output ports, and the names of its answers."""
        arguments, _ = self._arguments(example)
        own = self.network.graph(arguments, manifest)
        flatten(own, arguments)
        inner = compose.add_prefix_graph(own.graph, "net.", inplace=True)
        proto, names, scalars = self._before()
        t = Writer(proto.graph, "after")
        for port, name, what in zip(inner.input, names, ("image", "noise level"), strict=False):
            if inner.output[0].name not in reached(inner, port.name):
                raise ProxedgeError(
                    f"The network's answer does not depend on its {what}. Use it in the forward "
                    "pass, or export the network as another --kind, with --sigma if it takes no "
                    "noise level."
                )
            t.call(port.name, name)
        proto.graph.node.extend(inner.node)
        proto.graph.initializer.extend(inner.initializer)
        answers = [port.name for port in inner.output]
        if self.residual:
            return proto, [t("Sub", self.ports[0], answers[0])]
        if self.convention is None:
            return proto, answers
        clean = answers[0]
        if self.network.answer(arguments).outputs[0].shape != example[0].shape:
            clean = t("Slice", clean, [0], [manifest.channels], [1])
        clean = _times(t, clean, scalars.gain)
        return proto, [t("Add", _times(t, "noisy", scalars.skip), clean) if scalars.skip else clean]
