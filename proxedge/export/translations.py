"""From a module to ONNX by way of `torch.export`, with proxedge's own form of a few operations."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import opset18 as op
from torch import Tensor, nn

from proxedge.export.foreign import ShapeError, explained
from proxedge.runtime.engine.tracing import OPSET

_FRAME = re.compile(r'File "([^"<]+)", line (\d+)')
_NOT_THE_AUTHORS = (Path(torch.__file__).parent, Path(__file__).parent)


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """With no switch to the identity, which would count as a kink."""
    if beta == 1:
        return op.Softplus(x)
    factor = op.CastLike(beta, x)
    return op.Div(op.Softplus(op.Mul(x, factor)), factor)


def _mish(x: Any) -> Any:
    return op.Mul(x, op.Tanh(op.Softplus(x)))


def _squeeze(x: Any, dim: int) -> Any:
    """PyTorch leaves alone an axis whose length is not 1."""
    return op.Squeeze(x, [dim]) if len(x.shape) and x.shape[dim] == 1 else op.Identity(x)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """For inputs with any number of axes."""
    rank = len(key.shape)
    if scale is None:
        factor = op.Reciprocal(op.Sqrt(op.CastLike(op.Shape(query, start=-1), query)))
    else:
        factor = op.CastLike(scale, query)
    keys = op.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = op.MatMul(op.Mul(query, factor), keys)
    barred = op.CastLike(float("-inf"), query)
    if is_causal:
        scores = op.Add(scores, op.Trilu(op.Expand(barred, op.Shape(scores, start=-2)), 1))
    elif attn_mask is not None and attn_mask.dtype == onnx.TensorProto.BOOL:
        scores = op.Add(scores, op.Where(attn_mask, op.CastLike(0.0, query), barred))
    elif attn_mask is not None:
        scores = op.Add(scores, attn_mask)
    return op.MatMul(op.Softmax(scores, axis=-1), value)


_OWN: dict[Any, Any] = {
    torch.ops.aten.softplus.default: _softplus,
    torch.ops.aten.squeeze.dim: _squeeze,
    torch.ops.aten.mish.default: _mish,
    torch.ops.aten.scaled_dot_product_attention.default: _attention,
}


def _place(stack: str, module: str) -> str:
    """Such as `body.3 (unet.py:41)`. The module's path starts inside the wrapper."""
    frames = [(Path(file), line) for file, line in _FRAME.findall(stack)]
    own = [f"({file.name}:{n})" for file, n in frames if not {*file.parents} & {*_NOT_THE_AUTHORS}]
    return " ".join([module.partition(".")[2] or "its forward", *own[-1:]])


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter logs, warns and prints whole graphs. Its failures are raised too."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _untranslatable(program: torch.export.ExportedProgram, error: BaseException) -> ShapeError:
    named = []
    while error.__cause__:
        named += re.findall(r"(?:aten|prims)[.:]+(\w+)", str(error))[:1]
        error = error.__cause__
    named += re.findall(r"(?:aten|prims)[.:]+(\w+)", str(error))[:1]
    what = f"an operation ({str(error).partition(chr(10))[0][:200]})"
    if named:
        what = named[-1]
        for node in program.graph.nodes:
            if named[-1].strip("_") in str(node.target):
                *_, (module, _) = node.meta.get("nn_module_stack", {"": ("", "")}).values()
                what = f"{named[-1]}, at {_place(node.meta.get('stack_trace') or '', module)}"
                break
    return ShapeError(f"ONNX has no equivalent of {what}. Write that part with other operations.")


def translated(module: nn.Module, inputs: tuple[Tensor, ...], free: list[int]) -> onnx.ModelProto:
    """The graph of `module(*inputs)`, in which the axes `free` may have any length."""
    axes = [
        {a: torch.export.Dim.AUTO for a in free if a < x.ndim and x.shape[a] > 1} for x in inputs
    ]
    with quietly(), torch.no_grad():
        with explained("torch.export cannot follow the network", "Rewrite that part.", ShapeError):
            program = torch.export.export(module, (inputs,), dynamic_shapes=(tuple(axes),))
        (image,) = program.graph.find_nodes(op="placeholder")[-len(inputs) :][:1]
        if any(isinstance(image.meta["val"].shape[axis], int) for axis in free):
            raise ShapeError(
                "The network's code works for one image size only. Give that size with --tile."
            )
        try:
            exported = torch.onnx.export(
                program, opset_version=OPSET, custom_translation_table=_OWN, verbose=False
            )
        except Exception as error:
            raise _untranslatable(program, error) from error
    assert exported is not None
    proto = exported.model_proto
    for node in proto.graph.node:
        notes = {entry.key.rpartition(".")[2]: entry.value for entry in node.metadata_props}
        scopes = re.findall(r"'([^']*)'", notes.get("name_scopes", ""))
        node.doc_string = _place(notes.get("stack_trace", ""), scopes[-2] if scopes[1:] else "")
    return proto
