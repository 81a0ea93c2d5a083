"""Gradients of operations that act on each value alone."""

import math
from collections.abc import Callable

from onnx import TensorProto

from proxedge.export.gradients.tape import Rule, Step, Tape

KINKED = {"Abs", "Clip", "LeakyRelu", "Max", "Min", "PRelu", "ReduceL2", "Relu", "Selu", "Where"}
KINKED |= {"Ceil", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Sign"}
"""Operations whose slope may jump."""


def _number(t: Tape, truth: str) -> str:
    return t("Cast", truth, to=TensorProto.FLOAT)


def _ramp(t: Tape, s: Step, below: str | float, above: float = 1.0) -> str:
    return t("Where", t("Greater", s.x, 0.0), above, below)


def _selu(t: Tape, s: Step) -> str:
    alpha, gamma = s.get("alpha", 1.6732632), s.get("gamma", 1.050701)
    return _ramp(t, s, t("Add", s.y, alpha * gamma), gamma)


def _power(t: Tape, s: Step) -> str:
    base, exponent = s.node.input
    if s.index:
        return t("Mul", s.y, t("Log", base))
    exponent = _number(t, exponent)
    return t("Mul", exponent, t("Pow", base, t("Sub", exponent, 1.0)))


def _quotient(t: Tape, s: Step) -> str:
    return t("Neg", t("Div", s.y, s.x)) if s.index else t("Reciprocal", s.input(1))


def _extreme(t: Tape, s: Step) -> str:
    """Inputs that tie share the slope."""
    wins = [_number(t, t("Equal", x, s.y)) for x in s.node.input]
    return t("Div", wins[s.index], t("Sum", *wins))


def _chosen(t: Tape, s: Step) -> str:
    """Not a product with a mask, which would let through a NaN."""
    return t("Where", s.input(0), *((s.g, 0.0) if s.index == 1 else (0.0, s.g)))


_SLOPES: dict[str, Callable[[Tape, Step], str]] = {
    "Abs": lambda t, s: t("Sign", s.x),
    "Celu": lambda t, s: _ramp(t, s, t("Add", t("Div", s.y, s.get("alpha", 1.0)), 1.0)),
    "Clip": lambda t, s: _number(t, t("Equal", s.x, s.y)),
    "Cos": lambda t, s: t("Neg", t("Sin", s.x)),
    "Div": _quotient,
    "Elu": lambda t, s: _ramp(t, s, t("Add", s.y, s.get("alpha", 1.0))),
    "Erf": lambda t, s: t("Mul", t("Exp", t("Neg", t("Mul", s.x, s.x))), 2 / math.sqrt(math.pi)),
    "Exp": lambda t, s: s.y,
    "LeakyRelu": lambda t, s: _ramp(t, s, s.get("alpha", 0.01)),
    "Log": lambda t, s: t("Reciprocal", s.x),
    "Max": _extreme,
    "Min": _extreme,
    "Mul": lambda t, s: s.input(1 - s.index),
    "PRelu": lambda t, s: _ramp(t, s, s.input(1)),
    "Pow": _power,
    "Reciprocal": lambda t, s: t("Neg", t("Mul", s.y, s.y)),
    "Relu": lambda t, s: t("Sign", s.y),  # from y, so that it stays fused with a convolution
    "Selu": _selu,
    "Sigmoid": lambda t, s: t("Mul", s.y, t("Sub", 1.0, s.y)),
    "Sin": lambda t, s: t("Cos", s.x),
    "Softplus": lambda t, s: t("Sigmoid", s.x),
    "Sqrt": lambda t, s: t("Div", 0.5, s.y),
    "Tanh": lambda t, s: t("Sub", 1.0, t("Mul", s.y, s.y)),
}


def _times(slope: Callable[[Tape, Step], str]) -> Rule:
    return lambda t, s: t("Mul", s.g, slope(t, s))


def _broadcasting(rule: Rule) -> Rule:
    return lambda t, s: t.unbroadcast(rule(t, s), t.shapes[s.y], t.shapes[s.x])


_RULES: dict[str, Rule] = {
    **{op: _times(slope) for op, slope in _SLOPES.items()},
    **dict.fromkeys(["Add", "Cast", "Expand", "Identity", "Sum"], lambda t, s: s.g),
    "Neg": lambda t, s: t("Neg", s.g),
    "Sub": lambda t, s: t("Neg", s.g) if s.index else s.g,
    "Where": _chosen,
}
RULES = {op: _broadcasting(rule) for op, rule in _RULES.items()}
