"""How much of a device's memory a graph takes, from its own tensors."""

import math
from dataclasses import dataclass

from proxedge.runtime.engine.tracing import Recording

_SLACK = 3
"""The CUDA provider's arena never joins its blocks, and so takes up to 2.5 times what is alive."""


class OverBudgetError(MemoryError):
    def __init__(self, fits: int) -> None:
        super().__init__(f"The budget allows {fits} image(s) at a time.")
        self.fits = fits


def _sizes(recording: Recording) -> dict[str, int]:
    """The entries of each tensor. Those within a model are inferred, as far as they can be."""
    from onnx import TensorProto, helper, shape_inference

    outline, known = recording.outline(largest=1024), recording.graph.shapes
    outline.graph.value_info.extend(
        helper.make_tensor_value_info(name, TensorProto.UNDEFINED, x) for name, x in known.items()
    )
    inferred = shape_inference.infer_shapes(outline, data_prop=True).graph.value_info
    shapes = {x.name: [n.dim_value for n in x.type.tensor_type.shape.dim] for x in inferred}
    return {name: math.prod(shape) for name, shape in (shapes | known).items()}


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    constants: int
    working: int
    """The ports, and the most that is alive at one time. This grows with the batch."""
    largest: int
    """Of the tensors that are computed."""


def footprint(recording: Recording) -> Footprint:
    nodes, sizes = recording.graph.nodes, _sizes(recording)
    last_use = {name: index for index, node in enumerate(nodes) for name in node.input}
    alive: dict[str, int] = {}
    most = 0
    for index, node in enumerate(nodes):
        alive |= {name: sizes.get(name, 0) for name in node.output}
        most = max(most, sum(alive.values()))
        alive = {name: size for name, size in alive.items() if last_use.get(name, 0) > index}
    ports = sum(map(math.prod, [*recording.inputs.values(), *recording.outputs.values()]))
    largest = 4 * max(sizes.values(), default=1)
    return Footprint(recording.constant_bytes, 4 * (ports + _SLACK * most), largest)
