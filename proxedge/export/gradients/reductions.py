"""Gradients of sums, norms and normalisation layers."""

from collections.abc import Callable

from onnx import TensorProto

from proxedge.export.gradients.tape import Rule, Step, Tape


def _axes(t: Tape, s: Step) -> list[int]:
    rank = len(t.shapes[s.x])
    if s.node.op_type == "GlobalAveragePool":
        return list(range(2, rank))
    return t.values[s.input(1)].tolist() if s.input(1) else list(range(rank))


def _kept(t: Tape, s: Step, reduced: str) -> str:
    """A value of y's shape, made to broadcast against x."""
    return reduced if s.get("keepdims", 1) else t("Unsqueeze", reduced, _axes(t, s))


def _sum(t: Tape, s: Step) -> str:
    return t("Expand", _kept(t, s, s.g), t("Shape", s.x))


def _mean(t: Tape, s: Step) -> str:
    count = t("ReduceProd", t("Gather", t("Shape", s.x), _axes(t, s)))
    share = t("Div", _kept(t, s, s.g), t("Cast", count, to=TensorProto.FLOAT))
    return t("Expand", share, t("Shape", s.x))


def _weighted(slope: Callable[[Tape, str, str], str]) -> Rule:
    return lambda t, s: t("Mul", _kept(t, s, s.g), slope(t, s.x, _kept(t, s, s.y)))


def _softmax(t: Tape, s: Step) -> str:
    mean = t("ReduceSum", t("Mul", s.g, s.y), [s.get("axis", -1)])
    return t("Mul", s.y, t("Sub", s.g, mean))


def _per_channel(t: Tape, s: Step, vector: str) -> str:
    return t("Reshape", vector, [-1] + [1] * (len(t.shapes[s.x]) - 2))


def _batch_norm(t: Tape, s: Step) -> str:
    spread = t("Sqrt", t("Add", s.input(4), s.get("epsilon", 1e-5)))
    return t("Mul", s.g, _per_channel(t, s, t("Div", s.input(1), spread)))


def _standardised(t: Tape, s: Step) -> str:
    """With x̂ = (x − mean x)/spread and h = scale·g, it is (h − mean h − x̂·mean(h·x̂))/spread."""
    rank = len(t.shapes[s.x])
    if s.node.op_type == "LayerNormalization":
        axes, scale = list(range(s.get("axis", -1) % rank, rank)), s.input(1)
    else:
        axes, scale = list(range(2, rank)), _per_channel(t, s, s.input(1))
    centred = t("Sub", s.x, t("ReduceMean", s.x, axes))
    variance = t("ReduceMean", t("Mul", centred, centred), axes)
    spread = t("Sqrt", t("Add", variance, s.get("epsilon", 1e-5)))
    standard, h = t("Div", centred, spread), t("Mul", s.g, scale)
    along = t("Mul", standard, t("ReduceMean", t("Mul", h, standard), axes))
    return t("Div", t("Sub", t("Sub", h, t("ReduceMean", h, axes)), along), spread)


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_norm,
    "GlobalAveragePool": _mean,
    "InstanceNormalization": _standardised,
    "LayerNormalization": _standardised,
    "ReduceL2": _weighted(lambda t, x, y: t("Div", x, t("Max", y, 1e-30))),
    "ReduceLogSumExp": _weighted(lambda t, x, y: t("Exp", t("Sub", x, y))),
    "ReduceMean": _mean,
    "ReduceSum": _sum,
    "Softmax": _softmax,
}
