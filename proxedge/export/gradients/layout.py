"""Gradients of operations that move, repeat or resample values.

Where an operation acts on each axis alone, applying it to an identity matrix gives its own matrix,
whatever its options. That is folded into a constant once the image's size is known.
"""

from collections.abc import Callable

import numpy as np

from proxedge.export.gradients.tape import Rule, Step, Tape, unsupported


def _reshape(t: Tape, s: Step) -> str:
    return t("Reshape", s.g, t("Shape", s.x))


def _transpose(t: Tape, s: Step) -> str:
    return t("Transpose", s.g, perm=np.argsort(s.get("perm")).tolist())


def _concat(t: Tape, s: Step) -> str:
    axis = s.get("axis")
    start: str | list[int] = [0]
    for before in s.node.input[: s.index]:
        start = t("Add", start, t.length(before, axis))
    return t("Slice", s.g, start, t("Add", start, t.length(s.x, axis)), [axis])


def _taken(t: Tape, s: Step, g: str, chosen: str, axis: int) -> str:
    """The adjoint of taking the positions `chosen` along an axis."""
    return t.along(g, t.one_hot(chosen, s.x, axis), axis, len(t.shapes[s.x]))


def _slice(t: Tape, s: Step) -> str:
    g, count = s.g, len(t.values[s.input(1)])
    axes = t.values[s.input(3)].tolist() if s.input(3) else range(count)
    steps = t.values[s.input(4)].tolist() if s.input(4) else [1] * count
    for i, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        start, end = (t("Gather", s.input(side), [i]) for side in (1, 2))
        everywhere = t.positions(s.x, axis)
        if step == 1:
            before = t("Shape", t("Slice", everywhere, [0], start))
            after = t("Sub", t("Sub", t.length(s.x, axis), before), t.length(s.y, axis))
            g = t("Pad", g, t("Concat", before, after, axis=0), "", [axis])
        else:
            g = _taken(t, s, g, t("Slice", everywhere, start, end, [0], [step]), axis)
    return g


def _gather(t: Tape, s: Step) -> str:
    axis, index = s.get("axis", 0) % len(t.shapes[s.x]), t.values[s.input(1)]
    if index.ndim > 1:
        raise unsupported(s.node, " with indices on several axes")
    chosen = t("Reshape", t("Gather", t.positions(s.x, axis), s.input(1)), [-1])
    return _taken(t, s, s.g if index.ndim else t("Unsqueeze", s.g, [axis]), chosen, axis)


def _gather_rows(t: Tape, s: Step) -> str:
    """Indexing with a list, which comes as a GatherND on the first axis."""
    if s.get("batch_dims") or t.values[s.input(1)].shape[1:] != (1,):
        raise unsupported(s.node, " with indices on several axes")
    return _taken(t, s, s.g, t("GatherND", t.positions(s.x, 0), s.input(1)), 0)


def _pad(t: Tape, s: Step) -> str:
    pads, mode = s.input(1), s.get("mode", b"constant")
    if mode == b"constant":
        return t("Pad", s.g, t("Neg", pads), "", s.input(3))
    g, rank = s.g, len(t.shapes[s.x])
    for axis in np.flatnonzero(t.values[pads].reshape(2, rank).any(0)).tolist():
        ends = t("Gather", pads, [axis, rank + axis])
        g = _taken(t, s, g, t("Pad", t.positions(s.x, axis), ends, mode=mode), axis)
    return g


def _separable(t: Tape, s: Step, on_rows: Callable[[str, int], str]) -> str:
    """`on_rows(image, axis)` does to an image's rows what the step does along `axis`."""
    if len(t.shapes[s.x]) != 4 or t.shapes[s.x][:2] != t.shapes[s.y][:2]:
        raise unsupported(s.node, " of anything but an image's rows and columns")
    g = s.g
    for axis in (2, 3):
        identity = t("Unsqueeze", t.one_hot(t.positions(s.x, axis), s.x, axis), [0, 1])
        g = t.along(g, t("Squeeze", on_rows(identity, axis), [0, 1]), axis, 4)
    return g


def _resize(t: Tape, s: Step) -> str:
    scales = t.values[s.input(2)].tolist() if s.input(2) else []
    if s.get("mode") == b"nearest" and scales == [1, 1, 2, 2]:
        return t("Mul", t("AveragePool", s.g, kernel_shape=[2, 2], strides=[2, 2]), 4.0)

    def on_rows(image: str, axis: int) -> str:
        if scales:
            return t("Resize", image, "", [1.0, 1.0, scales[axis], 1.0], **s.attributes)
        size = t("Concat", [1, 1], t.length(s.y, axis), t.length(s.x, axis), axis=0)
        return t("Resize", image, "", "", size, **s.attributes)

    return _separable(t, s, on_rows)


def _average_pool(t: Tape, s: Step) -> str:
    def on_rows(image: str, axis: int) -> str:
        pads = s.get("pads", [0] * 4)
        window = {
            "kernel_shape": [s.get("kernel_shape")[axis - 2], 1],
            "strides": [s.get("strides", [1, 1])[axis - 2], 1],
            "pads": [pads[axis - 2], 0, pads[axis], 0],
        }
        return t("AveragePool", image, **s.attributes | window)

    return _separable(t, s, on_rows)


def _depth_to_space(t: Tape, s: Step) -> str:
    """Torch's pixel shuffle, whose channels run (channel, row, column)."""
    block, channels = s.get("blocksize"), t.shapes[s.y][1]
    order = np.arange(block**2 * channels).reshape(block**2, channels).T.ravel()
    g = t("SpaceToDepth", s.g, blocksize=block)
    return t("Gather", g, order, axis=1) if channels > 1 and s.get("mode") == b"CRD" else g


RULES: dict[str, Rule] = {
    **dict.fromkeys(["Flatten", "Reshape", "Squeeze", "Unsqueeze"], _reshape),
    "AveragePool": _average_pool,
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Gather": _gather,
    "GatherND": _gather_rows,
    "Pad": _pad,
    "Resize": _resize,
    "Slice": _slice,
    "Split": lambda t, s: s.g,  # its outputs' cotangents come joined
    "Transpose": _transpose,
}
