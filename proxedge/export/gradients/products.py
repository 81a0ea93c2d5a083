"""Gradients of convolutions and matrix products.

Weights are rearranged by nodes, which are folded when the model is loaded. So the file holds each
weight once.
"""

import itertools

from proxedge.export.gradients.tape import END, Rule, Step, Tape, unsupported

_WIDE = 16  # the channels that fill a vector register


def _cropped(t: Tape, s: Step, g: str, sides: list[int]) -> str:
    """g, whose `sides` may be longer than those of x."""
    if t.tiled and sides == list(t.shapes[s.x][2:]):
        return g
    axes = list(range(2, 2 + len(sides)))
    return t("Slice", g, [0] * len(axes), t("Shape", s.x, start=2), axes)


def _flipped(t: Tape, s: Step, last: list[int], step: int) -> str:
    """The filters with inputs and outputs swapped, and their taps read backwards from `last`."""
    swapped = t("Transpose", s.input(1), perm=[1, 0, 2, 3])
    return t("Slice", swapped, last, [-END, -END], [2, 3], [-step, -step])


def _by_phases(t: Tape, s: Step, step: int) -> str:
    """One plain convolution for each position in a `step` × `step` block of pixels.

    Each uses only the taps that reach its position, so nothing is multiplied by zero. On the CPU
    these stay in the blocked layout, which a transposed convolution cannot.
    """
    kernel, pads = t.shapes[s.input(1)][2:], s.get("pads", [0] * 4)
    # The most pixels that x may have beyond `step` for each of y's. Phases are cropped to fit.
    spare = [kernel[i] - pads[i] - pads[i + 2] - 1 for i in (0, 1)]
    if t.tiled:
        spare = [t.shapes[s.x][i] - step * t.shapes[s.y][i] for i in (2, 3)]
    extra = [max(0, -(-n // step)) for n in spare]
    phases = []
    for phase in itertools.product(range(step), repeat=2):
        ahead = [(phase[i] + pads[i]) // step for i in (0, 1)]
        behind = [(kernel[i] - 1 - phase[i] - pads[i]) // step for i in (0, 1)]
        last = [phase[i] + pads[i] + step * behind[i] for i in (0, 1)]
        margins = [*behind, ahead[0] + extra[0], ahead[1] + extra[1]]
        phases.append(t("Conv", s.g, _flipped(t, s, last, step), pads=margins))
    # DepthToSpace would interleave them too, at a third of the speed.
    rows = t(
        "Reshape",
        t("Concat", *phases, axis=3),
        t("Concat", [-1, step], t.length(phases[0], 3), axis=0),
    )
    shape = t("Mul", t("Shape", phases[0]), [1, 1, step, step])
    g = t("Reshape", t("Transpose", rows, perm=[0, 2, 1]), shape)
    return _cropped(t, s, g, [step * (t.shapes[s.y][i + 2] + extra[i]) for i in (0, 1)])


def _convolution(t: Tape, s: Step) -> str:
    if s.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID", b"SAME_UPPER"):
        raise unsupported(s.node, f" with padding {s.get('auto_pad').decode()}")
    kernel = t.shapes[s.input(1)][2:]
    count = len(kernel)
    strides, dilations = (s.get(name, [1] * count) for name in ("strides", "dilations"))
    reach = [d * (k - 1) for k, d in zip(kernel, dilations, strict=True)]
    pads = s.get("pads", [0] * 2 * count)
    if s.get("auto_pad") == b"SAME_UPPER":  # torch's padding="same", always at stride 1
        pads = [r // 2 for r in reach] + [r - r // 2 for r in reach]
    if count == 2 and s.get("group", 1) == 1 and t.shapes[s.x][1] >= _WIDE:
        margins = [r - p for r, p in zip(2 * reach, pads, strict=True)]
        # Margins are multiplied like pixels, so they must be narrow beside y.
        if strides == [1, 1] and min(margins) >= 0 and 2 * max(margins) < min(t.shapes[s.y][2:]):
            return t("Conv", s.g, _flipped(t, s, [-1, -1], 1), pads=margins, dilations=dilations)
        if strides[0] == strides[1] > 1 and dilations == [1, 1] and min(margins) >= strides[0] - 1:
            return _by_phases(t, s, strides[0])
    options = {"strides": strides, "dilations": dilations, "group": s.get("group", 1)}
    slack = [stride - 1 for stride in strides]  # the pixels that the last window may leave over
    g = t("ConvTranspose", s.g, s.input(1), pads=pads, output_padding=slack, **options)
    if not any(slack):
        return g
    sides = [
        n * strides[i] + reach[i] - pads[i] - pads[count + i]
        for i, n in enumerate(t.shapes[s.y][2:])
    ]
    return _cropped(t, s, g, sides)


def _transposed_convolution(t: Tape, s: Step) -> str:
    options = {name: x for name, x in s.attributes.items() if name != "output_padding"}
    return t("Conv", s.g, s.input(1), **options)


def _gemm(t: Tape, s: Step) -> str:
    if s.index == 2:
        return t.unbroadcast(t("Mul", s.g, s.get("beta", 1.0)), t.shapes[s.y], t.shapes[s.x])
    a, b, alpha = s.get("transA", 0), s.get("transB", 0), s.get("alpha", 1.0)
    if s.index == 0:
        g = t("Gemm", s.g, s.input(1), transB=1 - b, alpha=alpha)
    else:
        g = t("Gemm", s.input(0), s.g, transA=1 - a, alpha=alpha)
    return t("Transpose", g) if (a, b)[s.index] else g


def _matmul(t: Tape, s: Step) -> str:
    other = s.input(1 - s.index)
    rank, shape = len(t.shapes[other]), t.shapes[s.x]
    if rank == 1 and s.index == 0:
        return t("Mul", t("Unsqueeze", s.g, [-1]), other)
    if min(rank, len(shape)) == 1:
        raise unsupported(s.node, " with a vector that depends on the image")
    other = t("Transpose", other, perm=[*range(rank - 2), rank - 1, rank - 2])
    g = t("MatMul", other, s.g) if s.index else t("MatMul", s.g, other)
    return t.unbroadcast(g, t.shapes[s.y][:-2] + shape[-2:], shape)


def _einsum(t: Tape, s: Step) -> str:
    """The cotangent takes the place of x."""
    left, arrow, result = s.get("equation").decode().replace(" ", "").partition("->")
    terms, operands = left.split(","), list(s.node.input)
    own, terms[s.index], operands[s.index] = terms[s.index], result, s.g
    letters = own.replace("...", "")
    if not arrow or len(set(letters)) < len(letters) or set(letters) - set("".join(terms)):
        raise unsupported(s.node, f" {left}{arrow}{result}")
    return t("Einsum", *operands, equation=f"{','.join(terms)}->{own}")


RULES: dict[str, Rule] = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
