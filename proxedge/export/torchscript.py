"""Running TorchScript one operation at a time, since `torch.export` follows only Python."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name) for name in ("mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")
    },
    **dict.fromkeys(["floordiv", "floor_divide"], operator.floordiv),
    **dict.fromkeys(["Int", "ScalarImplicit", "detach"], lambda n: n),
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "div": lambda a, b, rounding=None: a // b if rounding else a / b,
    "remainder": operator.mod,
    "slice": lambda items, start, end, step: items[start:end:step],
}
"""TorchScript's own forms of these would fix a free size to its value on the example."""

_ON_ANYTHING: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["ListConstruct", "TupleConstruct"], lambda *items: list(items)),
    **dict.fromkeys(["ListUnpack", "TupleUnpack", "NumToTensor", "unchecked_cast"], lambda x: x),
    **dict.fromkeys(["__getitem__", "TupleIndex"], operator.getitem),
    **dict.fromkeys(["Uninitialized", "warn"], lambda *_: None),
    "size": lambda x, axis=None: list(x.shape) if axis is None else x.shape[axis],
    "dim": lambda x: x.ndim,
    "len": len,
    "list": list,
    "append": lambda items, item: items.append(item) or items,
    "format": lambda text, *values: text.format(*values),
    "dtype": operator.attrgetter("dtype"),
    "device": operator.attrgetter("device"),
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": operator.not_,
    "_convolution": lambda *given: torch.ops.aten.convolution(*given[:9]),
}


def _called(node: Any, given: list[Any]) -> Any:
    space, _, name = node.kind().partition("::")
    if name == "Constant":
        value = node.output().toIValue()
        is_size = isinstance(value, Tensor) and value.ndim == 0
        return value.item() if is_size else value
    if name == "RaiseException":
        raise ValueError(given[0])
    if name in _ON_ANYTHING:
        return _ON_ANYTHING[name](*given)
    if name in _ON_SIZES and not any(isinstance(value, Tensor) for value in given):
        return _ON_SIZES[name](*given)
    declared = list(zip(torch._C.parse_schema(node.schema()).arguments, given, strict=True))
    ordered = [value for argument, value in declared if not argument.kwarg_only]
    named = {argument.name: value for argument, value in declared if argument.kwarg_only}
    return getattr(getattr(torch.ops, space), name)(*ordered, **named)


def _run(block: Any, inputs: list[Any], values: dict[int, Any]) -> list[Any]:
    def keep(ports: Any, results: list[Any]) -> None:
        values.update(zip((port.unique() for port in ports), results, strict=False))

    keep(block.inputs(), inputs)
    for node in block.nodes():
        if node.kind() == "prim::Constant":
            continue
        given, blocks = [values[port.unique()] for port in node.inputs()], list(node.blocks())
        if node.kind() == "prim::If":
            results = _run(blocks[0 if given[0] else 1], [], values)
        elif node.kind() == "prim::Loop":
            most, goes_on, *results = given
            for turn in range(most):
                if not goes_on:
                    break
                goes_on, *results = _run(blocks[0], [turn, *results], values)
        else:
            result = _called(node, given)
            is_several = node.outputsSize() > 1 or node.kind().endswith("Unpack")
            results = list(result) if is_several else [result]
        keep(node.outputs(), results)
    return [values[port.unique()] for port in block.outputs()]


class Interpreted(nn.Module):
    def __init__(self, script: Any) -> None:
        super().__init__()
        graph = torch.jit.freeze(script, optimize_numerics=False).graph
        declared = script.forward.schema.arguments[1:]
        constants = graph.findAllNodes("prim::Constant")
        known = {node.output().unique(): _called(node, []) for node in constants}
        self.arguments = [argument.name for argument in declared]
        self.defaults = [argument.default_value for argument in declared]
        self.run = lambda inputs: _run(graph, [None, *inputs], dict(known))[0]

    def forward(self, *inputs: Tensor) -> Any:
        if len(inputs) > len(self.arguments):
            raise TypeError(f"it takes only {' and '.join(self.arguments)}")
        return self.run([*inputs, *self.defaults[len(inputs) :]])
