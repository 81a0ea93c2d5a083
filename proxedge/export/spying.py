"""Watching a forward pass, and then showing `torch.export` a form of it that it can follow."""

import traceback
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from proxedge.errors import ProxedgeError
from proxedge.export.foreign import place
from proxedge.export.graphs import PULL_BACK

_READS = {"__bool__", "__float__", "__int__", "__index__", "__array__", "item", "tolist", "numpy"}
_READS |= {"equal", "allclose", "is_nonzero"}
_LIKE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor"}
_CASTS = {"type_as", "to", "expand_as", "view_as"}


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _caller() -> str:
    return place(traceback.walk_stack(None))


@dataclass(frozen=True)
class Gradient:
    """A call of autograd: the `result` is the slope of `terms` in `x`."""

    terms: Tensor
    x: Tensor
    result: Tensor
    cotangents: list[Tensor]

    @property
    def is_of_sum(self) -> bool:
        return all(bool((cotangent == 1).all()) for cotangent in self.cotangents)


class _Mode(TorchFunctionMode):
    """Notes each gradient of a sum, since that may be an LPN's ∇ψ."""

    def __init__(self) -> None:
        super().__init__()
        self.gradients: list[Gradient] = []
        self._terms = WeakIdKeyDictionary()

    def _note(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        if getattr(func, "__name__", "") == "sum" and result.ndim == 0:
            self._terms[result] = args[0]
        elif func is torch.autograd.grad:
            (y, *_), (x, *_) = args[:2]
            cotangents = list(_tensors(kwargs.get("grad_outputs")))
            self.gradients.append(Gradient(self._terms.get(y, y), x, result[0], cotangents))


class Spy(_Mode):
    """Records the route, and what Python reads from tensors. It may not read the inputs' values:
    a graph would keep what it saw, and the branch that it took, for every later image."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.route: list[str] = []
        self.reads: dict[str, list[Any]] = defaultdict(list)
        self._varying = WeakIdKeyDictionary(dict.fromkeys(inputs, True))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        used = () if name in _LIKE else args[:1] if name in _CASTS else (*args, *kwargs.values())
        varies = any(x in self._varying for x in _tensors(used))
        if name in _READS:
            if varies:
                raise ProxedgeError(
                    f"The network turns a tensor into a Python value ({name.strip('_')}) in "
                    f"{_caller()}, which a graph would freeze. Use tensor operations, such as "
                    "torch.where in place of `if`."
                )
            value = func(args[0].detach(), *args[1:], **kwargs)
            self.reads[_caller()].append(value)
            return value
        result = func(*args, **kwargs)
        self._note(func, args, kwargs, result)
        if varies:
            made = list(_tensors(args[0] if name == "__setitem__" else result))
            self._varying.update(dict.fromkeys(made, True))
            pads = name == "pad" and any(args[1] if args[1:] else kwargs["pad"])
            self.route += [f"{name} {pads}"] if made else []
        return result


class Replay(_Mode):
    """Gives Python the values that a `Spy` saw it read, and puts a node in autograd's place."""

    def __init__(self, reads: dict[str, list[Any]]) -> None:
        super().__init__()
        self._reads = {where: list(values) for where, values in reads.items()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _READS and (values := self._reads.get(_caller())):
            return values.pop(0)
        if name in ("requires_grad_", "_set_grad_enabled"):
            return args[0]
        if name == "__get__" and func.__self__ is Tensor.data:
            return args[0].detach()
        if name == "__set__" and func.__self__ in (Tensor.requires_grad, Tensor.data):
            return None  # a weight that is clipped in place was clipped when the `Spy` watched
        if func is torch.autograd.grad:
            result = tuple(_pulled_back(args[0], x, kwargs.get("grad_outputs")) for x in args[1])
        else:
            result = func(*args, **kwargs)
        self._note(func, args, kwargs, result)
        return result


def _pulled_back(outputs: tuple[Tensor, ...], x: Tensor, cotangents: Any) -> Tensor:
    given = list(_tensors(cotangents)) or [torch.ones_like(y) for y in outputs]
    parts = [
        torch.onnx.ops.symbolic(
            f"proxedge::{PULL_BACK}", (y, x, g), dtype=x.dtype, shape=x.shape, version=1
        )
        for y, g in zip(outputs, given, strict=True)
    ]
    return sum(parts[1:], parts[0])
